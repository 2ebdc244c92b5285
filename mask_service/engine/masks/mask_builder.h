// Puts a state's mask together from the shared indices.
//
// Take `{"name": "Al` where the key "age" must follow. The string's index gives the tokens that stay inside it, a
// bitset that becomes the mask's base, and the forest of trie nodes at which it ends, such as `"` and `ice"`. The
// comma's index on that forest adds `",` and `ice",`, and its own exits lead on to the key, whose few bytes are walked
// in the trie. A guard takes out the few tokens that run along an excluded value. What depends on a value that the
// token itself completes is doubtful, and those tokens are read one by one.
#pragma once

#include "mask_service/engine/masks/index_cache.h"
#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

class MaskBuilder {
 public:
  // A leaf in which some allowed tokens end.
  struct Part {
    Thread thread;
    const Forest* forest;
    const Bitset* base;    // Null if the tokens are in `listed`.
    const Sequel* sequel;  // With a base: what its index was made for.
    bool follows_value;    // Its tokens complete a value that its guard, or its frames, do not know of.
    bool is_run = false;   // Its tokens may end in a later item of the thread's repeat.
  };

  // Each thread has one, for the sake of its scratch space.
  static MaskBuilder& of_this_thread();

  // `first` is for the first token of a vocabulary that drops its space. With `thorough`, `listed` also holds every
  // token that runs along an excluded value.
  Mask build(IndexCache& indices, Pushdown& pushdown, std::span<const Thread> threads, bool first,
             bool thorough = false);

  // Of the last mask. Any other allowed token is in the base of a part. `listed` may hold tokens that are not allowed.
  const std::vector<Part>& parts() const { return parts_; }
  const std::vector<u32>& listed() const { return listed_; }
  // Lets go of the indices that `parts` points into, and of any large scratch space.
  void rest();
  size_t bytes() const;

 private:
  // How far the mask can trust what follows a captured value, which differs from token to token and is left out.
  enum class Trust { kExact, kUnlessGuarded, kNone };

  struct Base {
    std::shared_ptr<const Bitset> bits;
    std::vector<u32> removed;
  };
  // What reads a thread's tokens, and the context that waits for it.
  struct Reading {
    const Lexeme& lexeme;
    u32 context;
    Window window;
  };
  struct Corrections {
    std::vector<u32> removed;
    std::vector<u32> blocked_exits;
  };

  void collect(const Forest& forest, const Thread& thread, Trust trust);
  void collect_after(const Forest& forest, u32 context, u32 result, Trust trust);
  void collect_lexeme(const Forest& forest, const Thread& thread, Trust trust);
  void collect_literal(const Trie& trie, u32 node, const Thread& thread, Position at, Trust trust);
  void collect_words(const Trie& trie, u32 node, const Thread& thread, WordRange range, Trust trust);
  void correct(const Trie& trie, u32 node, const Thread& thread, Position at, Window window, ExclusionCursor cursor,
               Corrections& corrections);
  Reading reading_of(const Thread& thread);
  const Sequel& sequel_of(const Trie& trie, const Thread& thread, u32 context);
  bool is_new(const Forest& forest, const Thread& thread, Trust trust);
  void add(std::span<const u32> tokens, Trust trust);
  Mask finish(std::span<const Thread> threads, bool first);

  template <class T>
  const T* hold(std::shared_ptr<const T> shared) {
    const T* held = shared.get();
    held_.push_back(std::move(shared));
    return held;
  }

  const Vocabulary* vocabulary_ = nullptr;
  IndexCache* indices_ = nullptr;
  Pushdown* pushdown_ = nullptr;
  bool thorough_ = false;

  std::vector<std::shared_ptr<const void>> held_;  // Another thread may evict them.
  std::vector<Thread> ready_;
  std::vector<Part> parts_;
  std::vector<Base> bases_;
  std::vector<u32> listed_;
  std::vector<u32> doubtful_;  // To be read one by one.
  std::vector<u32> touched_;
  Interner<u32> visited_;
  size_t continuations_ = 0;
};

}  // namespace maskwire
