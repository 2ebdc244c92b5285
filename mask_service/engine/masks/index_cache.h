// The lexemes, forests and indices that the guides of one vocabulary share.
//
// Thread-safe. What is missing is built without a lock, so two threads may build the same thing, and neither waits.
#pragma once

#include <string>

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

  IndexCache(const Vocabulary& vocabulary, CacheBudget& budget);
  ~IndexCache() { budget_.remove(*cache_); }

  const Vocabulary& vocabulary() const { return vocabulary_; }
  std::shared_ptr<const Lexeme> lexeme(std::string_view key);
  // See BoundAutomaton::repeated. Null if there is none.
  std::shared_ptr<const Lexeme> repeated(const Lexeme& item);

  const Forest& root(bool first = false) const { return first ? *first_root_ : *root_; }
  const Forest& special_root() const { return *special_root_; }
  // Null for no nodes.
  std::shared_ptr<const Forest> forest(const Trie& trie, std::span<const u32> nodes);

  // Without `exits`, the index may lack them. It may be only a note that the lexeme is wide there.
  IndexPtr free_index(const Forest& forest, const Lexeme& lexeme, Position position, bool exits);
  // `free` is what that gave, and `sequel` matters only if it is wide.
  IndexPtr index(IndexPtr free, const Forest& forest, const Lexeme& lexeme, Position position, Window window,
                 const Sequel& sequel);
  std::shared_ptr<const Profile> profile(const Forest& forest, const Lexeme& lexeme, Position position,
                                         const Sequel& sequel);
  // Adds what a lexeme can read next.
  void add_to_sequel(Sequel& sequel, const Trie& trie, const Lexeme& lexeme, Position position);
  // The same for words that start with these bytes.
  void add_to_sequel(Sequel& sequel, const Trie& trie, const ByteSet& bytes);
  // For a lexeme whose index does not depend on what follows.
  static const Sequel& any_sequel();
  // The tokens that stay inside the lexeme and end at the position where they began.
  IndexPtr returning(const Lexeme& lexeme, Position position);
  std::shared_ptr<const Bitset> union_of(std::vector<const Bitset*> parts);
  // The tokens of the groups whose bits are set, sealed.
  std::shared_ptr<const Mask> tokens_of(const Trie& trie, const Profile& profile, std::span<const u32> groups);
  // Of two sealed masks.
  Mask intersection(const Mask& first, const Mask& second);
  // Seals the mask, and names its content.
  const Digest& digest(Mask& mask);

  // The indices built since the last call that cost more to build than to fetch.
  std::vector<StoredIndex> take_costly();
  void add(const StoredIndex& stored);

 private:
  struct Costly {
    std::weak_ptr<const Lexeme> lexeme;
    Position position;
    Sequel sequel;
    std::weak_ptr<const Index> index;
  };

  Mask mask_of(const Trie& trie, const Walk& walk, std::span<const Bulk> bulks) const;
  Mask mask_of(const Trie& trie, const Profile& profile, const u32* kept, u32 stride) const;
  BulkPlan plan(const Forest& forest, const Lexeme& lexeme, Position position, const Sequel& sequel, bool by_length);

  IndexPtr wide_index(Likeness likeness, const Forest& forest, const Lexeme& lexeme, Position position,
                      const Sequel& sequel);
  IndexPtr store(std::string_view key, const Trie& trie, Mask inside, std::vector<u32> exits, u32 most_characters);

  // borrowing.cpp. An index is null if there is none to borrow from.
  // A state that loops on most letters, to which they lead from this one, or kNone.
  static u32 hub_of(const Forest& forest, const Lexeme& lexeme, u32 state);
  Likeness last_like(const Forest& forest, const Lexeme& lexeme, u32 state);
  IndexPtr from_like_state(Likeness likeness, const Forest& forest, const Lexeme& lexeme, Position position,
                           const Sequel& sequel);
  IndexPtr from_hub(const Forest& forest, const Lexeme& lexeme, Position position, const Sequel& sequel);
  IndexPtr amended(const Index& lender, const TwinBits& agreed, BulkPlan planned, const Forest& forest,
                   const Lexeme& lexeme, Position position, const Sequel& sequel);

  const Vocabulary& vocabulary_;
  CacheBudget& budget_;
  std::unique_ptr<SharedCache> cache_;

  std::atomic<u64> serial_ = 0;

  std::shared_ptr<const Forest> root_;
  std::shared_ptr<const Forest> first_root_;
  std::shared_ptr<const Forest> special_root_;
  std::mutex costly_mutex_;
  std::vector<Costly> costly_;
};

}  // namespace maskwire
