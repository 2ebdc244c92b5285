// The token budget: masks that leave room to finish.
//
// A state needs as many tokens as it takes to spell its completion greedily, one token at a time, asking each state on
// the way for its own completion. So a state that needs n tokens always has a token that leads to one that needs n - 1,
// and the answer depends on nothing but the state.
//
// A state whose completion is only bounded needs a token for each byte of the bound.
//
// Finding that for every allowed token takes about a millisecond, so most steps stop at a ceiling instead: a bound in
// bytes, from figures that are fixed for each node.
#pragma once

#include "mask_service/engine/budget/completer.h"
#include "mask_service/engine/partition.h"

namespace maskwire {

class TokenBudget {
 public:
  // How far past a budget the exact need is worked out. It is remembered, and tells users what would fit.
  static constexpr u32 kSpareTokens = 256;

  TokenBudget(States& states, const Vocabulary& vocabulary);

  // With this many tokens left, every token of the mask with these parts leaves room.
  u32 ceiling(const std::vector<MaskBuilder::Part>& parts);
  // The same from summaries: what they need to know, and the tokens for the ceiling in bytes that they find.
  Summaries::Ceilings ceilings();
  static u32 tokens_for(u32 bytes);
  // Past `cap` it may give up and answer `cap + 1`, since each token of a long completion costs as much as all of it.
  u32 tokens_needed(u32 state, u32 cap);
  Mask& mask(u32 state, u32 tokens_left);

  size_t bytes() const;

 private:
  u32 leaf_ceiling(const MaskBuilder::Part& part, u32 longest_text);
  u32 fresh_ceiling(u32 child, u64 excluded_count);
  u32 frame_ceiling(const Frame& frame);
  u32 node_ceiling(u32 node);
  u32 object_ceiling(u32 node);
  u32 context_ceiling(u32 context);
  std::optional<Completion> completion(u32 state, size_t wanted_bytes);
  u32 without_idle_values(u32 state);
  u32 without_far_counts(u32 state);
  std::vector<u32> tokens_that_may_collide(u32 state, std::span<const MaskBuilder::Part> wide_parts);
  // A state that allows all that this one does, and after which each token needs as much. A string has just one.
  u32 model_of(u32 state);
  const Partition& partition_of(u32 state);
  u32 need_after(u32 next, u32 tokens_left);

  States& states_;
  const Vocabulary& vocabulary_;
  Pushdown& pushdown_;
  const Program& program_;
  Completer completer_;

  std::vector<u32> node_ceilings_;  // 0 until known, as are the entries of `needed_`.
  std::vector<u32> context_ceilings_;
  std::vector<u32> needed_;
  FlatMap fresh_ceilings_;  // By node and power of two.
  FlatMap mask_numbers_;    // By state and tokens left.
  std::vector<Mask*> masks_;

  FlatMap partition_numbers_;  // By state.
  std::deque<Partition> partitions_;
  FlatMap profiles_held_;
  size_t partition_bytes_ = 0;
  // Of those that list much of the vocabulary, only the last is kept.
  u32 last_long_state_ = kNone;
  Partition last_long_;
  size_t lengths_bytes_ = 0;  // What the completer made the lexemes' tables of lengths grow to.
};

}  // namespace maskwire
