// Upper bounds on the cost of completing the text after any token of a mask, from figures that are fixed for each node.
// While the budget is above them it changes no mask, and no token has to be looked at.
#pragma once

#include "mask_service/engine/budget/completer.h"
#include "mask_service/engine/masks/mask_builder.h"

namespace maskwire {

class Ceilings {
 public:
  Ceilings(Pushdown& pushdown, Completer& completer, const Vocabulary& vocabulary)
      : pushdown_(pushdown),
        program_(pushdown.program()),
        completer_(completer),
        longest_token_(vocabulary.longest_token_bytes()),
        node_ceilings_(program_.size()) {}

  u32 of_mask(const MaskLayout& layout);
  // What summaries need in order to report ceilings of their own.
  CostBounds for_summaries();

  size_t bytes() const { return bytes_of(node_ceilings_) + bytes_of(stack_ceilings_) + fresh_ceilings_.bytes(); }

 private:
  u32 leaf_ceiling(const MaskLayout::Part& part, u32 longest_text);
  u32 fresh_ceiling(u32 child, u64 excluded_count);
  u32 frame_ceiling(const Frame& frame);
  u32 node_ceiling(u32 node);
  u32 object_ceiling(u32 node);
  u32 stack_ceiling(u32 stack);

  Pushdown& pushdown_;
  const Program& program_;
  Completer& completer_;
  const u32 longest_token_;
  std::vector<u32> node_ceilings_;  // 0 until it is known.
  std::vector<u32> stack_ceilings_{0};
  FlatMap fresh_ceilings_;  // By node and power of two.
};

}  // namespace maskwire
