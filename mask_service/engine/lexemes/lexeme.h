// A lexeme reads bytes: an automaton over characters, behind the decoder for plain UTF-8 or for a JSON string.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "mask_service/engine/lexemes/automaton.h"
#include "mask_service/engine/lexemes/counts.h"

namespace maskwire {

// A place in a lexeme. It means the same in every process.
struct Position {
  // The phases that a lexeme has in addition to those of the Decoder.
  enum Kind : u32 {
    kUtf8Tail = Decoder::kKinds,  // Any `left` continuation bytes lead to `state`.
    kHexTail,                     // Any `left` hex digits lead to `state`.
    kBeforeQuote,
    kAfterQuote,
  };

  u32 state = kNone;
  u32 phase = 0;  // The bits of a Decoder.

  bool is_dead() const { return state == kNone; }
  bool is_between() const { return phase == 0; }
  bool is_tail() const { return (phase & 15) == kUtf8Tail || (phase & 15) == kHexTail; }
  u64 key() const { return pair_key(state, phase); }
  bool operator==(const Position&) const = default;
};

class Lexeme : public std::enable_shared_from_this<Lexeme> {
 public:
  // A terse JSON string takes no \u escape for an ASCII character that the vocabulary can write as itself.
  // A JSON part is a stretch inside a terse string: it decodes escapes, takes no quote, and ends as bare text does.
  enum Spelling : u32 { kBare, kJson, kTerseJson, kJsonPart, kSpellings };

  // `key` is a word for the Spelling, and then the automaton. With `is_repeated`, the automaton is from
  // BoundAutomaton::repeated, and the lexeme counts its items where it would count characters.
  Lexeme(std::string_view key, const Alphabet& alphabet, u64 serial, bool is_repeated = false);

  const std::string& key() const { return key_; }
  // A number that no other lexeme of the engine has or will have.
  u64 serial() const { return serial_; }
  // Whether it is a JSON string, which ends with its closing quote.
  bool is_json() const { return json_; }
  // Whether it is a JSON string or a part of one.
  bool decodes_json() const { return decodes_json_; }
  bool is_repeated() const { return repeated_; }
  // Whether every step of the automaton can be spelled with one byte.
  bool is_plain() const { return plain_; }
  const BoundAutomaton& automaton() const { return automaton_; }

  // Whether the automaton can go on for ever from every state.
  bool is_endless() const { return automaton_.lengths().are_all_endless(); }

  bool is_valid(Position position) const;
  bool accepts(Position at) const {
    return json_ ? at.phase == Position::kAfterQuote : at.is_between() && automaton_.accepts(at.state);
  }
  bool can_continue(Position at) const {
    if (json_) return at.phase != Position::kAfterQuote;
    return !at.is_between() || automaton_.has_edges(at.state);
  }
  // A character counts from its first byte.
  bool starts_character(Position at, u8 byte) const {
    return at.is_between() && !(json_ && byte == '"') && counts_from(at.state);
  }
  bool counts_from(u32 state) const { return !repeated_ || state == 0 || automaton_.accepts(state); }

  Position step(Position at, u8 byte) const {
    if (at.is_between() && byte < 0x80 && (!decodes_json_ || (byte >= 0x20 && byte != '"' && byte != '\\'))) {
      return {automaton_.next(at.state, byte)};
    }
    return step_decoding(at, byte);
  }

  // A superset of the bytes for which `step` is not dead.
  ByteSet next_bytes(Position at) const;

  // As Decoder::any_pending, less the characters that this lexeme does not take in that spelling.
  template <class Visit>
  bool any_pending(Decoder decoder, Visit visit) const {
    if (!terse_ || (decoder.kind() != Decoder::kEscape && decoder.kind() != Decoder::kHex)) {
      return decoder.any_pending(visit);
    }
    return decoder.any_pending([&](CharRange range) {
      for (u32 character = range.first; character <= std::min(range.last, 127u); character++) {
        if (!never_hex_.has(u8(character)) || (character == '/' && decoder.kind() == Decoder::kEscape)) continue;
        if (range.first < character && visit(CharRange{range.first, character - 1})) return true;
        range.first = character + 1;
      }
      return range.first <= range.last && visit(range);
    });
  }

  // True if `visit(state, count)` is true of some state that `count` endings of the pending character lead to.
  template <class Visit>
  bool any_landing(Position at, Visit visit) const {
    Decoder decoder(at.phase);
    if (decoder.kind() == Position::kUtf8Tail) return visit(at.state, 1u << 6 * decoder.left());
    if (decoder.kind() == Position::kHexTail) return visit(at.state, 1u << 4 * decoder.left());
    if (decoder.is_between() || decoder.kind() >= Decoder::kKinds) return visit(at.state, 1u);
    auto visit_edge = [&](u32 state, CharRange characters) { return visit(state, characters.size()); };
    return any_pending(decoder, [&](CharRange range) { return automaton_.any_edge(at.state, range, visit_edge); });
  }

  // Whether the lexeme can end from here after a number of further characters that lies in the window.
  bool fits(Position at, Window window) const {
    if (at.phase == Position::kAfterQuote) return window.min == 0;
    if (repeated_) return true;
    return any_landing(at, [&](u32 state, u32) { return automaton_.lengths().fits(state, window); });
  }

  // Drops an upper bound that cannot matter within the next `characters`.
  Window relax(Window window, u32 characters) const {
    u64 ending = window.min ? u64(window.min) + automaton_.size() : automaton_.lengths().farthest();
    return is_far_from_bound(window, characters + ending) ? Window{window.min, kUnbounded} : window;
  }

  size_t bytes() const { return sizeof(Lexeme) + key_.size() + automaton_.bytes(); }

 private:
  Position step_decoding(Position at, u8 byte) const;

  std::string key_;
  u64 serial_;
  bool repeated_;
  bool decodes_json_;
  bool json_;
  bool terse_;
  ByteSet never_hex_;
  bool escapes_;  // A vocabulary that cannot spell every escape gets none.
  BoundAutomaton automaton_;
  bool plain_;
};

}  // namespace maskwire
