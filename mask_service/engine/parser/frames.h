// Frames: how far a sequence, a repeat or an object has come, and which child it can start next.
//
// Take an array of two to five integers, after `[7`. Its repeat waits in the frame (after an item, count 1). Once the
// integer ends, `resume` gives one move, the comma, and says that the repeat may not end yet. After `[7,8` the count is
// 2, and it gives the comma and says that it may. Unrolled, that would be five nodes; as a count it is one, whatever
// the bounds.
#pragma once

#include <deque>
#include <string>

#include "mask_service/engine/lexemes/exclusion.h"
#include "mask_service/engine/parser/guard.h"
#include "mask_service/engine/parser/program.h"
#include "native/flat_map.h"
#include "native/lists.h"

namespace maskwire {

// A node that waits for a child to end.
struct Frame {
  u32 node;
  u32 step = 0;  // A sequence's next child; a repeat's state and RepeatPhase; an object's ObjectPhase and its operand.
  u32 progress = 0;  // A repeat's clamped count, or an object's interned KeyProgress.
  u32 values = 0;    // The interned list of values that must not come again.
  u32 parent = 0;    // The context that waits for this node.
};

enum RepeatPhase : u32 { kAfterItem, kAfterSeparator };
// A frame is resumed in the phase that names what has just ended.
enum ObjectPhase : u32 { kNothing, kLead, kMemberKey, kOtherKey, kColon, kValue, kObjectPhases };
constexpr u32 kPhaseBits = 3;
constexpr u32 phase_of(const Frame& frame) { return frame.step & ((1 << kPhaseBits) - 1); }
constexpr u32 operand_of(const Frame& frame) { return frame.step >> kPhaseBits; }

// A child that a frame can start.
struct Move {
  u32 child;  // An object as its own child stands for its members' keys.
  Frame next;
  Guard guard;
  bool is_last = false;  // The frame ends with the child, so `next` is not kept.
};

class Frames {
 public:
  explicit Frames(const Program& program);

  Frame start(u32 node, u32 parent);
  // Appends the moves, and says whether the node may end instead. `result` is what the child that ended found: a
  // member, a captured text or kNone.
  bool resume(Frame frame, u32 result, std::vector<Move>& moves);
  // The guard of the child for which the frame waits.
  Guard guard_of(const Frame& frame);

  const Exclusion& exclusion(ExclusionId id) const { return exclusions_[u32(id)]; }
  // Whether the KeyOptions allow any of these spellings.
  bool allows(KeyOptionsId options, u32 begin, u32 end) const;

  // Texts are interned a byte at a time; 0 is the empty one.
  u32 append_text(u32 text, u8 byte) { return texts_.intern(std::array<u32, 2>{text, byte}); }
  u32 intern_text(std::string_view bytes, u32 text = 0);
  std::string text(u32 text) const;

  // Lists of values are interned a value at a time; 0 is the empty one.
  u32 append_value(u32 values, std::string_view value);
  std::vector<std::string_view> values(u32 values) const;

  u32 intern_progress(const KeyProgress& progress);
  void load_progress(u32 id, KeyProgress& progress) const;

  size_t bytes() const;

 private:
  bool resume_repeat(Frame frame, u32 result, std::vector<Move>& moves);
  void resume_object(Frame frame, u32 result, std::vector<Move>& moves);
  u32 capture(u32 values, u32 result);
  KeyOptionsId key_options(const Frame& frame);
  ExclusionId exclusion_for(u32 node, u32 values, bool captures);
  Guard unnamed_key_guard(const Frame& frame);
  bool has_fresh_value(u32 child, Guard guard);

  const Program& program_;
  Interner<u32> texts_;
  Interner<u32> values_;
  std::deque<std::string> last_values_;  // By list. Exclusions point into these.
  Interner<u32> progress_;
  // KeyOptions are words: whether it may close, whether any member may come, a bit for each spelling, then `others`.
  Interner<u32> options_;
  Interner<u32> option_keys_;
  std::vector<u32> options_by_key_;
  std::deque<Exclusion> exclusions_;
  FlatMap exclusion_numbers_;
  size_t heap_bytes_ = 0;

  KeyProgress scratch_progress_;
  KeyChoices scratch_choices_;
  std::vector<u32> scratch_words_;
  std::vector<u8> scratch_flags_;
};

}  // namespace maskwire
