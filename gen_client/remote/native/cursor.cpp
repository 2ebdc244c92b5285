#include "gen_client/remote/native/cursor.h"

#include <algorithm>

namespace maskwire::remote {

Cursor::~Cursor() {
  // Left to the destructors, a long sequence would overflow the stack.
  while (parent && parent.use_count() == 1) parent = CursorPtr(std::move(parent->parent));
}

StatePtr Cursor::recall_node() const {
  return parent ? follow(parent->node, token) : origin->graph->start(origin->prefix);
}

bool Cursor::known() {
  if (mask) return true;
  if (!node) node = recall_node();
  if (!node) return false;
  if (!progress.is_budgeted() || (node->headroom && progress.tokens_left >= *node->headroom)) {
    mask = node->mask;
  } else if (auto found = node->budgeted_masks.find(progress.tokens_left); found != node->budgeted_masks.end()) {
    mask = found->second;
  }
  return mask != nullptr;
}

std::vector<uint32_t> Cursor::last_tokens(size_t wanted) const {
  std::vector<uint32_t> tokens(std::min<size_t>(wanted, count));
  const Cursor* cursor = this;
  for (auto slot = tokens.rbegin(); slot != tokens.rend(); ++slot, cursor = cursor->parent.get()) {
    *slot = cursor->token;
  }
  return tokens;
}

CursorPtr after(const CursorPtr& cursor, int64_t token) {
  const Cache& cache = *cursor->origin->graph->cache();
  if (token < 0 || token >= cache.token_count || !cursor->mask->contains(token)) return nullptr;
  auto next = std::make_shared<Cursor>();
  next->origin = cursor->origin;
  next->parent = cursor;
  next->token = static_cast<uint32_t>(token);
  next->count = cursor->count + 1;
  next->next_checkpoint = cursor->next_checkpoint;
  next->progress = cursor->progress.after(std::ranges::count(cache.eos_ids, next->token));
  return next;
}

}  // namespace maskwire::remote
