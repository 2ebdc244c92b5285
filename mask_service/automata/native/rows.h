// A row sorts code points into slots, and a state is a row plus one target for each slot. `\w` has over 700 ranges, so
// `\w{1000}` written as edges has 700,000; as rows it has one row and 1,000 targets. Every algorithm here works on
// slots, and reads ranges only once for each distinct combination of rows.
#pragma once

#include "mask_service/automata/native/allowance.h"
#include "native/lists.h"

namespace maskwire::automata {

constexpr char32_t kFirstSurrogate = 0xD800, kLastSurrogate = 0xDFFF, kLastCodePoint = 0x10FFFF;

// A row's ranges are sorted and disjoint, and its slots are numbered in order of first appearance.
struct Range {
  char32_t first, last;
  Id slot;
};
using Row = std::span<const Range>;

// Adds a range at the end of a row, joining it to the last one if they touch and share a slot.
inline void append(std::vector<Range>& row, Range range) {
  if (!row.empty() && row.back().slot == range.slot && row.back().last + 1 == range.first) {
    row.back().last = range.last;
  } else {
    row.push_back(range);
  }
}

// The same, leaving out the surrogates.
void append_characters(std::vector<Range>& row, Range range);

// kNone if no range holds the code point.
Id slot_of(Row row, char32_t code_point);

// Several rows laid over each other: a row that tells apart whatever one of them does.
struct Overlay {
  struct Member {
    Id layer, slot;
  };
  std::vector<Range> row;
  Lists<Member> members;  // For each slot of `row`, the layers that hold its code points, and in which of their slots.
};
Overlay overlay(std::span<const Row> layers, Allowance& allowance);

}  // namespace maskwire::automata
