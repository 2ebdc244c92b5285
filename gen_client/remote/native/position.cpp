#include "gen_client/remote/native/position.h"

#include <algorithm>

namespace maskwire::remote {

Position::~Position() {
  // Left to the destructors, a long sequence would overflow the stack.
  while (parent && parent.use_count() == 1) parent = PositionPtr(std::move(parent->parent));
}

NodePtr Position::recall_node() const {
  return parent ? follow(parent->node, token) : origin->graph->start(origin->prefix);
}

bool Position::known() {
  if (mask) return true;
  if (!node) node = recall_node();
  if (!node) return false;
  std::optional<uint32_t> left = tokens_left();
  if (!left || (node->headroom && *left >= *node->headroom)) {
    mask = node->mask;
  } else if (auto found = node->budgeted_masks.find(*left); found != node->budgeted_masks.end()) {
    mask = found->second;
  }
  return mask != nullptr;
}

std::optional<uint32_t> Position::tokens_left() const {
  if (!origin->max_tokens || finished) return std::nullopt;
  return *origin->max_tokens - std::min(count, *origin->max_tokens);
}

std::vector<uint32_t> Position::last_tokens(size_t wanted) const {
  std::vector<uint32_t> tokens(std::min<size_t>(wanted, count));
  const Position* position = this;
  for (auto slot = tokens.rbegin(); slot != tokens.rend(); ++slot, position = position->parent.get()) {
    *slot = position->token;
  }
  return tokens;
}

PositionPtr after(const PositionPtr& position, int64_t token) {
  const Cache& cache = *position->origin->graph->cache();
  if (token < 0 || token >= cache.token_count || !position->mask->contains(token)) return nullptr;
  auto next = std::make_shared<Position>();
  next->origin = position->origin;
  next->parent = position;
  next->token = static_cast<uint32_t>(token);
  next->count = position->count + 1;
  next->finished = std::ranges::find(cache.eos_ids, next->token) != cache.eos_ids.end();
  return next;
}

}  // namespace maskwire::remote
