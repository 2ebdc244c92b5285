// Keeps an item of a unique array from a place where it could only repeat an earlier one.
//
// Take items `{"on": boolean}`, after `[{"on": true}, {"on": `. The parser alone would allow `t`, but every way on from
// there ends in a repeat. So a thread that is at risk lives only if a search finds a way to safety, here `false`.
// A mask is built as if items could repeat, and then the few tokens that pass through a risk are read one by one.
#pragma once

#include <optional>

#include "mask_service/engine/parser/pushdown.h"
#include "mask_service/engine/tokens/trie.h"

namespace maskwire {

// False if the shortest way to end the thread's leaf is known to keep its items apart.
bool is_at_risk(Pushdown& pushdown, const Thread& thread);

// For a thread at risk: bytes after which it is not.
std::optional<std::string> way_to_safety(Pushdown& pushdown, const Thread& thread);

// The tokens that may repeat an item, or end at risk, in ascending order.
std::vector<u32> risky_tokens(Pushdown& pushdown, std::span<const Thread> threads, const Trie& trie);

}  // namespace maskwire
