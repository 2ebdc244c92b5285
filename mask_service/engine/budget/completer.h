// A short text that completes a state.
//
// After `{"tags": ["re` under a schema that also requires "id", the leaf ends with `"`, the array's frame prefers to
// end, and the object's prefers its required key: the completion is `"],"id":0}`.
//
// Each frame has one preferred move, which depends only on the frame. So the completion after part of that text is
// never longer than the rest of it. It is the shortest for most guides, and close where `minProperties`, dependencies
// and `contains` leave a choice.
//
// Where many new values are still due, as under `uniqueItems` with `minItems: 100`, their bytes are bounded by their
// count alone: after n values, one of the first n + 1 that the completer would choose is still free.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "mask_service/engine/budget/shortest_word.h"
#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

struct Completion {
  std::string text;   // At least as much of it as was asked for.
  u32 bytes;          // Of all of it, or more if `is_bounded`.
  bool is_bounded;    // An array or object that is open now needs many new values.
  u32 token = kNone;  // The text stops before a token leaf. If that leaves none, this token comes next.
};

class Completer {
 public:
  // Up to here, the new values that are due are worked out one by one.
  static constexpr u32 kFewValues = 16;
  Completer(Pushdown& pushdown, const Alphabet& alphabet);

  // Nothing if none is known.
  std::optional<Completion> complete(std::span<const Thread> threads, size_t wanted_bytes);

  // Whether the rest of the frame may take more or fewer bytes, by which value its child ends with.
  bool depends_on_value(Frame frame);

  // The bytes of a whole node's completion, or kUnbounded.
  u32 cost(u32 node) const { return costs_[node]; }
  // The same for the rest of a frame, and for all that waits in a context, where no value is kept.
  u32 rest_bytes(const Frame& frame) { return rest_of(frame, kNone).bytes; }
  u32 stack_bytes(u32 context) { return way_out(context).rest.bytes; }
  // For each member: a comma, its key, a colon and its value.
  const std::vector<u32>& member_costs(u32 object);

  size_t bytes() const {
    return bytes_of(costs_) + bytes_of(ways_out_) + words_.bytes() + resumptions_.bytes() + rests_.bytes() +
           tail_numbers_.bytes() + bytes_of(tails_) + preference_numbers_.bytes() + heap_bytes_;
  }

 private:
  struct Ending {
    Word word;
    u32 result = kNone;
    u64 score = 0;  // For a member's key.
  };
  // The preferred move, with the leaf's ending if it is guarded. Nothing for the end of the frame.
  struct Preference {
    std::optional<Move> move;
    Ending ending;
    u32 cost = 0;
  };
  struct Rest {
    u32 bytes = 0;
    bool is_bounded = false;
  };
  struct WayOut {
    Rest rest;
    u32 frame = kNone;  // kNone until it is known.
  };

  // The start of a completion's text after a leaf.
  struct Tail {
    std::string text;
    bool is_whole = false;  // It runs to the end, or to a token leaf.
    u32 token = kNone;      // Of that leaf.
  };

  u32 evaluate(u32 node);
  std::optional<Ending> ending_of(const Thread& thread, const Frame& frame, size_t wanted_bytes);
  std::optional<Ending> ending_of_key(const Thread& thread, const Frame& frame);
  u64 score_keys(const ObjectKeys& keys, const KeyProgress& after, std::span<const u32> member_costs) const;
  u64 score(const Move& move, const Preference& step);
  Preference prefer(const Frame& frame, u32 result);
  u32 resumption(const Frame& frame, u32 result);
  // As `prefer`, remembered, and with any parent in its move. Only once the costs are final.
  const Preference& preference(const Frame& frame, u32 result);
  u64 fresh_bytes(u32 owner, u32 child, u32 from, u32 to);
  std::optional<Rest> skip_items(const Frame& frame);
  std::optional<Rest> skip_keys(const Frame& frame);
  Rest rest_of(Frame frame, u32 result);
  Rest follow_through(Frame frame, u32 result);
  Rest rest_from(const Frame& frame, u32 result);
  WayOut way_out(u32 context);
  // Null if none is known. It lasts until the next call.
  const Tail* tail_of(u32 waiting, u32 result, u32 leaf, size_t wanted_bytes);

  Pushdown& pushdown_;
  const Program& program_;
  WordFinder words_;
  std::vector<u32> costs_;
  std::unordered_map<u32, std::string> leaf_texts_;
  std::vector<WayOut> ways_out_;  // By context.
  std::vector<Move> moves_;
  bool are_costs_final_ = false;
  std::unordered_map<u32, std::vector<u32>> member_costs_;  // By object.
  Interner<u32> resumptions_;                               // A frame without its parent, and a result.
  FlatMap preference_numbers_;                              // By resumption.
  std::deque<Preference> preferences_;
  FlatMap rests_;               // By the same, for those that are exact.
  Interner<u32> tail_numbers_;  // A frame, a result and a barrier.
  std::vector<Tail> tails_;
  Tail long_tail_;
  // By an array or object and its child: running sums of the most bytes that each next value takes.
  std::unordered_map<u64, std::vector<u64>> fresh_sums_;
  size_t heap_bytes_ = 0;
};

}  // namespace maskwire
