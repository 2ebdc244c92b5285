// Values that a lexeme must not spell: an object's members and its keys so far, or the items so far of a unique array.
//
// "Any key but these" would be a new lexeme for each object, with indices of its own. Instead the key is the one JSON
// string lexeme, and only the few tokens that run along an excluded value are corrected.
#pragma once

#include <string>

#include "mask_service/engine/lexemes/lexeme.h"
#include "mask_service/engine/lexemes/value_sets.h"
#include "mask_service/engine/lexemes/words.h"

namespace maskwire {

// Strings are compared as their decoded UTF-8. Other values are their text after this byte, which no string has.
constexpr char kBareValue = '\xFF';

// The value that `text`, which lacks any quotes, spells.
std::string value_of(std::string_view text, bool json);

// How far a lexeme's text has run along the excluded values. It holds only 32-bit words, so it can be interned.
struct ExclusionCursor {
  // The values that start with the finished characters.
  WordRange names;
  SetRange seen;
  Decoder decoder;

  bool has_diverged() const { return names.empty() && seen.empty(); }
};

struct Exclusion {
  u32 node = kNone;  // The object or repeat, which stands for `names` in the keys of tables.
  const Words& names;
  const ValueSets& sets;
  SetId seen = SetId::kEmpty;  // The values so far, which are never among `names`.
  bool scarce = false;         // The values may run out.

  ExclusionCursor start(const Lexeme& lexeme) const;
  ExclusionCursor after(ExclusionCursor at, u32 character) const;
  // Moves past a byte that the lexeme reads, which must not be the opening quote.
  ExclusionCursor step(const Lexeme& lexeme, ExclusionCursor at, u8 byte) const;
  bool is_excluded(ExclusionCursor at) const { return names.ends_at(at.names) || sets.ends_at(at.seen); }
  // The number of excluded values that the text may still become.
  u32 count(ExclusionCursor at) const { return at.names.end - at.names.begin + sets.size(at.seen.node); }
  u32 size() const { return count({names.all(), {seen}}); }
  size_t longest_bytes() const;
  // A superset of the bytes after which the cursor has not diverged.
  ByteSet next_bytes(ExclusionCursor at) const;

  // How many excluded values the lexeme could still spell.
  u32 count_reachable(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const;
  // Whether the lexeme can end with a value that is not excluded, given that it can end.
  bool leaves_room(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const;
};

// A place in a guarded lexeme, as the key of a table. Sets share their nodes, so most places outlast a new value.
struct GuardedPlace {
  u32 lexeme;  // Its node.
  u32 owner;   // Exclusion::node.
  Position position;
  Window window;
  ExclusionCursor cursor;
};

}  // namespace maskwire
