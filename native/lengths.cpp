#include "native/lengths.h"

#include <numeric>

#include "native/meter.h"

namespace maskwire {
namespace {

// Edges visited to tabulate one graph: about a second.
constexpr u64 kMaxLayerWork = 1 << 28;
constexpr size_t kMaxLayerBytes = 4 << 20;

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
    : graph_(std::move(graph)),
      shortest_(graph_.size(), kUnbounded),
      longest_(graph_.size(), 0),
      layers_(std::make_unique<Layers>()) {
  spend(graph_.size() + graph_.targets.size());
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
  all_endless_ = queue.empty();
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

// Needs the layers' lock.
void Lengths::add_layer() const {
  auto& [mutex, words, count, cycle_start] = *layers_;
  size_t width = words_for(graph_.size());
  if (u64(count) * (graph_.size() + graph_.targets.size()) > kMaxLayerWork || 4 * words.size() > kMaxLayerBytes) {
    throw Error(Error::Kind::kTooLarge, "a pattern is too intricate to combine with its length bounds");
  }
  words.resize(words.size() + width);
  u32* next = words.data() + count * width;
  auto was_in = [&](u32 state) { return has_bit(next - width, state); };
  for (u32 state = 0; state < graph_.size(); state++) {
    if (count ? std::ranges::any_of(graph_.successors(state), was_in) : graph_.accepting[state]) set_bit(next, state);
  }
  u32 earlier = count ? std::bit_floor(count) - 1 : kNone;
  if (count && std::equal(next, next + width, words.data() + earlier * width)) {
    cycle_start = earlier;
  } else {
    count++;
  }
}

bool Lengths::accepts_after(u32 state, u64 length) const {
  for (Layers& layers = *layers_;; spend(3 + (graph_.size() + graph_.targets.size()) / 4)) {
    std::lock_guard lock(layers.mutex);
    if (length >= layers.count && layers.cycle_start != kNone) {
      length = layers.cycle_start + (length - layers.cycle_start) % (layers.count - layers.cycle_start);
    }
    if (length < layers.count) return has_bit(layers.words.data() + length * words_for(graph_.size()), state);
    add_layer();
  }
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
    spend(3);
    if (accepts_after(state, length)) return u32(length);
  }
  return kUnbounded;
}

void Lengths::prepare(Window window) const {
  // As a window moves its width stays the same, until `min` is 0 and the shortest length decides.
  if (window.min > 0 && window.max != kUnbounded && window.max - window.min < farthest_) accepts_after(0, window.max);
}

size_t Lengths::bytes() const {
  if (!layers_) return 0;
  std::lock_guard lock(layers_->mutex);
  return bytes_of(graph_.accepting) + bytes_of(graph_.starts) + bytes_of(graph_.targets) + bytes_of(shortest_) +
         bytes_of(longest_) + sizeof(Layers) + bytes_of(layers_->words);
}

}  // namespace maskwire
