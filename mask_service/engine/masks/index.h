// An index says what a lexeme does with the tokens of a vocabulary, whatever guide the lexeme stands in.
//
// Take the token `."},` inside a JSON string. The string's index knows nothing of objects: it notes only that the
// string ends at the trie node `."`. All such nodes make a frontier, and the index of the next lexeme on that frontier
// notes that `}` ends at `."}`, and so on. A mask is the union of a short chain of indices, which all guides share.
#pragma once

#include <memory>
#include <optional>

#include "mask_service/engine/masks/slices.h"
#include "mask_service/engine/tokens/token_set.h"

namespace maskwire {

// Another state of the lexeme, from which every text of up to so many characters fares the same.
struct Similarity {
  u32 state = kNone;
  u32 characters = 0;

  // Most tokens are longer than two characters, so a shorter agreement saves little.
  bool is_useful() const { return characters >= 3; }
};

// One lexeme position run over the tokens below one frontier, for at least one byte.
struct Index {
  Mask inside;                            // The tokens that end in the lexeme. It has no `removed`.
  std::shared_ptr<const Frontier> exits;  // Where the lexeme may end before the token does, or null.
  u32 most_characters = 0;                // No token starts more characters than this inside the lexeme.
  bool is_wide = false;   // So many tokens stay inside that the real index depends on what follows the lexeme, and the
                          // fields above are empty.
  Similarity similarity;  // For a wide lexeme: a state from whose index this one may be derived.

  size_t bytes() const;
};

// An index in which the tokens are grouped by the position where they end and the characters that they take. It gives
// the index for any bounds on the length, and the budget its groups.
struct Profile {
  struct Group {
    Position position;
    u32 characters;
    u32 begin = 0;  // Into `tokens`.
    u32 end = 0;
    u32 slice = kNone;  // If set, the group is this slice's tokens of that length.

    bool fits(const Lexeme& lexeme, Window window) const {
      return characters <= window.max && lexeme.fits(position, window.after(characters));
    }
  };
  u64 serial = 0;  // Never used twice by one engine.
  std::vector<Slice> slices;
  std::vector<Group> groups;
  std::vector<u32> tokens;
  std::vector<std::pair<u32, u32>> exits;  // A node and its group.

  size_t bytes() const;
  std::span<const u32> tokens_of(const Group& group) const {
    return {tokens.data() + group.begin, group.end - group.begin};
  }
  // Some token of the group for which `holds` is true, or kNone.
  template <class Holds>
  u32 find_token(const Group& group, const InvertedIndex& inverted_index, Holds holds) const {
    for (u32 token : tokens_of(group)) {
      if (holds(token)) return token;
    }
    if (group.slice == kNone) return kNone;
    const Slice& slice = slices[group.slice];
    const DualBitset& too_short = inverted_index.no_longer_than(slice.skipped + group.characters - 1);
    const DualBitset& is_short = inverted_index.no_longer_than(slice.skipped + group.characters);
    for (u32 at = 0; at < slice.tokens.size(); at++) {
      for (u32 word = slice.tokens[at] & is_short[at] & ~too_short[at]; word; word &= word - 1) {
        if (u32 token = 32 * at + std::countr_zero(word); holds(token)) return token;
      }
    }
    return kNone;
  }
};

struct Walk {
  std::vector<Trie::Run> runs;  // The tokens that stay inside the lexeme.
  size_t token_count = 0;
  std::vector<u32> exits;
  u32 most_characters = 0;
  size_t nodes_visited = 0;
};

// Walks every token that the lexeme can read, and returns nothing if that takes more than `max_nodes`. `exits` is false
// for a lexeme that nothing follows.
std::optional<Walk> walk_narrow(const Frontier& frontier, const Lexeme& lexeme, Position start, bool exits,
                                size_t max_nodes);
// These walk only a plan's candidates, and find only the exits at which a token goes on with one of the `next` bytes.
Walk walk_plan(const Trie& trie, const SlicePlan& plan, const Lexeme& lexeme, Position start, const ByteSet& next);
Profile profile_plan(const Trie& trie, SlicePlan plan, const Lexeme& lexeme, Position start, const ByteSet& next);

void add_tokens(Bitset& bits, const Trie& trie, const Walk& walk, std::span<const Slice> slices);

}  // namespace maskwire
