// The allowed tokens that begin inside a forced text and reach past its end.
//
// Where `name"` is forced and a colon may follow, `":` is such a token, and it starts at byte 4.
#pragma once

#include "mask_service/engine/guide.h"
#include "native/meter.h"

namespace maskwire {

class Overhangs {
 public:
  Overhangs(States& states, u32 state) : states_(states), trie_(states.engine().vocabulary().trie()) {
    text_ = states.forced_text(state, &after_);
  }

  const std::string& text() const { return text_; }
  // Whether the overhangs follow from the bytes alone. If not, the caller must use masks, and not the methods below.
  bool are_known() const {
    auto is_ascii = [](char byte) { return u8(byte) < 128; };
    return after_ != kNone &&
           (states_.engine().vocabulary().has_continuations() || std::ranges::all_of(text_, is_ascii));
  }

  // The offsets in the text at which an overhang starts, in ascending order. If 0 is among them it is the only one
  // returned, since then no token is certain.
  std::vector<u32> starts() {
    std::vector<u32> found;
    size_t longest = states_.engine().vocabulary().longest_token_bytes();
    for (size_t start = text_.size() - std::min(text_.size(), longest); start < text_.size(); start++) {
      if (!any_rest(start, [](u32) { return true; })) continue;
      found.push_back(u32(start));
      if (start == 0) break;
    }
    return found;
  }

  // For each byte that may follow the text, the rest of one token from `start` that goes on with it.
  std::vector<std::string_view> rests(size_t start) {
    std::vector<std::string_view> found;
    any_rest(start, [&](u32 token) {
      found.push_back(states_.engine().vocabulary().text(token).substr(text_.size() - start));
      return false;
    });
    return found;
  }

 private:
  template <class Visit>
  bool any_rest(size_t start, Visit visit) {
    u32 node = trie_.find(std::string_view(text_).substr(start));
    if (node == kNone || !trie_.has_children(node)) return false;
    if (!next_bytes_) next_bytes_ = states_.next_bytes(after_);
    for (u32 child = trie_.first_child(node); child < trie_.children_end(node); child++) {
      u32 token = next_bytes_->has(trie_.byte(child)) ? first_token(child, after_) : kNone;
      if (token != kNone && visit(token)) return true;
    }
    return false;
  }

  // The first allowed token at the trie node or below it, or kNone. `state` is the state before the node's byte.
  u32 first_token(u32 node, u32 state) {
    spend(2);
    if ((state = states_.after_byte(state, trie_.byte(node))) == kNone) return kNone;
    if (!trie_.tokens_at(node).empty()) return trie_.tokens_at(node)[0];
    for (u32 child = trie_.first_child(node); child < trie_.children_end(node); child++) {
      if (u32 token = first_token(child, state); token != kNone) return token;
    }
    return kNone;
  }

  States& states_;
  const Trie& trie_;
  std::string text_;
  u32 after_ = kNone;
  std::optional<ByteSet> next_bytes_;
};

}  // namespace maskwire
