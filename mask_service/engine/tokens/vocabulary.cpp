#include "mask_service/engine/tokens/vocabulary.h"

#include <utility>

namespace maskwire {
namespace {

void require(bool holds, const std::string& message) {
  if (!holds) throw Error(Error::Kind::kVocabulary, message);
}

}  // namespace

Vocabulary::Vocabulary(std::vector<std::string> tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
                       bool drops_first_space)
    : tokens_(std::move(tokens)),
      roles_(tokens_.size(), Role::kText),
      eos_ids_(std::move(eos_ids)),
      drops_first_space_(drops_first_space) {
  require(!eos_ids_.empty(), "the vocabulary has no EOS token; give eos_token_ids");
  sort_unique(eos_ids_);
  auto assign = [&](const std::vector<u32>& ids, Role role, const std::string& name) {
    for (u32 id : ids) {
      require(id < size(), name + " id " + std::to_string(id) + " is past the " + std::to_string(size()) + " tokens");
      roles_[id] = role;
    }
  };
  assign(special_ids, Role::kSpecial, "special");
  for (u32 id = 0; id < size(); id++) {
    if (tokens_[id].empty()) roles_[id] = Role::kUnused;
    if (tokens_[id].find('\\') != std::string::npos) with_backslash_.push_back(id);
    longest_token_bytes_ = std::max(longest_token_bytes_, saturate(tokens_[id].size()));
  }
  assign(eos_ids_, Role::kEos, "EOS");
  require(longest_token_bytes_ <= kMaxTokenBytes, "a token has " + std::to_string(longest_token_bytes_) +
                                                      " bytes; the limit is " + std::to_string(kMaxTokenBytes));
  find_alphabet();
  trie_ = trie_of(Role::kText, false);
  special_trie_ = trie_of(Role::kSpecial, false);
  if (drops_first_space_) first_trie_ = trie_of(Role::kText, true);
  for (int first = 0; first <= drops_first_space_; first++) {
    std::vector<std::string_view> texts;
    for (u32 token : trie(first).tokens()) texts.push_back(text(token, first));
    inverted_indices_[first] = InvertedIndex(trie(first), texts, mask_words());
  }
}

void Vocabulary::find_alphabet() {
  ByteSet single_bytes;
  std::vector<bool> spelled(kLastCodePoint + 1);
  for (u32 id = 0; id < size(); id++) {
    if (roles_[id] != Role::kText) continue;
    if (tokens_[id].size() == 1) single_bytes.add(tokens_[id][0]);
    u32 only = kNone;
    if (all_characters(tokens_[id], [&](u32 character) { return std::exchange(only, character) == kNone; })) {
      spelled[only] = true;
    }
  }
  // Unless every character that is begun can be ended, a token that splits one might be a dead end.
  has_continuations_ = single_bytes.words[2] == ~u64{0};
  for (u32 id = 0; id < size() && !has_continuations_; id++) {
    if (roles_[id] == Role::kText && !all_characters(tokens_[id], [](u32) { return true; })) roles_[id] = Role::kUnused;
  }
  for (CharRange range : Alphabet::everything().ranges) {
    for (u32 c = range.first; c <= range.last; c++) {
      if (spelled[c] || (c >= 128 && has_continuations_ && single_bytes.has(lead_byte(c)))) alphabet_.append(c, c);
    }
  }
}

Trie Vocabulary::trie_of(Role role, bool first) const {
  std::vector<std::pair<std::string_view, u32>> entries;
  for (u32 id = 0; id < size(); id++) {
    if (roles_[id] == role) entries.emplace_back(text(id, first), id);
  }
  return Trie(std::move(entries));
}

size_t Vocabulary::bytes() const {
  size_t texts = 0;
  for (const std::string& token : tokens_) texts += token.size() < 16 ? 0 : token.size() + 16;
  return texts + bytes_of(tokens_) + bytes_of(roles_) + trie_.bytes() + first_trie_.bytes() + special_trie_.bytes() +
         inverted_indices_[0].bytes() + inverted_indices_[1].bytes();
}

}  // namespace maskwire
