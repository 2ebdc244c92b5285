// Settles most tokens of a wide lexeme at once, and leaves the rest to a walk of the trie.
//
// Take `[^,\n]{1,40}` before a comma. After any head, each further character of that class leads to one known state.
// So a token whose tail is all in the class is inside if it is short enough: three bitsets ANDed. A tail with any other
// character kills it, unless the lexeme or what follows can read that character. Those tokens, here the 900 with a
// comma in the tail, are the candidates, and a walk enters only the subtrees that hold one.
#pragma once

#include "mask_service/engine/lexemes/lexeme.h"
#include "mask_service/engine/masks/forest.h"
#include "mask_service/engine/memory/shared_cache.h"
#include "mask_service/engine/tokens/vocabulary.h"

namespace maskwire {

// What may come right after a lexeme.
struct Sequel {
  SymbolSet symbols;
  ByteSet bytes;
  // Each token's own place matters. Otherwise one that stays inside need not be found leaving too, and one that ends
  // inside a character may pass for one that ends after it.
  bool is_exhaustive = false;
};

// Tokens that stay inside a lexeme, and in which the number of characters alone decides the state.
struct Bulk {
  std::vector<u32> tokens;  // A bit for each id.
  u32 skipped;              // The characters before the first that the lexeme reads.
  std::vector<u32> states;  // After one character, two and so on, for as many as any of the tokens has.
};

struct BulkPlan {
  // The nodes of a forest with the tokens to walk below them, by place in the trie. Without any, all are.
  struct Stage {
    std::vector<u32> nodes;
    std::vector<u32> candidates;
  };
  std::vector<Bulk> bulks;
  std::vector<Stage> stages;
};

class BulkPlanner {
 public:
  BulkPlanner(const Vocabulary& vocabulary, const Trie& trie, SharedCache& cache)
      : vocabulary_(vocabulary), trie_(trie), concordance_(vocabulary.concordance(trie)), cache_(cache) {}

  // With `by_length`, a token is in a bulk or a candidate but not both, and none in a bulk is past kMaxLength.
  BulkPlan plan(const Forest& forest, const Lexeme& lexeme, u32 state, const Sequel& sequel, bool by_length);

  // The symbols that a state can read next, or more.
  SymbolSet readable(const Lexeme& lexeme, u32 state) { return row(lexeme, state)->readable; }

 private:
  struct RowSymbols {
    std::vector<SymbolSet> slots;  // Those that surely lead to each target.
    SymbolSet readable;
  };
  // Nodes of a forest with many tokens below, all this many characters deep.
  struct Layer {
    u32 depth;
    std::vector<u32> nodes;
    TwinBits members;
    SymbolSet behind;  // What the tails hold above the nodes.
  };
  // A class of symbols that leads from state to state.
  struct Chain {
    SymbolSet symbols;
    std::vector<u32> states;
    SymbolSet others;  // What else a state on the way can read.
    bool may_end = false;
  };

  std::shared_ptr<const RowSymbols> row(const Lexeme& lexeme, u32 state);
  std::shared_ptr<const TwinBits> holders(bool in_tail, const SymbolSet& symbols);
  Chain chain(const Lexeme& lexeme, u32 state);
  Chain chain_of_everything(const Lexeme& lexeme);
  std::shared_ptr<const std::vector<Layer>> layers(const Forest& forest);
  // Adds a bulk of the members, and takes those that need no walk out of the last stage's candidates.
  void settle(const TwinBits& members, Bulk bulk, const Chain& chain, const Sequel& sequel, bool by_length,
              BulkPlan& plan);

  const Vocabulary& vocabulary_;
  const Trie& trie_;
  const Concordance& concordance_;
  SharedCache& cache_;
};

}  // namespace maskwire
