// Sets of a vocabulary's symbols. A symbol is an ASCII character, by its code; a character that a token ends inside;
// or one of the other characters that tokens hold, by its rank.
#pragma once

#include <span>

#include "native/common.h"

namespace maskwire {

constexpr u32 kUnfinishedSymbol = 128, kFirstRankedSymbol = 129;

// It has no zero word at its end, so equal sets have equal words and a set of ASCII is short.
class SymbolSet {
 public:
  std::span<const u64> words() const { return words_; }
  bool empty() const { return words_.empty(); }
  u64 word(size_t index) const { return index < words_.size() ? words_[index] : 0; }
  bool has(u32 symbol) const { return word(symbol / 64) >> symbol % 64 & 1; }
  bool operator==(const SymbolSet&) const = default;

  void add_word(size_t index, u64 bits) {
    if (!bits) return;
    if (index >= words_.size()) words_.resize(index + 1);
    words_[index] |= bits;
  }
  // From `begin` up to `end`.
  void add(u32 begin, u32 end) {
    for (u32 at = begin; at < end; at = (at | 63) + 1) add_word(at / 64, bits_within(at, end));
  }
  // How many of the symbols from `begin` up to `end` it has.
  u32 count(u32 begin, u32 end) const {
    u32 found = 0;
    for (u32 at = begin; at < end; at = (at | 63) + 1) found += std::popcount(word(at / 64) & bits_within(at, end));
    return found;
  }

  SymbolSet& operator|=(const SymbolSet& other) {
    for (size_t i = other.words_.size(); i--;) add_word(i, other.words_[i]);
    return *this;
  }
  friend SymbolSet operator&(SymbolSet set, const SymbolSet& other) { return std::move(set.keep(other, 0)); }
  friend SymbolSet operator-(SymbolSet set, const SymbolSet& other) { return std::move(set.keep(other, ~u64{0})); }

 private:
  // Of the word that holds `at`.
  static u64 bits_within(u32 at, u32 end) {
    return ~u64{0} << at % 64 & (end > (at | 63) ? ~u64{0} : (u64{1} << end % 64) - 1);
  }
  SymbolSet& keep(const SymbolSet& other, u64 flip) {
    for (size_t i = 0; i < words_.size(); i++) words_[i] &= other.word(i) ^ flip;
    while (!words_.empty() && !words_.back()) words_.pop_back();
    return *this;
  }

  std::vector<u64> words_;
};

}  // namespace maskwire
