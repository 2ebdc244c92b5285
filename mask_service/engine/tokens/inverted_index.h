// An inverted index from characters to the tokens that hold them, so that a class of characters gives its tokens in a
// few passes over bitsets.
//
// A token is a head, its first character, and a tail. ` the` and `.foo` differ from `the` only in the head, so nearly
// every tail is all letters. "The tails that hold something outside `\w`" is the union of a few dozen bitsets, one for
// each run of symbols that about as many tokens hold, and of the short lists of the symbols in runs that it splits.
#pragma once

#include <functional>
#include <string_view>

#include "mask_service/engine/characters/decoder.h"
#include "mask_service/engine/tokens/symbol_set.h"
#include "mask_service/engine/tokens/trie.h"
#include "native/lists.h"

namespace maskwire {

// A set of tokens in two bitsets, one after the other: by id, as in a mask, and then by place in the trie, where a
// subtree is one run.
using DualBitset = std::vector<u32>;

class InvertedIndex {
 public:
  // Longer tokens are not told apart by their length.
  static constexpr u32 kMaxLength = 32;

  InvertedIndex() = default;
  // `texts` are those of the trie's tokens, in its order.
  InvertedIndex(const Trie& trie, std::span<const std::string_view> texts, u32 mask_words);

  size_t mask_words() const { return mask_words_; }
  DualBitset none() const { return DualBitset(2 * mask_words_); }
  void add(DualBitset& bits, u32 place) const {
    set_bit(bits.data(), ids_[place]);
    set_bit(bits.data() + mask_words_, place);
  }

  const SymbolSet& all_symbols() const { return all_symbols_; }
  // Adds the symbols that are characters of the range.
  void add_symbols(SymbolSet& symbols, CharRange characters) const;
  // About how often tails hold these symbols, as a fraction of all that they hold.
  float share(const SymbolSet& symbols) const;

  // Tokens that are not the start of a UTF-8 text have neither a head nor a tail.
  DualBitset with_head_in(const SymbolSet& symbols) const { return holding(heads_, symbols); }
  DualBitset with_any_in_tail(const SymbolSet& symbols) const { return holding(tails_, symbols); }
  // The tokens of at most `length` characters, counting an unfinished one. Past kMaxLength, all that have a head.
  const DualBitset& no_longer_than(u32 length) const { return by_length_[std::min(length, kMaxLength + 1)]; }
  u32 length(u32 token) const { return lengths_[token]; }
  u32 longest() const { return longest_; }

  size_t bytes() const;

 private:
  struct Run {
    u32 begin;
    u32 end;
    DualBitset holders;
  };
  struct Postings {
    Lists<u32> places;  // By symbol. Empty for one that is a run by itself.
    std::vector<Run> runs;
    DualBitset beyond_ascii;
  };

  Postings gather(Lists<u32> places) const;
  DualBitset holding(const Postings& postings, const SymbolSet& symbols) const;

  size_t mask_words_ = 0;
  std::vector<u32> ids_;         // By place.
  std::vector<u32> characters_;  // By rank.
  SymbolSet all_symbols_;
  std::vector<float> shares_;  // Of each ASCII symbol, and then the mean of each later word's.
  Postings heads_;
  Postings tails_;
  std::vector<DualBitset> by_length_;
  std::vector<u8> lengths_;  // By id, up to kMaxLength + 1.
  u32 longest_ = 0;
};

inline void unite(DualBitset& bits, const DualBitset& other) {
  std::ranges::transform(bits, other, bits.begin(), std::bit_or{});
}

}  // namespace maskwire
