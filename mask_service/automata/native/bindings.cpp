// The Python module. _automata.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "mask_service/automata/native/expression.h"
#include "native/python.h"

namespace nb = nanobind;
using namespace maskwire;
using namespace maskwire::automata;
using namespace nb::literals;

namespace {

// The GIL guards the members that are filled on first use.
struct PyAutomaton {
  explicit PyAutomaton(Automaton built) : automaton(std::make_shared<const Automaton>(std::move(built))) {}

  const nb::object& bytes() {
    if (!serialized.is_valid()) {
      const std::vector<uint32_t> words = serialize(*automaton);
      hash = hash_items<uint32_t>(words) >> 4;
      serialized = nb::bytes(words.data(), words.size() * sizeof(uint32_t));
    }
    return serialized;
  }
  LengthRange lengths() {
    if (!known_lengths) known_lengths = length_range(*automaton);
    return *known_lengths;
  }

  std::shared_ptr<const Automaton> automaton;
  nb::object serialized;
  int64_t hash = 0;
  std::optional<LengthRange> known_lengths;
};

struct PyExpression {
  ExpressionPtr tree;
};

// What the compile on this thread may still spend. budget.py sets it.
thread_local int64_t steps_left = kEndless;

void charge(uint64_t steps) {
  steps_left -= int64_t(steps);
  if (steps_left >= 0) return;
  throw Error(Error::Kind::kTooLarge,
              "the guide's schemas, conditions and patterns multiply out to too many steps; tell branches apart by a "
              "required property with a `const`, use fewer or simpler patterns, or raise max_schema_steps");
}

// In one step of `max_schema_steps`.
constexpr uint64_t kNativeSteps = 1000;
// A call from Python, and the memory of each entry of an automaton.
constexpr uint64_t kCallSteps = 200, kEntrySteps = 30;

// Short work keeps the GIL, because getting it back from a busy thread takes milliseconds.
template <class Work>
auto within(uint64_t max_states, Work work) {
  charge(kCallSteps);
  std::optional<WithoutGil> released;
  Allowance allowance(max_states, [&] { released.emplace(); });
  // Work that is refused costs too.
  struct Bill {
    const Allowance& allowance;
    ~Bill() { steps_left -= int64_t(allowance.spent()); }
  } bill{allowance};
  auto result = work(allowance);
  if constexpr (std::is_same_v<decltype(result), PyAutomaton>) {
    const Automaton& built = *result.automaton;
    steps_left -= int64_t(kEntrySteps * (built.size() + built.rows.item_count() + built.targets.item_count()));
  }
  return result;
}

uint64_t count_of(const std::optional<nb::int_>& count) {
  if (!count) return kEndless;
  if (*count < nb::int_(0)) throw nb::value_error("a length or count cannot be negative");
  return *count < nb::int_(kEndless) ? nb::cast<uint64_t>(*count) : kEndless - 1;
}

std::optional<uint64_t> bound_of(uint64_t count) { return count == kEndless ? std::nullopt : std::optional(count); }

std::u32string code_points(nb::handle text) {
  const Py_ssize_t length = PyUnicode_GetLength(text.ptr());
  if (length < 0) throw nb::python_error();
  std::u32string result(length, 0);
  PyUnicode_AsUCS4(text.ptr(), reinterpret_cast<Py_UCS4*>(result.data()), length, 0);
  return result;
}

nb::object string_of(const std::u32string& text) {
  PyObject* string = PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, text.data(), text.size());
  if (!string) throw nb::python_error();
  return nb::steal(string);
}

std::vector<ExpressionPtr> trees_of(nb::iterable parts) {
  std::vector<ExpressionPtr> trees;
  for (nb::handle part : parts) trees.push_back(nb::cast<const PyExpression&>(part).tree);
  return trees;
}

PyAutomaton compiled(const ExpressionPtr& tree, uint64_t max_states) {
  return within(max_states, [&](Allowance& allowance) { return PyAutomaton(compile(*tree, allowance)); });
}

template <Combination how>
PyAutomaton combined(const PyAutomaton& first, const PyAutomaton& second, uint64_t max_states) {
  return within(max_states, [&](Allowance& allowance) {
    return PyAutomaton(combine(*first.automaton, *second.automaton, how, allowance));
  });
}

PyAutomaton automaton_of_words(nb::iterable strings) {
  std::vector<std::u32string> list;
  for (nb::handle word : strings) list.push_back(code_points(word));
  return within(Allowance::kMostStates,
                [&](Allowance& allowance) { return PyAutomaton(from_words(std::move(list), allowance)); });
}

