// The lexemes, frontiers and indices that the guides of one vocabulary share.
//
// Thread-safe. What is missing is built without a lock, so two threads may build the same thing, and neither waits.
#pragma once

#include <string>

#include "mask_service/engine/fast_paths.h"
#include "mask_service/engine/masks/index.h"
#include "mask_service/engine/memory/cache_budget.h"
#include "mask_service/engine/tokens/vocabulary.h"

namespace maskwire {

struct StoredIndex {
  std::string lexeme;
  u64 position;
  std::string index;
};

class IndexCache {
 public:
  using IndexPtr = std::shared_ptr<const Index>;

  IndexCache(const Vocabulary& vocabulary, CacheBudget& budget, FastPaths fast_paths);
  ~IndexCache() { budget_.remove(*cache_); }

  const Vocabulary& vocabulary() const { return vocabulary_; }
  FastPaths fast_paths() const { return fast_paths_; }
  // For other things that the guides of this vocabulary share. cache_keys.h makes the keys.
  SharedCache& shared() { return *cache_; }
  std::shared_ptr<const Lexeme> lexeme(std::string_view key);
  // The lexeme for one or more of the item's words, or null if BoundAutomaton::repeated finds none.
  std::shared_ptr<const Lexeme> repeated(const Lexeme& item);

  const Frontier& root(bool first = false) const { return first ? *first_root_ : *root_; }
  const Frontier& special_root() const { return *special_root_; }
  // Equal lists of nodes give the same frontier. An empty list gives null.
  std::shared_ptr<const Frontier> frontier(const Trie& trie, std::span<const u32> nodes);

  // The index for a lexeme without bounds on its length. If `exits` is false, it may lack them. If the lexeme is wide
  // at this position, the result only says so, and `index` builds the real one.
  IndexPtr free_index(const Frontier& frontier, const Lexeme& lexeme, Position position, bool exits);
  // The index within a window. `free` is what `free_index` gave, and `follow_set` matters only if it is wide.
  IndexPtr index(IndexPtr free, const Frontier& frontier, const Lexeme& lexeme, Position position, Window window,
                 const FollowSet& follow_set);
  std::shared_ptr<const Profile> profile(const Frontier& frontier, const Lexeme& lexeme, Position position,
                                         const FollowSet& follow_set);
  // Adds what a lexeme can read next.
  void add_to_follow_set(FollowSet& follow_set, const Trie& trie, const Lexeme& lexeme, Position position);
  // The same for words that start with these bytes.
  void add_to_follow_set(FollowSet& follow_set, const Trie& trie, const ByteSet& bytes);
  // The follow set for a lexeme whose index does not depend on what follows.
  static const FollowSet& any_follow_set();
  // The tokens that stay inside the lexeme and end at the position where they began.
  IndexPtr returning(const Lexeme& lexeme, Position position);
  std::shared_ptr<const Bitset> union_of(std::vector<const Bitset*> parts);
  // The tokens of the groups whose bits are set, sealed.
  std::shared_ptr<const Mask> tokens_of(const Trie& trie, const Profile& profile, std::span<const u32> groups);
  // Both masks must be sealed.
  Mask intersection(const Mask& first, const Mask& second);
  // Seals the mask, and returns the hash of its content.
  const Digest& digest(Mask& mask);

  // The indices built since the last call that cost more to build than to fetch.
  std::vector<StoredIndex> take_costly();
  void add(const StoredIndex& stored);

 private:
  struct Costly {
    std::weak_ptr<const Lexeme> lexeme;
    Position position;
    FollowSet follow_set;
    std::weak_ptr<const Index> index;
  };

  Mask mask_of(const Trie& trie, const Walk& walk, std::span<const Slice> slices) const;
  Mask mask_of(const Trie& trie, const Profile& profile, const u32* kept, u32 stride) const;
  SlicePlan plan(const Frontier& frontier, const Lexeme& lexeme, Position position, const FollowSet& follow_set,
                 bool by_length);

  IndexPtr wide_index(Similarity similarity, const Frontier& frontier, const Lexeme& lexeme, Position position,
                      const FollowSet& follow_set);
  IndexPtr store(std::string_view key, const Trie& trie, Mask inside, std::vector<u32> exits, u32 most_characters);

  // These are in similar_states.cpp. An index is null if there is none to derive it from.
  // The state that loops on most letters, and to which they lead from this one, or kNone.
  u32 default_state(const Frontier& frontier, const Lexeme& lexeme, u32 state) const;
  IndexPtr from_default_state(const Frontier& frontier, const Lexeme& lexeme, Position position,
                              const FollowSet& follow_set);
  IndexPtr derived(const Index& source, const DualBitset& agreed, SlicePlan planned, const Frontier& frontier,
                   const Lexeme& lexeme, Position position, const FollowSet& follow_set);
  Similarity last_similar(const Frontier& frontier, const Lexeme& lexeme, u32 state);
  IndexPtr from_similar_state(Similarity similarity, const Frontier& frontier, const Lexeme& lexeme, Position position,
                              const FollowSet& follow_set);

  const Vocabulary& vocabulary_;
  const FastPaths fast_paths_;
  CacheBudget& budget_;
  std::unique_ptr<SharedCache> cache_;

  std::atomic<u64> serial_ = 0;

  std::shared_ptr<const Frontier> root_;
  std::shared_ptr<const Frontier> first_root_;
  std::shared_ptr<const Frontier> special_root_;
  std::mutex costly_mutex_;
  std::vector<Costly> costly_;
};

}  // namespace maskwire
