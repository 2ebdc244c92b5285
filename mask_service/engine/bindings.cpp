// The Python module. Steps take about a microsecond, so they keep the GIL unless the engine announces long work.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "mask_service/engine/matcher.h"
#include "native/python.h"

namespace nb = nanobind;
using namespace nb::literals;

void bind_wire(nb::module_& module);

namespace maskwire {
namespace {

// Holds the engine's lock. The GIL is taken back only after the lock is released, so the two never deadlock.
class Locked {
 public:
  explicit Locked(Engine& engine) : lock_(engine, &release_gil_) {}
  void expect_long_work() { release_gil_(); }

 private:
  std::optional<nb::gil_scoped_release> released_;
  std::function<void()> release_gil_ = [this] {
    if (!released_) released_.emplace();
  };
  Engine::Lock lock_;
};

u32 mask_words(const Matcher& matcher) { return matcher.engine().vocabulary().mask_words(); }
u32 token_of(int64_t id) { return id < 0 ? kNone : saturate(u64(id)); }

template <class Action>
auto locked(Engine& engine, Action action) {
  Locked lock(engine);
  return action();
}

void bind_engine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def(nb::new_([](nb::iterable tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
                       bool drops_first_space, size_t max_cache_bytes, size_t max_state_bytes) {
             std::vector<std::string> texts;
             for (nb::handle token : tokens) texts.emplace_back(view_of(nb::cast<nb::bytes>(token)));
             nb::gil_scoped_release released;
             return std::make_shared<Engine>(std::move(texts), special_ids, std::move(eos_ids), drops_first_space,
                                             max_cache_bytes, max_state_bytes);
           }),
           "tokens"_a, "special_ids"_a, "eos_ids"_a, "drops_first_space"_a, "max_cache_bytes"_a, "max_state_bytes"_a)
      .def("bind",
           [](Engine& engine, nb::bytes program) {
             std::string copy(view_of(program));
             Locked lock(engine);
             if (copy.size() > 1 << 18) lock.expect_long_work();
             return engine.bind(std::move(copy));
           })
      .def("take_costly_indices",
           [](Engine& engine) {
             nb::list result;
             for (const StoredIndex& stored : locked(engine, [&] { return engine.indices().take_costly(); })) {
               result.append(nb::make_tuple(to_bytes(stored.lexeme), stored.position, to_bytes(stored.index)));
             }
             return result;
           })
      .def("add_index",
           [](Engine& engine, nb::bytes lexeme, u64 position, nb::bytes index) {
             StoredIndex stored{std::string(view_of(lexeme)), position, std::string(view_of(index))};
             locked(engine, [&] { engine.indices().add(stored); });
           })
      .def_prop_ro("cache_bytes", [](Engine& engine) { return locked(engine, [&] { return engine.cache_bytes(); }); });

  nb::class_<Guide>(module, "Guide")
      .def("lexemes",
           [](const Guide& guide) {
             nb::list result;
             for (std::string_view key : guide.program().lexeme_keys()) result.append(to_bytes(key));
             return result;
           })
      .def_prop_ro("program_bytes", [](const Guide& guide) { return guide.program().bytes(); });

  module.def("dead_nodes", [](nb::bytes program) { return dead_nodes(std::string(view_of(program))); });
}

size_t fill_draft_masks(const Matcher& matcher, const std::vector<int64_t>& draft, nb::handle out) {
  MaskRows rows(out, 2, mask_words(matcher));
  rows.expect_rows(draft.size() + 1);
  Locked lock(matcher.engine());
  Matcher fork = matcher;
  for (size_t taken = 0;; taken++) {
    fork.mask().fill(rows.row(taken));
    if (taken == draft.size() || !fork.try_advance(token_of(draft[taken]))) return taken;
  }
}

void bind_matcher(nb::module_& module) {
  // A method or property that takes the lock and has no arguments.
  auto simple = [](auto method) {
    return [method](Matcher& self) { return locked(self.engine(), [&] { return (self.*method)(); }); };
  };
  nb::class_<Matcher>(module, "Matcher")
      .def(
          "__init__",
          [](Matcher* self, std::shared_ptr<Guide> guide, nb::bytes prefix, std::optional<u64> max_tokens) {
            std::string text(view_of(prefix));
            Locked lock(guide->engine());
            new (self) Matcher(guide, std::move(text), max_tokens ? Progress::within(*max_tokens) : Progress());
          },
          "guide"_a, "prefix"_a, "max_tokens"_a.none())
      .def(nb::init<const Matcher&>())
      .def(
          "fill_mask",
          [](Matcher& self, nb::handle out) {
            MaskRows rows(out, 1, mask_words(self));
            Locked lock(self.engine());
            self.mask().fill(rows.row(0));
          },
          "out"_a)
      .def(
          "advance",
          [](Matcher& self, int64_t token_id) {
            if (locked(self.engine(), [&] { return self.try_advance(token_of(token_id)); })) return;
            throw Error(Error::Kind::kRejected, "the guide does not allow token " + std::to_string(token_id) +
                                                    " after " + std::to_string(self.token_count()) + " tokens");
          },
          "token_id"_a)
      .def(
          "rollback",
          [](Matcher& self, int64_t count) {
            if (count < 0 || count > self.token_count()) {
              throw nb::value_error(("cannot roll back " + std::to_string(count) + " of " +
                                     std::to_string(self.token_count()) + " tokens")
                                        .c_str());
            }
            locked(self.engine(), [&] { self.rollback(u32(count)); });
          },
          "count"_a)
      .def("allowed_tokens",
           [](Matcher& self) { return locked(self.engine(), [&] { return self.mask().tokens(mask_words(self)); }); })
      .def("forced_text", [forced = simple(&Matcher::forced_text)](Matcher& self) { return to_bytes(forced(self)); })
      .def("fill_draft_masks", &fill_draft_masks, "draft"_a, "out"_a)
      .def(
          "last_tokens", [](const Matcher& self, u64 count) { return self.last_tokens(saturate(count)); }, "count"_a)
      .def_prop_ro("mask_id", [](Matcher& self) { return locked(self.engine(), [&] { return self.mask().seal(); }); })
      .def_prop_ro("is_complete", simple(&Matcher::is_complete))
      .def_prop_ro("budget_binds", simple(&Matcher::budget_binds))
      .def_prop_ro("is_finished", &Matcher::is_finished)
      .def_prop_ro("token_count", &Matcher::token_count);

  module.def("fill_masks", [](const std::vector<Matcher*>& matchers, nb::handle out) {
    if (matchers.empty()) return;
    if (std::ranges::count(matchers, nullptr)) throw nb::type_error("a batch holds matchers, not None");
    MaskRows rows(out, 2, mask_words(*matchers[0]));
    rows.expect_rows(matchers.size());
    Engine& engine = matchers[0]->engine();
    for (Matcher* matcher : matchers) {
      if (&matcher->engine() != &engine) throw nb::value_error("the matchers of a batch must come from one client");
    }
    Locked lock(engine);
    for (size_t row = 0; row < matchers.size(); row++) matchers[row]->mask().fill(rows.row(row));
  });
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
  bind_wire(module);
}
