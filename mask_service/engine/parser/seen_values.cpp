#include "mask_service/engine/parser/seen_values.h"

#include "native/meter.h"

namespace maskwire {

ExclusionId SeenValues::exclusion_for(u32 node, SetId seen) {
  static const Words& kNoNames = *new Words;
  u64 key = pair_key(node, u32(seen));
  if (const u32* known = exclusion_numbers_.find(key)) return ExclusionId(*known);
  if (program_.kind(node) == NodeKind::kObject) {
    exclusions_.push_back({node, program_.object(node).keys.names, sets_, seen, program_.object(node).scarce});
  } else {
    exclusions_.push_back({node, kNoNames, sets_, seen, program_.repeat(node).scarce});
  }
  return ExclusionId(exclusion_numbers_.set(key, u32(exclusions_.size() - 1)));
}

TextId SeenValues::append(Guard guard, const Lexeme& lexeme, TextId text, std::string_view bytes) {
  for (char byte : bytes) {
    // A text stores its cursor, which depends on the exclusion and on whether escapes are decoded. So the key of a
    // first byte holds those two as well.
    u64 key = text == TextId::kEmpty ? pair_key(u32(guard.exclusion()), (1 + lexeme.is_json()) << 8 | u8(byte))
                                     : pair_key(u32(text), u8(byte));
    const u32* known = text_numbers_.find(key);
    if (!known) {
      spend(20);
      texts_.push_back(
          {text, length(text) + 1, byte, exclusion(guard).step(lexeme, cursor(guard, lexeme, text), byte)});
    }
    text = TextId(known ? *known : text_numbers_.set(key, u32(texts_.size())));
  }
  return text;
}

TextId SeenValues::placeholder() {
  if (placeholder_ == TextId::kEmpty) {
    texts_.push_back({TextId::kEmpty, 1, kBareValue, {}});
    placeholder_ = TextId(texts_.size());
  }
  return placeholder_;
}

std::string SeenValues::spell(TextId text) const {
  std::string bytes(length(text), 0);
  spend(bytes.size());
  for (size_t i = bytes.size(); i--; text = at(text).previous) bytes[i] = at(text).byte;
  return bytes;
}

SetId SeenValues::with_result(SetId seen, u32 result) {
  if (result >> 1 > texts_.size()) return seen;
  return sets_.with(seen, value_of(spell(TextId(result >> 1)), result & 1));
}

bool SeenValues::leaves_room(Guard guard, u32 leaf, Position position, Window window, ExclusionCursor cursor) {
  if (cursor.has_diverged()) return true;
  const Exclusion& excluded = exclusion(guard);
  const Lexeme& lexeme = *program_.lexeme(leaf).lexeme;
  bool is_plain = position.phase == Position::kAfterQuote || (window.max == kUnbounded && lexeme.is_endless());
  if (is_plain) return excluded.leaves_room(lexeme, position, window, cursor);
  u32 place = places_.intern_value(GuardedPlace{leaf, excluded.node, position, window, cursor});
  has_room_.resize(places_.size());
  if (!has_room_[place]) has_room_[place] = excluded.leaves_room(lexeme, position, window, cursor);
  return *has_room_[place];
}

size_t SeenValues::bytes() const {
  return sets_.bytes() + exclusions_.size() * sizeof(Exclusion) + exclusion_numbers_.bytes() + bytes_of(texts_) +
         text_numbers_.bytes() + places_.bytes() + bytes_of(has_room_);
}

}  // namespace maskwire
