// What one operation on automata may cost.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

#include "native/common.h"

namespace maskwire::automata {

using Id = u32;

// Work is counted in steps of about 10 ns and a few bytes, not in time, so every machine refuses the same guides.
class Allowance {
 public:
  static constexpr uint64_t kMostStates = 1 << 22;  // Keeps every count of states and steps within 32 bits.

  // `when_long` runs once, when the work has taken long enough to be worth letting other threads run.
  Allowance(uint64_t max_states, std::function<void()> when_long)
      : max_states_(std::min(max_states, kMostStates)),
        max_steps_(std::max<uint64_t>(max_states_, 10'000) * kStepsPerState),
        when_long_(std::move(when_long)) {}

  uint64_t spent() const { return spent_; }

  void spend(uint64_t steps) {
    spent_ += steps;
    if (spent_ > next_check_) check();
  }

  void require_states(uint64_t count) const {
    if (count > max_states_) refuse("has more than ");
  }

  [[noreturn]] void refuse(const std::string& how = "takes more work to build than is allowed for ") const {
    throw Error(Error::Kind::kTooLarge,
                "the automaton " + how + std::to_string(max_states_) +
                    " states; use smaller counts or a simpler pattern, or raise max_automaton_states");
  }

 private:
  static constexpr uint64_t kStepsPerState = 600;

  void check() {
    if (spent_ > max_steps_) refuse();
    next_check_ = max_steps_;
    when_long_();
  }

  const uint64_t max_states_, max_steps_;
  uint64_t spent_ = 0, next_check_ = 30'000;
  std::function<void()> when_long_;
};

}  // namespace maskwire::automata
