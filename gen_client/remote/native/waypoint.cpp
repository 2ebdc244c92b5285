#include "gen_client/remote/native/waypoint.h"

#include <algorithm>

namespace maskwire::remote {

Waypoint::~Waypoint() {
  // Left to the destructors, a long sequence would overflow the stack.
  while (parent && parent.use_count() == 1) parent = WaypointPtr(std::move(parent->parent));
}

StatePtr Waypoint::recall_node() const {
  return parent ? follow(parent->node, token) : origin->graph->start(origin->prefix);
}

bool Waypoint::known() {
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

std::vector<uint32_t> Waypoint::last_tokens(size_t wanted) const {
  std::vector<uint32_t> tokens(std::min<size_t>(wanted, count));
  const Waypoint* waypoint = this;
  for (auto slot = tokens.rbegin(); slot != tokens.rend(); ++slot, waypoint = waypoint->parent.get()) {
    *slot = waypoint->token;
  }
  return tokens;
}

WaypointPtr after(const WaypointPtr& waypoint, int64_t token) {
  const Cache& cache = *waypoint->origin->graph->cache();
  if (token < 0 || token >= cache.token_count || !waypoint->mask->contains(token)) return nullptr;
  auto next = std::make_shared<Waypoint>();
  next->origin = waypoint->origin;
  next->parent = waypoint;
  next->token = static_cast<uint32_t>(token);
  next->count = waypoint->count + 1;
  next->next_checkpoint = waypoint->next_checkpoint;
  next->progress = waypoint->progress.after(std::ranges::count(cache.eos_ids, next->token));
  return next;
}

}  // namespace maskwire::remote
