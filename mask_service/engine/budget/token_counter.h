// How few tokens spell a word, or end a lexeme. `international` takes one token and `12345678` may take eight, so the
// shortest text is not always the cheapest.
#pragma once

#include "mask_service/engine/masks/index_cache.h"
#include "mask_service/engine/parser/program.h"

namespace maskwire {

// A lexeme's automaton with tokens for its edges. It has only the tokens that are made of each state's preferred
// characters, which keeps it small however wide the lexeme is.
struct TokenGraph {
  Lengths distances;
  std::vector<u32> tokens;  // One for each edge of the graph.
};

// It never uses a stop token of the program.
class TokenCounter {
 public:
  TokenCounter(IndexCache& indices, const Program& program);

  // The tokens with which `text` starts, the longest first.
  void prefixes(const Trie& trie, std::string_view text, std::vector<u32>& tokens) const;
  // The fewest tokens for a word of a words node, or a key of an object, after its first `depth` bytes.
  u32 tokens_in(u32 node, u32 word, u32 depth);
  // The same for the way from a state of a lexeme to its end, without any closing quote. kUnbounded if none is known.
  u32 tokens_to_end(const Lexeme& lexeme, u32 state) { return graph(lexeme).distances.least(state, {}); }
  // Appends that way's text, or enough of it to fill `text` to `wanted_bytes`. Returns whether it came to the end.
  bool append_way_to_end(const Lexeme& lexeme, u32 state, size_t wanted_bytes, std::string& text);

  // Whether any text takes at most one token for each byte. A stop token may be the only one for some character.
  bool spells_every_character() const { return lost_characters_.empty(); }
  bool spells(std::string_view text) const;

  size_t bytes() const { return bytes_ + word_numbers_.bytes() + suffix_counts_.bytes(); }

 private:
  u32 token_at(const Trie& trie, u32 node) const;
  const TokenGraph& graph(const Lexeme& lexeme);
  TokenGraph build_graph(const Lexeme& lexeme) const;

  IndexCache& indices_;
  const Vocabulary& vocabulary_;
  const Program& program_;
  std::vector<std::string_view> lost_characters_;
  FlatMap word_numbers_;                                               // By node and word.
  Lists<u32> suffix_counts_;                                           // By word number and depth.
  std::unordered_map<u64, std::shared_ptr<const TokenGraph>> graphs_;  // By lexeme.
  size_t bytes_ = 0;
};

// For each target of a state, the character on which an ending prefers to go there. The most preferred is first.
struct PreferredEdge {
  u32 character;
  u32 slot;
};
std::vector<PreferredEdge> preferred_edges(const BoundAutomaton& automaton, u32 state);

// Characters that take one byte and tokenise well come first.
constexpr CharRange kPreferredCharacters[] = {{'a', 'z'},  {'0', '9'}, {'A', 'Z'},     {'#', '['},
                                              {']', 0x7F}, {' ', '!'}, {0xA1, 0xD7FF}, {0, kLastCodePoint}};
// The first of those ranges that holds the character, and the character. Less is more preferred.
std::pair<u32, u32> preference_of(u32 character);

}  // namespace maskwire
