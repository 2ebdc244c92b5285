// How a call from Python runs in the engine.
#pragma once

#include <nanobind/nanobind.h>

#include "mask_service/engine/matcher.h"
#include "native/python.h"

namespace maskwire {

// Steps take about a microsecond, so a call keeps the GIL until it has worked for longer than getting it back takes.
class GilRelease : Watcher {
  void on_tick() override {
    if (!released_ && spent() >= Meter::kStepsPerTick) released_.emplace();
  }

  std::optional<nanobind::gil_scoped_release> released_;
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

inline u32 mask_words(const Matcher& matcher) { return matcher.engine().vocabulary().mask_words(); }
inline u32 token_of(int64_t id) { return id < 0 ? kNone : saturate(u64(id)); }

inline void fill(Matcher& matcher, std::span<u32> out) {
  matcher.visit([&](const SequencePlace& at) { at.mask().fill(out); });
}

}  // namespace maskwire
