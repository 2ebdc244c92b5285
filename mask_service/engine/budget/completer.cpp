#include "mask_service/engine/budget/completer.h"

#include <utility>

#include "native/meter.h"

namespace maskwire {
namespace {

// Each pass settles one more level of mutual recursion.
constexpr int kMaxPasses = 256;
constexpr size_t kLongestKeptTail = 256;

Word whole(std::string_view text) { return {std::string(text), u32(text.size())}; }

}  // namespace

Completer::Completer(Pushdown& pushdown, const Alphabet& alphabet)
    : pushdown_(pushdown),
      program_(pushdown.program()),
      words_(program_, alphabet),
      costs_(program_.size(), kUnbounded) {
  bool changed = true;
  for (int pass = 0; changed; pass++, changed &= program_.is_recursive()) {
    if (pass == kMaxPasses)
      throw Error(Error::Kind::kTooLarge, "the guide's recursion is too intricate for max_tokens");
    changed = false;
    for (u32 node = 0; node < program_.size(); node++) {
      member_costs_.erase(node);
      if (!program_.is_live(node) || (pass > 0 && program_.kind(node) <= NodeKind::kWords)) continue;
      u32 cost = evaluate(node);
      changed |= cost != costs_[node];
      costs_[node] = cost;
    }
  }
  member_costs_.clear();
  are_costs_final_ = true;
}

u32 Completer::evaluate(u32 node) {
  switch (program_.kind(node)) {
    case NodeKind::kLexeme:
    case NodeKind::kWords: {
      std::optional<Ending> ending = ending_of(pushdown_.enter(node, {}, 0), {}, kMaxCompletionBytes);
      if (!ending) return kUnbounded;
      heap_bytes_ += 96 + ending->word.text.size();
      leaf_texts_[node] = std::move(ending->word.text);
      return ending->word.bytes;
    }
    case NodeKind::kChoice:
      return costs_[std::ranges::min(program_.children(node), {}, [&](u32 child) { return costs_[child]; })];
    case NodeKind::kJunction:
      return costs_[std::ranges::max(program_.children(node), {}, [&](u32 child) { return costs_[child]; })];
    default:
      return rest_of(pushdown_.frames().start(node, 0), kNone).bytes;
  }
}

const std::vector<u32>& Completer::member_costs(u32 object) {
  if (auto known = member_costs_.find(object); known != member_costs_.end()) return known->second;
  const ObjectKeys& keys = program_.object(object).keys;
  std::span<const u32> children = program_.children(object);
  u64 glue = u64(costs_[children[ObjectNode::kComma]]) + costs_[children[ObjectNode::kColon]];
  spend(keys.spellings.items.size());
  std::vector<u32> costs(keys.members.size(), kUnbounded);
  for (size_t i = 0; i < keys.spellings.items.size(); i++) {
    u32 member = keys.member_of_spelling[i];
    u64 cost = glue + keys.spellings.items[i].size() + costs_[children[ObjectNode::member_value(member)]];
    costs[member] = std::min(costs[member], saturate(cost));
  }
  for (u32 member = 0; member < costs.size(); member++) {
    if (keys.members[member].role == ObjectKeys::Role::kValueClass)
      costs[member] = costs_[children[ObjectNode::member_value(member)]];
  }
  heap_bytes_ += are_costs_final_ ? 96 + bytes_of(costs) : 0;
  return member_costs_[object] = std::move(costs);
}

// What a key leaves to be done: missing marks weigh more than any number of bytes.
u64 Completer::score_keys(const ObjectKeys& keys, const KeyProgress& after, std::span<const u32> member_costs) const {
  return 1 + keys.formula_cost(after, member_costs) + (u64{1} << 40) * std::popcount(keys.all_marks & ~after.marks);
}

std::optional<Completer::Ending> Completer::ending_of_key(const Thread& thread, const Frame& frame) {
  if (frame.node != thread.node) return std::nullopt;
  const ObjectKeys& keys = program_.object(thread.node).keys;
  const std::vector<u32>& costs = member_costs(thread.node);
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
  return Ending{whole(keys.spellings.items[spelling].substr(thread.count)), member, score};
}

// `frame` is the one that waits for the thread.
std::optional<Completer::Ending> Completer::ending_of(const Thread& thread, const Frame& frame, size_t wanted_bytes) {
  if (program_.kind(thread.node) == NodeKind::kObject) return ending_of_key(thread, frame);
  if (!pushdown_.is_lexeme(thread)) {
    auto words = std::span(program_.words(thread.node).items)
                     .subspan(thread.range().begin, thread.range().end - thread.range().begin);
    spend(words.size() / 4);
    return Ending{whole(std::ranges::min(words, {}, &std::string_view::size).substr(thread.count))};
  }
  SeenValues& seen = pushdown_.frames().seen();
  const Exclusion* exclusion = thread.guard ? &seen.exclusion(thread.guard) : nullptr;
  GuardedPlace place{thread.node, kNone, thread.position, pushdown_.window(thread)};
  if (exclusion) place.owner = exclusion->node, place.cursor = pushdown_.cursor(thread);
  bool is_kept = exclusion && pushdown_.frames().needs_fresh_values(frame);
  std::optional<Word> word = words_.shortest(place, exclusion, is_kept ? kMaxCompletionBytes : wanted_bytes);
  if (!word) return std::nullopt;
  if (!is_kept) return Ending{std::move(*word)};
  // Decoding drops the quotes.
  const Lexeme& lexeme = *program_.lexeme(thread.node).lexeme;
  u32 result = SeenValues::result_of(seen.append(thread.guard, lexeme, thread.text, word->text), lexeme);
  return Ending{std::move(*word), result};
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
  const ObjectNode& object = program_.object(next.node);
  u32 member = operand_of(next) - ObjectNode::member_value(0);
  bool picks_class = phase_of(next) == kColon && member < object.keys.members.size() &&
                     object.keys.members[member].role == ObjectKeys::Role::kValueClass;
  if (!picks_class && phase_of(next) != kOtherKey) return 1;
  KeyProgress after;
  pushdown_.frames().load_progress(next.progress, after);
  if (picks_class) {
    const std::vector<u32>& costs = member_costs(next.node);
    return costs[member] + score_keys(object.keys, after, costs);
  }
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
      spend(5);
      if (!program_.is_live(child)) continue;
      Preference step{move, {}, costs_[child]};
      step.move->child = child;
      if (move.guard) {
        std::optional<Ending> ending = ending_of(pushdown_.enter(child, move.guard, 0), move.next, kMaxCompletionBytes);
        if (!ending) continue;
        step.cost = ending->word.bytes;
        step.ending = std::move(*ending);
      }
      u64 its_score = score(move, step);
      if (std::pair(its_score, step.cost) < std::pair(best_score, best.cost))
        best = std::move(step), best_score = its_score;
    }
  }
  return best;
}

