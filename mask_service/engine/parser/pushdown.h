// Reads bytes through a program, following all its alternatives at once.
//
// Under `T = anyOf [{"a": T}, {"a": T, "b": 1}]`, n levels of `{"a":` leave 2^n possible stacks. So the stack is a
// graph: a thread is a place in one leaf, its context is the set of all frames that wait for that leaf, and each frame
// has a context in turn. Frames and contexts are interned, so a state is a few words however deep it is. These are
// Earley's items, with the origin set named by its content.
#pragma once

#include <tuple>

#include "mask_service/engine/parser/frames.h"
#include "mask_service/engine/parser/item_scanner.h"

namespace maskwire {

// A place in a leaf: a lexeme, a words node, or the keys of an object's members.
struct Thread {
  u32 node;
  Position position;  // For words: the begin and end of a WordRange.
  u32 count = 0;      // A lexeme's clamped characters, or its tokens if it has a token limit. For words: the depth.
  Guard guard;
  TextId text = TextId::kEmpty;
  u32 context = 0;
  ScanId scan = ScanId::kOutside;

  WordRange range() const { return {position.state, position.phase, count}; }
  void set_range(WordRange range) { position = {range.begin, range.end}, count = range.depth; }
  auto place() const { return std::tie(node, position.state, position.phase, count, guard, text, scan); }
};

// What comes once a leaf ends.
struct Follow {
  u32 begin = 0;  // Threads that can read a byte, for `Pushdown::follower`.
  u32 end = 0;
  bool can_end = false;  // The text is complete.
};

// Raises kTooLarge for so many alternatives at once that the guide must be wildly ambiguous.
void limit_alternatives(size_t count);

class Pushdown {
 public:
  // The frame that waits for the whole guide, and the context of just that frame.
  static constexpr u32 kRootFrame = 0, kRootContext = 0;

  explicit Pushdown(const Program& program);

  const Program& program() const { return program_; }
  Frames& frames() { return frames_; }
  // Only for a program that compares items.
  ItemScanner& items() { return *items_; }

  // The one thread before any text.
  Thread start();
  Thread enter(u32 leaf, Guard guard, u32 context) const;

  bool is_lexeme(const Thread& thread) const { return program_.kind(thread.node) == NodeKind::kLexeme; }
  bool is_literal(const Thread& thread) const { return is_lexeme(thread) && program_.lexeme(thread.node).is_literal; }
  // For a lexeme: how many more characters it takes.
  Window window(const Thread& thread) const;
  ExclusionCursor cursor(const Thread& thread) const {
    return frames_.seen().cursor(thread.guard, *program_.lexeme(thread.node).lexeme, thread.text);
  }
  // For words: whether the thread may still become one of these.
  bool allows(const Thread& thread, u32 begin, u32 end) const {
    return !thread.guard || frames_.allows(thread.guard.key_options(), begin, end);
  }
  bool can_continue(const Thread& thread) const;
  // Holds every byte that the thread itself can read, and maybe others.
  ByteSet next_bytes(const Thread& thread) const;
  // If the thread's leaf may end here, true, and `result` is what its frames are told.
  bool ends(const Thread& thread, u32& result);
  u32 result_of_word(const Thread& thread, u32 word) const {
    return thread.guard ? program_.object(thread.node).keys.member_of_spelling[word] : program_.barrier(thread.node);
  }

  u32 follow_number(u32 context, u32 result);
  Follow follow_at(u32 number) const { return follows_[number]; }
  Follow follow(u32 context, u32 result) { return follow_at(follow_number(context, result)); }
  Thread follower(u32 index) const { return followers_[index]; }

  // Sets `ready` to every thread that can read the next byte, and says whether the text is complete.
  bool expand(std::span<const Thread> threads, std::vector<Thread>& ready);

  // Moves one thread past a byte of its own leaf, if it can read it.
  bool step(Thread& thread, u8 byte);
  // Ends a token, or other text, and says whether the thread's leaf can still end.
  bool settle(Thread& thread, bool is_token);
  // Moves `threads` past the bytes and keeps those that can still end. `is_token` counts towards token limits.
  void read(std::vector<Thread>& threads, std::string_view bytes, bool is_token);
  // The same for a special token, which must lie inside one literal.
  void read_special(std::vector<Thread>& threads, std::string_view bytes);

  // Moves the thread past a whole token, if it stands before a token leaf that holds it.
  bool step_token(Thread& thread, u32 token, std::string_view text) const;
  // Either of the two above, for a token that a token leaf may read as well. `text` is all of the token's.
  void read_token(std::vector<Thread>& threads, u32 token, std::string_view text, std::string_view bytes,
                  bool is_special);

  // Sorts the threads, and makes one of those that differ only in their context.
  void merge(std::vector<Thread>& threads);

  Frame frame(u32 id) const { return frame_table_.value<Frame>(id); }
  u32 intern_frame(const Frame& frame) { return frame_table_.intern_value(frame); }
  // Valid until the next context is interned. A context's number is higher than those of its frames' parents.
  std::span<const u32> context(u32 id) const { return contexts_[id]; }
  u32 context_count() const { return contexts_.size(); }
  // Reorders `frames`.
  u32 intern_context(std::vector<u32>& frames);

  // About how many bytes the state takes to write. It costs a step only what the step added.
  size_t state_bytes(std::span<const Thread> threads);

  size_t bytes() const;

 private:
  struct Call {
    u32 node;
    Guard guard;
    u32 frame;
    auto operator<=>(const Call&) const = default;
  };

  bool step_in_lexeme(Thread& thread, u8 byte);
  bool compares_items(const Frame& frame) const;
  bool is_in_compared_array(u32 context);
  bool can_be_new(const Thread& thread);
  void drop_covered_threads(std::vector<Thread>& threads) const;
  void drop_covered_frames(std::vector<u32>& frames) const;

  Follow close(u32 context, u32 result);
  void wake(u32 frame);
  void run(const Frame& frame, u32 result);
  void call(u32 node, Guard guard, u32 context);

  const Program& program_;
  Frames frames_;
  std::unique_ptr<ItemScanner> items_;
  std::vector<bool> in_compared_array_;  // By context.
  Interner<u32> frame_table_;
  Interner<u32> contexts_;
  std::vector<Follow> follows_;
  std::vector<Thread> followers_;
  std::vector<u32> follow_by_context_;  // For the result kNone.
  FlatMap follow_by_result_;
  std::vector<u32> context_bytes_;  // With the largest of the contexts that its frames wait in.

  // Scratch space of `close`.
  u32 closure_number_ = 0;
  u32 barrier_ = kNone;  // No byte is read inside a closure, so its first result stays in force.
  bool reached_root_ = false;
  std::vector<u32> woken_in_;  // By frame: the last closure that resumed it.
  std::vector<u32> woken_;
  std::vector<Move> moves_;
  std::vector<Call> calls_;
  std::vector<Call> round_;
  std::vector<Thread> entered_;
  // Scratch space of the others.
  std::vector<u32> frame_set_;
  std::vector<Thread> ready_;
  std::vector<std::pair<u32, ScanId>> expanded_;
};

}  // namespace maskwire
