// A program is a compiled guide: a graph of nodes whose leaves read bytes. Here it is checked and cut down to what one
// alphabet can spell. mask_service/compiler/program.py gives the format.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "mask_service/engine/lexemes/lexeme.h"
#include "mask_service/engine/lexemes/words.h"
#include "mask_service/engine/parser/object_keys.h"
#include "mask_service/engine/parser/token_leaf.h"

namespace maskwire {

enum class NodeKind : u8 {
  kLexeme,
  kWords,     // One of some fixed strings.
  kSequence,  // Each child in turn.
  kChoice,    // Any one child, which is not itself a choice.
  kRepeat,    // A counted automaton whose edges are children.
  kObject,
  kForever,   // Reads nothing and never ends, so that what comes before it repeats without end.
  kJunction,  // Picks a child by the barrier that the last leaf left. The first child is for none.
  kTokens,    // Only in the encoding. It is loaded as kWords with a TokenLeaf.
};

// A barrier is a follow restriction: it limits the first character after a leaf. It is the leaf's result, and this bit
// tells it from other results.
constexpr u32 kBarrierBit = 1u << 31;

struct LexemeNode {
  std::string_view key;
  std::shared_ptr<const Lexeme> lexeme;
  Position start;
  Window length;
  u32 token_limit;     // The lexeme starts no character after this many tokens.
  bool is_literal;     // The lexeme is one fixed text.
  bool takes_special;  // A special token may lie inside the lexeme.
  bool takes_eos;      // An EOS token may lie inside it too, if the guide is then complete.
};

struct RepeatNode {
  struct Edge {
    u32 child;
    u32 target;
  };

  Window count;
  u32 separator;        // A node, or kNone.
  bool distinct;        // No value comes twice. The edges' children are lexemes, or choices of disjoint lexemes.
  bool compares_items;  // No value comes twice, among JSON items of any kind. See ItemScanner.
  bool scarce = false;  // The distinct values are so few that they may run out.
  std::vector<u8> accepting;
  std::vector<std::vector<Edge>> edges;  // By state. Once the program is built, only the usable ones.
  Lengths lengths;

  // Whether it is a plain loop over one kind of item.
  bool is_uniform() const { return edges.size() == 1 && edges[0].size() == 1 && accepting[0]; }
};

struct ObjectNode {
  // The first children are the punctuation. The members' values follow, and then a key and a value for each class of
  // unnamed keys.
  enum Glue : u32 { kEmpty, kOpen, kColon, kComma, kClose, kGlueCount };

  ObjectKeys keys;
  bool scarce = false;  // The unnamed keys are so few that they may run out.

  static u32 member_value(u32 member) { return kGlueCount + member; }
  u32 other_key(u32 other) const { return kGlueCount + u32(keys.members.size()) + 2 * other; }
  u32 other_value(u32 other) const { return other_key(other) + 1; }
};

class Program {
 public:
  using LexemeSource = std::function<std::shared_ptr<const Lexeme>(std::string_view key)>;

  // With `for_matching` false it only finds the live nodes, and loads no more lexemes than that takes.
  Program(std::string encoded, const Alphabet& alphabet, const LexemeSource& source, bool for_matching,
          const Vocabulary* vocabulary = nullptr);
  Program(const Program&) = delete;

  u32 size() const { return u32(nodes_.size()); }
  u32 root() const { return root_; }
  // Two nodes past the program's own: an empty word, and the sequence of that and the root.
  u32 start_word() const { return size() - 2; }
  u32 start_sequence() const { return size() - 1; }
  bool takes_eos() const { return takes_eos_; }
  bool is_recursive() const { return recursive_; }
  bool compares_items() const { return compares_items_; }
  // A string value of more than this many characters passes through a loop of whichever leaf spells it. So that leaf
  // can spell any number of other values that start in the same way.
  u32 longest_loopless_value() const;
  // Tokens that would end the sequence early, and so must not be part of the ending that a budget plans for.
  std::span<const u32> stop_tokens() const { return stop_tokens_; }

