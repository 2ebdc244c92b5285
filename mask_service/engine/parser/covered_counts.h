// Of alternatives that differ only in a count, a few allow all that the others do.
//
// Under `(\w+ ?){1,5000}`, 800 words may be 800 items or 3,200, or any number between. The lowest count leaves the most
// room and has met the minimum, so it covers the rest. Below the minimum, two counts cover those between them if their
// windows meet.
#pragma once

#include <optional>

#include "native/common.h"

namespace maskwire {

// Items that are alike stand together, by ascending count. `bounds_of` gives nothing for an item without a count.
template <class Item, class Alike, class BoundsOf, class CountOf>
void drop_covered(std::vector<Item>& items, Alike are_alike, BoundsOf bounds_of, CountOf count_of) {
  size_t kept = 0;
  for (size_t i = 0; i < items.size(); i++) {
    bool has_lower = kept && are_alike(items[kept - 1], items[i]);
    bool has_higher = i + 1 < items.size() && are_alike(items[i], items[i + 1]);
    std::optional<Window> bounds = has_lower || has_higher ? bounds_of(items[i]) : std::nullopt;
    if (bounds && has_higher && bounds->max == kUnbounded) continue;
    if (bounds && has_lower) {
      u32 due = bounds->after(count_of(items[kept - 1])).min;
      if (due == 0 || (has_higher && due - 1 <= bounds->after(count_of(items[i + 1])).max)) continue;
    }
    items[kept++] = items[i];
  }
  items.resize(kept);
}

}  // namespace maskwire
