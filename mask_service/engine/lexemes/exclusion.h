// Values that a lexeme must not spell: an object's declared names, or the items so far of a unique array.
//
// "Any key but these" would be a new lexeme for each object, with indices of its own. Instead the key is the one JSON
// string lexeme, and only the few tokens that run along an excluded value are corrected.
#pragma once

#include <string>

#include "mask_service/engine/lexemes/lexeme.h"
#include "mask_service/engine/lexemes/words.h"

namespace maskwire {

// Strings are compared as their decoded UTF-8. Other values are their text after this byte, which no string has.
constexpr char kBareValue = '\xFF';

// The value that `text`, which lacks any quotes, spells.
std::string value_of(std::string_view text, bool json);

// How far a lexeme's text has run along the excluded values.
struct ExclusionCursor {
  WordRange range;  // The values that start with the finished characters.
  Decoder decoder;

  bool has_diverged() const { return range.empty(); }
};

struct Exclusion {
  Words values;
  bool captures = false;  // The finished value joins `values` for later items.
  bool scarce = false;    // The values may run out.

  ExclusionCursor cursor(const Lexeme& lexeme, std::string_view text) const;
  // For a byte that the lexeme reads, apart from the opening quote.
  ExclusionCursor step(const Lexeme& lexeme, ExclusionCursor at, u8 byte) const;
  bool is_excluded(ExclusionCursor at) const { return values.ends_at(at.range); }
  // Holds every byte after which the cursor has not diverged.
  ByteSet next_bytes(ExclusionCursor at) const;

  // How many excluded values the lexeme could still spell.
  u32 count_reachable(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const;
  // Whether the lexeme can end with a value that is not excluded, given that it can end.
  bool leaves_room(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const;
};

}  // namespace maskwire