u32 Completer::resumption(const Frame& frame, u32 result) {
  return resumptions_.intern(std::array{frame.node, frame.step, frame.progress, u32(frame.seen), result});
}

const Completer::Preference& Completer::preference(const Frame& frame, u32 result) {
  u32 number = resumption(frame, result);
  if (const u32* known = preference_numbers_.find(number)) return preferences_[*known];
  Preference found = prefer(frame, result);
  heap_bytes_ += sizeof found + found.ending.word.text.size();
  preference_numbers_.set(number, u32(preferences_.size()));
  return preferences_.emplace_back(std::move(found));
}

// The most bytes that the values numbered `from` up to `to` take, whichever came before them.
u64 Completer::fresh_bytes(u32 owner, u32 child, u32 from, u32 to) {
  if (to > kMaxCompletionBytes) return kUnbounded;
  std::vector<u64>& kept = fresh_sums_[pair_key(owner, child)];
  if (kept.size() > to) return kept[to] - kept[from];
  SeenValues& seen = pushdown_.frames().seen();
  // Before any value, every frame that keeps some needs more.
  Frame first = pushdown_.frames().start(owner, 0);
  std::vector<u64> sums{0};
  for (u32 most = 0; sums.size() <= to; sums.push_back(sums.back() + most)) {
    Ending best{{.bytes = kUnbounded}};
    for (u32 leaf : program_.alternatives(child)) {
      if (!program_.is_live(leaf)) continue;
      std::optional<Ending> ending =
          ending_of(pushdown_.enter(leaf, seen.exclusion_for(owner, first.seen), 0), first, 0);
      if (ending && ending->word.bytes < best.word.bytes) best = std::move(*ending);
    }
    most = std::max(most, best.word.bytes);
    first.seen = seen.with_result(first.seen, best.result);
  }
  heap_bytes_ += 96 + bytes_of(sums);
  kept = std::move(sums);
  return kept[to] - kept[from];
}

