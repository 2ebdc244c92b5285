// A leaf that reads one whole token, chosen by its id or by its text.
#pragma once

#include "mask_service/engine/tokens/token_set.h"
#include "mask_service/engine/tokens/vocabulary.h"
#include "native/bytes.h"

namespace maskwire {

class TokenLeaf {
 public:
  // The parser treats a token leaf as a list of this one word, which no text spells.
  static constexpr std::string_view kWord = "\xff";

  // Without a vocabulary, only `holds` may be called. Raises kGuide for a token that the vocabulary lacks.
  TokenLeaf(Reader& reader, const Vocabulary* vocabulary);

  bool holds(u32 token, std::string_view text) const;
  const Mask& mask() const { return mask_; }
  // The token that a completion takes, or kNone if the vocabulary has none.
  u32 example() const { return example_; }
  size_t bytes() const;

 private:
  void bind(const Vocabulary& vocabulary);

  bool negated_;
  std::vector<std::pair<u32, u32>> ranges_;  // Ascending and disjoint, with both ends included.
  std::vector<std::string_view> names_;
  Mask mask_;
  u32 example_ = kNone;
};

}  // namespace maskwire
