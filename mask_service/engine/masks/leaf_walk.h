// What the leaves that have no index do with the tokens below a frontier.
//
// Word lists and literals differ from guide to guide, and walking their few bytes in the trie is as quick as looking an
// index up.
#pragma once

#include "mask_service/engine/masks/index_cache.h"
#include "mask_service/engine/parser/pushdown.h"
#include "native/meter.h"

namespace maskwire {

// Calls `on_tokens(tokens)` for the tokens that end inside the leaf, and `on_exit(node, result)` for each trie node at
// which the leaf may end before a token does.
template <class OnTokens, class OnExit>
class LeafWalk {
 public:
  LeafWalk(const Pushdown& pushdown, const Config& config, const Frontier& frontier, OnTokens on_tokens, OnExit on_exit)
      : pushdown_(pushdown),
        config_(config),
        frontier_(frontier),
        trie_(*frontier.trie),
        on_tokens_(on_tokens),
        on_exit_(on_exit) {}

  // Returns false, and calls nothing, if the leaf needs an index.
  bool run(FastPaths fast_paths) {
    if (pushdown_.is_lexeme(config_)) {
      bool is_walked = fast_paths.has(FastPath::kLiteralWalks) && pushdown_.is_literal(config_) &&
                       frontier_.nodes.size() == 1 && !config_.guard && pushdown_.window(config_).is_free();
      if (is_walked) walk_literal(frontier_.nodes[0], config_.position);
      return is_walked;
    }
    if (pushdown_.program().token_leaf(config_.node)) return true;
    words().for_each_branch(config_.range(), [&](u8 byte, WordRange branch) {
      if (!frontier_.next_bytes.has(byte) || !pushdown_.allows(config_, branch.begin, branch.end)) return;
      if (frontier_.nodes.size() == 1) return walk_words(trie_.child(frontier_.nodes[0], byte), branch);
      for (u32 node : frontier_.children(byte)) walk_words(node, branch);
    });
    return true;
  }

 private:
  const Words& words() const { return pushdown_.program().words(config_.node); }

  void walk_words(u32 node, WordRange range) {
    spend(4);
    on_tokens_(trie_.tokens_at(node));
    if (!trie_.has_children(node)) return;
    if (words().ends_at(range) && pushdown_.allows(config_, range.begin, range.begin + 1))
      on_exit_(node, pushdown_.result_of_word(config_, range.begin));
    words().for_each_branch(range, [&](u8 byte, WordRange branch) {
      if (!pushdown_.allows(config_, branch.begin, branch.end)) return;
      if (u32 child = trie_.child(node, byte); child != kNone) walk_words(child, branch);
    });
  }

  void walk_literal(u32 node, Position at) {
    spend(4);
    const Lexeme& literal = pushdown_.lexeme(config_);
    literal.next_bytes(at).for_each([&](u8 byte) {
      Position next = literal.step(at, byte);
      u32 child = next.is_dead() ? kNone : trie_.child(node, byte);
      if (child == kNone) return;
      on_tokens_(trie_.tokens_at(child));
      if (!trie_.has_children(child)) return;
      if (literal.accepts(next)) on_exit_(child, pushdown_.program().barrier(config_.node));
      walk_literal(child, next);
    });
  }

  const Pushdown& pushdown_;
  const Config& config_;
  const Frontier& frontier_;
  const Trie& trie_;
  OnTokens on_tokens_;
  OnExit on_exit_;
};

// The tokens that a leaf takes only whole and from their first byte: those of a token leaf, or the special tokens that
// lie inside a lexeme that takes them. Null if there are none.
inline std::shared_ptr<const Mask> whole_tokens(IndexCache& indices, const Pushdown& pushdown, const Config& config) {
  // The program outlives every mask, so the pointer need not own anything.
  if (const TokenLeaf* leaf = pushdown.program().token_leaf(config.node))
    return {std::shared_ptr<void>(), &leaf->mask()};
  if (!pushdown.takes_special(config) || !indices.special_root().next_bytes.intersects(pushdown.next_bytes(config)))
    return nullptr;
  const Frontier& specials = indices.special_root();
  const Lexeme& lexeme = pushdown.lexeme(config);
  IndexCache::IndexPtr index =
      indices.index(indices.free_index(specials, lexeme, config.position, false), specials, lexeme, config.position,
                    pushdown.window(config), IndexCache::any_follow_set());
  return {index, &index->inside};
}

}  // namespace maskwire