// After an item of a repeat that stays in its state, all the items that are still due are alike.
std::optional<Completer::Rest> Completer::skip_items(const Frame& frame) {
  if (program_.kind(frame.node) != NodeKind::kRepeat || phase_of(frame) != kAfterItem || !frame.progress)
    return std::nullopt;
  const RepeatNode& repeat = program_.repeat(frame.node);
  const auto& edges = repeat.edges[operand_of(frame)];
  u64 due = repeat.count.after(frame.progress).min;
  if (due <= (repeat.distinct ? kFewValues : 0) || edges.size() != 1 || edges[0].target != operand_of(frame))
    return std::nullopt;
  u64 items = repeat.distinct ? fresh_bytes(frame.node, edges[0].child, frame.progress, repeat.count.min)
                              : due * costs_[edges[0].child];
  return Rest{saturating_add(saturate(items), saturate(repeat.separator == kNone ? 0 : due * costs_[repeat.separator])),
              repeat.distinct};
}

// After a value of an object that needs many more keys, none that the completer takes costs more than an unnamed one.
std::optional<Completer::Rest> Completer::skip_keys(const Frame& frame) {
  if (program_.kind(frame.node) != NodeKind::kObject || phase_of(frame) != kValue) return std::nullopt;
  const ObjectNode& object = program_.object(frame.node);
  const ObjectKeys& keys = object.keys;
  if (keys.count.min <= kFewValues || object.scarce || keys.all_marks || !keys.formula.empty()) return std::nullopt;
  auto usable = std::ranges::find(keys.others, true, &ObjectKeys::Other::usable);
  if (usable == keys.others.end()) return std::nullopt;
  KeyProgress progress;
  pushdown_.frames().load_progress(frame.progress, progress);
  std::span<const u32> children = program_.children(frame.node);
  const std::vector<u32>& costs = member_costs(frame.node);
  u64 total = costs_[children[ObjectNode::kClose]];
  u32 certain = progress.count, other = u32(usable - keys.others.begin());
  for (u32 member = 0; member < costs.size(); member++) {
    if (keys.is_missing(progress, member)) total += costs[member], certain = saturating_add(certain, 1);
  }
  u64 due = keys.count.after(certain).min;
  if (due <= kFewValues) return std::nullopt;
  for (u32 slot : {u32(ObjectNode::kComma), u32(ObjectNode::kColon), object.other_value(other)})
    total += saturate(due * costs_[children[slot]]);
  return Rest{saturate(total + fresh_bytes(frame.node, children[object.other_key(other)], certain, keys.count.min)),
              true};
}

bool Completer::depends_on_value(Frame frame) {
  if (!pushdown_.frames().needs_fresh_values(frame)) return false;
  if (program_.kind(frame.node) == NodeKind::kRepeat) return !skip_items(frame);
  KeyProgress after;
  pushdown_.frames().load_progress(frame.progress, after);
  program_.object(frame.node).keys.add_other(after, operand_of(frame));
  return !skip_keys({frame.node, kValue, pushdown_.frames().intern_progress(after)});
}

Completer::Rest Completer::rest_of(Frame frame, u32 result) {
  if (!are_costs_final_) return follow_through(frame, result);
  u32 number = resumption(frame, result);
  if (const u32* known = rests_.find(number)) return {*known};
  Rest rest = follow_through(frame, result);
  if (!rest.is_bounded) rests_.set(number, rest.bytes);
  return rest;
}

Completer::Rest Completer::follow_through(Frame frame, u32 result) {
  u64 total = 0;
  for (u32 steps = 0; total <= kMaxCompletionBytes && steps <= kMaxCompletionBytes; steps++) {
    if (frame.node == kNone) return {};
    std::optional<Rest> skipped = skip_items(frame);
    if (!skipped) skipped = skip_keys(frame);
    Preference step = skipped                                  ? Preference{.cost = skipped->bytes}
                      : are_costs_final_ && steps < kFewValues ? preference(frame, result)
                                                               : prefer(frame, result);
    total += step.cost;
    if (!step.move || step.move->is_last) {
      return {total <= kMaxCompletionBytes ? u32(total) : kUnbounded, skipped && skipped->is_bounded};
    }
    frame = step.move->next;
    result = step.ending.result;
  }
  return {kUnbounded};
}

// The rest of the frame, and of those that it waits in.
Completer::Rest Completer::rest_from(const Frame& frame, u32 result) {
  Rest own = rest_of(frame, result), outer = way_out(frame.parent).rest;
  return {saturating_add(own.bytes, outer.bytes), own.is_bounded || outer.is_bounded};
}

