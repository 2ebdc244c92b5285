// The two hash tables on the hot path. Neither erases: their owner is dropped whole.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "native/common.h"

namespace maskwire {

// The finaliser of SplitMix64.
constexpr u64 mix(u64 value) {
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

inline u64 hash_words(std::span<const u32> words) {
  u64 hash = words.size();
  for (u32 word : words) hash = (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15;
  return mix(hash);
}

constexpr u64 pair_key(u32 high, u32 low) { return u64(high) << 32 | low; }

template <class T>
size_t bytes_of(const std::vector<T>& items) {
  return items.capacity() * sizeof(T);
}

// A map from 64-bit keys, which are never all ones, to 32-bit values.
class FlatMap {
 public:
  const u32* find(u64 key) const {
    if (slots_.empty()) return nullptr;
    const Slot& slot = slots_[place(key)];
    return slot.key == key ? &slot.value : nullptr;
  }

  u32 set(u64 key, u32 value) {
    if (2 * size_ >= slots_.size()) grow();
    Slot& slot = slots_[place(key)];
    size_ += slot.key == kFree;
    slot = {key, value};
    return value;
  }

  size_t bytes() const { return bytes_of(slots_); }

 private:
  static constexpr u64 kFree = ~u64{0};
  struct Slot {
    u64 key = kFree;
    u32 value = 0;
  };

  size_t place(u64 key) const {
    size_t last = slots_.size() - 1, at = mix(key) & last;
    while (slots_[at].key != key && slots_[at].key != kFree) at = (at + 1) & last;
    return at;
  }

  void grow() {
    std::vector<Slot> old(std::max<size_t>(64, 2 * slots_.size()));
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.key != kFree) slots_[place(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_;
  size_t size_ = 0;
};

// Numbers distinct sequences of words from 0 up, in order of arrival.
class Interner {
 public:
  Interner() : slots_(64) {
    words_.reserve(256);
    starts_.reserve(33);
    starts_.push_back(0);
  }

  // `words` must not point into this table.
  u32 intern(std::span<const u32> words) {
    u32 hash = u32(hash_words(words));
    size_t last = slots_.size() - 1, at = hash & last;
    for (; slots_[at].id != kNone; at = (at + 1) & last) {
      if (slots_[at].hash == hash && std::ranges::equal((*this)[slots_[at].id], words)) return slots_[at].id;
    }
    u32 id = size();
    slots_[at] = {hash, id};
    words_.insert(words_.end(), words.begin(), words.end());
    starts_.push_back(u32(words_.size()));
    if (2 * size_t(size()) > slots_.size()) grow();
    return id;
  }

  // Valid until the next `intern`.
  std::span<const u32> operator[](u32 id) const { return {words_.data() + starts_[id], starts_[id + 1] - starts_[id]}; }

  // For structs made of nothing but words.
  template <class T>
  u32 intern_value(const T& value) {
    return intern(std::bit_cast<std::array<u32, sizeof(T) / 4>>(value));
  }
  template <class T>
  T value(u32 id, size_t first_word = 0) const {
    T result;
    std::memcpy(static_cast<void*>(&result), words_.data() + starts_[id] + first_word, sizeof(T));
    return result;
  }

  u32 size() const { return u32(starts_.size() - 1); }
  size_t bytes() const { return bytes_of(words_) + bytes_of(starts_) + bytes_of(slots_); }

 private:
  struct Slot {
    u32 hash = 0;
    u32 id = kNone;
  };

  void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    size_t last = slots_.size() - 1;
    for (const Slot& slot : old) {
      if (slot.id == kNone) continue;
      size_t at = slot.hash & last;
      while (slots_[at].id != kNone) at = (at + 1) & last;
      slots_[at] = slot;
    }
  }

  std::vector<u32> words_;
  std::vector<u32> starts_;
  std::vector<Slot> slots_;
};

template <class T>
void sort_unique(std::vector<T>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace maskwire
