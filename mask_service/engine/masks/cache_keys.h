// The keys of a vocabulary's shared cache.
#pragma once

#include <string>

#include "native/bytes.h"

namespace maskwire {

// The first word of a key. It says what type the value has.
enum class KeyKind : u32 {
  kLexeme,
  kForest,
  kIndex,
  kIndexWithExits,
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
};

template <class... Spans>
std::string key_of(KeyKind kind, const Spans&... spans) {
  std::string key;
  key.reserve((4 + ... + (spans.size() * sizeof spans[0])));
  write_word(key, u32(kind));
  (key.append(reinterpret_cast<const char*>(spans.data()), spans.size() * sizeof spans[0]), ...);
  return key;
}

}  // namespace maskwire
