// Finds where the marked nodes of a program matched in a sequence, with the leaves and frames that the masks use.
//
// Under free text, then `[a-z ]+`, then "!", the text "ab c!" has four readings. Trying each in turn is quadratic. So
// they advance together in order of preference, each with the capture log of its marks, as in Pike's regex machine.
// After "ab", the reading whose free text was "" and the one whose free text was "a" stand at one place with one stack.
// Their futures are the same, so only the first goes on, and the program bounds how many are alive.
//
// With `[a-z ]{1,5000}` their counts differ, and a later one is needed if the earlier ones grow too long. Until then it
// only repeats their steps, so such readings wait in a *queue*, in one item, and take each step as one. A repeat's
// count lies in the stack and has no queue. It is overlooked until some reading nears its maximum, and then the text is
// read again.
//
// Stacks would double at each level of an ambiguous recursion. So, as in Earley's parser, those who enter a reentrant
// node at one offset share one *call* of it, and the stacks inside the call end there.
#pragma once

#include <optional>

#include "mask_service/engine/parser/pushdown.h"
#include "mask_service/engine/reading/capture_logs.h"
#include "mask_service/engine/reading/marked_program.h"

namespace maskwire {

// A reader state is a number for the text so far. States stay good, so a sequence can go back or fork. Not thread-safe.
class SequenceReader {
 public:
  // Text that was not sampled counts towards no token limit.
  enum class Piece { kText, kToken, kSpecialToken };
  static constexpr u32 kStart = 0;

  explicit SequenceReader(std::shared_ptr<const MarkedProgram> marked);

  u32 after(u32 state, std::string_view bytes, Piece piece, u32 token = kNone);
  // The text is complete, or lacks only that an endless repeat goes on.
  bool can_end(u32 state);
  // Returns the matches of the preferred reading that can end here. With `is_cut`, those of the one that can go on, if
  // any can.
  std::optional<std::vector<Match>> matches(u32 state, bool is_cut);

 private:
  // A reading in a leaf. The configuration's `stack` is its stack: a frame, whose `parent` is the next frame.
  struct Item {
    Config config;
    u32 log;
    // The entries `head` to `end` of this queue, if any, are the item itself and the readings that wait behind it.
    u32 queue = kNone, head = 0, end = 0;
  };
  struct Queued {
    u32 log;
    u32 lag;  // How much lower its count is than that of the queue's first entry.
  };
  struct Step {
    u32 from;
    std::string bytes;
    Piece piece;
    u32 token;
  };
  enum class Maximum : u8 { kFar, kOverlooked, kNear };
  struct Waiter {
    u32 stack;
    u32 log;
  };
  struct SharedCall {
    u32 anchor;  // The stack outside all recursion. Only those with one anchor share, which keeps their preference.
    std::vector<Waiter> waiters;      // CaptureLogs inside the call go on from the first one's.
    std::optional<u32> log_if_empty;  // For waiters that join after the call has matched no text.
    u32 offset;
  };
  struct StackInfo {
    u32 shape;  // The same for stacks that differ only in counts that have met their minimum.
    u32 call;   // The call at the bottom of the stack, or kNone.
  };
  struct Task {
    enum Kind : u32 { kLeaf, kKeep, kEnter, kResume, kCloseMarks } kind;
    Item item;            // kEnter takes the configuration's node, guard and stack, and kResume its stack.
    u32 value = 0;        // For kResume, the child's result. For kCloseMarks, how many of `closing_` are older.
    u32 barrier = kNone;  // The result of the last leaf that read something.
  };
  struct Closing {
    Waiter waiter;
    u32 barrier;
  };

  u32 stack_of(const Frame& frame);
  u32 take(const Step& step);
  bool subsumes_config(const Config& kept, const Config& other);
  bool pop_head(Item& item) const;
  u32 lowest_count(const Item& item) const;
  void enqueue(Item& behind, const Item& item);
  void drop_subsumed_items();
  void queue_shadowed_items();
  bool can_go_on(const Config& config);

  // Sets `ready_` and `ending_` from `items_`. At a cut, free text is not lazy, since it may have been about to go on.
  void expand(bool is_cut);
  void visit_leaf(const Item& item, bool is_cut);
  void enter(const Item& item);
  u32 join_call(u32 node, Waiter waiter);
  void resume(u32 stack, u32 log, u32 result);
  void close_marks(u32 older);
  void push_resume(u32 stack, u32 log, u32 result = kNone);
  void push_close_marks() { tasks_.push_back({Task::kCloseMarks, {}, u32(closing_.size())}); }
  void load(u32 state);

  std::shared_ptr<const MarkedProgram> marked_;
  const Program& program_;
  Pushdown pushdown_;
  CaptureLogs logs_;
  std::vector<StackInfo> stacks_;
  Interner<u32> shapes_;
  std::vector<SharedCall> calls_;
  std::vector<std::vector<Queued>> queues_;
  Lists<Item> states_;
  std::vector<u32> offsets_;     // By state.
  std::vector<Step> steps_;      // The step that led to each state but the first.
  std::vector<Maximum> maxima_;  // By node.
  bool must_read_again_ = false;

  u32 offset_ = 0;
  std::vector<Item> items_;
  std::vector<Item> ready_;
  std::optional<u32> ending_;  // The capture log of the preferred reading that can end here.
  std::optional<u32> pause_;   // The same between the items of an endless repeat. It counts if no other can end.
  // Scratch space of `expand`.
  std::vector<Task> tasks_;
  std::vector<Closing> closing_;  // Marks that could close. Each waits until the readings that stay in it are listed.
  u32 barrier_ = kNone;           // The barrier of the current task.
  Interner<u32> done_;
  Interner<u32> calls_here_;  // The last entries of `calls_`.
  std::vector<Move> moves_;
};

}  // namespace maskwire
