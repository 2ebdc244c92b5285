// The format is varints: the stack nodes, each after those that its frames wait in, and then the configurations. Stack
// nodes are numbered from 1, with 0 for the root's.
#include "mask_service/engine/parser/state_codec.h"

#include <queue>

#include "native/meter.h"

namespace maskwire {
namespace {

// The stack nodes that the configurations reach, in ascending order and without the root's.
std::vector<u32> reachable_stacks(const Pushdown& pushdown, std::span<const Config> configs) {
  std::priority_queue<u32> pending;
  for (const Config& config : configs) pending.push(config.stack);
  std::vector<u32> found;
  while (!pending.empty() && pending.top() != Pushdown::kRootStack) {
    u32 stack = pending.top();
    pending.pop();
    if (!found.empty() && found.back() == stack) continue;
    found.push_back(stack);
    for (u32 frame : pushdown.top_frames(stack)) pending.push(pushdown.frame(frame).parent);
  }
  std::ranges::reverse(found);
  return found;
}

void write_frame(Pushdown& pushdown, const Frame& frame, u32 parent_number, std::string& out) {
  const Program& program = pushdown.program();
  spend(10);
  write_varint(out, frame.node + 1);
  if (frame.node == kNone) return;
  write_varint(out, frame.step);
  write_varint(out, parent_number);
  if (program.kind(frame.node) == NodeKind::kRepeat) write_varint(out, frame.progress);
  if (program.kind(frame.node) == NodeKind::kObject) {
    const ObjectKeys& keys = program.object(frame.node).keys;
    KeyProgress progress;
    pushdown.frames().load_progress(frame.progress, progress);
    write_varint(out, progress.cursor);
    if (keys.all_marks) write_varint(out, progress.marks);
    if (!keys.count.is_free()) write_varint(out, progress.count), write_varint(out, progress.unnamed);
    for (u32 word : progress.seen) write_varint(out, word);
  }
  if (program.keeps_values(frame.node)) pushdown.frames().seen().sets().write(frame.seen, out);
}

bool is_valid_step(const Program& program, const Frame& frame) {
  u32 phase = phase_of(frame), operand = operand_of(frame);
  switch (program.kind(frame.node)) {
    case NodeKind::kSequence:
      return frame.step < program.children(frame.node).size();
    case NodeKind::kRepeat:
      return phase <= kAfterSeparator && operand < program.repeat(frame.node).edges.size();
    case NodeKind::kObject:
      if (phase == kOtherKey) return operand < program.object(frame.node).keys.others.size();
      return phase < kObjectPhases && operand < program.children(frame.node).size();
    default:
      return false;
  }
}

u32 read_frame(Pushdown& pushdown, Reader& reader, const std::vector<u32>& stacks) {
  const Program& program = pushdown.program();
  spend(10);
  Frame frame{reader.varint_below(program.size() + 1) - 1};
  if (frame.node == kNone) return Pushdown::kRootFrame;
  frame.step = reader.varint();
  frame.parent = stacks[reader.varint_below(stacks.size())];
  reader.expect(program.is_live(frame.node) && is_valid_step(program, frame));
  if (program.kind(frame.node) == NodeKind::kRepeat) frame.progress = reader.varint_below(kUnbounded);
  if (program.kind(frame.node) == NodeKind::kObject) {
    const ObjectKeys& keys = program.object(frame.node).keys;
    KeyProgress progress = keys.start();
    progress.cursor = reader.varint_below(keys.ordered + 1);
    if (keys.all_marks) progress.marks = reader.varint_below(keys.all_marks + 1);
    if (!keys.count.is_free()) progress.count = reader.varint(), progress.unnamed = reader.varint();
    for (u32& word : progress.seen) word = reader.varint();
    frame.progress = pushdown.frames().intern_progress(progress);
  }
  if (program.keeps_values(frame.node)) frame.seen = pushdown.frames().seen().sets().read(reader);
  return pushdown.intern_frame(frame);
}

bool is_valid_range(const Words& words, WordRange range) {
  if (range.begin >= range.end || range.end > words.items.size()) return false;
  std::string_view first = words.items[range.begin], last = words.items[range.end - 1];
  return first.size() >= range.depth && last.starts_with(first.substr(0, range.depth));
}

Config read_config(Pushdown& pushdown, Reader& reader, const std::vector<u32>& stacks) {
  const Program& program = pushdown.program();
  u32 head = reader.varint_below(2 * u64(program.size()));
  Config config{head >> 1, {reader.varint(), reader.varint()}, reader.varint()};
  config.stack = stacks[reader.varint_below(stacks.size())];
  reader.expect(program.is_live(config.node));
  NodeKind kind = program.kind(config.node);
  if (head & 1) {
    // All the frames of a guarded configuration agree on its guard.
    Frame frame = pushdown.frame(pushdown.top_frames(config.stack)[0]);
    reader.expect(frame.node != kNone);
    bool for_members = program.kind(frame.node) == NodeKind::kObject && phase_of(frame) == kMemberKey;
    reader.expect(for_members ? frame.node == config.node : kind == NodeKind::kLexeme);
    config.guard = pushdown.frames().guard_of(frame);
    reader.expect(bool(config.guard));
    if (!for_members) {
      const Lexeme& lexeme = *program.lexeme(config.node).lexeme;
      config.text = pushdown.frames().seen().append(config.guard, lexeme, {}, reader.take(reader.varint()));
    }
  }
  if (program.compares_items()) config.scan = pushdown.items().read(reader);
  if (kind == NodeKind::kLexeme) {
    const LexemeNode& node = program.lexeme(config.node);
    reader.expect(node.lexeme->is_valid(config.position) && config.count <= std::min(node.length.max, kUnbounded - 1));
  } else {
    reader.expect(kind == NodeKind::kWords || (kind == NodeKind::kObject && config.guard));
    reader.expect(is_valid_range(program.words(config.node), config.range()));
  }
  return config;
}

}  // namespace

void write_configs(Pushdown& pushdown, std::span<const Config> configs, std::string& out) {
  std::vector<u32> stacks = reachable_stacks(pushdown, configs);
  auto number = [&](u32 stack) { return u32(std::ranges::upper_bound(stacks, stack) - stacks.begin()); };
  write_varint(out, u32(stacks.size()));
  for (u32 stack : stacks) {
    write_varint(out, u32(pushdown.top_frames(stack).size()));
    for (u32 id : pushdown.top_frames(stack))
      write_frame(pushdown, pushdown.frame(id), number(pushdown.frame(id).parent), out);
  }
  write_varint(out, u32(configs.size()));
  for (const Config& config : configs) {
    u32 head = config.node << 1 | bool(config.guard);
    for (u32 value : {head, config.position.state, config.position.phase, config.count, number(config.stack)}) {
      write_varint(out, value);
    }
    if (config.guard && pushdown.is_lexeme(config)) write_sized(out, pushdown.frames().seen().spell(config.text));
    if (pushdown.program().compares_items()) pushdown.items().write(config.scan, out);
  }
}

std::vector<Config> read_configs(Pushdown& pushdown, Reader& reader) {
  std::vector<u32> stacks{Pushdown::kRootStack}, frames;
  for (u32 left = reader.varint_count(); left; left--) {
    frames.resize(reader.varint_count());
    reader.expect(!frames.empty());
    for (u32& frame : frames) frame = read_frame(pushdown, reader, stacks);
    stacks.push_back(pushdown.intern_stack(frames));
  }
  std::vector<Config> configs;
  for (u32 left = reader.varint_count(); left; left--) configs.push_back(read_config(pushdown, reader, stacks));
  reader.expect(!configs.empty() && reader.at_end());
  return configs;
}

}  // namespace maskwire
