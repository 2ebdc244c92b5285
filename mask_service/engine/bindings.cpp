// The Python module.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "mask_service/engine/overhangs.h"
#include "mask_service/engine/python_calls.h"

namespace nb = nanobind;
using namespace nb::literals;

void bind_audit(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_reading(nb::module_& module);
void bind_rows(nb::module_& module);
void bind_wire(nb::module_& module);

namespace maskwire {
namespace {

void bind_engine(nb::module_& module) {
  nb::class_<CacheBudget>(module, "CacheBudget")
      .def(nb::new_([](size_t max_bytes) { return std::make_shared<CacheBudget>(max_bytes); }), "max_bytes"_a)
      .def(
          "tidy", [](CacheBudget& self) { self.tidy(); }, nb::call_guard<WithoutGil>())
      .def_prop_ro("is_untidy", &CacheBudget::is_untidy)
      .def_prop_ro("used_bytes", &CacheBudget::bytes);

  nb::class_<Engine>(module, "Engine")
      .def(nb::new_([](nb::iterable tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
                       bool drops_first_space, CacheBudget& budget, nb::handle limits, u32 disabled_fast_paths) {
             std::vector<std::string> texts;
             for (nb::handle token : tokens) texts.emplace_back(view_of(nb::cast<nb::bytes>(token)));
             auto limit = [&](const char* name) { return nb::cast<u64>(limits.attr(name)); };
             StepLimits step{limit("max_state_bytes"), limit("max_step_work"), limit("max_step_bytes")};
             WithoutGil released;
             return std::make_shared<Engine>(std::move(texts), special_ids, std::move(eos_ids), drops_first_space,
                                             budget.shared_from_this(), step, FastPaths{disabled_fast_paths});
           }),
           "tokens"_a, "special_ids"_a, "eos_ids"_a, "drops_first_space"_a, "budget"_a, "limits"_a,
           "disabled_fast_paths"_a = 0)
      .def("bind",
           [](Engine& engine, nb::bytes program) {
             return in_engine(engine, [&, encoded = view_of(program)] { return engine.bind(std::string(encoded)); });
           })
      .def("take_costly_indices",
           [](Engine& engine) {
             nb::list result;
             for (const StoredIndex& stored : engine.indices().take_costly()) {
               result.append(nb::make_tuple(to_bytes(stored.lexeme), stored.position, to_bytes(stored.index)));
             }
             return result;
           })
      .def("add_index",
           [](Engine& engine, nb::bytes lexeme, u64 position, nb::bytes index) {
             StoredIndex stored{std::string(view_of(lexeme)), position, std::string(view_of(index))};
             WithoutGil released;
             engine.indices().add(stored);
             engine.budget().tidy();
           })
      .def_prop_ro("vocabulary_bytes", [](Engine& engine) { return engine.vocabulary().bytes(); });

  nb::class_<Guide>(module, "Guide")
      .def("lexemes",
           [](const Guide& guide) {
             nb::list result;
             for (std::string_view key : guide.program().lexeme_keys()) result.append(to_bytes(key));
             return result;
           })
      .def_prop_ro("program_bytes", [](const Guide& guide) { return guide.program().bytes(); });

  module.def("dead_nodes", [](nb::bytes program) {
    std::string encoded(view_of(program));
    GilRelease release;
    return dead_nodes(std::move(encoded));
  });
}

size_t fill_draft_masks(Matcher& matcher, const std::vector<int64_t>& draft, nb::handle out) {
  MaskRows rows(out, 2, mask_words(matcher));
  rows.expect_rows(draft.size() + 1);
  Matcher fork = fork_of(matcher);
  return in_engine(matcher.engine(), [&] {
    for (size_t taken = 0;; taken++) {
      fill(fork, rows.row(taken));
      if (taken == draft.size() || !fork.try_advance(token_of(draft[taken]))) return taken;
    }
  });
}

// Most calls have nothing to split, and never reach Python.
nb::object forced_tokens(nb::pointer_and_handle<Matcher> matcher) {
  std::string text;
  std::optional<std::vector<u32>> starts;
  std::optional<Matcher> before;
  at_place(*matcher.p, [&](const SequencePlace& at) {
    Overhangs overhangs(at.states(), at.state);
    if (overhangs.are_known() && !at.progress.is_budgeted()) starts = overhangs.starts();
    text = overhangs.text();
    if (!text.empty()) before = *matcher.p;
  });
  if (text.empty() || (starts && !starts->empty() && starts->front() == 0)) return nb::list();
  static nb::handle split = nb::str("split_forced").release();
  nb::bytes forced = to_bytes(text);
  nb::object known_starts = starts ? nb::tuple(nb::handle(nb::cast(*starts))) : nb::object(nb::none());
  PyObject* result = nullptr;
  call_or_sleep_until_exit([&] {
    result = PyObject_CallMethodObjArgs(matcher.h.ptr(), split.ptr(), forced.ptr(), known_starts.ptr(), nullptr);
  });
  if (!result) throw nb::python_error();
  nb::object tokens = nb::steal(result);
  // Other threads may run while Python splits the text.
  if (!claimed(*matcher.p, [&] { return matcher.p->is_level_with(*before); })) throw used_by_two_threads();
  return tokens;
}

nb::list overhanging_rests(Matcher& matcher, size_t start) {
  nb::list rests;
  for (std::string_view rest : at_place(matcher, [&](const SequencePlace& at) {
         Overhangs overhangs(at.states(), at.state);
         return overhangs.are_known() && start < overhangs.text().size() ? overhangs.rests(start)
                                                                         : std::vector<std::string_view>();
       }))
    rests.append(to_bytes(rest));
  return rests;
}

void bind_matcher(nb::module_& module) {
  nb::class_<Matcher>(module, "Matcher")
      .def(
          "__init__",
          [](Matcher* self, Guide& guide, nb::bytes prefix, std::optional<u64> max_tokens) {
            std::string text(view_of(prefix));
            Progress start = Progress::within(max_tokens);
            in_engine(guide.engine(), [&] { new (self) Matcher(guide.shared_from_this(), std::move(text), start); });
          },
          "guide"_a, "prefix"_a, "max_tokens"_a.none())
      .def("__init__", [](Matcher* self, Matcher& other) { new (self) Matcher(fork_of(other)); })
      .def(
          "fill_mask",
          [](Matcher& self, nb::handle out) {
            MaskRows rows(out, 1, mask_words(self));
            in_engine(self, [&] { fill(self, rows.row(0)); });
          },
          "out"_a)
      .def(
          "advance", [](Matcher& self, int64_t token_id) { in_engine(self, [&] { self.advance(token_id); }); },
          "token_id"_a)
      .def(
          "rollback",
          [](Matcher& self, int64_t count) {
            Claim claim(self.in_use);
            if (count < 0 || count > self.token_count()) {
              throw nb::value_error(("cannot roll back " + std::to_string(count) + " of " +
                                     std::to_string(self.token_count()) + " tokens")
                                        .c_str());
            }
            self.rollback(u32(count));
          },
          "count"_a)
      .def(
          "set_budget",
          [](Matcher& self, std::optional<u64> max_tokens) {
            in_engine(self, [&] { self.limit(Progress::within(max_tokens)); });
          },
          "max_tokens"_a.none())
      .def("allowed_tokens",
           [](Matcher& self) {
             return at_place(self, [&](const SequencePlace& at) { return at.mask().tokens(mask_words(self)); });
           })
      .def("allows_any",
           [](Matcher& self, nb::bytes token_ids) {
             return at_place(self, [tokens = view_of(token_ids)](const SequencePlace& at) {
               Mask& mask = at.mask();
               mask.seal();
               return any_word(tokens, [&](u32 token) { return mask.has(token); });
             });
           })
      .def("forced_text",
           [](Matcher& self) {
             return to_bytes(at_place(self, [](const SequencePlace& at) { return at.states().forced_text(at.state); }));
           })
      .def("forced_tokens", &forced_tokens)
      .def("overhanging_rests", &overhanging_rests)
      .def("fill_draft_masks", &fill_draft_masks, "draft"_a, "out"_a)
      .def(
          "last_tokens", [](Matcher& self, u64 count) { return fork_of(self).last_tokens(saturate(count)); }, "count"_a)
      .def("keyed_mask_id",
           [](Matcher& self, u64 key) {
             return keyed_id(key, at_place(self, [&](const SequencePlace& at) {
                               return self.engine().indices().digest(at.mask());
                             }));
           })
      .def_prop_ro("is_complete",
                   [](Matcher& self) { return at_place(self, std::mem_fn(&SequencePlace::is_complete)); })
      .def_prop_ro("budget_binds",
                   [](Matcher& self) { return at_place(self, std::mem_fn(&SequencePlace::budget_binds)); })
      .def_prop_ro("is_finished", [](Matcher& self) { return claimed(self, [&] { return self.is_finished(); }); })
      .def_prop_ro("token_count", [](Matcher& self) { return claimed(self, [&] { return self.token_count(); }); });
}

}  // namespace
}  // namespace maskwire

NB_MODULE(_engine, module) {
  // Caches keep guides until the interpreter exits.
  nb::set_leak_warnings(false);
  module.attr("FORMAT_VERSION") = maskwire::kFormatVersion;
  nb::register_exception_translator(&maskwire::raise_in_python);
  maskwire::bind_engine(module);
  maskwire::bind_matcher(module);
  bind_audit(module);
  bind_graph(module);
  bind_rows(module);
  bind_reading(module);
  bind_wire(module);
}
