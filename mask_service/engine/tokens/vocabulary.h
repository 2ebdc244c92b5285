// Each token's bytes, and what follows from them: the tries, and the characters that can be spelled.
#pragma once

#include <string>
#include <vector>

#include "mask_service/engine/lexemes/automaton.h"
#include "mask_service/engine/tokens/inverted_index.h"

namespace maskwire {

class Vocabulary {
 public:
  static constexpr size_t kMaxTokenBytes = 1024;  // Walks recurse once for each byte.

  enum class Role : u8 { kUnused, kText, kSpecial, kEos };

  Vocabulary(std::vector<std::string> tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
             bool drops_first_space);
  Vocabulary(const Vocabulary&) = delete;

  u32 size() const { return u32(tokens_.size()); }
  u32 mask_words() const { return words_for(size()); }
  Role role(u32 token) const { return token < size() ? roles_[token] : Role::kUnused; }
  const std::vector<u32>& eos_ids() const { return eos_ids_; }
  bool drops_first_space() const { return drops_first_space_; }
  // Whether every continuation byte of UTF-8 is a token. If not, tokens that split a character are unused.
  bool has_continuations() const { return has_continuations_; }

  // What the token adds to the text. `first` is for the first token where `drops_first_space`.
  std::string_view text(u32 token, bool first = false) const {
    std::string_view bytes = tokens_[token];
    return first && bytes.starts_with(' ') ? bytes.substr(1) : bytes;
  }
  u32 longest_token_bytes() const { return longest_token_bytes_; }

  std::span<const u32> tokens_with_backslash() const { return with_backslash_; }

  const Trie& trie(bool first = false) const { return first ? first_trie_ : trie_; }
  // `trie` must be one of the two that `trie()` returns.
  const InvertedIndex& inverted_index(const Trie& trie) const { return inverted_indices_[&trie == &first_trie_]; }
  std::string_view text_at(const Trie& trie, u32 place) const {
    return text(trie.tokens()[place], &trie == &first_trie_);
  }
  const Trie& special_trie() const { return special_trie_; }
  // The characters that tokens can spell one at a time. A guide cut down to them has no dead end.
  const Alphabet& alphabet() const { return alphabet_; }

  size_t bytes() const;

 private:
  void find_alphabet();
  Trie trie_of(Role role, bool first) const;

  std::vector<std::string> tokens_;
  std::vector<Role> roles_;
  std::vector<u32> eos_ids_;
  std::vector<u32> with_backslash_;
  bool drops_first_space_;
  bool has_continuations_ = false;
  u32 longest_token_bytes_ = 0;
  Trie trie_;
  Trie first_trie_;
  Trie special_trie_;
  InvertedIndex inverted_indices_[2];
  Alphabet alphabet_;
};

}  // namespace maskwire
