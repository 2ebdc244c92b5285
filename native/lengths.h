// In how many steps each state of a graph can reach an accepting one.
//
// This is what keeps counts out of the states. Under ^(ab)+$ with at most five characters, the "a" after "abab" has an
// edge, but its target needs one more character and none is left.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "native/common.h"

namespace maskwire {

struct LengthGraph {
  std::vector<u8> accepting;
  std::vector<u32> starts{0};  // The edges of state s are targets[starts[s]] up to targets[starts[s + 1]].
  std::vector<u32> targets;

  u32 size() const { return u32(accepting.size()); }
  std::span<const u32> successors(u32 state) const {
    return {targets.data() + starts[state], starts[state + 1] - starts[state]};
  }
  // Call it after pushing the state's targets.
  void end_state(bool accepts) {
    accepting.push_back(accepts);
    starts.push_back(u32(targets.size()));
  }
};

// Thread-safe.
class Lengths {
 public:
  Lengths() = default;
  explicit Lengths(LengthGraph graph);

  const LengthGraph& graph() const { return graph_; }
  bool is_live(u32 state) const { return shortest_[state] != kUnbounded; }
  bool is_endless(u32 state) const { return longest_[state] == kUnbounded; }
  bool are_all_endless() const { return all_endless_; }
  u32 longest(u32 state) const { return longest_[state]; }
  // The most steps that any live state needs.
  u32 farthest() const { return farthest_; }

  bool fits(u32 state, Window window) const {
    if (!is_live(state) || shortest_[state] > window.max || longest_[state] < window.min) return false;
    if (shortest_[state] >= window.min || longest_[state] <= window.max) return true;
    // After the least number of steps along the longest way, an end is at most `farthest_` away.
    return window.max - window.min >= farthest_ || least(state, window) != kUnbounded;
  }

  // The same for lengths of any size.
  bool has_length(u32 state, u64 least, u64 most) const;

  // The smallest length in the window, or kUnbounded.
  u32 least(u32 state, Window window) const;

  // Does now what `fits` would do later for this window or one that follows from it, and so fails now if it is too
  // much.
  void prepare(Window window) const;

  size_t bytes() const;

 private:
  // Layer k is the set of states that accept in exactly k steps. Each follows from the one before, so once a layer
  // comes again, they repeat. Brent's method finds that out by comparing each with one earlier layer.
  struct Layers {
    std::mutex mutex;
    std::vector<u32> words;
    u32 count = 0;
    u32 cycle_start = kNone;
  };

  bool accepts_after(u32 state, u64 length) const;
  void add_layer() const;

  LengthGraph graph_;
  std::vector<u32> shortest_;
  std::vector<u32> longest_;
  u32 farthest_ = 0;
  bool all_endless_ = false;
  std::unique_ptr<Layers> layers_;
};

}  // namespace maskwire
