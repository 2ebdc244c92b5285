// Integer types, errors and byte sets that all the native modules use.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace maskwire {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;

static_assert(std::endian::native == std::endian::little, "programs, indices and masks are little-endian words");

// Covers programs, indices and states. Raise it when the meaning of any of them changes.
constexpr u32 kFormatVersion = 3;

constexpr u32 kNone = UINT32_MAX;
constexpr u32 kUnbounded = UINT32_MAX;

constexpr u32 saturate(u64 value) { return value < kUnbounded ? u32(value) : kUnbounded; }
constexpr u32 saturating_add(u32 a, u32 b) { return saturate(u64(a) + b); }

struct Error : std::runtime_error {
  enum class Kind {
    kMalformed,   // A program, index or state that this version did not write.
    kGuide,       // Nothing satisfies the guide.
    kTooLarge,    // Past a limit.
    kVocabulary,  // The token table is unusable.
    kRejected,    // The guide does not allow a token or a prefix.
  };
  // The optional fields of Python's GuideError, which describes them. Zero or empty means that one is absent.
  struct Details {
    u32 tokens_needed;
    std::string token_name;
  };

  Error(Kind kind, const std::string& message, Details details = {})
      : std::runtime_error(message), kind(kind), details(std::move(details)) {}
  Kind kind;
  Details details;
};

// For untrusted input: `what` names the part that is wrong.
inline void check(bool holds, const char* what) {
  if (!holds) throw Error(Error::Kind::kMalformed, std::string("malformed ") + what);
}

// How many more characters or items a counted lexeme or repeat takes: from `min` to `max`.
struct Window {
  u32 min = 0;
  u32 max = kUnbounded;

  bool is_free() const { return min == 0 && max == kUnbounded; }
  // The window that is left after `taken` more, which must be at most `max`.
  Window after(u32 taken) const { return {min > taken ? min - taken : 0, max == kUnbounded ? max : max - taken}; }
  // Counts that no bound tells apart are one count, so that they share states.
  u32 clamp(u32 count) const { return max == kUnbounded && count > min ? min : count; }
  bool operator==(const Window&) const = default;
};

struct ByteSet {
  std::array<u64, 4> words{};

  static ByteSet all() { return {{~u64{0}, ~u64{0}, ~u64{0}, ~u64{0}}}; }

  bool operator==(const ByteSet&) const = default;
  void add(u8 byte) { words[byte >> 6] |= u64{1} << (byte & 63); }
  void remove(u8 byte) { words[byte >> 6] &= ~(u64{1} << (byte & 63)); }
  bool has(u8 byte) const { return words[byte >> 6] >> (byte & 63) & 1; }
  int size() const {
    return std::popcount(words[0]) + std::popcount(words[1]) + std::popcount(words[2]) + std::popcount(words[3]);
  }
  bool intersects(const ByteSet& other) const {
    return (words[0] & other.words[0]) | (words[1] & other.words[1]) | (words[2] & other.words[2]) |
           (words[3] & other.words[3]);
  }
  ByteSet& operator|=(const ByteSet& other) {
    for (int i = 0; i < 4; i++) words[i] |= other.words[i];
    return *this;
  }
  template <class Visit>
  void for_each(Visit visit) const {
    for (int i = 0; i < 4; i++) {
      for (u64 word = words[i]; word; word &= word - 1) visit(u8(i * 64 + std::countr_zero(word)));
    }
  }
};

inline bool has_bit(const u32* words, u32 bit) { return words[bit >> 5] >> (bit & 31) & 1; }
inline void set_bit(u32* words, u32 bit) { words[bit >> 5] |= 1u << (bit & 31); }
inline void clear_bit(u32* words, u32 bit) { words[bit >> 5] &= ~(1u << (bit & 31)); }
template <class Visit>
void for_each_bit(std::span<const u32> words, Visit visit) {
  for (u32 i = 0; i < words.size(); i++) {
    for (u32 word = words[i]; word; word &= word - 1) visit(32 * i + u32(std::countr_zero(word)));
  }
}
// The first bit that is set from `begin` up to `end`, or kNone.
inline u32 next_bit(const u32* words, u32 begin, u32 end) {
  for (u32 at = begin; at < end; at = (at | 31) + 1) {
    if (u32 rest = words[at / 32] >> at % 32) return at += std::countr_zero(rest), at < end ? at : kNone;
  }
  return kNone;
}
constexpr u32 words_for(u32 bits) { return (bits + 31) / 32; }

// The finaliser of SplitMix64.
constexpr u64 mix(u64 value) {
  value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9;
  value = (value ^ (value >> 27)) * 0x94D049BB133111EB;
  return value ^ (value >> 31);
}

constexpr u64 pair_key(u32 high, u32 low) { return u64(high) << 32 | low; }

template <class T>
size_t bytes_of(const std::vector<T>& items) {
  return items.capacity() * sizeof(T);
}

template <class T>
void sort_unique(std::vector<T>& items) {
  if (!std::is_sorted(items.begin(), items.end())) std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

}  // namespace maskwire
