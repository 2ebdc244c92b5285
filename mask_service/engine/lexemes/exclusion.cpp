#include "mask_service/engine/lexemes/exclusion.h"

namespace maskwire {

std::string value_of(std::string_view text, bool json) {
  if (!json) return kBareValue + std::string(text);
  std::string value;
  Decoder decoder;
  for (u8 byte : text) {
    u32 character = decoder.feed(byte, true);
    // A name with half a surrogate pair has no decoded form, and no lexeme can spell it.
    if (character == Decoder::kInvalid) return std::string(2, kBareValue);
    if (character <= kLastCodePoint) append_utf8(value, character);
  }
  return value;
}

ExclusionCursor Exclusion::cursor(const Lexeme& lexeme, std::string_view text) const {
  ExclusionCursor at{lexeme.is_json() ? values.all() : values.step(values.all(), u8(kBareValue)), {}};
  for (size_t i = 0; i < text.size() && !at.has_diverged(); i++) at = step(lexeme, at, text[i]);
  return at;
}

ExclusionCursor Exclusion::step(const Lexeme& lexeme, ExclusionCursor at, u8 byte) const {
  u32 character = at.decoder.feed(byte, lexeme.is_json());
  if (character < 128) {
    at.range = values.step(at.range, u8(character));
  } else if (character <= kLastCodePoint) {
    std::string spelled;
    append_utf8(spelled, character);
    at.range = values.step(at.range, spelled);
  } else if (character != Decoder::kPending && !is_excluded(at)) {
    at.range = {};
  }
  return at;
}

ByteSet Exclusion::next_bytes(ExclusionCursor at) const {
  ByteSet bytes;
  if (!at.decoder.is_between()) return {{~u64{0}, ~u64{0}, ~u64{0}, 0}};
  values.for_each_branch(at.range, [&](u8 byte, WordRange) { bytes.add(byte), bytes.add('\\'); });
  if (is_excluded(at)) bytes.add('"');
  return bytes;
}

u32 Exclusion::count_reachable(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const {
  const BoundAutomaton& automaton = lexeme.automaton();
  u32 count = 0;
  for (u32 i = at.range.begin; i < at.range.end; i++) {
    u32 state = position.state, length = 0;
    bool pending = !at.decoder.is_between();
    bool read = all_characters(values.items[i].substr(at.range.depth), [&](u32 character) {
      if (!pending) {
        length++;
      } else if (!lexeme.any_pending(at.decoder, [&](CharRange range) { return range.has(character); })) {
        return false;
      }
      if (!pending || !position.is_tail()) state = automaton.next(state, character);
      pending = false;
      return state != kNone;
    });
    count += read && !pending && automaton.accepts(state) && length >= window.min && length <= window.max;
  }
  return count;
}

bool Exclusion::leaves_room(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const {
  if (at.has_diverged()) return true;
  if (position.phase == Position::kAfterQuote) return !is_excluded(at);
  u32 most = at.range.end - at.range.begin;
  u64 words = 0;
  bool plenty = lexeme.any_landing(position, [&](u32 state, u32 count) {
    words += u64(count) * lexeme.automaton().count_words(state, window, most + 1);
    return words > most;
  });
  return plenty || words > count_reachable(lexeme, position, window, at);
}

}  // namespace maskwire
