// Many short lists in one allocation, and a table that numbers the distinct ones.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

namespace maskwire::automata {

using Id = uint32_t;
constexpr Id kNone = UINT32_MAX;

// The finaliser of Steele, Lea and Flood's SplitMix64.
inline uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

template <class T>
uint64_t hash_of(std::span<const T> items) {
  static_assert(std::has_unique_object_representations_v<T> && sizeof(T) % 4 == 0);
  const auto bytes = std::as_bytes(items);
  uint64_t hash = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += 4) {
    uint32_t word;
    std::memcpy(&word, &bytes[at], 4);
    hash = ((hash << 23 | hash >> 41) ^ word) * 0x9e3779b97f4a7c15;
  }
  return mix(hash);
}

// Adding a list invalidates the spans handed out before.
template <class T>
class Lists {
 public:
  Id size() const { return ends_.size(); }
  size_t item_count() const { return items_.size(); }
  size_t start(Id id) const { return id ? ends_[id - 1] : 0; }
  std::span<const T> operator[](Id id) const { return {items_.data() + start(id), items_.data() + ends_[id]}; }
  Id add(std::span<const T> list) {
    items_.insert(items_.end(), list.begin(), list.end());
    ends_.push_back(items_.size());
    return size() - 1;
  }

  // Groups items into `count` lists. `visit(put)` runs twice, and calls `put(list, item)` for each item.
  template <class Visit>
  static Lists grouped(Id count, Visit visit) {
    Lists lists;
    lists.ends_.assign(count, 0);
    visit([&](Id list, const T&) { ++lists.ends_[list]; });
    uint32_t total = 0;
    for (uint32_t& end : lists.ends_) {
      total += end;
      end = total - end;
    }
    lists.items_.resize(total);
    visit([&](Id list, const T& item) { lists.items_[lists.ends_[list]++] = item; });
    return lists;
  }

 private:
  std::vector<T> items_;
  std::vector<uint32_t> ends_;
};

// Numbers distinct lists from 0, in order of first appearance.
template <class T>
class Interner {
 public:
  Id size() const { return lists_.size(); }
  std::span<const T> operator[](Id id) const { return lists_[id]; }
  const Lists<T>& lists() const { return lists_; }

  Id intern(std::span<const T> list) {
    if (size() * 2 >= table_.size()) grow();
    const uint32_t hash = hash_of(list);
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
    Id id = kNone;
    uint32_t hash = 0;
  };

  void grow() {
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

}  // namespace maskwire::automata
