// Frames: how far a sequence, a repeat or an object has come, and which child it can start next.
//
// Take an array of two to five integers, after `[7`. Its repeat waits in the frame (after an item, count 1). Once the
// integer ends, `resume` gives one move, the comma, and says that the repeat may not end yet. After `[7,8` the count is
// 2, and it gives the comma and says that it may. Unrolled, that would be five nodes; as a count it is one, whatever
// the bounds.
#pragma once

#include "mask_service/engine/parser/seen_values.h"
#include "native/lists.h"

namespace maskwire {

// A node that waits for a child to end.
struct Frame {
  u32 node;
  u32 step = 0;  // A sequence's next child; a repeat's state and RepeatPhase; an object's ObjectPhase and its operand.
  u32 progress = 0;            // A repeat's clamped count, or an object's interned KeyProgress.
  SetId seen = SetId::kEmpty;  // Values that must not come again.
  u32 parent = 0;              // The stack node that waits for this node.
};

enum RepeatPhase : u32 { kAfterItem, kAfterSeparator };
// A frame is resumed in the phase that names what has just ended.
enum ObjectPhase : u32 { kNothing, kLead, kMemberKey, kOtherKey, kColon, kValue, kObjectPhases };
constexpr u32 kPhaseBits = 3;
constexpr u32 phase_of(const Frame& frame) { return frame.step & ((1 << kPhaseBits) - 1); }
constexpr u32 operand_of(const Frame& frame) { return frame.step >> kPhaseBits; }

// A child that a frame can start.
struct Move {
  u32 child;  // If this is the object's own node, the child is the leaf that reads its members' keys.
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

  // Whether a new value is still due after the frame's child, so that the values so far bear on its completion.
  bool needs_fresh_values(const Frame& frame);

  // Makes an object's frame as if none of its optional members had come, unless one may still be needed to complete it.
  void forget_optional_members(Frame& frame);

  // Whether the frame has read a separator, so that a value must follow.
  bool awaits_value(const Frame& frame) const {
    if (frame.node == kNone || !program_.keeps_values(frame.node)) return false;
    return phase_of(frame) == (program_.kind(frame.node) == NodeKind::kRepeat ? u32(kAfterSeparator) : u32(kLead));
  }

  SeenValues& seen() { return seen_; }
  const SeenValues& seen() const { return seen_; }
  // Whether the KeyOptions allow any of these spellings.
  bool allows(KeyOptionsId options, u32 begin, u32 end) const;

  u32 intern_progress(const KeyProgress& progress);
  void load_progress(u32 id, KeyProgress& progress) const;

  size_t bytes() const;

 private:
  bool resume_repeat(Frame frame, u32 result, std::vector<Move>& moves);
  void resume_object(Frame frame, u32 result, std::vector<Move>& moves);

  KeyOptionsId key_options(const Frame& frame);
  // Whether the object may close or take a key.
  bool has_way_on(const Frame& frame);
  bool has_fresh_value(u32 child, Guard guard);

  const Program& program_;
  SeenValues seen_;
  Interner<u32> progress_;
  // KeyOptions are words: whether it may close, whether any member may come, a bit for each spelling, then `others`.
  Interner<u32> options_;
  Interner<u32> option_keys_;
  std::vector<u32> options_by_key_;

  KeyProgress scratch_progress_;
  KeyChoices scratch_choices_;
  std::vector<u32> scratch_words_;
  std::vector<u8> scratch_flags_;
};

}  // namespace maskwire
