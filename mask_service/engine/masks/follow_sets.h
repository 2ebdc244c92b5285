// Follow sets: what may come right after a lexeme. A wide lexeme's index lists only the exits that they can use.
#pragma once

#include "mask_service/engine/masks/index_cache.h"
#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

// For one lexeme, given the stack node that waits for it and the result with which it ends.
FollowSet follow_set_after(IndexCache& indices, Pushdown& pushdown, const Trie& trie, u32 stack, u32 result);

// For every lexeme of a program at once, so that each has a single index wherever it stands.
FollowSet follow_set_of_program(IndexCache& indices, const Pushdown& pushdown, const Trie& trie);

}  // namespace maskwire
