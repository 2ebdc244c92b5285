// Finds a cheap text that completes a state.
//
// After `{"tags": ["re` under a schema that also requires "id", the leaf ends with `"`, the array's frame prefers to
// end, and the object's prefers its required key: the completion is `"],"id":0}`.
//
// Its *cost* is the number of tokens that spell it one leaf at a time, or a little more. Each frame has one preferred
// move, which depends only on the frame, so every state has a token that lowers its cost. The completion is the
// cheapest for most guides, and close to it where `minProperties`, dependencies and `contains` leave a choice.
//
// The answer depends on nothing but what the state means. The numbers of frames depend on the order in which a table
// met them, so ties are broken by the completions themselves.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "mask_service/engine/budget/word_finder.h"
#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

struct Completion {
  std::string text;  // At least as much of it as was asked for.
  u32 cost;          // Of all of it.
  // An open array or object still needs so many items or keys, in any order, that following each choice to the end
  // would take quadratic time. The budget then settles for the cost.
  bool is_estimate;
  u32 token = kNone;  // The text stops before a token leaf. If that leaves it empty, this token comes next.
};

class Completer {
 public:
  // A completion is an estimate past this many new values that are due, or past this product of the keys that an object
  // may take next and those that it still needs.
  static constexpr u32 kFewValues = 32, kFewKeyOrders = 8192;

  Completer(Pushdown& pushdown, TokenCounter& counter, const Alphabet& alphabet);

  // Nothing if no completion is known.
  std::optional<Completion> complete(std::span<const Config> configs, size_t wanted_bytes);

  // Whether the cost of the rest of the frame may depend on the value with which its child ends.
  bool depends_on_value(Frame frame);
  // For a frame that is short of its least number of unique items or keys: the values among which its completion
  // chooses, whatever the earlier items are. Nothing for any other frame.
  std::optional<SetId> candidate_values(const Frame& frame);

  // The cost of a whole node, or kUnbounded.
  u32 cost(u32 node) const { return costs_[node]; }
  // The cost of the rest of a frame whose child ends without a value.
  u32 rest_cost(const Frame& frame) { return rest_of(frame, kNone).cost; }
  // For each member: the cost of a comma, its key, a colon and its value.
  const std::vector<u32>& member_costs(u32 object);

  size_t bytes() const {
    return bytes_of(costs_) + bytes_of(ways_out_) + words_.bytes() + resumptions_.bytes() + bytes_of(rests_) +
           tail_numbers_.bytes() + bytes_of(tails_) + preference_numbers_.bytes() + candidates_.bytes() + heap_bytes_;
  }

 private:
  // How a leaf ends.
  struct Ending {
    Word word;
    u32 result = kNone;
    u64 score = 0;  // Ranks a member's key against the object's other moves.
  };
  // A frame's preferred move, with the leaf's ending if it is guarded. No move means that the frame ends.
  struct Preference {
    std::optional<Move> move;
    Ending ending;
    u32 cost = 0;
  };
  // The completion of a frame, or of a whole stack.
  struct Rest {
    u32 cost = 0;
    u64 fingerprint = 0;  // A hash of the moves that it makes, which breaks ties.
    bool is_estimate = false;

    Rest then(const Rest& next) const;
    auto operator<=>(const Rest&) const = default;
  };
  // The top frame by which a stack node is best completed.
  struct WayOut {
    Rest rest;
    u32 frame = kNone;  // kNone until it is known.
  };
  // The start of a completion's text after its first leaf.
  struct Tail {
    std::string text;
    bool is_whole = false;  // It runs to the end, or to a token leaf.
    u32 token = kNone;      // Of that leaf.
  };
  // The first values that an array or an object would choose if it had none yet.
  struct FreshValues {
    SetId values = SetId::kEmpty;
    std::vector<u64> cost_sums{0};  // After n values, one of the first n + 1 is still free. This sums their costs.
  };

  u32 evaluate(u32 node);
  std::optional<Ending> ending_of(const Config& config, const Frame& frame, size_t wanted_bytes);
  std::optional<Ending> ending_of_key(const Config& config, const Frame& frame);
  template <class Filter>
  std::optional<Word> cheapest_word(const Config& config, Filter is_wanted);
  u64 score_keys(const ObjectKeys& keys, const KeyProgress& after, std::span<const u32> member_costs) const;
  u64 score(const Move& move, const Preference& step);
  Preference prefer(const Frame& frame, u32 result);
  u32 resumption(const Frame& frame, u32 result);
  // Memoises `prefer`, once the costs are final. The parent in its move is arbitrary.
  const Preference& preference(const Frame& frame, u32 result);
  const FreshValues& fresh_values(u32 owner, u32 child, u32 count);
  u64 fresh_cost(u32 owner, u32 child, u32 from, u32 to);
  std::optional<Rest> sum_items(const Frame& frame);
  std::optional<Rest> sum_keys(const Frame& frame);
  Rest rest_of(Frame frame, u32 result);
  Rest rest_with_stack(const Frame& frame, u32 result) {
    return rest_of(frame, result).then(way_out(frame.parent).rest);
  }
  WayOut way_out(u32 stack);
  // Null if none is known. The result lasts until the next call.
  const Tail* tail_of(u32 waiting, u32 result, u32 leaf, size_t wanted_bytes);

  Pushdown& pushdown_;
  const Program& program_;
  TokenCounter& counter_;
  WordFinder words_;
  std::vector<u32> costs_;  // By node.
  bool are_costs_final_ = false;
  std::unordered_map<u32, std::string> leaf_texts_;
  std::unordered_map<u32, std::vector<u32>> member_costs_;  // By object.
  std::unordered_map<u64, FreshValues> fresh_values_;       // By an array or an object, and its child.
  FlatMap candidates_;                                      // By an array or an object.
  std::vector<WayOut> ways_out_;                            // By stack node.
  Interner<u32> resumptions_;                               // A frame without its parent, and a result.
  FlatMap preference_numbers_;                              // By resumption.
  std::deque<Preference> preferences_;
  std::vector<std::optional<Rest>> rests_;  // By resumption.
  Interner<u32> tail_numbers_;              // A frame, a result and a barrier.
  std::vector<Tail> tails_;
  Tail long_tail_;
  std::vector<Move> moves_;
  size_t heap_bytes_ = 0;
};

}  // namespace maskwire
