// The shortest way for a lexeme to end.
//
// The choice depends on nothing but the place in the lexeme, so after reading part of the answer, the answer is the
// rest.
#pragma once

#include <optional>
#include <string>

#include "mask_service/engine/lexemes/exclusion.h"

namespace maskwire {

// No completion longer than this is looked for.
constexpr u32 kMaxCompletionBytes = 1 << 18;

// The bytes, with any quotes that are still due. Without an `exclusion`, `cursor` has diverged.
std::optional<std::string> shortest_word(const Lexeme& lexeme, const Alphabet& alphabet, Position at, Window window,
                                         const Exclusion* exclusion, ExclusionCursor cursor);

// At least as many bytes as `shortest_word` takes from any later place.
u32 longest_shortest_word(const Lexeme& lexeme, Window window, const Words* excluded);

}  // namespace maskwire
