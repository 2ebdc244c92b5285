// What the guides of one vocabulary share, by content. Thread-safe: its lock is held only to look up or to insert.
//
// Entries are young or old. Using an old one makes it young, and `age` drops the old and makes the young old. That is
// nearly the least recently used first, and takes the lock for no longer than a lookup does.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "native/charge.h"

namespace maskwire {

// What has been evicted, and is still to be freed outside any lock.
using Garbage = std::vector<std::shared_ptr<const void>>;

class SharedCache {
 public:
  SharedCache(std::shared_ptr<Ledger> young, std::shared_ptr<Ledger> old)
      : young_charge_(std::move(young)), old_charge_(std::move(old)) {}

  // A key must say what type its value has. Null if it is not here.
  template <class T>
  std::shared_ptr<const T> find(std::string_view key) {
    return std::static_pointer_cast<const T>(find_any(key));
  }
  // Returns the value that is now under the key: another thread's, if that was first.
  template <class T>
  std::shared_ptr<const T> insert(std::string_view key, std::shared_ptr<const T> value, size_t bytes) {
    return std::static_pointer_cast<const T>(insert_any(key, std::move(value), bytes));
  }

  void age(Garbage& garbage);

 private:
  struct Item {
    std::shared_ptr<const void> value;
    size_t bytes;
  };
  // Keys may be long, so each is hashed once, outside the lock.
  template <class Text>
  struct Key {
    size_t hash;
    Text text;

    explicit Key(std::string_view key) : hash(std::hash<std::string_view>()(key)), text(key) {}
    template <class Other>
    bool operator==(const Key<Other>& other) const {
      return hash == other.hash && text == other.text;
    }
  };
  struct Hash {
    using is_transparent = void;
    size_t operator()(const auto& key) const noexcept { return key.hash; }
  };
  // Keyed by whole content, never by a hash of it, so that one client's guide cannot stand in for another's.
  using Items = std::unordered_map<Key<std::string>, Item, Hash, std::equal_to<>>;

  std::shared_ptr<const void> find_any(std::string_view key);
  std::shared_ptr<const void> insert_any(std::string_view key, std::shared_ptr<const void> value, size_t bytes);

  std::mutex mutex_;
  Items young_;
  Items old_;
  Charge young_charge_;
  Charge old_charge_;
};

}  // namespace maskwire
