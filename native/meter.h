// Counts a thread's work in steps of about 10 ns, so that a limit means the same on every machine.
//
// Loops `spend`. Every so often the thread's watchers are told: one lets go of the GIL, another raises past a limit.
// So whoever spends must hold no lock that other rows need, and must leave its tables whole if it raises.
#pragma once

#include <utility>

#include "native/common.h"

namespace maskwire {

class Watcher;

struct Meter {
  static constexpr u64 kStepsPerTick = 10'000;

  u64 spent = 0;
  u64 next_tick = 0;
  Watcher* innermost = nullptr;
};
inline constinit thread_local Meter thread_meter;

// Watches its thread's work for as long as it lives.
class Watcher {
 public:
  Watcher() : meter_(thread_meter), started_(meter_.spent), outer_(std::exchange(meter_.innermost, this)) {}
  Watcher(const Watcher&) = delete;

  // Tells the watchers, outermost first.
  void tick() {
    tick_outer();
    on_tick();
  }

 protected:
  ~Watcher() { meter_.innermost = outer_; }

  virtual void on_tick() = 0;
  void tick_outer() {
    if (outer_) outer_->tick();
  }
  u64 spent() const { return meter_.spent - started_; }

 private:
  Meter& meter_;
  u64 started_;
  Watcher* outer_;
};

inline void spend(u64 steps) {
  Meter& meter = thread_meter;
  if ((meter.spent += steps) < meter.next_tick) return;
  meter.next_tick = meter.spent + Meter::kStepsPerTick;
  if (meter.innermost) meter.innermost->tick();
}

// For waiting and freeing, which take long without steps of their own.
inline void expect_long_work() { spend(Meter::kStepsPerTick); }

}  // namespace maskwire
