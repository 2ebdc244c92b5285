#include "mask_service/engine/lexemes/exclusion.h"

#include "native/meter.h"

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

namespace {

ExclusionCursor after_byte(const Exclusion& exclusion, ExclusionCursor at, u8 byte) {
  return {exclusion.names.step(at.names, byte), exclusion.sets.step(at.seen, byte), at.decoder};
}

}  // namespace

ExclusionCursor Exclusion::start(const Lexeme& lexeme) const {
  ExclusionCursor at{names.all(), {seen}, {}};
  return lexeme.is_json() ? at : after_byte(*this, at, kBareValue);
}

ExclusionCursor Exclusion::after(ExclusionCursor at, u32 character) const {
  if (character < 128) return after_byte(*this, at, u8(character));
  std::string spelled;
  append_utf8(spelled, character);
  for (u8 byte : spelled) at = after_byte(*this, at, byte);
  return at;
}

ExclusionCursor Exclusion::step(const Lexeme& lexeme, ExclusionCursor at, u8 byte) const {
  if (at.has_diverged()) return {};
  u32 character = at.decoder.feed(byte, lexeme.is_json());
  if (character <= kLastCodePoint) return after(at, character);
  return character == Decoder::kPending || is_excluded(at) ? at : ExclusionCursor{};
}

size_t Exclusion::longest_bytes() const {
  size_t longest = sets.longest_bytes(seen);
  for (std::string_view name : names.items) longest = std::max(longest, name.size());
  return longest;
}

ByteSet Exclusion::next_bytes(ExclusionCursor at) const {
  if (!at.decoder.is_between()) return {{~u64{0}, ~u64{0}, ~u64{0}, 0}};
  ByteSet bytes = sets.next_bytes(at.seen);
  names.for_each_branch(at.names, [&](u8 byte, WordRange) { bytes.add(byte); });
  if (bytes.size()) bytes.add('\\');
  if (is_excluded(at)) bytes.add('"');
  return bytes;
}

u32 Exclusion::count_reachable(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const {
  const BoundAutomaton& automaton = lexeme.automaton();
  u32 count = 0;
  auto visit = [&](std::string_view rest) {
    spend(3 + rest.size());
    u32 state = position.state, length = 0;
    bool pending = !at.decoder.is_between();
    bool read = all_characters(rest, [&](u32 character) {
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
  };
  for (u32 i = at.names.begin; i < at.names.end; i++) visit(names.items[i].substr(at.names.depth));
  sets.for_each(at.seen, visit);
  return count;
}

bool Exclusion::leaves_room(const Lexeme& lexeme, Position position, Window window, ExclusionCursor at) const {
  if (at.has_diverged()) return true;
  if (position.phase == Position::kAfterQuote) return !is_excluded(at);
  u32 most = count(at);
  u64 words = 0;
  bool plenty = lexeme.any_landing(position, [&](u32 state, u32 count) {
    words += u64(count) * lexeme.automaton().count_words(state, window, most + 1);
    return words > most;
  });
  return plenty || words > count_reachable(lexeme, position, window, at);
}

}  // namespace maskwire
