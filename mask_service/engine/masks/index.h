// What a lexeme does with the tokens of a vocabulary, whatever guide it stands in.
//
// Take the token `."},` inside a JSON string. The string's index knows nothing of objects: it notes only that the
// string ends at the trie node `."`. All such nodes make a forest, and the index of the next lexeme on that forest
// notes that `}` ends at `."}`, and so on. A mask is the union of a short chain of indices, which all guides share.
#pragma once

#include <memory>
#include <mutex>

#include "mask_service/engine/lexemes/lexeme.h"
#include "mask_service/engine/tokens/token_set.h"
#include "mask_service/engine/tokens/trie.h"
#include "native/lists.h"

namespace maskwire {

// Trie nodes from which tokens go on.
struct Forest {
  const Trie* trie = nullptr;
  std::vector<u32> nodes;
  ByteSet next_bytes;
  u64 serial = 0;  // Never used twice by one engine.

  // The children of `nodes` on one byte. They are sorted out on first use.
  std::span<const u32> children(u8 byte) const;

 private:
  mutable std::once_flag sorted_;
  mutable Lists<u32> children_;
};

// One lexeme position run over the tokens below one forest, for at least one byte.
struct Index {
  Mask inside;                          // The tokens that end in the lexeme. It has no `removed`.
  std::shared_ptr<const Forest> exits;  // Where the lexeme may end before the token does, or null.
  u32 most_characters = 0;              // No token starts more characters than this inside the lexeme.
};

// The same, told apart by where each token ends and how many characters it takes.
struct Profile {
  struct Group {
    Position position;
    u32 characters;
    u32 begin = 0;  // Into `tokens`.
    u32 end = 0;
  };
  std::vector<Group> groups;
  std::vector<u32> tokens;
  std::vector<std::pair<u32, u32>> exits;  // A node and its group.

  std::span<const u32> tokens_of(const Group& group) const {
    return {tokens.data() + group.begin, group.end - group.begin};
  }
};

struct Walk {
  std::vector<Trie::Run> runs;  // Of the tokens inside. From a single node they ascend.
  size_t token_count = 0;
  std::vector<u32> exits;
  u32 most_characters = 0;
  size_t nodes_visited = 0;
};

// Without `exits`, for a lexeme that nothing follows, it can skip far more.
Walk walk_forest(const Forest& forest, const Lexeme& lexeme, Position start, bool exits);
Profile profile_forest(const Forest& forest, const Lexeme& lexeme, Position start);

}  // namespace maskwire
