#include "mask_service/engine/budget/completer.h"

#include <utility>

namespace maskwire {
namespace {

// Each pass settles one more level of mutual recursion.
constexpr int kMaxPasses = 256;
// Each value of a completion is sought among all those before it.
constexpr u32 kMaxDistinctValues = 200;

bool needs_many_distinct_values(const Program& program, u32 node) {
  if (program.kind(node) == NodeKind::kRepeat) {
    return program.repeat(node).distinct && program.repeat(node).count.min > kMaxDistinctValues;
  }
  if (program.kind(node) != NodeKind::kObject) return false;
  const ObjectKeys& keys = program.object(node).keys;
  return !keys.others.empty() && keys.count.min > kMaxDistinctValues;
}

}  // namespace

Completer::Completer(Pushdown& pushdown, const Alphabet& alphabet)
    : pushdown_(pushdown), program_(pushdown.program()), alphabet_(alphabet), costs_(program_.size(), kUnbounded) {
  for (u32 node = 0; node < program_.size(); node++) {
    if (!needs_many_distinct_values(program_, node)) continue;
    throw Error(Error::Kind::kTooLarge, "max_tokens takes no guide that needs over " +
                                            std::to_string(kMaxDistinctValues) + " unique items or unnamed keys");
  }
  bool changed = true;
  for (int pass = 0; changed; pass++, changed &= program_.is_recursive()) {
    if (pass == kMaxPasses)
      throw Error(Error::Kind::kTooLarge, "the guide's recursion is too intricate for max_tokens");
    changed = false;
    for (u32 node = 0; node < program_.size(); node++) {
      if (!program_.is_live(node) || (pass > 0 && program_.kind(node) <= NodeKind::kWords)) continue;
      u32 cost = evaluate(node);
      changed |= cost != costs_[node];
      costs_[node] = cost;
    }
  }
}

u32 Completer::evaluate(u32 node) {
  switch (program_.kind(node)) {
    case NodeKind::kLexeme:
    case NodeKind::kWords: {
      std::optional<Ending> ending = ending_of(pushdown_.enter(node, {}, 0), {});
      if (!ending) return kUnbounded;
      text_bytes_ += 96 + ending->text.size();
      return u32((leaf_texts_[node] = std::move(ending->text)).size());
    }
    case NodeKind::kChoice:
      return costs_[std::ranges::min(program_.children(node), {}, [&](u32 child) { return costs_[child]; })];
    default:
      return finish_length(pushdown_.frames().start(node, 0), kNone);
  }
}

std::vector<u32> Completer::member_costs(u32 object) const {
  const ObjectKeys& keys = program_.object(object).keys;
  std::span<const u32> children = program_.children(object);
  u64 glue = u64(costs_[children[ObjectNode::kComma]]) + costs_[children[ObjectNode::kColon]];
  std::vector<u32> costs(keys.members.size(), kUnbounded);
  for (size_t i = 0; i < keys.spellings.items.size(); i++) {
    u32 member = keys.member_of_spelling[i];
    u64 cost = glue + keys.spellings.items[i].size() + costs_[children[ObjectNode::member_value(member)]];
    costs[member] = std::min(costs[member], saturate(cost));
  }
  return costs;
}

// What a key leaves to be done: missing marks weigh more than any number of bytes.
u64 Completer::score_keys(const ObjectKeys& keys, const KeyProgress& after, std::span<const u32> member_costs) const {
  return 1 + keys.formula_cost(after, member_costs) + (u64{1} << 40) * std::popcount(keys.all_marks & ~after.marks);
}

std::optional<Completer::Ending> Completer::ending_of_key(const Thread& thread, const Frame& frame) {
  if (frame.node != thread.node) return std::nullopt;
  const ObjectKeys& keys = program_.object(thread.node).keys;
  std::vector<u32> costs = member_costs(thread.node);
  KeyProgress after;
  std::tuple<u64, u32, size_t, u32> best{UINT64_MAX, 0, 0, kNone};
  for (u32 i = thread.range().begin; i < thread.range().end; i++) {
    if (!pushdown_.allows(thread, i, i + 1)) continue;
    u32 member = keys.member_of_spelling[i];
    u64 score = 0;
    if (keys.members[member].role != ObjectKeys::Role::kRequired) {
      pushdown_.frames().load_progress(frame.progress, after);
      keys.add_member(after, member);
      score = costs[member] + score_keys(keys, after, costs);
    }
    best = std::min(best, {score, member, keys.spellings.items[i].size(), i});
  }
  auto [score, member, size, spelling] = best;
  if (spelling == kNone) return std::nullopt;
  return Ending{std::string(keys.spellings.items[spelling].substr(thread.count)), member, score};
}

// `frame` is the one that waits for the thread.
std::optional<Completer::Ending> Completer::ending_of(const Thread& thread, const Frame& frame) {
  if (program_.kind(thread.node) == NodeKind::kObject) return ending_of_key(thread, frame);
  if (!pushdown_.is_lexeme(thread)) {
    auto words = std::span(program_.words(thread.node).items)
                     .subspan(thread.range().begin, thread.range().end - thread.range().begin);
    return Ending{std::string(std::ranges::min(words, {}, &std::string_view::size).substr(thread.count))};
  }
  Frames& frames = pushdown_.frames();
  const Lexeme& lexeme = *program_.lexeme(thread.node).lexeme;
  const Exclusion* exclusion = thread.guard ? &frames.exclusion(thread.guard.exclusion()) : nullptr;
  ExclusionCursor cursor = exclusion ? pushdown_.cursor(thread) : ExclusionCursor{};
  auto word = shortest_word(lexeme, alphabet_, thread.position, pushdown_.window(thread), exclusion, cursor);
  if (!word) return std::nullopt;
  if (!exclusion || !exclusion->captures) return Ending{std::move(*word)};
  // Decoding drops the quotes.
  u32 value = frames.intern_text(value_of(frames.text(thread.text) + *word, lexeme.is_json()));
  return Ending{std::move(*word), value};
}

u64 Completer::score(const Move& move, const Preference& step) {
  const Frame& next = move.next;
  if (step.cost == kUnbounded) return UINT64_MAX;
  if (program_.kind(next.node) == NodeKind::kRepeat) {
    const RepeatNode& repeat = program_.repeat(next.node);
    return pair_key(repeat.lengths.least(operand_of(next), repeat.count.after(next.progress)), step.cost);
  }
  if (program_.kind(next.node) != NodeKind::kObject || move.is_last) return 0;
  if (phase_of(next) == kMemberKey) return step.ending.score;
  if (phase_of(next) != kOtherKey) return 1;
  const ObjectNode& object = program_.object(next.node);
  KeyProgress after;
  pushdown_.frames().load_progress(next.progress, after);
  object.keys.add_other(after, operand_of(next));
  std::span<const u32> children = program_.children(next.node);
  u64 cost = step.cost;
  for (u32 slot : {u32(ObjectNode::kComma), u32(ObjectNode::kColon), object.other_value(operand_of(next))})
    cost += costs_[children[slot]];
  return cost + score_keys(object.keys, after, member_costs(next.node));
}

Completer::Preference Completer::prefer(const Frame& frame, u32 result) {
  moves_.clear();
  if (frame.node == kNone || pushdown_.frames().resume(frame, result, moves_)) return {};
  Preference best{.cost = kUnbounded};
  u64 best_score = UINT64_MAX;
  for (const Move& move : moves_) {
    for (u32 child : program_.alternatives(move.child)) {
      if (!program_.is_live(child)) continue;
      Preference step{move, {}, costs_[child]};
      step.move->child = child;
      if (move.guard) {
        std::optional<Ending> ending = ending_of(pushdown_.enter(child, move.guard, 0), move.next);
        if (!ending) continue;
        step.cost = u32(ending->text.size());
        step.ending = std::move(*ending);
      }
      u64 its_score = score(move, step);
      if (std::pair(its_score, step.cost) < std::pair(best_score, best.cost))
        best = std::move(step), best_score = its_score;
    }
  }
  return best;
}

// After an item of a repeat that stays in its state, all the items that are still due are alike. Returns their bytes.
u64 Completer::skip_equal_items(Frame& frame) const {
  if (program_.kind(frame.node) != NodeKind::kRepeat || phase_of(frame) != kAfterItem) return 0;
  const RepeatNode& repeat = program_.repeat(frame.node);
  if (repeat.distinct || frame.progress >= repeat.count.min) return 0;
  const auto& edges = repeat.edges[operand_of(frame)];
  if (edges.size() != 1 || edges[0].target != operand_of(frame)) return 0;
  u64 each = u64(costs_[edges[0].child]) + (repeat.separator == kNone ? 0 : costs_[repeat.separator]);
  u32 due = repeat.count.min - std::exchange(frame.progress, repeat.count.min);
  return saturate(saturate(each) * u64(due));
}

u32 Completer::finish_length(Frame frame, u32 result) {
  u64 total = 0;
  u32 fresh_values = 0;
  for (u32 steps = 0; total <= kMaxCompletionBytes && steps <= kMaxCompletionBytes; steps++) {
    Preference step = prefer(frame, result);
    total += step.cost;
    if (!step.move || step.move->is_last) return total <= kMaxCompletionBytes ? u32(total) : kUnbounded;
    frame = step.move->next;
    result = step.ending.result;
    bool is_member = program_.kind(frame.node) == NodeKind::kObject && phase_of(frame) == kMemberKey;
    fresh_values += step.move->guard && !is_member;
    if (fresh_values > kMaxDistinctValues + ObjectKeys::kMaxMarks) break;
    total += skip_equal_items(frame);
  }
  return kUnbounded;
}

Completer::WayOut Completer::way_out(u32 context) {
  ways_out_.resize(pushdown_.context_count());
  ways_out_[Pushdown::kRootContext] = {0, Pushdown::kRootFrame};
  // The stack has no fixed depth, so this does not recurse.
  for (std::vector<u32> pending{context}; ways_out_[context].frame == kNone;) {
    u32 top = pending.back();
    size_t waiting = pending.size();
    for (u32 id : pushdown_.context(top)) {
      if (u32 parent = pushdown_.frame(id).parent; ways_out_[parent].frame == kNone) pending.push_back(parent);
    }
    if (pending.size() > waiting) continue;
    pending.pop_back();
    if (ways_out_[top].frame != kNone) continue;
    for (u32 id : pushdown_.context(top)) {
      Frame frame = pushdown_.frame(id);
      u32 length = saturating_add(finish_length(frame, kNone), ways_out_[frame.parent].length);
      if (ways_out_[top].frame == kNone || length < ways_out_[top].length) ways_out_[top] = {length, id};
    }
  }
  return ways_out_[context];
}

std::optional<std::string> Completer::complete(std::span<const Thread> threads, size_t max_bytes) {
  u32 shortest = kUnbounded;
  Ending ending;
  std::vector<Frame> stack;
  for (const Thread& thread : threads) {
    for (u32 id : pushdown_.context(thread.context)) {
      Frame frame = pushdown_.frame(id);
      std::optional<Ending> own = ending_of(thread, frame);
      if (!own) continue;
      u32 length = saturate(own->text.size() + finish_length(frame, own->result) + way_out(frame.parent).length);
      if (length < shortest) shortest = length, ending = std::move(*own), stack = {frame};
    }
  }
  if (shortest == kUnbounded) return std::nullopt;

  std::string text = std::move(ending.text);
  u32 result = ending.result, outer = stack[0].parent;
  for (u32 steps = 0; text.size() < std::min<size_t>(max_bytes, shortest); steps++) {
    if (stack.empty()) {
      stack.push_back(pushdown_.frame(way_out(outer).frame));
      outer = stack[0].parent;
    }
    Preference step = prefer(stack.back(), result);
    if (step.cost == kUnbounded || steps > kMaxCompletionBytes) return std::nullopt;
    stack.pop_back();
    result = step.ending.result;
    if (!step.move) continue;
    if (!step.move->is_last) stack.push_back(step.move->next);
    if (step.move->guard) {
      text += step.ending.text;
    } else if (program_.kind(step.move->child) <= NodeKind::kWords) {
      text += leaf_texts_[step.move->child];
    } else {
      stack.push_back(pushdown_.frames().start(step.move->child, 0));
    }
  }
  return text;
}

}  // namespace maskwire
