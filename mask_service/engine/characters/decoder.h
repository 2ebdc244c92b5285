// Turns bytes into characters, one byte at a time, and says which characters an unfinished one may become.
//
// A token may end halfway through "é" (C3 A9) or through its JSON escape "\u00e9". Spelling every such path out in
// each automaton multiplies its states and makes lengths hard to count. So automata read code points, and this
// decoder stands in front: after C3 it answers "one of U+00C0 to U+00FF", and the byte is allowed if the automaton has
// an edge in that range.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "native/common.h"

namespace maskwire {

constexpr u32 kLastCodePoint = 0x10FFFF;
// The longest spelling of one character is an escaped surrogate pair.
constexpr u32 kMaxCharacterBytes = 12;

struct CharRange {
  u32 first;
  u32 last;

  u32 size() const { return last - first + 1; }
  bool has(u32 character) const { return first <= character && character <= last; }
  bool operator==(const CharRange&) const = default;
};

class Decoder {
 public:
  enum Kind : u32 {
    kBetween,  // Between characters.
    kUtf8,     // `left` more continuation bytes; `value` is the bits so far, with the sequence's length above them.
    kEscape,   // After a backslash.
    kHex,      // `left` more digits of \uXXXX.
    kLowHalf,  // `left` more bytes of the \uDCXX that must follow a high surrogate; `value` is the pair's bits so far.
    kKinds,
  };
  // What `feed` returns when it is not a character.
  static constexpr u32 kPending = kLastCodePoint + 1, kQuote = kPending + 1, kInvalid = kPending + 2;

  Decoder() = default;
  explicit Decoder(u32 bits) : bits_(bits) {}
  Decoder(u32 kind, u32 left, u32 value) : bits_(kind | left << 4 | value << 7) {}

  u32 bits() const { return bits_; }
  u32 kind() const { return bits_ & 15; }
  u32 left() const { return bits_ >> 4 & 7; }
  bool is_between() const { return bits_ == 0; }

  bool is_valid() const {
    switch (kind()) {
      case kUtf8:
        // The lead byte gives 6 bits less the length, and each continuation byte 6.
        return left() >= 1 && left() <= value() >> 16 && value() >> 16 <= 3 &&
               (value() & 0xFFFF) >> (6 - (value() >> 16) + 6 * ((value() >> 16) - left())) == 0;
      case kHex:
        return left() >= 1 && left() <= 4 && value() >> 4 * (4 - left()) == 0;
      case kLowHalf:
        return left() >= 1 && left() <= 6 && value() >> (20 - low_bits_left()) == 0;
      default:
        return bits_ == kBetween || bits_ == kEscape;
    }
  }

  // With `json`, the bytes are the inside of a JSON string.
  u32 feed(u8 byte, bool json) {
    switch (kind()) {
      case kBetween:
        return begin(byte, json);
      case kUtf8: {
        if (byte >> 6 != 2) return kInvalid;
        u32 length = value() >> 16, bits = (value() & 0xFFFF) << 6 | (byte & 63);
        if (left() > 1) return wait(kUtf8, left() - 1, length << 16 | bits);
        return bits >= kFirstOfLength[length] && is_character(bits) ? finish(bits) : kInvalid;
      }
      case kEscape: {
        if (byte == 'u') return wait(kHex, 4, 0);
        size_t at = std::string_view("\"\\/bfnrt").find(char(byte));
        return at == std::string_view::npos ? kInvalid : finish(u8("\"\\/\b\f\n\r\t"[at]));
      }
      case kHex: {
        if (hex_value(byte) == kNone) return kInvalid;
        u32 unit = value() << 4 | hex_value(byte);
        if (left() > 1) return wait(kHex, left() - 1, unit);
        if (unit >> 10 == 0xD800 >> 10) return wait(kLowHalf, 6, unit & 0x3FF);
        return is_character(unit) ? finish(unit) : kInvalid;
      }
      default:
        return continue_low_half(byte);
    }
  }

