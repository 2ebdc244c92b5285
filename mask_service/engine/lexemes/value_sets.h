// Sets of strings that grow by one value at a time, and share what they have in common.
//
// A set is a radix trie whose nodes are interned. Adding "kiwi" to {"kale", "leek"} makes new nodes for the root, "k",
// "ale" and "iwi", and keeps "leek". So a value costs its own length and depth, however large the set, the earlier set
// stays whole for forks and rollbacks, and equal sets have one number in whatever order they grew.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "native/bytes.h"
#include "native/lists.h"

namespace maskwire {

enum class SetId : u32 { kEmpty };

// The values of a set that start with some text.
struct SetRange {
  SetId node = SetId::kEmpty;
  u32 depth = 0;  // Into the node's label.

  bool empty() const { return node == SetId::kEmpty; }
};

class ValueSets {
 public:
  ValueSets() { make({}, false, {}); }

  bool has(SetId set, std::string_view value) const;
  SetId with(SetId set, std::string_view value);
  // Takes time in proportion to the first set.
  SetId intersection(SetId first, SetId second);
  // Takes time in proportion to the second set.
  SetId union_of(SetId first, SetId second);
  // The values must ascend strictly, and share their first `depth` bytes, which are left out.
  SetId of(std::span<const std::string_view> values, size_t depth = 0);

  u32 size(SetId set) const { return header(set).size; }
  u32 total_bytes(SetId set) const { return header(set).total_bytes; }
  u32 longest_bytes(SetId set) const { return header(set).longest_bytes; }

  SetRange step(SetRange range, u8 byte) const;
  bool ends_at(SetRange range) const { return header(range.node).ends && range.depth == label(range.node).size(); }
  ByteSet next_bytes(SetRange range) const;
  // Visits what is left of each value, in ascending order.
  void for_each(SetRange range, const std::function<void(std::string_view)>& visit) const;

  void write(SetId set, std::string& out) const;
  SetId read(Reader& reader);
  size_t written_bytes(SetId set) const { return size_t(size(set)) + total_bytes(set); }

  size_t bytes() const { return nodes_.bytes(); }

 private:
  // A node's words are this, the label, and the children in the order of their labels' first bytes.
  struct Header {
    u32 size;
    u32 total_bytes;
    u32 longest_bytes;
    u32 label_bytes : 31;
    u32 ends : 1;
  };
  static constexpr size_t kHeaderWords = sizeof(Header) / 4;

  Header header(SetId set) const { return nodes_.value<Header>(u32(set)); }
  std::string_view label(SetId set) const {
    return {reinterpret_cast<const char*>(nodes_[u32(set)].data() + kHeaderWords), header(set).label_bytes};
  }
  std::span<const u32> children(SetId set) const {
    return nodes_[u32(set)].subspan(kHeaderWords + (header(set).label_bytes + 3) / 4);
  }
  // The first child whose label does not start below the byte.
  size_t slot_for(SetId set, u8 byte) const;
  SetId make(std::string_view label, bool ends, std::span<const u32> children);
  SetId with_child(SetId parent, SetId child);

  Interner<u32> nodes_;
  std::vector<u32> words_;
};

}  // namespace maskwire
