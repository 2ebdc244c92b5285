#include "mask_service/engine/tokens/trie.h"

#include <algorithm>

namespace maskwire {

Trie::Trie(std::vector<std::pair<std::string_view, u32>> tokens) {
  std::sort(tokens.begin(), tokens.end());
  size_t node_count = 1;
  std::string_view previous;
  for (auto [text, id] : tokens) {
    tokens_.push_back(id);
    node_count += text.end() - std::ranges::mismatch(text, previous).in1;
    previous = text;
  }
  nodes_.reserve(node_count);
  nodes_.push_back({.end = u32(tokens.size())});
  bytes_.reserve(node_count);
  bytes_.push_back(0);
  below_.resize(node_count);
  build(tokens, kRoot, 0);
}

void Trie::build(const std::vector<std::pair<std::string_view, u32>>& tokens, u32 node, u32 depth) {
  u32 at = nodes_[node].begin, end = nodes_[node].end;
  while (at < end && tokens[at].first.size() == depth) at++;
  nodes_[node].own_end = at;
  nodes_[node].first_child = size();
  while (at < end) {
    u32 begin = at;
    char byte = tokens[at].first[depth];
    while (at < end && tokens[at].first[depth] == byte) at++;
    nodes_.push_back({.begin = begin, .end = at});
    bytes_.push_back(u8(byte));
    nodes_[node].child_count++;
  }
  Below& below = below_[node];
  below.depth = u16(depth);
  for (u32 child = first_child(node); child < children_end(node); child++) {
    u8 byte = bytes_[child];
    build(tokens, child, depth + 1);
    const Below& more = below_[child];
    below.ascii[0] |= more.ascii[0];
    below.ascii[1] |= more.ascii[1];
    if (byte < 128) below.ascii[byte >> 6] |= u64{1} << (byte & 63);
  }
}

u32 Trie::longest_prefix(std::string_view text) const {
  u32 token = kNone;
  for (u32 node = kRoot, depth = 0; node != kNone; node = depth < text.size() ? child(node, text[depth++]) : kNone) {
    // Where a byte-fallback token and an ordinary one are spelled alike, the ordinary one has the higher id.
    if (!tokens_at(node).empty()) token = tokens_at(node).back();
  }
  return token;
}

u32 Trie::find(std::string_view text, u32 node) const {
  for (size_t at = 0; at < text.size() && node != kNone; at++) node = child(node, text[at]);
  return node;
}

bool Trie::goes_past(std::string_view text) const {
  u32 node = find(text);
  return node != kNone && has_children(node);
}

size_t Trie::bytes() const { return bytes_of(nodes_) + bytes_of(bytes_) + bytes_of(below_) + bytes_of(tokens_); }

}  // namespace maskwire
