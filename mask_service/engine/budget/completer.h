// A short text that completes a state.
//
// After `{"tags": ["re` under a schema that also requires "id", the leaf ends with `"`, the array's frame prefers to
// end, and the object's prefers its required key: the completion is `"],"id":0}`.
//
// Each frame has one preferred move, which depends only on the frame. So the completion after part of that text is
// never longer than the rest of it. It is the shortest for most guides, and close where `minProperties`, dependencies
// and `contains` leave a choice.
#pragma once

#include <optional>
#include <unordered_map>

#include "mask_service/engine/budget/shortest_word.h"
#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

class Completer {
 public:
  Completer(Pushdown& pushdown, const Alphabet& alphabet);

  // At least the first `max_bytes` of the completion, or nothing if none is known.
  std::optional<std::string> complete(std::span<const Thread> threads, size_t max_bytes);

  // The bytes of a whole node's completion, or kUnbounded.
  u32 cost(u32 node) const { return costs_[node]; }
  // For each member: a comma, its key, a colon and its value.
  std::vector<u32> member_costs(u32 object) const;

  size_t bytes() const { return bytes_of(costs_) + bytes_of(ways_out_) + text_bytes_; }

 private:
  struct Ending {
    std::string text;
    u32 result = kNone;
    u64 score = 0;  // For a member's key.
  };
  // The preferred move, with the leaf's ending if it is guarded. Nothing for the end of the frame.
  struct Preference {
    std::optional<Move> move;
    Ending ending;
    u32 cost = 0;
  };
  struct WayOut {
    u32 length = 0;
    u32 frame = kNone;  // kNone until it is known.
  };

  u32 evaluate(u32 node);
  std::optional<Ending> ending_of(const Thread& thread, const Frame& frame);
  std::optional<Ending> ending_of_key(const Thread& thread, const Frame& frame);
  u64 score_keys(const ObjectKeys& keys, const KeyProgress& after, std::span<const u32> member_costs) const;
  u64 score(const Move& move, const Preference& step);
  Preference prefer(const Frame& frame, u32 result);
  u64 skip_equal_items(Frame& frame) const;
  u32 finish_length(Frame frame, u32 result);
  WayOut way_out(u32 context);

  Pushdown& pushdown_;
  const Program& program_;
  const Alphabet& alphabet_;
  std::vector<u32> costs_;
  std::unordered_map<u32, std::string> leaf_texts_;
  std::vector<WayOut> ways_out_;  // By context.
  std::vector<Move> moves_;
  size_t text_bytes_ = 0;
};

}  // namespace maskwire
