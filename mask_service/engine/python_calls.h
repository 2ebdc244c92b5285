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

  std::optional<WithoutGil> released_;
};

inline std::runtime_error used_by_two_threads() {
  return std::runtime_error("two threads are using one matcher or batch at once: give each its own, such as a fork()");
}

// Keeps other threads from a matcher or a batch during a call, which may release the GIL. They get an error.
class Claim {
 public:
  explicit Claim(InUse& in_use) : flag_(in_use.flag) {
    if (flag_.exchange(true, std::memory_order_acquire)) throw used_by_two_threads();
  }
  Claim(const Claim&) = delete;
  ~Claim() { flag_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool>& flag_;
};

// For a short action, which keeps the GIL.
template <class Action>
auto claimed(Matcher& matcher, Action action) {
  Claim claim(matcher.in_use);
  return action();
}
inline Matcher fork_of(Matcher& matcher) {
  return claimed(matcher, [&] { return matcher; });
}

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

// The claim ends before the thread waits for the GIL, so a process that forks meanwhile finds the matcher free.
template <class Action>
auto in_engine(Matcher& matcher, Action action) {
  return in_engine(matcher.engine(), [&] { return claimed(matcher, action); });
}

template <class Action>
auto at_place(Matcher& matcher, Action action) {
  return in_engine(matcher, [&] { return matcher.visit(action); });
}

inline u32 mask_words(const Matcher& matcher) { return matcher.engine().vocabulary().mask_words(); }
inline u32 token_of(int64_t id) { return id < 0 ? kNone : saturate(u64(id)); }

inline void fill(Matcher& matcher, std::span<u32> out) {
  matcher.visit([&](const SequencePlace& at) { at.mask().fill(out); });
}

}  // namespace maskwire