Completer::WayOut Completer::way_out(u32 context) {
  ways_out_.resize(pushdown_.context_count());
  ways_out_[Pushdown::kRootContext] = {{}, Pushdown::kRootFrame};
  if (ways_out_[context].frame != kNone) return ways_out_[context];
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
      Rest rest = rest_from(pushdown_.frame(id), kNone);
      if (ways_out_[top].frame == kNone || rest.bytes < ways_out_[top].rest.bytes) ways_out_[top] = {rest, id};
    }
  }
  return ways_out_[context];
}

std::optional<Completion> Completer::complete(std::span<const Thread> threads, size_t wanted_bytes) {
  Rest shortest{kUnbounded};
  Ending ending;
  u32 waiting = kNone, leaf = kNone;
  for (const Thread& thread : threads) {
    // Without a guard, the leaf ends alike for all its frames.
    WayOut best = thread.guard ? WayOut{} : way_out(thread.context);
    for (u32 id : pushdown_.context(thread.context)) {
      if (!thread.guard && id != best.frame) continue;
      Frame frame = pushdown_.frame(id);
      std::optional<Ending> own = ending_of(thread, frame, wanted_bytes);
      if (!own) continue;
      Rest rest = thread.guard ? rest_from(frame, own->result) : best.rest;
      rest.bytes = saturating_add(rest.bytes, own->word.bytes);
      if (rest.bytes < shortest.bytes) shortest = rest, ending = std::move(*own), waiting = id, leaf = thread.node;
    }
  }
  if (shortest.bytes == kUnbounded) return std::nullopt;

  Completion found{std::move(ending.word.text), shortest.bytes, shortest.is_bounded};
  if (const TokenLeaf* token = program_.token_leaf(leaf); token && !std::exchange(found.text, {}).empty())
    return found.token = token->example(), found;
  wanted_bytes = std::min<size_t>(wanted_bytes, shortest.bytes);
  if (found.text.size() >= wanted_bytes) return found;
  const Tail* tail = tail_of(waiting, ending.result, leaf, wanted_bytes - found.text.size());
  if (!tail) return std::nullopt;
  found.text += tail->text;
  if (found.text.empty()) found.token = tail->token;
  return found;
}

const Completer::Tail* Completer::tail_of(u32 waiting, u32 result, u32 leaf, size_t wanted_bytes) {
  u32 number = tail_numbers_.intern(std::array{waiting, result, program_.barrier(leaf)});
  tails_.resize(tail_numbers_.size());
  if (tails_[number].is_whole || tails_[number].text.size() >= wanted_bytes) return &tails_[number];
  Tail tail;
  std::vector<Frame> stack{pushdown_.frame(waiting)};
  u32 outer = stack[0].parent;
  for (u32 steps = 0; !tail.is_whole && tail.text.size() < wanted_bytes; steps++) {
    if (stack.empty()) {
      if ((tail.is_whole = outer == Pushdown::kRootContext)) break;
      stack.push_back(pushdown_.frame(way_out(outer).frame));
      outer = stack[0].parent;
    }
    const Preference& step = preference(stack.back(), result);
    if (step.cost == kUnbounded || steps > kMaxCompletionBytes) return nullptr;
    stack.pop_back();
    result = step.ending.result;
    if (!step.move) continue;
    if (!step.move->is_last) stack.push_back(step.move->next);
    // A junction costs as much as its dearest way, and the text takes the one that its barrier leaves.
    u32 child = kNone;
    program_.for_each_option(step.move->child, program_.barrier(leaf), [&](u32 option) {
      if (child == kNone || costs_[option] < costs_[child]) child = option;
    });
    if (program_.token_leaf(child)) {
      tail.token = program_.token_leaf(child)->example(), tail.is_whole = true;
    } else if (!step.move->guard && program_.kind(child) > NodeKind::kWords) {
      stack.push_back(pushdown_.frames().start(child, 0));
    } else if (const std::string& word = step.move->guard ? step.ending.word.text : leaf_texts_[child]; !word.empty()) {
      tail.text += word, leaf = child;
    }
  }
  // Each place in a long completion would keep all of the rest.
  if (tail.text.size() > kLongestKeptTail) return &(long_tail_ = std::move(tail));
  heap_bytes_ += tail.text.size();
  return &(tails_[number] = std::move(tail));
}

}  // namespace maskwire
