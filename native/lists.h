// Many short lists in one allocation, and a table that numbers the distinct ones.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "native/common.h"

namespace maskwire {

template <class T>
u64 hash_items(std::span<const T> items) {
  static_assert(std::has_unique_object_representations_v<T> && sizeof(T) % 4 == 0);
  const auto bytes = std::as_bytes(items);
  u64 hash = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += 4) {
    u32 word;
    std::memcpy(&word, &bytes[at], 4);
    hash = (std::rotl(hash, 23) ^ word) * 0x9e3779b97f4a7c15;
  }
  return mix(hash);
}

// Adding a list invalidates the spans handed out before.
template <class T>
class Lists {
 public:
  u32 size() const { return u32(starts_.size() - 1); }
  size_t item_count() const { return items_.size(); }
  size_t start(u32 id) const { return starts_[id]; }
  std::span<const T> operator[](u32 id) const { return {items_.data() + starts_[id], starts_[id + 1] - starts_[id]}; }
  u32 add(std::span<const T> list) {
    items_.insert(items_.end(), list.begin(), list.end());
    starts_.push_back(u32(items_.size()));
    return size() - 1;
  }
  void reserve(size_t lists, size_t items) { starts_.reserve(lists + 1), items_.reserve(items); }
  size_t bytes() const { return bytes_of(items_) + bytes_of(starts_); }

  // Groups items into `count` lists. `visit(put)` runs twice, and calls `put(list, item)` for each item.
  template <class Visit>
  static Lists grouped(u32 count, Visit visit) {
    Lists lists;
    lists.starts_.assign(count + 1, 0);
    visit([&](u32 list, const T&) { ++lists.starts_[list + 1]; });
    u32 total = 0;
    for (u32& start : lists.starts_) total += std::exchange(start, total);
    lists.items_.resize(total);
    visit([&](u32 list, const T& item) { lists.items_[lists.starts_[list + 1]++] = item; });
    return lists;
  }

 private:
  std::vector<T> items_;
  std::vector<u32> starts_{0};  // One more than there are lists.
};

// Numbers distinct lists from 0, in order of first appearance. It never erases: its owner is dropped whole.
// benchmarks/containers.cpp times it beside the standard map and tsl::robin_map.
template <class T>
class Interner {
 public:
  u32 size() const { return lists_.size(); }
  std::span<const T> operator[](u32 id) const { return lists_[id]; }
  const Lists<T>& lists() const { return lists_; }

  size_t bytes() const { return lists_.bytes() + bytes_of(table_); }

  // For structs made of nothing but items.
  template <class Value>
  u32 intern_value(const Value& value) {
    return intern(std::bit_cast<std::array<T, sizeof(Value) / sizeof(T)>>(value));
  }
  template <class Value>
  Value value(u32 id) const {
    Value result;
    std::memcpy(static_cast<void*>(&result), lists_[id].data(), sizeof(Value));
    return result;
  }

  // `list` must not point into this table.
  u32 intern(std::span<const T> list) {
    if (size() * 2 >= table_.size()) grow();
    const u32 hash = hash_items(list);
    for (size_t at = hash;; ++at) {
      Entry& entry = table_[at & (table_.size() - 1)];
      if (entry.id == kNone) {
        entry = {lists_.add(list), hash};
        return entry.id;
      }
      if (entry.hash != hash) continue;
      const auto known = lists_[entry.id];
      if (known.size() == list.size() && (list.empty() || !std::memcmp(known.data(), list.data(), list.size_bytes()))) {
        return entry.id;
      }
    }
  }

 private:
  struct Entry {
    u32 id = kNone;
    u32 hash = 0;
  };

  void grow() {
    if (table_.empty()) lists_.reserve(32, 256);
    std::vector<Entry> larger(table_.empty() ? 64 : table_.size() * 2);
    for (const Entry& entry : table_) {
      if (entry.id == kNone) continue;
      size_t at = entry.hash;
      while (larger[at & (larger.size() - 1)].id != kNone) ++at;
      larger[at & (larger.size() - 1)] = entry;
    }
    table_.swap(larger);
  }

  Lists<T> lists_;
  std::vector<Entry> table_;  // Open addressing; its size is a power of two.
};

}  // namespace maskwire
