#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "mask_service/engine/guide.h"

namespace maskwire::wire {

// A state on the wire is the version's tag, the guide's id, and then the engine's own bytes, or none after EOS.
constexpr size_t kTagBytes = 2;
constexpr size_t kGuideIdBytes = 16;

// One vocabulary's bound guides, by id. The least recently used go first, but the newest always stays. The GIL
// guards it.
class GuideTable {
 public:
  GuideTable(std::string tag, size_t max_bytes, size_t max_count)
      : tag_(std::move(tag)), max_bytes_(max_bytes), max_count_(max_count) {}

  const std::string& tag() const { return tag_; }
  size_t bytes() const { return bytes_; }

  // Null if it is not here. Finding a guide counts as using it.
  std::shared_ptr<Guide> find(std::string_view id) {
    auto found = by_id_.find(id);
    if (found == by_id_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->guide;
  }

  void add(std::string id, std::shared_ptr<Guide> guide) {
    if (find(id)) return;
    size_t size = guide->program().bytes();
    entries_.push_front({std::move(id), std::move(guide), size});
    by_id_.emplace(entries_.front().id, entries_.begin());
    bytes_ += size;
    while (entries_.size() > 1 && (bytes_ > max_bytes_ || entries_.size() > max_count_)) {
      bytes_ -= entries_.back().bytes;
      by_id_.erase(entries_.back().id);
      entries_.pop_back();
    }
  }

 private:
  struct Entry {
    std::string id;
    std::shared_ptr<Guide> guide;
    size_t bytes;
  };

  std::string tag_;
  size_t max_bytes_;
  size_t max_count_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // The most recently used is first.
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_id_;
};

}  // namespace maskwire::wire
