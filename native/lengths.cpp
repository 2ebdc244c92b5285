#include "native/lengths.h"

#include <numeric>

namespace maskwire {
namespace {

// Edges visited to tabulate one graph: about a second.
constexpr u64 kMaxLayerWork = 1 << 28;

LengthGraph reversed(const LengthGraph& graph) {
  LengthGraph result{graph.accepting, std::vector<u32>(graph.size() + 1), std::vector<u32>(graph.targets.size())};
  for (u32 target : graph.targets) result.starts[target]++;
  std::partial_sum(result.starts.begin(), result.starts.end(), result.starts.begin());
  for (u32 state = 0; state < graph.size(); state++) {
    for (u32 target : graph.successors(state)) result.targets[--result.starts[target]] = state;
  }
  return result;
}

}  // namespace

Lengths::Lengths(LengthGraph graph)
    : graph_(std::move(graph)), shortest_(graph_.size(), kUnbounded), longest_(graph_.size(), 0) {
  LengthGraph back = reversed(graph_);
  std::vector<u32> queue, unsettled(graph_.size());
  for (u32 state = 0; state < graph_.size(); state++) {
    if (graph_.accepting[state]) shortest_[state] = 0, queue.push_back(state);
  }
  for (size_t i = 0; i < queue.size(); i++) {
    farthest_ = shortest_[queue[i]];
    for (u32 source : back.successors(queue[i])) {
      unsettled[source]++;
      if (!is_live(source)) shortest_[source] = farthest_ + 1, queue.push_back(source);
    }
  }
  // A state is settled once all its live successors are. Those that never are can reach a cycle.
  std::erase_if(queue, [&](u32 state) { return unsettled[state] > 0; });
  for (size_t i = 0; i < queue.size(); i++) {
    for (u32 source : back.successors(queue[i])) {
      longest_[source] = std::max(longest_[source], longest_[queue[i]] + 1);
      if (--unsettled[source] == 0) queue.push_back(source);
    }
  }
  for (u32 state = 0; state < graph_.size(); state++) {
    if (unsettled[state]) longest_[state] = kUnbounded;
  }
}

u32 Lengths::layer(u64 length) const {
  if (!layers_) layers_.emplace();
  while (cycle_start_ == kNone && layers_->size() <= length) {
    u32 count = layers_->size();
    if (u64(count) * (graph_.size() + graph_.targets.size() + 64) > kMaxLayerWork) {
      throw Error(Error::Kind::kTooLarge, "a pattern is too intricate to combine with its length bounds");
    }
    std::vector<u32> next(words_for(graph_.size()));
    const u32* previous = count ? (*layers_)[count - 1].data() : nullptr;
    auto was_in = [&](u32 state) { return has_bit(previous, state); };
    for (u32 state = 0; state < graph_.size(); state++) {
      if (count ? std::ranges::any_of(graph_.successors(state), was_in) : graph_.accepting[state]) {
        set_bit(next.data(), state);
      }
    }
    if (u32 id = layers_->intern(next); id < count) cycle_start_ = id;
  }
  if (length < layers_->size()) return length;
  return cycle_start_ + (length - cycle_start_) % (layers_->size() - cycle_start_);
}

bool Lengths::accepts_after(u32 state, u64 length) const {
  u32 id = layer(length);
  return has_bit((*layers_)[id].data(), state);
}

bool Lengths::has_length(u32 state, u64 least, u64 most) const {
  if (most < kUnbounded) return fits(state, {u32(least), u32(most)});
  if (!is_endless(state) || most - least >= graph_.size()) return fits(state, {saturate(least), kUnbounded});
  for (u64 length = least; length <= most; length++) {
    if (accepts_after(state, length)) return true;
  }
  return false;
}

u32 Lengths::least(u32 state, Window window) const {
  if (shortest_[state] >= window.min) return shortest_[state] <= window.max ? shortest_[state] : kUnbounded;
  for (u64 length = window.min; length <= std::min({window.max, longest_[state], kUnbounded - 1}); length++) {
    if (accepts_after(state, length)) return u32(length);
  }
  return kUnbounded;
}

void Lengths::prepare(Window window) const {
  // As a window moves its width stays the same, until `min` is 0 and the shortest length decides.
  if (window.min > 0 && window.max != kUnbounded && window.max - window.min < graph_.size()) layer(window.max);
}

size_t Lengths::bytes() const {
  return bytes_of(graph_.accepting) + bytes_of(graph_.starts) + bytes_of(graph_.targets) + bytes_of(shortest_) +
         bytes_of(longest_) + (layers_ ? layers_->bytes() : 0);
}

}  // namespace maskwire
