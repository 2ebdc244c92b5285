#include "mask_service/engine/budget/completer.h"

#include <utility>

#include "native/meter.h"

namespace maskwire {
namespace {

// Each pass settles one more level of mutual recursion.
constexpr int kMaxPasses = 256;
constexpr size_t kLongestKeptTail = 256;

// Endings of equal cost are ranked by this much of their text.
constexpr size_t kComparedBytes = 256;

u64 hash_of(std::string_view text) {
  u64 hash = 0;
  for (u8 byte : text) hash = mix(hash + byte);
  return hash;
}

}  // namespace

Completer::Rest Completer::Rest::then(const Rest& next) const {
  u64 both =
      !fingerprint || !next.fingerprint ? fingerprint | next.fingerprint : mix(fingerprint + mix(next.fingerprint));
  return {saturating_add(cost, next.cost), both, is_estimate || next.is_estimate};
}

Completer::Completer(Pushdown& pushdown, TokenCounter& counter, const Alphabet& alphabet)
    : pushdown_(pushdown),
      program_(pushdown.program()),
      counter_(counter),
      words_(program_, counter, alphabet),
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
      return ending->word.cost;
    }
    case NodeKind::kChoice:
      return costs_[std::ranges::min(program_.children(node), {}, [&](u32 child) { return costs_[child]; })];
    case NodeKind::kJunction:
      return costs_[std::ranges::max(program_.children(node), {}, [&](u32 child) { return costs_[child]; })];
    default:
      return rest_of(pushdown_.frames().start(node, 0), kNone).cost;
  }
}

const std::vector<u32>& Completer::member_costs(u32 object) {
  if (auto known = member_costs_.find(object); known != member_costs_.end()) return known->second;
  const ObjectKeys& keys = program_.object(object).keys;
  std::span<const u32> children = program_.children(object);
  u64 glue = u64(costs_[children[ObjectNode::kComma]]) + costs_[children[ObjectNode::kColon]];
  spend(3 * keys.spellings.items.size());
  std::vector<u32> costs(keys.members.size(), kUnbounded);
  for (u32 i = 0; i < keys.spellings.items.size(); i++) {
    u32 member = keys.member_of_spelling[i];
    u64 cost = glue + counter_.tokens_in(object, i, 0) + costs_[children[ObjectNode::member_value(member)]];
    costs[member] = std::min(costs[member], saturate(cost));
  }
  for (u32 member = 0; member < costs.size(); member++) {
    if (keys.members[member].role == ObjectKeys::Role::kValueClass)
      costs[member] = costs_[children[ObjectNode::member_value(member)]];
  }
  heap_bytes_ += are_costs_final_ ? 96 + bytes_of(costs) : 0;
  return member_costs_[object] = std::move(costs);
}

// Ranks what a key leaves to be done. A missing mark weighs more than any cost.
u64 Completer::score_keys(const ObjectKeys& keys, const KeyProgress& after, std::span<const u32> member_costs) const {
  return 1 + keys.formula_cost(after, member_costs) + (u64{1} << 40) * std::popcount(keys.all_marks & ~after.marks);
}

// Of the words or keys that the configuration may still become, and for whose index `is_wanted` is true.
template <class Filter>
std::optional<Word> Completer::cheapest_word(const Config& config, Filter is_wanted) {
  const std::vector<std::string_view>& words = program_.words(config.node).items;
  std::tuple<u32, size_t, u32> best{kUnbounded, 0, 0};
  spend(config.range().end - config.range().begin);
  for (u32 i = config.range().begin; i < config.range().end; i++) {
    if (is_wanted(i)) best = std::min(best, {counter_.tokens_in(config.node, i, config.count), words[i].size(), i});
  }
  auto [cost, size, index] = best;
  return cost == kUnbounded ? std::nullopt : std::optional(Word{std::string(words[index].substr(config.count)), cost});
}

