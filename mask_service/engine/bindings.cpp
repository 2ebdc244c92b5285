// The Python module.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "mask_service/engine/overhangs.h"
#include "mask_service/engine/scout.h"
#include "native/python.h"

namespace nb = nanobind;
using namespace nb::literals;

void bind_graph(nb::module_& module);
void bind_reading(nb::module_& module);
void bind_wire(nb::module_& module);

namespace maskwire {
namespace {

// Steps take about a microsecond, so a call keeps the GIL until it has worked for longer than getting it back takes.
class GilRelease : Watcher {
  void on_tick() override {
    if (!released_ && spent() >= Meter::kStepsPerTick) released_.emplace();
  }

  std::optional<nb::gil_scoped_release> released_;
};

// `action` must not touch Python. The GIL is taken back only once it holds no lock, so the two never deadlock.
template <class Action>
auto in_engine(Engine& engine, Action action) {
  GilRelease release;
  struct Tidying {
    CacheBudget& budget;
    ~Tidying() { budget.tidy(); }
  } tidying{engine.budget()};
  return action();
}

template <class Action>
auto at_place(Matcher& matcher, Action action) {
  return in_engine(matcher.engine(), [&] { return matcher.visit(action); });
}

u32 mask_words(const Matcher& matcher) { return matcher.engine().vocabulary().mask_words(); }
u32 token_of(int64_t id) { return id < 0 ? kNone : saturate(u64(id)); }

void bind_engine(nb::module_& module) {
  nb::class_<CacheBudget>(module, "CacheBudget")
      .def(nb::new_([](size_t max_bytes) { return std::make_shared<CacheBudget>(max_bytes); }), "max_bytes"_a)
      .def(
          "tidy", [](CacheBudget& self) { self.tidy(); }, nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("is_untidy", &CacheBudget::is_untidy)
      .def_prop_ro("used_bytes", &CacheBudget::bytes);

  nb::class_<Engine>(module, "Engine")
      .def(nb::new_([](nb::iterable tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
                       bool drops_first_space, CacheBudget& budget, nb::handle limits) {
             std::vector<std::string> texts;
             for (nb::handle token : tokens) texts.emplace_back(view_of(nb::cast<nb::bytes>(token)));
             auto limit = [&](const char* name) { return nb::cast<u64>(limits.attr(name)); };
             StepLimits step{limit("max_state_bytes"), limit("max_step_work"), limit("max_step_bytes")};
             nb::gil_scoped_release released;
             return std::make_shared<Engine>(std::move(texts), special_ids, std::move(eos_ids), drops_first_space,
                                             budget.shared_from_this(), step);
           }),
           "tokens"_a, "special_ids"_a, "eos_ids"_a, "drops_first_space"_a, "budget"_a, "limits"_a)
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
             nb::gil_scoped_release released;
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

void fill(Matcher& matcher, std::span<u32> out) {
  matcher.visit([&](const SequencePlace& at) { at.mask().fill(out); });
}

size_t fill_draft_masks(const Matcher& matcher, const std::vector<int64_t>& draft, nb::handle out) {
  MaskRows rows(out, 2, mask_words(matcher));
  rows.expect_rows(draft.size() + 1);
  Matcher fork = matcher;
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
  at_place(*matcher.p, [&](const SequencePlace& at) {
    Overhangs overhangs(at.states(), at.state);
    if (overhangs.are_known() && !at.progress.is_budgeted()) starts = overhangs.starts();
    text = overhangs.text();
  });
  if (text.empty() || (starts && !starts->empty() && starts->front() == 0)) return nb::list();
  static nb::handle split = nb::str("split_forced").release();
  return matcher.h.attr(split)(to_bytes(text),
                               starts ? nb::tuple(nb::handle(nb::cast(*starts))) : nb::object(nb::none()));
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
      .def(nb::init<const Matcher&>())
      .def(
          "fill_mask",
          [](Matcher& self, nb::handle out) {
            MaskRows rows(out, 1, mask_words(self));
            in_engine(self.engine(), [&] { fill(self, rows.row(0)); });
          },
          "out"_a)
      .def(
          "advance", [](Matcher& self, int64_t token_id) { in_engine(self.engine(), [&] { self.advance(token_id); }); },
          "token_id"_a)
      .def(
          "rollback",
          [](Matcher& self, int64_t count) {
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
            in_engine(self.engine(), [&] { self.limit(Progress::within(max_tokens)); });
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
          "last_tokens", [](const Matcher& self, u64 count) { return self.last_tokens(saturate(count)); }, "count"_a)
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
      .def_prop_ro("is_finished", &Matcher::is_finished)
      .def_prop_ro("token_count", &Matcher::token_count);
}

// The matchers of a batch, and a scout for them.
class MatcherRows {
 public:
  void hold(nb::handle matchers) {
    wait();
    owners_ = nb::tuple(matchers);
    matchers_.clear();
    for (nb::handle owner : owners_) {
      Matcher* matcher = nullptr;
      if (!nb::try_cast(owner, matcher) || !matcher ||
          (!matchers_.empty() && &matcher->engine() != &matchers_[0]->engine())) {
        matchers_.clear();
        throw nb::value_error("a batch takes only the matchers of its own client");
      }
      matchers_.push_back(matcher);
    }
  }

  void run_ahead(const std::vector<int64_t>& token_ids) {
    if (is_ahead_ || token_ids.size() != matchers_.size()) throw nb::value_error("each row takes one token a step");
    std::vector<u32> tokens(token_ids.size());
    std::ranges::transform(token_ids, tokens.begin(), token_of);
    errands_ = {};
    is_ahead_ = true;
    scout_.send(matchers_, tokens);
  }

  nb::dict wait() {
    nb::dict failures;
    if (!is_ahead_) return failures;
    {
      GilRelease release;
      errands_ = scout_.finish();
    }
    is_ahead_ = false;
    for (size_t row = 0; row < errands_.size(); row++) {
      if (errands_[row].token != kNone) *matchers_[row] = errands_[row].matcher;
      if (errands_[row].failure) failures[nb::int_(row)] = python_exception(errands_[row].failure);
    }
    return failures;
  }

  void fill(nb::handle out) {
    if (matchers_.empty()) return;
    MaskRows rows(out, 2, mask_words(*matchers_[0]));
    rows.expect_rows(matchers_.size());
    Engine& engine = matchers_[0]->engine();
    in_engine(engine, [&] {
      auto next = errands_.begin();
      for (size_t row = 0; row < matchers_.size(); row++) {
        Matcher& matcher = *matchers_[row];
        // Rows leave and join, but those that stay mostly keep their order.
        auto is_its = [&](const Scout::Errand& errand) { return matcher.is_level_with(errand.matcher); };
        auto found = std::find_if(next, errands_.end(), is_its);
        if (found == errands_.end() && (found = std::find_if(errands_.begin(), next, is_its)) == next)
          found = errands_.end();
        if (found == errands_.end() || found->failure) {
          maskwire::fill(matcher, rows.row(row));
        } else {
          found->mask.fill(rows.row(row));
          next = found + 1;
        }
      }
    });
  }

 private:
  static nb::object python_exception(const std::exception_ptr& thrown) {
    try {
      nb::cpp_function([&] { std::rethrow_exception(thrown); })();
    } catch (nb::python_error& error) {
      return nb::borrow(error.value());
    }
    return nb::none();
  }

  nb::tuple owners_;
  std::vector<Matcher*> matchers_;
  Scout scout_;
  bool is_ahead_ = false;
  std::span<const Scout::Errand> errands_;
};

void bind_rows(nb::module_& module) {
  nb::class_<MatcherRows>(module, "MatcherRows")
      .def(nb::init<>())
      .def("hold", &MatcherRows::hold)
      .def("run_ahead", &MatcherRows::run_ahead)
      .def("wait", &MatcherRows::wait)
      .def("fill", &MatcherRows::fill);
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
  bind_graph(module);
  maskwire::bind_rows(module);
  bind_reading(module);
  bind_wire(module);
}
