// Memoises what one frame does with a frontier, for grammars, whose stacks seldom repeat.
//
// Take `f(x + 1` and the token `));`. The number's leaf says that `1` may end. The sum's frame takes none of `));` and
// passes it down the stack, the call's frame takes `)` and passes on the rest, and so on. What a frame does with a
// frontier does not depend on the frames below it, so it is worked out once. The result is a summary, as in
// interprocedural analysis: the tokens that end before the frame does, and the frontiers that are left when it ends.
//
// A guard makes a leaf depend on earlier values, which differ from token to token. So a frame has no summary for a
// frontier from which some token reaches a guard, and MaskBuilder then asks the parser.
#pragma once

#include <functional>

#include "mask_service/engine/masks/index_cache.h"
#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

// For a token budget: upper bounds on the cost of completing a leaf after any token, and the rest of a frame.
struct CostBounds {
  std::function<u32(const Config&)> leaf;
  std::function<u32(const Frame&)> frame;
};

class Summaries {
 public:
  // A frontier at which a frame or a leaf has ended, and the barrier that the last leaf has left.
  struct Exit {
    u32 frontier;
    u32 barrier;
    auto operator<=>(const Exit&) const = default;
  };
  struct Summary {
    u32 tokens = kNone;  // The number of a set of tokens, or kNone if it is empty.
    u32 exits = 0;       // The number of a list of exits. List 0 is empty.
    u32 cost = 0;        // With CostBounds: the most that it takes to end the frame after one of the tokens.
  };

  // Whether the program has a recursion outside JSON's arrays and objects. Otherwise it has few stacks, and the
  // parser's own memo of them is quicker.
  static bool are_worthwhile(const Program& program);

  Summaries(IndexCache& indices, Pushdown& pushdown);
  // Forgets the summaries so far, which have no costs. Sets of tokens keep their numbers.
  void set_cost_bounds(CostBounds bounds);

  // For the tokens that read at least one byte of the leaf, which must have no guard.
  Summary of_leaf(const Config& config, const Frontier& frontier);
  // Nothing if a token reaches a guard, or if the program is nested too deeply.
  std::optional<Summary> of_frame(const Frame& frame, const Frontier& frontier, u32 barrier);

  std::span<const Exit> exits(const Summary& summary) const { return exit_lists_[summary.exits]; }
  const Frontier& frontier(Exit exit) const { return *frontiers_[exit.frontier]; }

  // Sets of tokens are numbered, so that a union costs nothing until a mask is made from it.
  u32 add_set(const Mask& tokens);
  // The union of the sets from index `from` on, which it removes from `sets`.
  u32 unite(std::vector<u32>& sets, size_t from = 0);
  // Visits masks whose union is the set.
  void for_each_piece(u32 set, const std::function<void(const Mask&)>& visit);

  size_t bytes() const;

 private:
  // What a node may start with. It may say more than is true.
  struct FirstSet {
    ByteSet bytes;
    bool may_be_empty = false;
  };
  class Nesting;

  const FirstSet& first_set(u32 node);
  Summary summarise_leaf(const Config& config, u32 frontier);
  Summary summarise_frame(const Frame& frame, Exit from);
  Summary summarise_node(u32 node, Exit from);
  void read_leaf(const Config& config, const Frontier& frontier);

  u32 number_of(const Frontier& frontier);
  u32 key_of(const std::array<u32, 5>& words);
  Summary finish(u32 key, size_t sets_from, size_t exits_from, u32 cost);

  IndexCache& indices_;
  Pushdown& pushdown_;
  const Program& program_;
  std::optional<CostBounds> cost_bounds_;

  std::vector<std::optional<FirstSet>> first_sets_;  // By node.
  std::optional<FollowSet> follow_sets_[2];          // The second is for the trie of a first token.
  std::vector<std::shared_ptr<const Frontier>> frontiers_;
  FlatMap frontier_numbers_;
  Interner<u32> keys_;
  std::vector<std::optional<Summary>> summaries_;  // By key.
  Interner<Exit> exit_lists_;
  std::vector<Mask> pieces_;  // A set of tokens is one of these, or a union of other sets.
  Interner<u32> unions_;
  HeldBitsets bases_;
  size_t held_bytes_ = 0;
  bool is_too_deep_ = false;

  // What the summaries in progress have found, the innermost last.
  std::vector<u32> found_sets_;
  std::vector<Exit> found_exits_;
  std::vector<Move> moves_;
  u32 depth_ = 0;
  // Scratch space.
  std::vector<u32> tokens_, nodes_;
  std::vector<u32> union_visits_, piece_visits_;
  u32 visit_ = 0;
};

}  // namespace maskwire