PyAutomaton automaton_of_runs(nb::str source, nb::bytes tags) {
  const std::u32string text = code_points(source);
  const std::string_view places(tags.c_str(), tags.size());
  if (places.size() != text.size()) throw nb::value_error("each character needs one tag");
  // Not through `within`'s bill for memory: the limit on a source bounds that.
  return PyAutomaton(
      within(Allowance::kMostStates, [&](Allowance& allowance) { return from_runs(text, places, allowance); }));
}

using EdgeList = std::vector<std::tuple<int64_t, int64_t, int64_t>>;

PyAutomaton automaton_of_edges(const std::vector<std::pair<bool, EdgeList>>& given, uint64_t max_states) {
  std::vector<GivenState> states;
  for (const auto& [accepting, edges] : given) {
    states.push_back({accepting, {}});
    for (const auto& [first, last, target] : edges) states.back().edges.push_back({first, last, target});
  }
  return within(max_states,
                [&](Allowance& allowance) { return PyAutomaton(from_edges(std::move(states), allowance)); });
}

nb::object words_of(const PyAutomaton& self, nb::int_ limit) {
  const uint64_t most = count_of(limit);
  const auto found = within(std::max<uint64_t>(most, 100'000),
                            [&](Allowance& allowance) { return words(*self.automaton, most, allowance); });
  if (!found) return nb::none();
  nb::list list;
  for (const std::u32string& word : *found) list.append(string_of(word));
  return list;
}

void bind_automaton(nb::module_& module) {
  using Bound = std::optional<nb::int_>;
  nb::class_<PyAutomaton>(module, "Automaton")
      .def_static("from_words", automaton_of_words, "strings"_a)
      .def_static("from_runs", automaton_of_runs, "text"_a, "tags"_a)
      .def_static("from_edges", automaton_of_edges, "states"_a, "max_states"_a)
      .def("intersect", combined<Combination::kBoth>, "other"_a, "max_states"_a)
      .def("union", combined<Combination::kEither>, "other"_a, "max_states"_a)
      .def("subtract", combined<Combination::kFirstOnly>, "other"_a, "max_states"_a)
      .def("complement",
           [](const PyAutomaton& self) {
             return combined<Combination::kFirstOnly>(PyAutomaton(anything()), self, Allowance::kMostStates);
           })
      .def("endings",
           [](const PyAutomaton& self, const PyAutomaton& next, uint64_t max_states) {
             std::vector<std::pair<PyAutomaton, PyAutomaton>> pairs;
             for (Ending& ending : within(max_states, [&](Allowance& allowance) {
                    return endings(*self.automaton, *next.automaton, allowance);
                  }))
               pairs.emplace_back(PyAutomaton(std::move(ending.words)), PyAutomaton(std::move(ending.characters)));
             return pairs;
           })
      .def("prefixes",
           [](const PyAutomaton& self) {
             return within(Allowance::kMostStates,
                           [&](Allowance& allowance) { return PyAutomaton(prefixes(*self.automaton, allowance)); });
           })
      .def("before",
           [](const PyAutomaton& self, const PyAutomaton& suffixes, uint64_t max_states) {
             return within(max_states, [&](Allowance& allowance) {
               return PyAutomaton(before(*self.automaton, *suffixes.automaton, allowance));
             });
           })
      .def(
          "concat",
          [](const PyAutomaton& self, const PyAutomaton& other, uint64_t max_states) {
            return compiled(sequence({embed(self.automaton), embed(other.automaton)}), max_states);
          },
          "other"_a, "max_states"_a)
      .def(
          "with_lengths",
          [](PyAutomaton& self, nb::int_ min, Bound max, uint64_t max_states) {
            LengthRange wanted = {count_of(min), count_of(max)};
            if (wanted.longest >= self.lengths().longest) wanted.longest = kEndless;
            if (wanted.shortest <= self.lengths().shortest) wanted.shortest = 0;
            if (wanted.shortest == 0 && wanted.longest == kEndless) return self;
            return within(max_states, [&](Allowance& allowance) {
              return PyAutomaton(with_lengths(*self.automaton, wanted, allowance));
            });
          },
          "min"_a, "max"_a.none(), "max_states"_a)
      .def(
          "has_length",
          [](PyAutomaton& self, nb::int_ min, Bound max) {
            const LengthRange own = self.lengths(), wanted = {count_of(min), count_of(max)};
            return within(200'000,
                          [&](Allowance& allowance) { return has_length(*self.automaton, own, wanted, allowance); });
          },
          "min"_a, "max"_a.none())
      .def("length_range",
           [](PyAutomaton& self) { return std::pair(self.lengths().shortest, bound_of(self.lengths().longest)); })
      .def(
          "accepts",
          [](const PyAutomaton& self, nb::str text) {
            const std::u32string characters = code_points(text);
            charge(kCallSteps / 2 + characters.size());
            return accepts(*self.automaton, characters);
          },
          "text"_a)
      .def("words", words_of, "limit"_a)
      .def("to_bytes", [](PyAutomaton& self) { return self.bytes(); })
      .def_prop_ro("is_empty", [](const PyAutomaton& self) { return self.automaton->size() == 0; })
      .def_prop_ro("state_count", [](const PyAutomaton& self) { return self.automaton->size(); })
      .def(
          "__eq__", [](PyAutomaton& self, PyAutomaton& other) { return self.bytes().equal(other.bytes()); },
          nb::is_operator())
      .def("__hash__",
           [](PyAutomaton& self) {
             self.bytes();
             return self.hash;
           })
      .def("__repr__",
           [](const PyAutomaton& self) { return nb::str("<Automaton of {} states>").format(self.automaton->size()); });
}

void bind_expression(nb::module_& module) {
  using Kind = Expression::Kind;
  using Self = const PyExpression&;
  const auto parts_if = [](Kind kind) {
    return [kind](Self self) {
      std::vector<PyExpression> parts;
      if (self.tree->kind != kind) return std::vector{self};
      for (const ExpressionPtr& part : self.tree->parts) parts.push_back({part});
      return parts;
    };
  };
  nb::class_<PyExpression>(module, "Expression")
      .def_prop_ro("sequence_parts", parts_if(Kind::kSequence))
      .def_prop_ro("choice_parts", parts_if(Kind::kChoice))
      .def_prop_ro("repetition",
                   [](Self self) -> std::optional<std::tuple<PyExpression, uint64_t, std::optional<uint64_t>>> {
                     const Expression& tree = *self.tree;
                     if (tree.kind != Kind::kRepeat) return std::nullopt;
                     return std::tuple(PyExpression{tree.parts[0]}, tree.min_count, bound_of(tree.max_count));
                   })
      .def_prop_ro("text",
                   [](Self self) -> nb::object {
                     return self.tree->kind == Kind::kText ? string_of(self.tree->text) : nb::none();
                   })
      .def_prop_ro("shortest", [](Self self) { return self.tree->lengths.shortest; })
      .def_prop_ro("longest", [](Self self) { return bound_of(self.tree->lengths.longest); })
      .def_prop_ro("largest_count", [](Self self) { return self.tree->largest_count; })
      .def_prop_ro("written_size", [](Self self) { return self.tree->written_size; })
      .def_prop_ro("unrolled_size", [](Self self) { return self.tree->unrolled_size; })
      .def_prop_ro("starts_wide", [](Self self) { return self.tree->starts_wide; })
      .def_prop_ro("ends_wide", [](Self self) { return self.tree->ends_wide; })
      .def_prop_ro("has_assertion", [](Self self) { return self.tree->has_assertion; })
      .def("compile_first_match",
           [](Self self, uint64_t max_states) {
             return within(max_states, [&](Allowance& allowance) {
               return PyAutomaton(compile_first_match(*self.tree, allowance));
             });
           })
      .def("same_as", [](Self self, Self other) { return self.tree == other.tree; })
      .def("compile", [](Self self, uint64_t max_states) { return compiled(self.tree, max_states); }, "max_states"_a);

  module.def(
      "characters",
      [](std::vector<std::pair<uint32_t, uint32_t>> ranges, bool negated) {
        return PyExpression{characters(std::move(ranges), negated)};
      },
      "ranges"_a, "negated"_a = false);
  module.def("literal", [](nb::str word) { return PyExpression{text(code_points(word))}; });
  module.def("mark", [] { return PyExpression{mark()}; });
  module.def("embed", [](const PyAutomaton& automaton) { return PyExpression{embed(automaton.automaton)}; });
  module.def("sequence", [](nb::iterable parts) { return PyExpression{sequence(trees_of(parts))}; });
  module.def("choice", [](nb::iterable parts) { return PyExpression{choice(trees_of(parts))}; });
  module.def(
      "repeat",
      [](Self part, nb::int_ min, std::optional<nb::int_> max, bool is_lazy) {
        return PyExpression{repeat(part.tree, count_of(min), count_of(max), is_lazy)};
      },
      "part"_a, "min"_a, "max"_a.none(), "is_lazy"_a = false);
  module.def(
      "assertion", [](Self around, bool negated) { return PyExpression{assertion(around.tree, negated)}; }, "around"_a,
      "negated"_a = false);
}

}  // namespace

NB_MODULE(_automata, module) {
  nb::set_leak_warnings(false);  // Constants and caches live until the interpreter exits.
  nb::register_exception_translator(&raise_in_python);
  module.def("charge", charge);
  module.attr("NATIVE_STEPS") = kNativeSteps;
  module.def("spend", [](double steps) { charge(uint64_t(std::min(steps, 1e15) * kNativeSteps)); }, "steps"_a = 1);
  module.def("swap_steps_left", [](int64_t steps) { return std::exchange(steps_left, steps); });
  bind_automaton(module);
  bind_expression(module);
}
