#include "mask_service/engine/parser/token_leaf.h"

#include "native/meter.h"

namespace maskwire {
namespace {

std::span<const u32> tokens_named(const Trie& trie, std::string_view name) {
  u32 node = trie.find(name);
  return node == kNone ? std::span<const u32>() : trie.tokens_at(node);
}

}  // namespace

TokenLeaf::TokenLeaf(Reader& reader, const Vocabulary* vocabulary) : negated_(reader.word_below(2)) {
  for (u32 left = reader.count(8); left; left--) {
    u32 first = reader.word(), last = reader.word();
    reader.expect(first <= last && (ranges_.empty() || ranges_.back().second < first));
    ranges_.emplace_back(first, last);
  }
  names_ = reader.list(reader.count(1));
  if (vocabulary) bind(*vocabulary);
}

bool TokenLeaf::holds(u32 token, std::string_view text) const {
  auto range = std::ranges::lower_bound(ranges_, token, {}, &std::pair<u32, u32>::second);
  return negated_ != ((range != ranges_.end() && range->first <= token) || std::ranges::count(names_, text));
}

void TokenLeaf::bind(const Vocabulary& vocabulary) {
  using Role = Vocabulary::Role;
  auto refuse = [](const std::string& token, const char* reason) {
    throw Error(Error::Kind::kGuide, "the grammar names the token " + token + reason, {.token_name = token});
  };
  const char* ends = ", which ends the sequence; leave it out, since it is allowed wherever the grammar can end";
  std::vector<u32> tokens;
  for (std::string_view name : names_) {
    size_t known = tokens.size();
    for (const Trie* trie : {&vocabulary.trie(), &vocabulary.special_trie()})
      std::ranges::copy(tokens_named(*trie, name), std::back_inserter(tokens));
    bool is_eos = std::ranges::any_of(vocabulary.eos_ids(), [&](u32 eos) { return vocabulary.text(eos) == name; });
    if (tokens.size() == known && !(is_eos && negated_))
      refuse(std::string(name), is_eos ? ends : ", which this tokenizer does not have as one token");
  }
  for (auto [first, last] : ranges_) {
    if (last >= vocabulary.size()) refuse(std::to_string(last), ", which this tokenizer does not have");
    if (first == last && !negated_ && vocabulary.role(first) == Role::kEos) refuse(std::to_string(first), ends);
    for (u32 token = first; token <= last; token++) tokens.push_back(token);
  }
  if (negated_) {
    std::vector<bool> excluded(vocabulary.size());
    for (u32 token : tokens) excluded[token] = true;
    tokens.clear();
    for (u32 token = 0; token < vocabulary.size(); token++) {
      if (!excluded[token]) tokens.push_back(token);
    }
  }
  spend(10 + tokens.size());
  std::erase_if(tokens,
                [&](u32 id) { return vocabulary.role(id) == Role::kUnused || vocabulary.role(id) == Role::kEos; });
  if (!tokens.empty()) example_ = tokens[0];
  mask_ = Mask::of(std::move(tokens), vocabulary.mask_words());
}

size_t TokenLeaf::bytes() const {
  return sizeof(TokenLeaf) + bytes_of(ranges_) + bytes_of(names_) + mask_.bytes() +
         (mask_.base ? mask_.base->bytes() : 0);
}

}  // namespace maskwire
