// The shortest way for a lexeme to end.
//
// The choice depends on nothing but the place in the lexeme, so after reading part of the answer, the answer is the
// rest. Each place's first character and length are remembered, so a minimum of 10,000 characters is worked out once.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "mask_service/engine/lexemes/exclusion.h"
#include "mask_service/engine/parser/program.h"

namespace maskwire {

// No completion longer than this is looked for.
constexpr u32 kMaxCompletionBytes = 1 << 18;

struct Word {
  std::string text;  // At least as much of it as was asked for.
  u32 bytes = 0;     // Of all of it.
};

class WordFinder {
 public:
  WordFinder(const Program& program, const Alphabet& alphabet) : program_(program), alphabet_(alphabet) {}

  // With any quotes that are still due. Without an `exclusion`, the place's cursor has diverged.
  std::optional<Word> shortest(GuardedPlace place, const Exclusion* exclusion, size_t wanted_bytes);

  size_t bytes() const { return places_.bytes() + bytes_of(picks_) + edge_bytes_; }

 private:
  // The next character of an ending.
  struct Pick {
    u32 length = kUnbounded;  // Of the ending, in characters.
    u32 character = kNone;    // kNone if it is empty.
    u32 next = kNone;         // A place.
    u32 bytes = kNone;        // Of the ending, without a quote. kNone until it is known.
  };
  struct BestEdge {
    u32 character;
    u32 target;
  };

  const Lexeme& lexeme_of(const GuardedPlace& place) const { return *program_.lexeme(place.lexeme).lexeme; }
  u32 number(GuardedPlace place);
  Pick pick(u32 place, u32 depth = 0);
  Pick pick_freely(GuardedPlace place);
  void consider(GuardedPlace next, CharRange characters, u32 depth, Pick& best);
  const std::vector<BestEdge>& best_edges(const GuardedPlace& place);
  void spell(std::string& out, const Lexeme& lexeme, u32 character) const;
  u32 ending_bytes(u32 place, const Lexeme& lexeme);

  const Program& program_;
  const Alphabet& alphabet_;
  const Exclusion* exclusion_ = nullptr;
  Interner<u32> places_;
  std::vector<std::optional<Pick>> picks_;                      // By place.
  std::map<std::pair<u64, u32>, std::vector<BestEdge>> edges_;  // By lexeme and state.
  size_t edge_bytes_ = 0;
};

// At least as many bytes as the shortest word takes from any later place. It must avoid `excluded_count` values, of
// which `longest_excluded()` gives the longest.
u32 longest_shortest_word(const Lexeme& lexeme, Window window, u32 excluded_count,
                          const std::function<size_t()>& longest_excluded);
// The same from the start of a lexeme, whichever values they are.
u32 longest_fresh_word(const LexemeNode& node, u32 excluded_count);

}  // namespace maskwire
