#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "mask_service/engine/guide.h"

namespace maskwire::wire {

// The bound guides of all vocabularies, by engine and id. The least recently used go first, but the newest always
// stays. The GIL guards it.
class GuideTable {
 public:
  GuideTable(std::string tag, size_t max_bytes, size_t max_count)
      : tag_(std::move(tag)), max_bytes_(max_bytes), max_count_(max_count) {}

  const std::string& tag() const { return tag_; }
  size_t bytes() const { return bytes_; }

  // Null if it is not here. Finding a guide counts as using it.
  std::shared_ptr<Guide> find(const Engine& engine, std::string_view id) {
    auto found = by_id_.find({&engine, id});
    if (found == by_id_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->guide;
  }

  void add(std::string id, std::shared_ptr<Guide> guide) {
    if (find(guide->engine(), id)) return;
    size_t size = guide->program().bytes();
    entries_.push_front({std::move(id), std::move(guide), size});
    by_id_.emplace(entries_.front().key(), entries_.begin());
    bytes_ += size;
    while (entries_.size() > 1 && (bytes_ > max_bytes_ || entries_.size() > max_count_))
      erase(std::prev(entries_.end()));
  }

  // A guide keeps its engine alive.
  void drop(const Engine& engine) {
    for (auto entry = entries_.begin(); entry != entries_.end();)
      entry = entry->key().first == &engine ? erase(entry) : std::next(entry);
  }

 private:
  using Key = std::pair<const Engine*, std::string_view>;
  struct KeyHash {
    size_t operator()(const Key& key) const {
      return std::hash<std::string_view>()(key.second) ^ std::hash<const Engine*>()(key.first);
    }
  };
  struct Entry {
    std::string id;
    std::shared_ptr<Guide> guide;
    size_t bytes;

    Key key() const { return {&guide->engine(), id}; }
  };

  std::list<Entry>::iterator erase(std::list<Entry>::iterator entry) {
    bytes_ -= entry->bytes;
    by_id_.erase(entry->key());
    return entries_.erase(entry);
  }

  std::string tag_;
  size_t max_bytes_;
  size_t max_count_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // The most recently used is first.
  std::unordered_map<Key, std::list<Entry>::iterator, KeyHash> by_id_;
};

}  // namespace maskwire::wire
