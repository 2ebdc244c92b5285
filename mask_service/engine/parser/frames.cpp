#include "mask_service/engine/parser/frames.h"

#include "native/meter.h"

namespace maskwire {
namespace {

constexpr u32 kOptionsHeader = 2;
constexpr u32 make_step(u32 phase, u32 operand = 0) { return phase | operand << kPhaseBits; }

}  // namespace

Frames::Frames(const Program& program) : program_(program), seen_(program) {}

Frame Frames::start(u32 node, u32 parent) {
  Frame frame{.node = node, .parent = parent};
  if (program_.kind(node) == NodeKind::kObject) frame.progress = intern_progress(program_.object(node).keys.start());
  return frame;
}

bool Frames::resume(Frame frame, u32 result, std::vector<Move>& moves) {
  if (result & kBarrierBit) result = kNone;
  switch (program_.kind(frame.node)) {
    case NodeKind::kSequence: {
      std::span<const u32> children = program_.children(frame.node);
      u32 child = children[frame.step++];
      moves.push_back({child, frame, {}, frame.step == children.size()});
      return false;
    }
    case NodeKind::kRepeat:
      return resume_repeat(frame, result, moves);
    case NodeKind::kObject:
      resume_object(frame, result, moves);
      return false;
    default:
      return false;
  }
}

bool Frames::resume_repeat(Frame frame, u32 result, std::vector<Move>& moves) {
  const RepeatNode& repeat = program_.repeat(frame.node);
  u32 state = operand_of(frame), count = frame.progress;
  bool after_item = phase_of(frame) == kAfterItem;
  if (repeat.distinct && after_item) frame.seen = seen_.with_result(frame.seen, result);
  bool needs_separator = after_item && count > 0 && repeat.separator != kNone;
  Guard guard = repeat.distinct ? seen_.exclusion_for(frame.node, frame.seen) : Guard();
  spend(repeat.edges[state].size());
  for (RepeatNode::Edge edge : repeat.edges[state]) {
    if (count >= repeat.count.max || !repeat.lengths.fits(edge.target, repeat.count.after(count + 1))) continue;
    if (repeat.scarce && !has_fresh_value(edge.child, guard)) continue;
    Frame next = frame;
    if (needs_separator) {
      next.step = make_step(kAfterSeparator, state);
      moves.push_back({repeat.separator, next});
      break;
    }
    next.step = make_step(kAfterItem, edge.target);
    next.progress = std::max(1u, repeat.count.clamp(count + 1));
    moves.push_back({edge.child, next, guard});
  }
  return after_item && repeat.accepting[state] && count >= repeat.count.min;
}

void Frames::resume_object(Frame frame, u32 result, std::vector<Move>& moves) {
  const ObjectNode& object = program_.object(frame.node);
  const ObjectKeys& keys = object.keys;
  std::span<const u32> children = program_.children(frame.node);
  u32 phase = phase_of(frame), operand = operand_of(frame);
  auto move = [&](u32 child, u32 step, Guard guard = {}) {
    frame.step = step;
    moves.push_back({child, frame, guard});
  };
  if (phase == kColon) return move(children[operand], make_step(kValue));

  if (phase == kMemberKey || phase == kOtherKey) {
    if (phase == kMemberKey && result >= keys.members.size()) return;
    KeyProgress& progress = scratch_progress_;
    load_progress(frame.progress, progress);
    phase == kMemberKey ? keys.add_member(progress, result) : keys.add_other(progress, operand);
    if (phase == kMemberKey && keys.members[result].class_count) {
      const ObjectKeys::Member& member = keys.members[result];
      const KeyProgress before = progress;
      for (u32 kind = member.first_class; kind < member.first_class + member.class_count; kind++) {
        progress = before;
        set_bit(progress.seen.data(), kind);
        frame.progress = intern_progress(progress);
        if (keys.members[kind].usable && has_way_on(frame))
          move(children[ObjectNode::kColon], make_step(kColon, ObjectNode::member_value(kind)));
      }
      return;
    }
    frame.progress = intern_progress(progress);
    if (phase == kOtherKey) frame.seen = seen_.with_result(frame.seen, result);
    u32 value = phase == kMemberKey ? ObjectNode::member_value(result) : object.other_value(operand);
    return move(children[ObjectNode::kColon], make_step(kColon, value));
  }

  KeyOptionsId guard = key_options(frame);
  std::span<const u32> options = options_[u32(guard)];
  std::span<const u32> others = options.subspan(kOptionsHeader + words_for(u32(keys.spellings.items.size())));
  if (phase == kLead) {
    if (options[1]) move(frame.node, make_step(kMemberKey), guard);
    for (u32 other : others)
      move(children[object.other_key(other)], make_step(kOtherKey, other), seen_.exclusion_for(frame.node, frame.seen));
    return;
  }
  if (options[0])
    moves.push_back({children[phase == kNothing ? ObjectNode::kEmpty : ObjectNode::kClose], frame, {}, true});
  if (options[1] || !others.empty())
    move(children[phase == kNothing ? ObjectNode::kOpen : ObjectNode::kComma], make_step(kLead));
}

bool Frames::has_way_on(const Frame& frame) {
  KeyOptionsId id = key_options(frame);
  std::span<const u32> options = options_[u32(id)];
  u32 spellings = u32(program_.object(frame.node).keys.spellings.items.size());
  return options[0] || options[1] || options.size() > kOptionsHeader + words_for(spellings);
}

KeyOptionsId Frames::key_options(const Frame& frame) {
  const ObjectNode& object = program_.object(frame.node);
  SetId seen = object.scarce ? frame.seen : SetId::kEmpty;
  u32 key = option_keys_.intern(std::array{frame.node, frame.progress, u32(seen)});
  if (key < options_by_key_.size() && options_by_key_[key] != kNone) return KeyOptionsId(options_by_key_[key]);

  const ObjectKeys& keys = object.keys;
  spend(10 + keys.members.size() * (1 + keys.formula.size() / 4));
  KeyChoices& choices = scratch_choices_;
  load_progress(frame.progress, scratch_progress_);
  keys.choose(scratch_progress_, choices);
  if (seen != SetId::kEmpty) {
    Guard guard = seen_.exclusion_for(frame.node, frame.seen);
    std::erase_if(choices.others, [&](u32 other) {
      return !has_fresh_value(program_.children(frame.node)[object.other_key(other)], guard);
    });
  }
  scratch_flags_.assign(keys.members.size(), false);
  for (u32 member : choices.members) scratch_flags_[member] = true;
  std::vector<u32>& words = scratch_words_;
  words.assign(kOptionsHeader + words_for(u32(keys.spellings.items.size())), 0);
  words[0] = choices.can_close;
  words[1] = !choices.members.empty();
  for (u32 i = 0; i < keys.member_of_spelling.size(); i++) {
    words[kOptionsHeader + i / 32] |= u32(scratch_flags_[keys.member_of_spelling[i]]) << i % 32;
  }
  words.insert(words.end(), choices.others.begin(), choices.others.end());
  options_by_key_.resize(option_keys_.size(), kNone);
  return KeyOptionsId(options_by_key_[key] = options_.intern(words));
}

bool Frames::allows(KeyOptionsId options, u32 begin, u32 end) const {
  return next_bit(options_[u32(options)].data() + kOptionsHeader, begin, end) != kNone;
}

Guard Frames::guard_of(const Frame& frame) {
  NodeKind kind = program_.kind(frame.node);
  if (kind == NodeKind::kObject && phase_of(frame) == kMemberKey) return key_options(frame);
  bool excludes = kind == NodeKind::kObject ? phase_of(frame) == kOtherKey
                                            : program_.keeps_values(frame.node) && phase_of(frame) == kAfterItem;
  return excludes ? seen_.exclusion_for(frame.node, frame.seen) : Guard();
}

bool Frames::needs_fresh_values(const Frame& frame) {
  if (frame.node == kNone || !program_.keeps_values(frame.node)) return false;
  if (program_.kind(frame.node) == NodeKind::kRepeat) {
    const RepeatNode& repeat = program_.repeat(frame.node);
    return frame.progress < repeat.count.min || !repeat.accepting[operand_of(frame)];
  }
  const ObjectKeys& keys = program_.object(frame.node).keys;
  load_progress(frame.progress, scratch_progress_);
  if (phase_of(frame) == kOtherKey) keys.add_other(scratch_progress_, operand_of(frame));
  return scratch_progress_.count < keys.count.min || scratch_progress_.marks != keys.all_marks;
}

void Frames::forget_optional_members(Frame& frame) {
  if (program_.kind(frame.node) != NodeKind::kObject || (phase_of(frame) != kColon && phase_of(frame) != kValue))
    return;
  const ObjectKeys& keys = program_.object(frame.node).keys;
  KeyProgress& progress = scratch_progress_;
  load_progress(frame.progress, progress);
  if (progress.seen.empty() || !keys.formula.empty() || progress.count < keys.count.min) return;
  spend(keys.members.size() / 4);
  for (u32 member = 0; member < keys.members.size(); member++) {
    if (keys.members[member].role == ObjectKeys::Role::kOptional) clear_bit(progress.seen.data(), member);
  }
  frame.progress = intern_progress(progress);
}

bool Frames::has_fresh_value(u32 child, Guard guard) {
  return std::ranges::any_of(program_.alternatives(child), [&](u32 node) {
    const LexemeNode& entry = program_.lexeme(node);
    return program_.is_live(node) &&
           seen_.leaves_room(guard, node, entry.start, entry.length, seen_.exclusion(guard).start(*entry.lexeme));
  });
}

u32 Frames::intern_progress(const KeyProgress& progress) {
  scratch_words_.assign({progress.cursor, progress.marks, progress.count, progress.unnamed});
  scratch_words_.insert(scratch_words_.end(), progress.seen.begin(), progress.seen.end());
  return progress_.intern(scratch_words_);
}

void Frames::load_progress(u32 id, KeyProgress& progress) const {
  std::span<const u32> words = progress_[id];
  progress.cursor = words[0], progress.marks = words[1], progress.count = words[2], progress.unnamed = words[3];
  progress.seen.assign(words.begin() + 4, words.end());
}

size_t Frames::bytes() const {
  return seen_.bytes() + progress_.bytes() + options_.bytes() + option_keys_.bytes() + bytes_of(options_by_key_);
}

}  // namespace maskwire
