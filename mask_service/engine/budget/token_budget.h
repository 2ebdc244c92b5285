// The token budget: masks that leave room to finish.
//
// A state's *plan* spells its completion one token at a time: it takes the longest token that lowers the completion's
// cost, and then asks the next state for its own completion. A state *needs* as many tokens as its plan has, and a
// token is allowed if the state after it needs fewer than are left. So the first token of a plan is always allowed, a
// budget that was accepted holds to the end, and the answer depends on nothing but the state.
//
// Finding the need after every allowed token takes about a millisecond, so most steps stop at an upper bound instead.
#pragma once

#include "mask_service/engine/budget/ceilings.h"
#include "mask_service/engine/partition.h"

namespace maskwire {

class TokenBudget {
 public:
  // How far past a budget the exact need is worked out, so that an error can say what would fit.
  static constexpr u32 kSpareTokens = 256;

  explicit TokenBudget(States& states);

  // With this many tokens left, every token of the mask leaves room. `risky` is from States::risky_tokens.
  u32 headroom(u32 state, const MaskLayout& layout, std::span<const u32> risky);
  // EOS included. Past `cap` it may stop and answer `cap + 1`. kUnbounded if the state has no plan.
  u32 tokens_needed(u32 state, u32 cap);
  Mask& mask(u32 state, u32 tokens_left);

  size_t bytes() const;

 private:
  static constexpr u32 kUnknown = kNone - 1;

  struct Plan {
    u32 simplified = kUnknown;  // The state whose plan serves this one. Only such states have the fields below.
    u32 cost = kUnknown;
    u32 next = kUnknown;  // After the plan's first token.
    u32 needed = kUnknown;
  };

  Plan& plan(u32 state);
  std::optional<Completion> completion(u32 state, size_t wanted_bytes);
  u32 cost_of(u32 state);
  void plan_first_token(u32 state);
  // At least `tokens_needed`, and exactly that unless both are below `tokens_left`.
  u32 bound_on_need(u32 state, u32 tokens_left);

  u32 simplified(u32 state);
  bool simplify(Frame& frame, const Config& config);
  bool may_become(const Config& config, u32 owner, SetId values);
  u32 without_far_counts(u32 state);
  u32 representative(u32 state);
  std::vector<u32> tokens_that_may_collide(u32 state, std::span<const MaskLayout::Part> wide_parts);
  const Partition& partition_of(u32 state);

  States& states_;
  const Vocabulary& vocabulary_;
  Pushdown& pushdown_;
  const Program& program_;
  TokenCounter counter_;
  Completer completer_;
  Ceilings ceilings_;
  const bool uses_bounds_;

  std::vector<Plan> plans_;  // By state.
  FlatMap intersections_;    // Of two sets of values.
  FlatMap mask_numbers_;     // By state and tokens left.
  std::vector<Mask*> masks_;

  FlatMap partition_numbers_;  // By state.
  std::deque<Partition> partitions_;
  FlatMap profiles_held_;
  size_t partition_bytes_ = 0;
  // Of the partitions that list much of the vocabulary, only the last is kept.
  u32 last_long_state_ = kNone;
  Partition last_long_;
  size_t lengths_bytes_ = 0;  // What the completer has made the lexemes' tables of lengths grow to.
};

}  // namespace maskwire
