// Builds a state's mask from the shared indices, in one traversal from each leaf down the stack.
//
// Take `{"name": "Al` where the key "age" must follow. The string's index gives the tokens that stay inside it, a
// bitset that becomes the mask's base, and the frontier of trie nodes at which it ends, such as `"` and `ice"`. The
// comma's index on that frontier adds `",` and `ice",`, and its own exits lead on to the key, whose few bytes are
// walked in the trie. A guard takes out the few tokens that run along an excluded value. A token that completes a value
// and then depends on that value is doubtful, and is read by the parser itself.
//
// For a grammar, Summaries memoises the parts of this traversal that meet no guard.
#pragma once

#include <deque>

#include "mask_service/engine/masks/summaries.h"

namespace maskwire {

// Where the tokens of a mask end, for the token budget.
struct MaskLayout {
  // A leaf in which some allowed tokens end.
  struct Part {
    Config config;
    const Frontier* frontier;
    const Bitset* base = nullptr;           // Null if the tokens are in `listed`.
    const FollowSet* follow_set = nullptr;  // With a base: what its index was built for.
    bool follows_value = false;             // Its tokens complete a value that its guard and frames do not know of.
    bool is_repeated = false;               // Its tokens may end in a later item of the repeat around the leaf.
  };
  // Some tokens that a summary gave: the most that it costs to end their frame, and the stack node below that.
  struct Summarised {
    u32 cost;
    u32 stack;
  };

  // Set by the caller. An exhaustive layout uses no summaries, has a part for every leaf in which a token can end, and
  // also lists the tokens that run along an excluded value.
  bool is_exhaustive = false;

  std::vector<Part> parts;
  std::vector<Summarised> summarised;
  std::vector<u32> listed;  // Only if it is exhaustive: the tokens in no base. Some of them may not be allowed.
  std::vector<std::shared_ptr<const void>> held;  // Keeps what the parts point to alive.
};

// It serves one table of states, and keeps that table's masks.
class MaskBuilder {
 public:
  MaskBuilder(IndexCache& indices, Pushdown& pushdown);

  // `first` is for the first token of a vocabulary that drops its space. `layout` is filled in unless it is null.
  Mask& build(std::span<const Config> configs, bool first, MaskLayout* layout);
  // The same traversal, without making the mask.
  void lay_out(std::span<const Config> configs, bool first, MaskLayout& layout);

  // The result lasts as long as the builder.
  Mask& keep(Mask mask);
  void set_cost_bounds(CostBounds bounds);
  size_t bytes() const;

 private:
  // The value that a token completes differs from token to token, so the traversal goes on without it. This says how
  // far what it then finds can be trusted.
  enum class Trust : u32 { kExact, kUnlessGuarded, kNone };

  // Tokens go on from the frontier, after a leaf has ended with this result.
  struct Continuation {
    const Frontier* frontier;
    u32 stack;
    u32 result;
    Trust trust;
  };
  struct Base {
    std::shared_ptr<const Bitset> bits;
    std::vector<u32> removed;
  };
  // The lexeme that reads a configuration's tokens, and the stack node that waits for it.
  struct Reader {
    const Lexeme& lexeme;
    u32 stack;
    Window window;
  };
  struct Corrections {
    std::vector<u32> removed;
    std::vector<u32> blocked_exits;
  };

  void traverse(std::span<const Config> configs, bool first, MaskLayout* layout);
  void resume(const Continuation& from);
  bool resume_by_summaries(const Continuation& from);
  void include(const Summaries::Summary& summary, u32 stack);
  void collect(const Frontier& frontier, const Config& config, Trust trust);
  void collect_indexed(const Frontier& frontier, const Config& config, Trust trust);
  void correct(const Trie& trie, u32 node, const Config& config, Position at, Window window, ExclusionCursor cursor,
               Corrections& corrections);
  Reader reader_of(const Config& config);
  template <class What>
  bool is_new(const Frontier& frontier, const What& what, Trust trust);
  void add(std::span<const u32> tokens, Trust trust);
  void add(const Mask& tokens);
  Mask assemble();
  void release();

  bool is_exhaustive() const { return layout_ && layout_->is_exhaustive; }
  bool summarises(Trust trust) const { return summaries_ && trust == Trust::kExact && !is_exhaustive(); }
  void note(const MaskLayout::Part& part) {
    if (layout_) layout_->parts.push_back(part);
  }
  // Another thread may evict an index or a frontier while the traversal needs it.
  template <class T>
  const T* hold(std::shared_ptr<const T> shared) {
    const T* held = shared.get();
    (layout_ ? layout_->held : held_).push_back(std::move(shared));
    return held;
  }

  IndexCache& indices_;
  const Vocabulary& vocabulary_;
  Pushdown& pushdown_;
  std::unique_ptr<Summaries> summaries_;  // Null unless they are worthwhile.
  u32 eos_set_ = kNone;                   // Its number in `summaries_`.

  std::deque<Mask> masks_;
  FlatMap masks_by_set_;  // For masks that summaries alone gave.
  HeldBitsets bases_held_;
  size_t mask_bytes_ = 0;

  // The state of one traversal.
  MaskLayout* layout_ = nullptr;
  std::vector<Continuation> pending_;
  std::vector<std::shared_ptr<const void>> held_;
  std::vector<Base> bases_;
  std::vector<u32> listed_;
  std::vector<u32> doubtful_;
  std::vector<u32> sets_;  // From summaries.
  Interner<u32> visited_;
  FlatMap exits_followed_;  // By stack node and frontier.
  size_t continuations_ = 0;
};

}  // namespace maskwire
