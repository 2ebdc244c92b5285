// A map for the hot path. benchmarks/containers.cpp times it beside the standard map and tsl::robin_map.
#pragma once

#include "native/common.h"

namespace maskwire {

// A map from 64-bit keys, which are never all ones, to 32-bit values. It never erases: its owner is dropped whole.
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

}  // namespace maskwire
