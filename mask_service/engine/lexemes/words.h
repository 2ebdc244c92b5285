// A sorted list of strings, read as a trie without building one: a node is the range of words that share a prefix.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "native/common.h"

namespace maskwire {

struct WordRange {
  u32 begin = 0;
  u32 end = 0;
  u32 depth = 0;  // The length of the shared prefix.

  bool empty() const { return begin == end; }
};

struct Words {
  std::vector<std::string_view> items;  // Strictly ascending.

  WordRange all() const { return {0, u32(items.size()), 0}; }
  // A word that is the prefix itself sorts first.
  bool ends_at(WordRange range) const { return !range.empty() && items[range.begin].size() == range.depth; }
  WordRange longer(WordRange range) const { return {range.begin + ends_at(range), range.end, range.depth}; }

  // The words of a range from `longer` that share their next byte with the first.
  WordRange first_branch(WordRange range) const {
    u8 byte = items[range.begin][range.depth];
    auto same = [&](std::string_view word) { return u8(word[range.depth]) == byte; };
    return {range.begin, same(items[range.end - 1]) ? range.end : split(range, same), range.depth + 1};
  }

  WordRange step(WordRange range, u8 byte) const {
    range = longer(range);
    range.begin = split(range, [&](std::string_view word) { return u8(word[range.depth]) < byte; });
    return range.empty() || u8(items[range.begin][range.depth]) != byte ? WordRange{} : first_branch(range);
  }

  WordRange step(WordRange range, std::string_view bytes) const {
    for (u8 byte : bytes) range = step(range, byte);
    return range;
  }

  // Calls `visit(byte, branch)` for each byte that can come next.
  template <class Visit>
  void for_each_branch(WordRange range, Visit visit) const {
    for (range = longer(range); !range.empty();) {
      WordRange branch = first_branch(range);
      visit(u8(items[branch.begin][range.depth]), branch);
      range.begin = branch.end;
    }
  }

 private:
  template <class Before>
  u32 split(WordRange range, Before before) const {
    return u32(std::partition_point(items.begin() + range.begin, items.begin() + range.end, before) - items.begin());
  }
};

}  // namespace maskwire
