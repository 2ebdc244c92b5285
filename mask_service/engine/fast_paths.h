// The optimisations that must not change any mask. Tests switch them off one at a time, and compare.
#pragma once

#include <string_view>

#include "native/common.h"

namespace maskwire {

enum class FastPath : u32 {
  kSlices,         // Bitsets settle most tokens of a wide lexeme. See masks/slices.h.
  kDoomedTokens,   // A slice drops the tokens that only a comment or a string could read. See FollowSet.
  kSimilarStates,  // An index is derived from that of a similar state. See masks/similar_states.cpp.
  kDefaultStates,  // The same from the state to which most letters lead.
  kRepeatLexemes,  // A counted repeat of one short lexeme is read as a single lexeme.
  kLiteralWalks,   // A literal is walked in the trie, and gets no index.
  kSummaries,      // What a frame does with a frontier is memoised. See masks/summaries.h.
  kSharedMasks,    // States that differ only in what no token can reach share a mask.
  kDeadEndMemo,    // An item that could only repeat an earlier one is remembered. See parser/item_search.h.
  kBudgetBounds,   // Upper bounds show that tokens fit the budget, without counting their completions.
  kSharedPlans,    // States that differ only in what their completion will not meet share a plan.
  kTokenGroups,    // The budget judges one token for each group of tokens that end alike. See partition.h.
};

// In the order of the enumerators.
constexpr std::string_view kFastPathNames[] = {"slices",         "doomed_tokens", "similar_states", "default_states",
                                               "repeat_lexemes", "literal_walks", "summaries",      "shared_masks",
                                               "dead_end_memo",  "budget_bounds", "shared_plans",   "token_groups"};

struct FastPaths {
  u32 disabled = 0;  // Bit n stands for the nth FastPath.

  bool has(FastPath path) const { return !(disabled >> u32(path) & 1); }
};

}  // namespace maskwire