// Picks the first required member that may come, or else the optional one that leaves least to do.
std::optional<Completer::Ending> Completer::ending_of_key(const Config& config, const Frame& frame) {
  if (frame.node != config.node) return std::nullopt;
  const ObjectKeys& keys = program_.object(config.node).keys;
  const std::vector<u32>& costs = member_costs(config.node);
  KeyProgress after;
  std::pair<u64, u32> best{UINT64_MAX, kNone};
  for (bool is_required : {true, false}) {
    spend(config.range().end - config.range().begin);
    for (u32 i = config.range().begin; i < config.range().end; i++) {
      u32 member = keys.member_of_spelling[i];
      if ((keys.members[member].role == ObjectKeys::Role::kRequired) != is_required ||
          !pushdown_.allows(config, i, i + 1))
        continue;
      if (!is_required) {
        spend(4 + keys.formula.size());
        pushdown_.frames().load_progress(frame.progress, after);
        keys.add_member(after, member);
      }
      best = std::min(best, {is_required ? 0 : costs[member] + score_keys(keys, after, costs), member});
    }
    if (best.second != kNone) break;
  }
  std::optional<Word> word = cheapest_word(config, [&](u32 i) { return keys.member_of_spelling[i] == best.second; });
  return word ? std::optional(Ending{std::move(*word), best.second, best.first}) : std::nullopt;
}

