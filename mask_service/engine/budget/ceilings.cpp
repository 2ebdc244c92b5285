#include "mask_service/engine/budget/ceilings.h"

#include "native/meter.h"

namespace maskwire {
namespace {

u32 widest_character(const Lexeme& lexeme) {
  return !lexeme.decodes_json() && lexeme.automaton().is_ascii() ? 1 : kMaxCharacterBytes;
}

// At least as many bytes as the shortest ending takes from any later place in the lexeme. The ending must avoid
// `excluded_count` values, of which `longest_excluded()` gives the longest.
u32 longest_shortest_word(const Lexeme& lexeme, Window window, u32 excluded_count,
                          const std::function<size_t()>& longest_excluded) {
  const BoundAutomaton& automaton = lexeme.automaton();
  u64 characters = window.min ? u64(window.min) + automaton.size() : automaton.lengths().farthest();
  if (!excluded_count)
    return saturate(characters * (lexeme.is_plain() ? 1 : kMaxCharacterBytes) + kMaxCharacterBytes + 2);
  // One character leaves all the excluded values if there are enough to choose from. Otherwise one may be run to its
  // end.
  bool is_wide = automaton.size() == 1 && automaton.count_words(0, {1, 1}, kLastCodePoint) > excluded_count;
  u64 detour = 2 + (is_wide ? 0 : longest_excluded());
  return saturate(characters * (lexeme.is_plain() ? 1 : kMaxCharacterBytes) + detour * widest_character(lexeme) + 2);
}

// The same from the start of a lexeme, whichever values are excluded.
u32 longest_fresh_word(const LexemeNode& node, u32 excluded_count) {
  const BoundAutomaton& automaton = node.lexeme->automaton();
  u32 most = std::min(node.length.max, automaton.lengths().longest(0));
  u64 least = automaton.lengths().least(0, node.length), length = least;
  while (length < std::min(most, kMaxCompletionBytes) &&
         automaton.count_words(0, {node.length.min, u32(length)}, excluded_count + 1) <= excluded_count) {
    length += std::max<u64>(1, length - least);
  }
  return saturate(std::min<u64>(length, most) * widest_character(*node.lexeme) + 2);
}

}  // namespace

u32 Ceilings::of_mask(const MaskLayout& layout) {
  u32 most = 0, longest_text = 0;
  for (const MaskLayout::Part& part : layout.parts)
    longest_text = std::max(longest_text, pushdown_.frames().seen().length(part.config.text));
  for (const MaskLayout::Part& part : layout.parts)
    most = std::max(most, saturating_add(leaf_ceiling(part, longest_text), stack_ceiling(part.config.stack)));
  for (auto [cost, stack] : layout.summarised) most = std::max(most, saturating_add(cost, stack_ceiling(stack)));
  return most;
}

CostBounds Ceilings::for_summaries() {
  return {[this](const Config& config) { return leaf_ceiling({.config = config}, 0); },
          [this](const Frame& frame) { return frame_ceiling(frame); }};
}

// `longest_text` is the length of the longest value that any configuration is in the middle of.
u32 Ceilings::leaf_ceiling(const MaskLayout::Part& part, u32 longest_text) {
  const Config& config = part.config;
  // An object's own ceiling has room for its keys.
  if (program_.kind(config.node) == NodeKind::kObject) return 0;
  if (!pushdown_.is_lexeme(config)) return node_ceiling(config.node);
  const Lexeme& lexeme = *program_.lexeme(config.node).lexeme;
  if (!config.guard) return longest_shortest_word(lexeme, pushdown_.window(config), 0, {});
  const Exclusion& exclusion = pushdown_.frames().seen().exclusion(config.guard);
  u32 in_token = part.follows_value ? longest_token_ : 0;
  u32 count = in_token + (part.follows_value ? exclusion.size() : exclusion.count(pushdown_.cursor(config)));
  return longest_shortest_word(lexeme, pushdown_.window(config), count, [&] {
    return std::max<size_t>(exclusion.longest_bytes(), in_token ? longest_text + in_token : 0);
  });
}

u32 Ceilings::fresh_ceiling(u32 child, u64 excluded_count) {
  // The next token may add values too.
  u32 power = std::bit_width(excluded_count + longest_token_);
  if (power > 30) return kUnbounded;
  if (const u32* known = fresh_ceilings_.find(pair_key(child, power))) return *known;
  u32 most = 0;
  for (u32 leaf : program_.alternatives(child)) {
    if (program_.is_live(leaf)) most = std::max(most, longest_fresh_word(program_.lexeme(leaf), 1u << power));
  }
  return fresh_ceilings_.set(pair_key(child, power), most);
}

// Where values must be new, it allows for the longest that may be due.
u32 Ceilings::frame_ceiling(const Frame& frame) {
  if (!program_.keeps_values(frame.node)) {
    bool is_exact = program_.kind(frame.node) != NodeKind::kObject && !program_.compares_items();
    return is_exact ? completer_.rest_cost(frame) : node_ceiling(frame.node);
  }
  u64 seen = pushdown_.frames().seen().sets().size(frame.seen), due, most = 0;
  if (program_.kind(frame.node) == NodeKind::kRepeat) {
    const RepeatNode& repeat = program_.repeat(frame.node);
    due = u64(repeat.count.after(frame.progress).min) + repeat.edges.size();
    for (const auto& edges : repeat.edges) {
      for (RepeatNode::Edge edge : edges) most = std::max<u64>(most, fresh_ceiling(edge.child, seen + due));
    }
    most += repeat.separator == kNone ? 0 : completer_.cost(repeat.separator);
    return saturate(saturate(due) * u64(saturate(most)));
  }
  const ObjectNode& object = program_.object(frame.node);
  const ObjectKeys& keys = object.keys;
  due = u64(keys.count.min) + std::popcount(keys.all_marks) + 1;
  for (u32 other = 0; other < keys.others.size(); other++) {
    u32 key = program_.children(frame.node)[object.other_key(other)];
    if (keys.others[other].usable) most = std::max<u64>(most, fresh_ceiling(key, seen + due + keys.names.items.size()));
  }
  return saturating_add(node_ceiling(frame.node), saturate(saturate(due) * most));
}

// The most that a completion spends on the rest of a node, from any place in it.
u32 Ceilings::node_ceiling(u32 node) {
  if (node_ceilings_[node]) return node_ceilings_[node];
  u64 most = 0;
  if (program_.kind(node) == NodeKind::kWords) {
    for (std::string_view word : program_.words(node).items) most = std::max<u64>(most, word.size());
  } else if (program_.kind(node) == NodeKind::kSequence) {
    for (u32 child : program_.children(node).subspan(1)) most += completer_.cost(child);
  } else if (program_.kind(node) == NodeKind::kObject) {
    most = object_ceiling(node);
  } else {
    const RepeatNode& repeat = program_.repeat(node);
    for (const auto& edges : repeat.edges) {
      for (RepeatNode::Edge edge : edges) most = std::max<u64>(most, completer_.cost(edge.child));
    }
    most = saturating_add(u32(most), repeat.separator == kNone ? 0 : completer_.cost(repeat.separator));
    most *= saturate(repeat.count.min + repeat.edges.size());
  }
  return node_ceilings_[node] = std::max(1u, saturate(most));
}

// This leaves out the unnamed keys themselves, whose length depends on the frame.
u32 Ceilings::object_ceiling(u32 node) {
  const ObjectNode& object = program_.object(node);
  const ObjectKeys& keys = object.keys;

  std::span<const u32> children = program_.children(node);
  u64 glue = 0, certain = 0, largest = 0;
  for (u32 child : children.first(ObjectNode::kGlueCount)) glue += completer_.cost(child);
  const std::vector<u32>& costs = completer_.member_costs(node);
  for (u32 member = 0; member < costs.size(); member++) {
    if (!keys.members[member].usable) continue;
    if (keys.members[member].role == ObjectKeys::Role::kRequired || !keys.formula.empty()) certain += costs[member];
    largest = std::max<u64>(largest, costs[member]);
  }
  // A key that has begun may be in the longer of its spellings.
  u64 longest_key = 0;
  for (std::string_view spelling : keys.spellings.items) longest_key = std::max<u64>(longest_key, spelling.size());
  for (u32 other = 0; other < keys.others.size(); other++) {
    if (!keys.others[other].usable) continue;

    u64 value = completer_.cost(children[object.other_value(other)]);
    largest = std::max(largest, glue + value);
  }
  return saturate(glue + certain + longest_key +
                  saturate(saturate(u64(keys.count.min) + std::popcount(keys.all_marks) + 1) * u64(saturate(largest))));
}

u32 Ceilings::stack_ceiling(u32 stack) {
  // A stack node is numbered after those below it. A completion takes the cheapest of its frames.
  for (u32 next = u32(stack_ceilings_.size()); next <= stack; next++) {
    u32 least = kUnbounded;
    for (u32 id : pushdown_.top_frames(next)) {
      spend(5);
      Frame frame = pushdown_.frame(id);
      least = frame.node == kNone
                  ? 0
                  : std::min(least, saturating_add(frame_ceiling(frame), stack_ceilings_[frame.parent]));
    }
    stack_ceilings_.push_back(least);
  }
  return stack_ceilings_[stack];
}

}  // namespace maskwire
