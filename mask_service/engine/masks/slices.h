// Settles most tokens of a wide lexeme with a few bitset operations, and leaves the rest to a walk of the trie. The
// idea is llguidance's slicer, but the slices are made on demand for whatever class of characters the lexeme has.
//
// Take `[^,\n]{1,40}` before a comma. A token's head is its first character, and its tail the rest. After any head,
// each further character of that class leads to one known state. So a token whose tail is all in the class stays inside
// the lexeme if it is short enough, and those tokens are a slice: three bitsets ANDed. A tail with any other character
// kills the token, unless the lexeme or what follows can read that character. Those tokens, here the 900 with a comma
// in the tail, are the candidates, and the walk enters only the subtrees that hold one.
#pragma once

#include "mask_service/engine/lexemes/lexeme.h"
#include "mask_service/engine/masks/frontier.h"
#include "mask_service/engine/memory/shared_cache.h"
#include "mask_service/engine/tokens/vocabulary.h"

namespace maskwire {

// What may come right after a lexeme, as characters and as their first bytes.
struct FollowSet {
  SymbolSet symbols;
  ByteSet bytes;
  // Set if the caller must know every place at which a token can end. Otherwise a token that stays inside the lexeme
  // need not also be found leaving it, and one that ends inside a character may pass for one that ends after it.
  bool is_exhaustive = false;

  // Where a name may follow a name, every token with a letter can leave the lexeme, though `café` then dies. Most
  // grammars read such characters only in free text, that is, in comments and strings. So a token is doomed if it has
  // a character outside `outside_free_text` and none of `free_text_openers`. By default no token is.
  ByteSet outside_free_text = ByteSet::all();
  ByteSet free_text_openers = ByteSet::all();
};

// Tokens that stay inside a lexeme, and in which the number of characters alone decides the state.
struct Slice {
  std::vector<u32> tokens;  // A bit for each id.
  u32 skipped;              // The characters before the first that the lexeme reads.
  std::vector<u32> states;  // After one character, two and so on, for as many as any of the tokens has.
};

struct SlicePlan {
  // Some nodes of a frontier, and a bit for each token to walk below them, by place in the trie. If `candidates` is
  // empty, all tokens are walked.
  struct Stage {
    std::vector<u32> nodes;
    std::vector<u32> candidates;
  };
  std::vector<Slice> slices;
  std::vector<Stage> stages;
};

class SlicePlanner {
 public:
  SlicePlanner(const Vocabulary& vocabulary, const Trie& trie, SharedCache& cache)
      : vocabulary_(vocabulary), trie_(trie), inverted_index_(vocabulary.inverted_index(trie)), cache_(cache) {}

  // `by_length` is for a profile. A token is then in a slice or a candidate but not both, and none in a slice is past
  // kMaxLength.
  SlicePlan plan(const Frontier& frontier, const Lexeme& lexeme, u32 state, const FollowSet& follow_set,
                 bool by_length);

  // The symbols that a state can read next, or more.
  SymbolSet readable(const Lexeme& lexeme, u32 state) { return row(lexeme, state)->readable; }

 private:
  struct RowSymbols {
    std::vector<SymbolSet> slots;  // For each target of the row, the symbols that are sure to lead there.
    SymbolSet readable;
  };
  // Nodes of a frontier with many tokens below, all this many characters deep.
  struct Layer {
    u32 depth;
    std::vector<u32> nodes;
    DualBitset members;
    SymbolSet behind;  // What the tails hold above the nodes.
  };
  // A class of symbols, and the states through which any text in that class leads.
  struct Chain {
    SymbolSet symbols;
    std::vector<u32> states;
    SymbolSet others;  // What else a state on the way can read.
    bool may_end = false;
  };

  std::shared_ptr<const RowSymbols> row(const Lexeme& lexeme, u32 state);
  std::shared_ptr<const DualBitset> holders(bool in_tail, const SymbolSet& symbols);
  Chain chain(const Lexeme& lexeme, u32 state);
  Chain chain_of_everything(const Lexeme& lexeme);
  std::shared_ptr<const std::vector<Layer>> layers(const Frontier& frontier);
  // Adds a slice of the members, and takes those that need no walk out of the last stage's candidates.
  void settle(const DualBitset& members, Slice slice, const Chain& chain, const FollowSet& follow_set, bool by_length,
              SlicePlan& plan);

  const Vocabulary& vocabulary_;
  const Trie& trie_;
  const InvertedIndex& inverted_index_;
  SharedCache& cache_;
};

}  // namespace maskwire