  NodeKind kind(u32 node) const { return nodes_[node].kind; }
  // Whether the node's frames remember the values of its items or unnamed keys, so that none comes twice.
  bool keeps_values(u32 node) const {
    if (kind(node) == NodeKind::kObject) return !object(node).keys.others.empty();
    return kind(node) == NodeKind::kRepeat && repeat(node).distinct;
  }
  // The live lexemes that spell the values which a node keeps. There are none for any other node.
  std::vector<u32> value_leaves(u32 node) const;
  // Whether some text matches the node. The parser never enters a node that is not live.
  bool is_live(u32 node) const { return nodes_[node].live; }
  std::span<const u32> children(u32 node) const {
    return {children_.data() + nodes_[node].first_child, nodes_[node].child_count};
  }
  // The children of a choice, or the node itself. `node` must outlive the span.
  std::span<const u32> alternatives(const u32& node) const {
    return kind(node) == NodeKind::kChoice ? children(node) : std::span(&node, 1);
  }

  // The barrier that a leaf leaves, or kNone.
  u32 barrier(u32 leaf) const { return nodes_[leaf].barrier ? nodes_[leaf].barrier | kBarrierBit : kNone; }
  // Calls `visit` with each live alternative of the node that may follow this result. None is a choice or a junction.
  template <class Visit>
  void for_each_option(u32 node, u32 result, Visit visit) const {
    for (u32 option : alternatives(node)) {
      if (!is_live(option)) continue;
      if (kind(option) != NodeKind::kJunction) {
        visit(option);
        continue;
      }
      // The barriers of one grammar are numbered on from the junction's own number.
      u32 slot = (result ^ kBarrierBit) - nodes_[option].barrier;
      for (u32 inner : alternatives(children(option)[slot < children(option).size() ? slot : 0])) {
        if (is_live(inner)) visit(inner);
      }
    }
  }
  bool has_token_leaves() const { return !token_leaves_.empty(); }
  // Whether some leaf depends on where tokens end, and not only on the text.
  bool counts_tokens() const {
    return has_token_leaves() ||
           std::ranges::any_of(lexemes_, [](auto& leaf) { return leaf.token_limit != kUnbounded; });
  }
  // Null unless the node is a token leaf.
  const TokenLeaf* token_leaf(u32 node) const {
    return nodes_[node].token_leaf == kNone ? nullptr : &token_leaves_[nodes_[node].token_leaf];
  }

  const LexemeNode& lexeme(u32 node) const { return lexemes_[nodes_[node].detail]; }
  const RepeatNode& repeat(u32 node) const { return repeats_[nodes_[node].detail]; }
  const ObjectNode& object(u32 node) const { return objects_[nodes_[node].detail]; }
  // The words of a words node, or the spellings of an object's keys.
  const Words& words(u32 node) const {
    return kind(node) == NodeKind::kObject ? object(node).keys.spellings : words_[nodes_[node].detail];
  }

  std::vector<std::string_view> lexeme_keys() const;
  size_t bytes() const { return bytes_; }

 private:
  struct Node {
    NodeKind kind;
    bool live = false;
    u32 detail = 0;  // An index into the vector for the node's kind.
    u32 first_child = 0;
    u32 child_count = 0;
    u32 barrier = 0;
    u32 token_leaf = kNone;
  };
  class Trimmer;

  void read_node(Reader& reader, u32 node_count, const Alphabet& alphabet, const Vocabulary* vocabulary);
  void read_payload(Node& node, Reader& reader, const Alphabet& alphabet, const Vocabulary* vocabulary);
  RepeatNode read_repeat(Reader& reader, std::span<const u32> children) const;
  void check_children(u32 node) const;
  size_t measure() const;

  std::string encoded_;  // The string views below point into it.
  u32 root_;
  bool recursive_ = false;
  bool takes_eos_ = false;
  bool compares_items_ = false;
  std::vector<Node> nodes_;
  std::vector<u32> children_;
  std::vector<u32> stop_tokens_;  // Ascending.
  std::vector<LexemeNode> lexemes_;
  std::vector<Words> words_;
  std::vector<TokenLeaf> token_leaves_;
  std::vector<RepeatNode> repeats_;
  std::vector<ObjectNode> objects_;
  size_t bytes_ = 0;
};

}  // namespace maskwire
