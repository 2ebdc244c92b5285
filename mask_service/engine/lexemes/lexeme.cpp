#include "mask_service/engine/lexemes/lexeme.h"

#include "native/bytes.h"

namespace maskwire {
namespace {

// The characters that stand for themselves in a JSON string.
Alphabet without_escaped(const Alphabet& alphabet) {
  Alphabet plain;
  for (CharRange range : alphabet.ranges) {
    for (CharRange free : {CharRange{0x20, '"' - 1}, {'"' + 1, '\\' - 1}, {'\\' + 1, kLastCodePoint}}) {
      u32 first = std::max(range.first, free.first), last = std::min(range.last, free.last);
      if (first <= last) plain.append(first, last);
    }
  }
  return plain;
}

u32 spelling_of(std::string_view key) { return Reader(key, "lexeme").word_below(Lexeme::kSpellings); }

}  // namespace

Lexeme::Lexeme(std::string_view key, const Alphabet& alphabet, u64 serial, bool is_repeated)
    : key_(key),
      serial_(serial),
      repeated_(is_repeated),
      decodes_json_(spelling_of(key) != kBare),
      json_(decodes_json_ && spelling_of(key) != kJsonPart),
      terse_(spelling_of(key) >= kTerseJson),
      escapes_(decodes_json_ && alphabet.spells("\"\\/bfnrtu0123456789acde")),
      automaton_(key.substr(4), !decodes_json_          ? alphabet
                                : escapes_              ? Alphabet::everything()
                                : alphabet.spells("\"") ? without_escaped(alphabet)
                                                        : Alphabet{}) {
  ByteSet single;
  for (u8 byte = decodes_json_ ? 0x20 : 0; byte < 128; byte++) {
    if (alphabet.has(byte) && !(decodes_json_ && (byte == '"' || byte == '\\'))) single.add(byte);
    if (terse_ && single.has(byte) && byte != 0x7F) never_hex_.add(byte);  // json.dumps escapes DEL.
  }
  plain_ = automaton_.is_driven_by(single);
}

bool Lexeme::is_valid(Position at) const {
  if (at.state >= automaton_.size()) return false;
  Decoder decoder(at.phase);
  switch (decoder.kind()) {
    case Position::kUtf8Tail:
    case Position::kHexTail:
      return at.phase >> 7 == 0 && decoder.left() >= 1 && decoder.left() <= 4;
    case Position::kBeforeQuote:
    case Position::kAfterQuote:
      return json_ && at.phase >> 4 == 0;
    default:
      return decoder.is_valid();
  }
}

Position Lexeme::step_decoding(Position at, u8 byte) const {
  Decoder decoder(at.phase);
  switch (decoder.kind()) {
    case Position::kUtf8Tail:
    case Position::kHexTail:
      if (decoder.kind() == Position::kUtf8Tail ? byte >> 6 != 2 : Decoder::hex_value(byte) == kNone) return {};
      return {at.state, decoder.left() == 1 ? 0 : Decoder(decoder.kind(), decoder.left() - 1, 0).bits()};
    case Position::kBeforeQuote:
      return byte == '"' ? Position{at.state} : Position{};
    case Position::kAfterQuote:
      return {};
  }
  bool in_hex = decoder.kind() == Decoder::kHex;
  u32 result = decoder.feed(byte, decodes_json_);
  if (in_hex && result < 128 && never_hex_.has(u8(result))) return {};
  if (result <= kLastCodePoint) return {automaton_.next(at.state, result)};
  if (result == Decoder::kQuote && json_ && automaton_.accepts(at.state)) return {0, Position::kAfterQuote};
  if (result != Decoder::kPending || (decoder.kind() == Decoder::kEscape && !escapes_)) return {};
  // Where the rest of the character makes no difference, forgetting its start lets thousands of positions be one.
  if (decoder.is_unconditional() && !(terse_ && decoder.span().first < 128)) {
    if (u32 next = automaton_.next_for_all(at.state, decoder.span()); next != kNone) {
      u32 tail = decoder.kind() == Decoder::kUtf8 ? Position::kUtf8Tail : Position::kHexTail;
      return {next, Decoder(tail, decoder.left(), 0).bits()};
    }
  }
  Position pending{at.state, decoder.bits()};
  return any_landing(pending, [](u32, u32) { return true; }) ? pending : Position{};
}

ByteSet Lexeme::next_bytes(Position at) const {
  ByteSet bytes;
  switch (Decoder(at.phase).kind()) {
    case Decoder::kBetween:
      bytes = automaton_.lead_bytes(at.state);
      if (json_) bytes.add('"');
      if (decodes_json_) bytes.add('\\');
      break;
    case Decoder::kUtf8:
    case Position::kUtf8Tail:
      bytes.words[2] = ~u64{0};
      break;
    case Position::kBeforeQuote:
      bytes.add('"');
      break;
    case Position::kAfterQuote:
      break;
    default:
      for (u8 byte : std::string_view("\"\\/nrtu0123456789abcdefABCDEF")) bytes.add(byte);
  }
  return bytes;
}

}  // namespace maskwire
