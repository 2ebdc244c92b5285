// The lexemes, forests and indices that the guides of one vocabulary share.
//
// Nothing is evicted except in `trim`, so references stay good until the engine's lock is released.
#pragma once

#include <functional>
#include <string>
#include <unordered_map>

#include "mask_service/engine/masks/index.h"
#include "mask_service/engine/tokens/vocabulary.h"

namespace maskwire {

struct StoredIndex {
  std::string lexeme;
  u64 position;
  std::string index;
};

class IndexCache {
 public:
  explicit IndexCache(const Vocabulary& vocabulary);

  std::shared_ptr<const Lexeme> lexeme(std::string_view key);

  const Forest& root(bool first = false) const { return first ? *first_root_ : *root_; }
  const Forest& special_root() const { return *special_root_; }
  // Null for no nodes.
  const Forest* forest(const Trie& trie, std::span<const u32> nodes);

  // Without `exits`, the index may lack them.
  const Index& index(const Forest& forest, const Lexeme& lexeme, Position position, Window window, bool exits);
  const Profile& profile(const Forest& forest, const Lexeme& lexeme, Position position);
  // The tokens that stay inside the lexeme and end at the position where they began.
  const Mask& returning(const Lexeme& lexeme, Position position);
  std::shared_ptr<const Bitset> union_of(std::vector<const Bitset*> parts);

  // The indices built since the last call that cost more to build than to fetch.
  std::vector<StoredIndex> take_costly();
  void add(const StoredIndex& stored);

  size_t bytes() const { return bytes_; }
  // Evicts the least recently used entries down to about `max_bytes`.
  void trim(size_t max_bytes);

  // Called before a walk of the whole vocabulary, if set.
  std::function<void()>* on_long_work = nullptr;

 private:
  struct Key {
    u64 forest;
    u64 lexeme;
    Position position;
    Window window;
    bool exits;
    bool operator==(const Key&) const = default;
  };
  struct KeyHash {
    size_t operator()(const Key& key) const {
      return mix((key.forest << 32 ^ key.lexeme) * 0x9E3779B97F4A7C15 ^ key.position.key() * 0xC2B2AE3D27D4EB4F ^
                 pair_key(key.window.min, key.window.max) * 0x165667B19E3779F9 ^ key.exits);
    }
  };
  template <class T>
  struct Entry {
    T value;
    size_t bytes = 0;
    u64 last_used = 0;
  };
  struct Counted {
    Profile profile;
    // Many windows leave the same groups alive, and these are keyed by that set.
    std::map<std::vector<bool>, std::weak_ptr<const Index>> narrowed;
  };
  struct Costly {
    std::string lexeme;
    Key key;
  };

  template <class Map, class MapKey>
  auto* find(Map& map, const MapKey& key);
  template <class Map, class MapKey, class T>
  T& insert(Map& map, MapKey key, T value, size_t bytes);

  Mask mask_of(const Forest& forest, const Walk& walk) const;
  const Index& free_index(const Forest& forest, const Lexeme& lexeme, Position position, bool exits);
  Counted& counted(const Forest& forest, const Lexeme& lexeme, Position position);
  std::shared_ptr<const Index> make_index(const Trie& trie, Mask inside, std::vector<u32> exits, u32 most_characters);
  const Index& store(const Key& key, std::shared_ptr<const Index> index);
  void announce_walk(const Forest& forest, const Lexeme& lexeme, Position position) const;

  const Vocabulary& vocabulary_;
  Bitset every_token_;  // Of the ordinary trie.
  u64 clock_ = 0;
  u64 serial_ = 0;
  size_t bytes_ = 0;

  // Keyed by whole content, never by a hash of it, so that one client's guide cannot stand in for another's.
  std::unordered_map<std::string_view, Entry<std::shared_ptr<const Lexeme>>> lexemes_;
  std::unordered_multimap<u64, std::shared_ptr<const Forest>> forests_;
  std::unordered_map<Key, Entry<std::shared_ptr<const Index>>, KeyHash> indices_;
  std::unordered_map<Key, Entry<Counted>, KeyHash> profiles_;
  std::map<std::vector<u64>, Entry<std::shared_ptr<const Bitset>>> unions_;

  std::shared_ptr<const Forest> root_;
  std::shared_ptr<const Forest> first_root_;
  std::shared_ptr<const Forest> special_root_;
  std::vector<Costly> costly_;
};

}  // namespace maskwire
