// The tokens of a vocabulary as a trie of their bytes.
#pragma once

#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "native/common.h"

namespace maskwire {

class Trie {
 public:
  static constexpr u32 kRoot = 0;

  // What a subtree holds, so that a walk can skip it.
  struct Below {
    u64 ascii[2] = {};  // The ASCII bytes below the node.
    u16 depth = 0;      // Of the node itself, in bytes.

    bool has(u8 ascii_byte) const { return ascii[ascii_byte >> 6] >> (ascii_byte & 63) & 1; }
  };

  Trie() : Trie(std::vector<std::pair<std::string_view, u32>>{}) {}
  explicit Trie(std::vector<std::pair<std::string_view, u32>> tokens);

  u32 size() const { return u32(nodes_.size()); }
  // A node's children are consecutive, in the order of their bytes.
  u32 first_child(u32 node) const { return nodes_[node].first_child; }
  u32 children_end(u32 node) const { return nodes_[node].first_child + nodes_[node].child_count; }
  bool has_children(u32 node) const { return nodes_[node].child_count; }
  u8 byte(u32 node) const { return bytes_[node]; }

  u32 child(u32 node, u8 byte) const {
    const void* found = std::memchr(bytes_.data() + first_child(node), byte, nodes_[node].child_count);
    return found ? u32(static_cast<const u8*>(found) - bytes_.data()) : kNone;
  }

  // The tokens that end at the node, and those that go on past it.
  std::span<const u32> tokens_at(u32 node) const { return slice(nodes_[node].begin, nodes_[node].own_end); }
  std::span<const u32> tokens_below(u32 node) const { return slice(nodes_[node].own_end, nodes_[node].end); }
  // A range of `tokens()`, in which the tokens of a subtree are consecutive. A token's index there is its *place*.
  struct Run {
    u32 begin;
    u32 end;
  };
  Run run_at(u32 node) const { return {nodes_[node].begin, nodes_[node].own_end}; }
  Run run_from(u32 node) const { return {nodes_[node].begin, nodes_[node].end}; }
  std::span<const u32> tokens() const { return tokens_; }
  const Below& below(u32 node) const { return below_[node]; }

  // The longest token with which `text` starts, or kNone.
  u32 longest_prefix(std::string_view text) const;
  // The node that `text` leads to from `node`, or kNone.
  u32 find(std::string_view text, u32 node = kRoot) const;
  // Whether a longer token starts with `text`.
  bool goes_past(std::string_view text) const;

  size_t bytes() const;

 private:
  struct Node {
    u32 first_child = 0;
    u32 child_count = 0;
    u32 begin = 0;  // Into `tokens_`, as are the next two.
    u32 own_end = 0;
    u32 end = 0;
  };

  std::span<const u32> slice(u32 begin, u32 end) const { return {tokens_.data() + begin, end - begin}; }
  void build(const std::vector<std::pair<std::string_view, u32>>& tokens, u32 node, u32 depth);

  std::vector<Node> nodes_;
  std::vector<u8> bytes_;
  std::vector<Below> below_;
  std::vector<u32> tokens_;  // In the order of their bytes.
};

}  // namespace maskwire
