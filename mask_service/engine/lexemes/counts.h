// What may be forgotten about the count of a counted lexeme or repeat.
#pragma once

#include <optional>

#include "native/common.h"

namespace maskwire {

// Whether the next `reach` characters or items cannot meet the window's upper bound, so that it may be ignored.
constexpr bool is_far_from_bound(Window window, u64 reach) { return window.max >= reach; }

// Whether every way on from the count `other` is also one from `count`, all else being equal.
inline bool subsumes(Window bounds, u32 count, u32 other) {
  Window own = bounds.after(count), others = bounds.after(other);
  return own.min <= others.min && own.max >= others.max;
}

// Of alternatives that differ only in a count, drops those that the others subsume.
//
// Under `(\w+ ?){1,5000}`, 800 words may be 800 items or 3,200, or any number between. The lowest count leaves the most
// room and has met the minimum, so it subsumes the rest. Below the minimum, two counts together subsume those between
// them if their windows meet.
//
// Items that are alike must be adjacent, by ascending count. `bounds_of` gives nothing for an item without a count.
template <class Item, class Alike, class BoundsOf, class CountOf>
void drop_subsumed(std::vector<Item>& items, Alike are_alike, BoundsOf bounds_of, CountOf count_of) {
  size_t kept = 0;
  for (size_t i = 0; i < items.size(); i++) {
    bool has_lower = kept && are_alike(items[kept - 1], items[i]);
    bool has_higher = i + 1 < items.size() && are_alike(items[i], items[i + 1]);
    if (std::optional<Window> bounds = has_lower || has_higher ? bounds_of(items[i]) : std::nullopt) {
      u32 own = count_of(items[i]);
      u32 lower = has_lower ? count_of(items[kept - 1]) : own, higher = has_higher ? count_of(items[i + 1]) : own;
      if ((has_higher && subsumes(*bounds, higher, own)) || (has_lower && subsumes(*bounds, lower, own))) continue;
      if (has_lower && has_higher && bounds->after(lower).min - 1 <= bounds->after(higher).max) continue;
    }
    items[kept++] = items[i];
  }
  items.resize(kept);
}

}  // namespace maskwire
