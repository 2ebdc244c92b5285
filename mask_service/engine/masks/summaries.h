// Masks for a recursive grammar, whose stacks seldom repeat.
//
// Take `f(x + 1` and the token `));`. The number's leaf says that `1` may end. The sum's frame takes none of `));` and
// passes it up, the call's takes `)` and passes up the rest, and so on. What a frame does with a forest does not depend
// on what waits for the frame, so it is worked out once: a *summary* has the tokens that end before the frame does, and
// the forests that are left when it ends. A mask is then a walk up the stack that stops when no token is left, and the
// states whose walks meet the same summaries share it.
#pragma once

#include <functional>

#include "mask_service/engine/masks/index_cache.h"
#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

class Summaries {
 public:
  // A guard makes a leaf depend on its frame's past, and a program without recursion has few stacks.
  static bool suit(const Program& program);

  // For a token budget: the most bytes that finish a leaf after any token, the rest of a frame, and a whole stack.
  struct Ceilings {
    std::function<u32(const Thread&)> leaf;
    std::function<u32(const Frame&)> frame;
    std::function<u32(u32 context)> context;
  };
  struct Outcome {
    u32 yield;    // A number for the state's tokens, EOS included.
    u32 ceiling;  // With Ceilings: after each of them, this many bytes can complete the text.
  };

  Summaries(IndexCache& indices, Pushdown& pushdown, std::optional<Ceilings> ceilings = {});

  // Nothing if the program is nested too deeply for this method.
  std::optional<Outcome> outcome_of(std::span<const Thread> threads, bool first);
  Mask mask_of(u32 yield);

  size_t bytes() const;

 private:
  // Where tokens go on, and the barrier that they must pass.
  struct Exit {
    u32 forest;
    u32 barrier;
    auto operator<=>(const Exit&) const = default;
  };
  // A yield is a set of tokens: a piece, which has kPieceBit, or a list of other yields.
  struct Summary {
    u32 yield = kNone;
    u32 exits = kNone;  // kNone until it is known.
    u32 ceiling = 0;    // The most bytes from the end of one of its tokens to the end of the frame.
  };
  struct Opening {
    ByteSet bytes;
    bool may_be_empty = false;
  };
  class Level;

  const Opening& opening(u32 node);
  Summary of_leaf(const Thread& thread, u32 forest);
  Summary of_frame(Frame frame, Exit from);
  Summary of_node(u32 node, Exit from);
  void read_lexeme(const Thread& thread, const Forest& forest);
  void read_words(const Words& words, const Trie& trie, u32 node, WordRange range);
  const Sequel& sequel(const Trie& trie);

  u32 number_of(std::shared_ptr<const Forest> forest);
  void add_piece(const Mask& tokens);
  u32 join_yields(size_t from);
  Summary finish(u32 key, size_t yields_from, size_t exits_from, u32 ceiling);
  u32 key_of(const std::array<u32, 5>& words);

  IndexCache& indices_;
  Pushdown& pushdown_;
  const Program& program_;
  std::optional<Ceilings> ceilings_;

  std::vector<std::optional<Opening>> openings_;
  std::optional<Sequel> sequels_[2];                    // For the first token's trie, the second.
  std::vector<std::shared_ptr<const Forest>> forests_;  // The two roots come first.
  FlatMap forest_numbers_;
  Interner<u32> keys_;
  std::vector<Summary> summaries_;
  Interner<Exit> exit_lists_;
  Interner<u32> yields_;
  std::vector<Mask> pieces_;
  FlatMap bases_held_;
  size_t held_bytes_ = 0;
  u32 eos_piece_, dropped_space_piece_;
  bool is_too_deep_ = false;

  // What the summaries in progress have found, the innermost last.
  std::vector<u32> found_yields_;
  std::vector<Exit> found_exits_;
  std::vector<Move> moves_;
  u32 depth_ = 0;
  std::vector<u32> tokens_, nodes_;
  std::vector<u32> yield_visits_, piece_visits_;
  u32 visit_ = 0;
};

}  // namespace maskwire
