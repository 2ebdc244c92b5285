// What EOS and the token budget mean for a sequence, wherever it is followed.
#pragma once

#include <optional>

#include "native/common.h"

namespace maskwire {

struct Progress {
  u32 tokens_left = kUnbounded;  // EOS included. kUnbounded without a budget.
  bool finished = false;         // EOS has been taken, and only EOS may follow.

  static Progress within(std::optional<u64> max_tokens) {
    return {max_tokens ? std::min(saturate(*max_tokens), kUnbounded - 1) : kUnbounded};
  }

  bool is_budgeted() const { return tokens_left != kUnbounded && !finished; }
  Progress after(bool is_eos) const { return {tokens_left - (is_budgeted() && tokens_left > 0), finished || is_eos}; }
};

// A sequence keeps its whole state now and then, and replays the tokens since if the engine has forgotten it. This is
// how many tokens apart, so that keeping them costs a few bytes a token however large the states grow.
constexpr u32 tokens_between_checkpoints(size_t state_bytes) { return std::max(64u, saturate(state_bytes / 4)); }

}  // namespace maskwire
