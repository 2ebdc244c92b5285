// Characters in a few broad kinds, which patterns mostly take or refuse whole.
//
// The trie notes which kinds lie below each node. If a lexeme survives every text of those kinds that is as long as
// the subtree is deep, a walk takes the subtree without entering it. For `\S+`, that leaves only the punctuation.
#pragma once

#include "mask_service/engine/characters/decoder.h"

namespace maskwire {

using Kinds = u8;
enum : Kinds { kLower = 1, kUpper = 2, kDigit = 4, kSpace = 8, kPunctuation = 16, kNonAscii = 32, kOther = 64 };

struct KindRange {
  CharRange range;
  Kinds kind;
};

// kOther is all the rest: what JSON escapes, what some dialect's `\s` or `.` treats apart, and broken UTF-8.
constexpr KindRange kKindRanges[] = {
    {{'a', 'z'}, kLower},          {{'A', 'Z'}, kUpper},
    {{'0', '9'}, kDigit},          {{' ', ' '}, kSpace},
    {{'!', '!'}, kPunctuation},    {{'#', '/'}, kPunctuation},
    {{':', '@'}, kPunctuation},    {{'[', '['}, kPunctuation},
    {{']', '`'}, kPunctuation},    {{'{', '~'}, kPunctuation},
    {{0xA1, 0x167F}, kNonAscii},   {{0x1681, 0x1FFF}, kNonAscii},
    {{0x2060, 0x2FFF}, kNonAscii}, {{0x3001, 0xD7FF}, kNonAscii},
    {{0xE000, 0xFEFE}, kNonAscii}, {{0xFF00, kLastCodePoint}, kNonAscii},
};

// The kind of some character of the range. A token that stops inside a character is allowed if any ending is.
constexpr Kinds kind_within(CharRange characters) {
  for (const KindRange& entry : kKindRanges) {
    if (entry.range.first <= characters.last && characters.first <= entry.range.last) return entry.kind;
  }
  return kOther;
}

}  // namespace maskwire
