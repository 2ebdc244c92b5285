// Finds a cheap way for a lexeme to end: the fewest tokens where TokenCounter knows them, or else the shortest text.
//
// The choice depends on nothing but the place in the lexeme, so after reading part of the answer, the answer is the
// rest. Each place's first character and length are remembered, so a minimum of 10,000 characters is worked out once.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "mask_service/engine/budget/token_counter.h"
#include "mask_service/engine/lexemes/exclusion.h"

namespace maskwire {

// No completion longer than this is looked for.
constexpr u32 kMaxCompletionBytes = 1 << 18;

struct Word {
  std::string text;  // At least as much of it as was asked for.
  u32 cost = 0;      // This many tokens are enough to spell all of it.
};

class WordFinder {
 public:
  WordFinder(const Program& program, TokenCounter& counter, const Alphabet& alphabet);

  // The word includes any quotes that are still due. Without an `exclusion`, the place's cursor must have diverged.
  std::optional<Word> cheapest(const GuardedPlace& place, const Exclusion* exclusion, size_t wanted_bytes);

  size_t bytes() const { return places_.bytes() + bytes_of(picks_) + edge_bytes_; }

 private:
  // The next character of an ending.
  struct Pick {
    u32 length = kUnbounded;  // Of the ending, in characters.
    u32 character = kNone;    // kNone if it is empty.
    u32 next = kNone;         // A place.
    u32 bytes = kNone;        // Of the ending, without a quote. kNone until it is known.
  };

  const Lexeme& lexeme_of(const GuardedPlace& place) const { return *program_.lexeme(place.lexeme).lexeme; }
  std::optional<Word> shortest(GuardedPlace place, const Exclusion* exclusion, size_t wanted_bytes);
  u32 number(GuardedPlace place);
  Pick pick(u32 place, u32 depth = 0);
  Pick search(u32 place, u32 depth);
  Pick pick_freely(GuardedPlace place);
  void consider(GuardedPlace next, CharRange characters, u32 depth, Pick& best);
  const std::vector<PreferredEdge>& edges_of(const GuardedPlace& place);
  void spell(std::string& out, const Lexeme& lexeme, u32 character) const;
  u32 ending_bytes(u32 place, const Lexeme& lexeme);

  const Program& program_;
  TokenCounter& counter_;
  const Alphabet& alphabet_;
  std::vector<bool> may_be_guarded_;  // By node.
  const Exclusion* exclusion_ = nullptr;
  Interner<u32> places_;
  std::vector<std::optional<Pick>> picks_;                           // By place.
  std::map<std::pair<u64, u32>, std::vector<PreferredEdge>> edges_;  // By lexeme and row.
  size_t edge_bytes_ = 0;
};

}  // namespace maskwire
