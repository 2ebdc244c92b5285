// The keys of a vocabulary's shared cache.
#pragma once

#include <string>

#include "mask_service/engine/masks/slices.h"
#include "native/bytes.h"

namespace maskwire {

// The first word of a key. It says what type the value has.
enum class KeyKind : u32 {
  kLexeme,
  kRepeated,
  kFrontier,
  kIndex,
  kIndexWithExits,
  kLastOfRow,
  kWideIndex,
  kProfile,
  kShortcut,
  kNarrowed,
  kReturning,
  kGroups,
  kUnion,
  kIntersection,
  kDigest,
  kRowSymbols,
  kHolders,
  kLayers,
  kTokenGraph,
};

template <class... Spans>
std::string key_of(KeyKind kind, const Spans&... spans) {
  std::string key;
  key.reserve((4 + ... + (spans.size() * sizeof spans[0])));
  write_word(key, u32(kind));
  (key.append(reinterpret_cast<const char*>(spans.data()), spans.size() * sizeof spans[0]), ...);
  return key;
}

// A key that is built on the stack, since each mask looks up several.
struct [[gnu::packed]] PlaceKey {
  KeyKind entry;
  u64 frontier;
  u64 lexeme;
  u64 position;
  u64 window;

  PlaceKey(KeyKind entry, const Frontier& frontier, const Lexeme& lexeme, Position position, Window window = {})
      : entry(entry),
        frontier(frontier.serial),
        lexeme(lexeme.serial()),
        position(position.key()),
        window(pair_key(window.min, window.max)) {}
  operator std::string_view() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
};

inline std::string key_with(const PlaceKey& place, const FollowSet& follow_set) {
  return key_of(place.entry, std::string_view(place), follow_set.bytes.words, follow_set.outside_free_text.words,
                follow_set.free_text_openers.words, std::array{follow_set.is_exhaustive}, follow_set.symbols.words());
}

}  // namespace maskwire