// `frame` is the one that waits for the configuration.
std::optional<Completer::Ending> Completer::ending_of(const Config& config, const Frame& frame, size_t wanted_bytes) {
  if (program_.kind(config.node) == NodeKind::kObject) return ending_of_key(config, frame);
  if (program_.token_leaf(config.node)) {
    std::string unread(TokenLeaf::kWord.substr(config.count));
    return Ending{{unread, u32(unread.size())}};
  }
  if (!pushdown_.is_lexeme(config)) {
    std::optional<Word> word = cheapest_word(config, [](u32) { return true; });
    return word ? std::optional(Ending{std::move(*word)}) : std::nullopt;
  }
  SeenValues& seen = pushdown_.frames().seen();
  const Exclusion* exclusion = config.guard ? &seen.exclusion(config.guard) : nullptr;
  GuardedPlace place{config.node, kNone, config.position, pushdown_.window(config)};
  if (exclusion) place.owner = exclusion->node, place.cursor = pushdown_.cursor(config);
  bool is_kept = exclusion && pushdown_.frames().needs_fresh_values(frame);
  std::optional<Word> word = words_.cheapest(place, exclusion, is_kept ? kMaxCompletionBytes : wanted_bytes);
  if (!word) return std::nullopt;
  if (!is_kept) return Ending{std::move(*word)};
  // Decoding drops the quotes.
  const Lexeme& lexeme = *program_.lexeme(config.node).lexeme;
  u32 result = SeenValues::result_of(seen.append(config.guard, lexeme, config.text, word->text), lexeme);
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
      spend(10);
      if (!program_.is_live(child)) continue;
      Preference step{move, {}, costs_[child]};
      step.move->child = child;
      if (move.guard) {
        std::optional<Ending> ending = ending_of(pushdown_.enter(child, move.guard, 0), move.next, kMaxCompletionBytes);
        if (!ending) continue;
        step.cost = ending->word.cost;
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
  spend(5);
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

const Completer::FreshValues& Completer::fresh_values(u32 owner, u32 child, u32 count) {
  FreshValues& fresh = fresh_values_[pair_key(owner, child)];
  SeenValues& seen = pushdown_.frames().seen();
  // Before its first value, every frame that keeps values needs more.
  Frame first = pushdown_.frames().start(owner, 0);
  for (std::vector<u64>& sums = fresh.cost_sums; sums.size() <= count; heap_bytes_ += 16) {
    Ending best{{.cost = kUnbounded}};
    for (u32 leaf : program_.alternatives(child)) {
      if (!program_.is_live(leaf)) continue;
      std::optional<Ending> ending =
          ending_of(pushdown_.enter(leaf, seen.exclusion_for(owner, fresh.values), 0), first, 0);
      if (ending && ending->word.cost < best.word.cost) best = std::move(*ending);
    }
    fresh.values = seen.with_result(fresh.values, best.result);
    u64 last = sums.size() > 1 ? sums.back() - sums[sums.size() - 2] : 0;
    sums.push_back(sums.back() + std::max<u64>(last, best.word.cost));
  }
  return fresh;
}

// The most that the values numbered `from` up to `to` cost, whichever came before them.
u64 Completer::fresh_cost(u32 owner, u32 child, u32 from, u32 to) {
  if (to > kMaxCompletionBytes) return kUnbounded;
  const std::vector<u64>& sums = fresh_values(owner, child, to).cost_sums;
  return sums[to] - sums[from];
}

// A lexeme prefers its values in one fixed order, and a completion takes the first that is still free. So where at most
// n values are needed in all, it takes none but the first n of each lexeme.
std::optional<SetId> Completer::candidate_values(const Frame& frame) {
  if (!pushdown_.frames().needs_fresh_values(frame)) return std::nullopt;
  bool is_repeat = program_.kind(frame.node) == NodeKind::kRepeat;
  u32 least = is_repeat ? program_.repeat(frame.node).count.min : program_.object(frame.node).keys.count.min;
  ValueSets& sets = pushdown_.frames().seen().sets();
  // While far more are due, the completion is an estimate, which has no plan to share.
  if (sets.size(frame.seen) >= least || least - sets.size(frame.seen) > 2 * kFewValues) return std::nullopt;
  if (const u32* known = candidates_.find(frame.node)) return SetId(*known);
  // One more may be in progress, and each state of a repeat or mark of an object may ask for another.
  u64 most = u64(least) + 1 + (is_repeat ? program_.repeat(frame.node).edges.size() : ObjectKeys::kMaxMarks);
  if (most > kMaxCompletionBytes) return std::nullopt;
  SetId all = SetId::kEmpty;
  for (u32 leaf : program_.value_leaves(frame.node))
    all = sets.union_of(all, fresh_values(frame.node, leaf, u32(most)).values);
  return SetId(candidates_.set(frame.node, u32(all)));
}

// The rest of a repeat in closed form, where it stays in one state, so that all the items still due are alike.
std::optional<Completer::Rest> Completer::sum_items(const Frame& frame) {
  if (program_.kind(frame.node) != NodeKind::kRepeat || phase_of(frame) != kAfterItem || !frame.progress)
    return std::nullopt;
  const RepeatNode& repeat = program_.repeat(frame.node);
  const auto& edges = repeat.edges[operand_of(frame)];
  u64 due = repeat.count.after(frame.progress).min;
  if (due <= (repeat.distinct ? kFewValues : 0) || edges.size() != 1 || edges[0].target != operand_of(frame))
    return std::nullopt;
  u64 items = repeat.distinct ? fresh_cost(frame.node, edges[0].child, frame.progress, repeat.count.min)
                              : due * costs_[edges[0].child];
  return Rest{saturating_add(saturate(items), saturate(repeat.separator == kNone ? 0 : due * costs_[repeat.separator])),
              mix(pair_key(frame.node, u32(due))), repeat.distinct};
}

// The rest of an object in closed form: its missing required members, the cheapest members that satisfy its formula or
// its least count, and any large number of unnamed keys.
std::optional<Completer::Rest> Completer::sum_keys(const Frame& frame) {
  if (program_.kind(frame.node) != NodeKind::kObject || phase_of(frame) != kValue) return std::nullopt;
  const ObjectNode& object = program_.object(frame.node);
  const ObjectKeys& keys = object.keys;
  // In a fixed order, taking one member may rule a cheaper one out, and so may a bound on their count.
  if (keys.all_marks || (!keys.formula.empty() && (keys.ordered || !keys.count.is_free()))) return std::nullopt;
  KeyProgress progress;
  pushdown_.frames().load_progress(frame.progress, progress);
  std::span<const u32> children = program_.children(frame.node);
  const std::vector<u32>& costs = member_costs(frame.node);
  u64 total = u64(costs_[children[ObjectNode::kClose]]) + keys.formula_cost(progress, costs);
  u64 fingerprint = frame.node, open = 0, unordered = 0;
  u32 certain = progress.count;
  std::vector<std::pair<u32, u32>> optional;  // A cost and a member.
  spend(10 + costs.size() / 2 + keys.formula.size());
  for (u32 member = progress.cursor; member < costs.size(); member++) {
    if (keys.is_missing(progress, member)) {
      total += costs[member], fingerprint += mix(member + 1), certain = saturating_add(certain, 1);
      unordered += member >= std::max(keys.ordered, keys.gated);
    } else if (keys.is_open(progress, member) && !keys.ordered) {
      open++;
      if (progress.count < keys.count.min) optional.emplace_back(costs[member], member);
      if (keys.members[member].role != ObjectKeys::Role::kOptional) fingerprint += mix(~u64(member));
    }
  }
  u64 due = keys.count.after(certain).min;
  if (due <= optional.size()) {
    spend(optional.size());
    std::ranges::nth_element(optional, optional.begin() + due);
    for (auto [cost, member] : std::span(optional).first(due)) total += cost, fingerprint += mix(member + 1);
    return Rest{saturate(total), mix(fingerprint), (unordered + open) * (unordered + due) > kFewKeyOrders};
  }
  // No key that the completer takes costs more than an unnamed one.
  auto usable = std::ranges::find(keys.others, true, &ObjectKeys::Other::usable);
  if (due <= kFewValues || usable == keys.others.end()) return std::nullopt;
  u32 other = u32(usable - keys.others.begin());
  for (u32 slot : {u32(ObjectNode::kComma), u32(ObjectNode::kColon), object.other_value(other)})
    total += saturate(due * costs_[children[slot]]);
  total += fresh_cost(frame.node, children[object.other_key(other)], certain, keys.count.min);
  return total < kUnbounded ? std::optional(Rest{u32(total), mix(fingerprint + due), true}) : std::nullopt;
}

bool Completer::depends_on_value(Frame frame) {
  if (!pushdown_.frames().needs_fresh_values(frame)) return false;
  if (program_.kind(frame.node) == NodeKind::kRepeat) return !sum_items(frame);
  KeyProgress after;
  pushdown_.frames().load_progress(frame.progress, after);
  program_.object(frame.node).keys.add_other(after, operand_of(frame));
  return !sum_keys({frame.node, kValue, pushdown_.frames().intern_progress(after)}).value_or(Rest{}).is_estimate;
}

// Follows the preferred moves until the frame ends or the rest is known, and then notes the rest of each frame passed.
Completer::Rest Completer::rest_of(Frame frame, u32 result) {
  std::vector<std::pair<u32, Rest>> moves;  // Each resumption, and its own move.
  Rest rest;
  for (bool goes_on = frame.node != kNone; goes_on;) {
    u32 number = are_costs_final_ ? resumption(frame, result) : kNone;
    if (number < rests_.size() && rests_[number]) {
      rest = *rests_[number];
      break;
    }
    std::optional<Rest> sum = sum_items(frame);
    if (sum || (sum = sum_keys(frame))) {
      moves.emplace_back(number, *sum);
      break;
    }
    if (moves.size() > kMaxCompletionBytes)
      throw Error(Error::Kind::kTooLarge, "the guide's shortest text is too long for max_tokens");
    Preference step = prefer(frame, result);
    moves.emplace_back(number,
                       Rest{step.cost, step.move ? mix(step.move->child + 1) + hash_of(step.ending.word.text) : 0});
    if ((goes_on = step.move && !step.move->is_last)) frame = step.move->next, result = step.ending.result;
  }
  rests_.resize(resumptions_.size());
  for (size_t i = moves.size(); i--;) {
    rest = moves[i].second.then(rest);
    if (rest.cost > kMaxCompletionBytes) rest.cost = kUnbounded;
    if (are_costs_final_) rests_[moves[i].first] = rest;
  }
  return rest;
}

Completer::WayOut Completer::way_out(u32 stack) {
  ways_out_.resize(pushdown_.stack_count());
  ways_out_[Pushdown::kRootStack] = {{}, Pushdown::kRootFrame};
  if (ways_out_[stack].frame != kNone) return ways_out_[stack];
  // The stack has no fixed depth, so this does not recurse.
  for (std::vector<u32> pending{stack}; ways_out_[stack].frame == kNone;) {
    u32 top = pending.back();
    size_t waiting = pending.size();
    for (u32 id : pushdown_.top_frames(top)) {
      if (u32 parent = pushdown_.frame(id).parent; ways_out_[parent].frame == kNone) pending.push_back(parent);
    }
    if (pending.size() > waiting) continue;
    pending.pop_back();
    if (ways_out_[top].frame != kNone) continue;
    for (u32 id : pushdown_.top_frames(top)) {
      Rest rest = rest_with_stack(pushdown_.frame(id), kNone);
      if (ways_out_[top].frame == kNone || rest < ways_out_[top].rest) ways_out_[top] = {rest, id};
    }
  }
  return ways_out_[stack];
}

std::optional<Completion> Completer::complete(std::span<const Config> configs, size_t wanted_bytes) {
  spend(30);
  Rest cheapest{kUnbounded};
  Ending ending;
  bool may_tie = configs.size() > 1 || pushdown_.top_frames(configs[0].stack).size() > 1;
  auto rank = [&](const Rest& rest, const Ending& own, u32 leaf) {
    return std::tuple(rest.cost, std::string_view(own.word.text).substr(0, kComparedBytes), rest,
                      program_.barrier(leaf), program_.token_leaf(leaf) ? leaf : 0);
  };
  u32 waiting = kNone, leaf = kNone;
  for (const Config& config : configs) {
    // Without a guard, the leaf ends alike for all its frames.
    WayOut best = config.guard ? WayOut{} : way_out(config.stack);
    for (u32 id : pushdown_.top_frames(config.stack)) {
      if (!config.guard && id != best.frame) continue;
      Frame frame = pushdown_.frame(id);
      std::optional<Ending> own = ending_of(config, frame, std::max(wanted_bytes, may_tie ? kComparedBytes : 0));
      spend(10);
      if (!own) continue;
      Rest rest = Rest{own->word.cost}.then(config.guard ? rest_with_stack(frame, own->result) : best.rest);
      if (leaf == kNone || rank(rest, *own, config.node) < rank(cheapest, ending, leaf))
        cheapest = rest, ending = std::move(*own), waiting = id, leaf = config.node;
    }
  }
  if (cheapest.cost == kUnbounded) return std::nullopt;

  Completion found{std::move(ending.word.text), cheapest.cost, cheapest.is_estimate};
  if (const TokenLeaf* token = program_.token_leaf(leaf); token && !std::exchange(found.text, {}).empty())
    return found.token = token->example(), found;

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
      if ((tail.is_whole = outer == Pushdown::kRootStack)) break;
      stack.push_back(pushdown_.frame(way_out(outer).frame));
      outer = stack[0].parent;
    }
    const Preference& step = preference(stack.back(), result);
    if (step.cost == kUnbounded || steps > kMaxCompletionBytes) return nullptr;
    stack.pop_back();
    result = step.ending.result;
    if (!step.move) continue;
    if (!step.move->is_last) stack.push_back(step.move->next);
    spend(10 + step.cost / 4);
    // A junction costs as much as its most costly way, and the text takes the one that its barrier leaves.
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