  // True if `visit` is true of some range of the characters that the pending one may become. Ranges may hold
  // surrogates and values past Unicode, on which no automaton has an edge.
  template <class Visit>
  bool any_pending(Visit visit) const {
    if (kind() == kEscape) return visit(CharRange{0, kLastCodePoint});
    CharRange range = span();
    if (kind() == kUtf8) range.first = std::max(range.first, kFirstOfLength[value() >> 16]);
    if (range.first <= range.last && visit(range)) return true;
    if (kind() != kHex || range.last < 0xD800 || range.first > 0xDBFF) return false;
    u32 first = std::max(range.first, 0xD800u) - 0xD800, last = std::min(range.last, 0xDBFFu) - 0xD800;
    return visit(CharRange{0x10000 + (first << 10), 0x10000 + (last << 10 | 0x3FF)});
  }

  // The values that the missing bits can give, for kUtf8, kHex and kLowHalf.
  CharRange span() const {
    u32 shift = kind() == kUtf8 ? 6 * left() : kind() == kHex ? 4 * left() : low_bits_left();
    u32 first = (kind() == kUtf8 ? value() & 0xFFFF : value()) << shift;
    if (kind() == kLowHalf) first += 0x10000;
    return {first, first + (1u << shift) - 1};
  }

  // Every continuation is a proper spelling, if `span` holds nothing but characters.
  bool is_unconditional() const {
    return kind() == kHex || (kind() == kUtf8 && span().first >= kFirstOfLength[value() >> 16]);
  }

  static u32 hex_value(u8 byte) {
    if (byte >= '0' && byte <= '9') return byte - '0';
    return (byte | 32) >= 'a' && (byte | 32) <= 'f' ? (byte | 32) - 'a' + 10 : kNone;
  }

 private:
  // By the number of continuation bytes. A smaller value is an overlong spelling.
  static constexpr u32 kFirstOfLength[] = {0, 0x80, 0x800, 0x10000};

  static bool is_character(u32 value) { return value <= kLastCodePoint && value >> 11 != 0xD800 >> 11; }

  u32 value() const { return bits_ >> 7; }
  u32 low_bits_left() const { return left() > 2 ? 10 : 4 * left(); }

  u32 wait(Kind kind, u32 left, u32 value) {
    *this = Decoder(kind, left, value);
    return kPending;
  }
  u32 finish(u32 character) {
    bits_ = 0;
    return character;
  }

  u32 begin(u8 byte, bool json) {
    if (byte < 0x80) {
      if (!json) return byte;
      return byte < 0x20 ? kInvalid : byte == '"' ? kQuote : byte == '\\' ? wait(kEscape, 0, 0) : byte;
    }
    if (byte < 0xC2 || byte > 0xF4) return kInvalid;
    u32 left = std::countl_one(byte) - 1;
    return wait(kUtf8, left, left << 16 | (byte & (63 >> left)));
  }

  u32 continue_low_half(u8 byte) {
    u32 digit = hex_value(byte);
    if (left() > 3) {
      bool expected = left() == 6 ? byte == '\\' : left() == 5 ? byte == 'u' : digit == 0xD;
      return expected ? wait(kLowHalf, left() - 1, value()) : kInvalid;
    }
    if (digit == kNone) return kInvalid;
    if (left() == 3) return digit >= 0xC ? wait(kLowHalf, 2, value() << 2 | (digit & 3)) : kInvalid;
    u32 bits = value() << 4 | digit;
    return left() == 2 ? wait(kLowHalf, 1, bits) : finish(0x10000 + bits);
  }

  u32 bits_ = 0;
};

constexpr int continuation_bytes(u32 character) {
  return (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
}

constexpr u8 lead_byte(u32 character) {
  int left = continuation_bytes(character);
  return u8(left ? 0xFF << (7 - left) | character >> 6 * left : character);
}

inline void append_utf8(std::string& out, u32 character) {
  out.push_back(char(lead_byte(character)));
  for (int left = continuation_bytes(character); left--;) out.push_back(char(0x80 | (character >> 6 * left & 63)));
}

// True if `text` is UTF-8 and `visit` is true of each of its characters.
template <class Visit>
bool all_characters(std::string_view text, Visit visit) {
  Decoder decoder;
  for (u8 byte : text) {
    u32 character = decoder.feed(byte, false);
    if (character != Decoder::kPending && (character == Decoder::kInvalid || !visit(character))) return false;
  }
  return decoder.is_between();
}

}  // namespace maskwire
