#include "mask_service/engine/budget/token_budget.h"

#include "mask_service/engine/guide.h"
#include "mask_service/engine/parser/item_search.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// A completion can make the current item of an array of containers new, but not the items after it.
void refuse_due_items(const Program& program) {
  for (u32 node = 0; program.compares_items() && node < program.size(); node++) {
    if (program.kind(node) != NodeKind::kRepeat || !program.repeat(node).compares_items) continue;
    if (program.repeat(node).count.min > 1 || std::ranges::count(program.repeat(node).accepting, 0)) {
      throw Error(Error::Kind::kGuide,
                  "max_tokens cannot be kept where `uniqueItems` over arrays or objects stands beside `contains` or a "
                  "`minItems` above 1");
    }
  }
}

bool has_guard(std::span<const Config> configs) {
  return std::ranges::any_of(configs, [](const Config& config) { return bool(config.guard); });
}

}  // namespace

TokenBudget::TokenBudget(States& states)
    : states_(states),
      vocabulary_(states.engine().vocabulary()),
      pushdown_(states.pushdown_),
      program_(pushdown_.program()),
      counter_(states.engine().indices(), program_),
      completer_(pushdown_, counter_, vocabulary_.alphabet()),
      ceilings_(pushdown_, completer_, vocabulary_),
      uses_bounds_(states.uses(FastPath::kBudgetBounds) && counter_.spells_every_character()) {
  refuse_due_items(program_);
  states.masks_.set_cost_bounds(ceilings_.for_summaries());
  for (u32 node = 0; node < program_.size(); node++) {
    if (program_.kind(node) != NodeKind::kLexeme || !program_.lexeme(node).length.min) continue;
    lengths_bytes_ += program_.lexeme(node).lexeme->automaton().lengths().bytes();
  }
}

size_t TokenBudget::bytes() const {
  return counter_.bytes() + completer_.bytes() + ceilings_.bytes() + bytes_of(plans_) + intersections_.bytes() +
         mask_numbers_.bytes() + bytes_of(masks_) + partition_numbers_.bytes() + profiles_held_.bytes() +
         partition_bytes_ + bytes_of(last_long_.listed) + lengths_bytes_;
}

u32 TokenBudget::headroom(u32 state, const MaskLayout& layout, std::span<const u32> risky) {
  if (!uses_bounds_) return kUnbounded;
  // The token itself, the completion, and EOS.
  u32 most = saturating_add(ceilings_.of_mask(layout), 2), cap = saturating_add(most, kSpareTokens);
  // The ceiling does not know that an item must be new.
  for (size_t i = 0; i < risky.size() && most != kUnbounded; i++) {
    u32 needed = tokens_needed(states_.step(state, risky[i]), cap);
    most = needed > cap ? kUnbounded : std::max(most, needed + 1);
  }
  return most;
}

// The reference lasts until the next call.
TokenBudget::Plan& TokenBudget::plan(u32 state) {
  if (state >= plans_.size()) plans_.resize(states_.info_.size());
  return plans_[state];
}

std::optional<Completion> TokenBudget::completion(u32 state, size_t wanted_bytes) {
  std::vector<Config>& configs = states_.load(state);
  auto is_at_risk = [&](const Config& config) { return pushdown_.item_search().is_at_risk(config); };
  if (!program_.compares_items() || std::ranges::none_of(configs, is_at_risk))
    return completer_.complete(configs, wanted_bytes);
  if (std::optional<Completion> plain = completer_.complete(configs, kMaxCompletionBytes)) {
    std::vector<Config> after = configs;
    pushdown_.read(after, plain->text, false);
    if (pushdown_.expand(after, states_.ready_)) return plain;
  }
  // The plain completion repeats an item. If every configuration is at risk, the text leads only to safety, and the
  // state there is asked again.
  std::vector<Config> safe;
  std::ranges::copy_if(configs, std::back_inserter(safe), std::not_fn(is_at_risk));
  if (!safe.empty()) return completer_.complete(safe, wanted_bytes);
  std::optional<Completion> shortest;
  for (const Config& config : configs) {
    std::optional<std::string> text = pushdown_.item_search().way_to_safety(config);
    if (text && (!shortest || std::pair(text->size(), *text) < std::pair(shortest->text.size(), shortest->text)))
      shortest = Completion{std::move(*text), kUnbounded, false};
  }
  return shortest;
}

u32 TokenBudget::cost_of(u32 state) {
  if (plan(state).cost != kUnknown) return plan(state).cost;
  std::optional<Completion> found = completion(state, 0);
  return plan(state).cost = found ? found->cost : kUnbounded;
}

// Sets `next`, or `needed` if the plan goes no further.
void TokenBudget::plan_first_token(u32 state) {
  // Most tokens are shorter than this, and the text takes time by the byte.
  constexpr size_t kFirstBytes = 16;
  if (states_.is_complete(state)) return void(plan(state).needed = 1);
  const Trie& trie = vocabulary_.trie(states_.is_first(state));
  std::optional<Completion> found = completion(state, kFirstBytes);
  if (found && found->is_estimate) {
    bool is_spelled = counter_.spells_every_character() ||
                      counter_.spells(completion(state, kMaxCompletionBytes).value_or(*found).text);
    // EOS, and perhaps a first token that is nothing but its dropped space.
    return void(plan(state).needed = is_spelled ? found->cost + 1 + states_.is_first(state) : kUnbounded);
  }
  if (found && found->text.size() >= kFirstBytes && trie.goes_past(found->text))
    found = completion(state, vocabulary_.longest_token_bytes());
  std::vector<u32> tokens;
  if (found) found->token == kNone ? counter_.prefixes(trie, found->text, tokens) : tokens.push_back(found->token);
  u32 best = kNone;
  for (u32 token : tokens) {
    u32 next = simplified(states_.step_by_bytes(state, token));
    if (next != kNone && (best == kNone || cost_of(next) < cost_of(best))) best = next;
    if (best != kNone && (cost_of(best) < found->cost || found->cost == kUnbounded)) break;
  }
  best == kNone ? plan(state).needed = kUnbounded : plan(state).next = best;
}

u32 TokenBudget::tokens_needed(u32 state, u32 cap) {
  if ((state = simplified(state)) == kNone) return kUnbounded;
  std::vector<u32> path;
  while (plan(state).needed == kUnknown) {
    spend(2);
    if (plan(state).next == kUnknown) {
      plan_first_token(state);
    } else if (path.size() >= std::min(cap, kMaxCompletionBytes)) {
      return saturating_add(cap, 1);
    } else {
      path.push_back(std::exchange(state, plan(state).next));
    }
  }
  u32 needed = plan(state).needed;
  for (size_t i = path.size(); i--;) plan(path[i]).needed = needed = saturating_add(needed, 1);
  return needed;
}

u32 TokenBudget::bound_on_need(u32 state, u32 tokens_left) {
  if ((state = simplified(state)) == kNone) return 0;
  if (plan(state).needed != kUnknown) return plan(state).needed;
  // Each token of a plan lowers the cost, unless the plan has to steer an item away from a repeat.
  u32 bound = uses_bounds_ && !program_.compares_items() ? saturating_add(cost_of(state), 1) : kUnbounded;
  if (bound < tokens_left) return bound;
  u32 needed = tokens_needed(state, tokens_left);
  return needed > tokens_left ? kUnbounded : needed;
}

// Whether the text of a guarded lexeme is the start of one of the values.
bool TokenBudget::may_become(const Config& config, u32 owner, SetId values) {
  SeenValues& seen = pushdown_.frames().seen();
  // An escape takes at most six bytes for each that it stands for, and the last may be unfinished.
  if (seen.length(config.text) / 6 > seen.sets().longest_bytes(values) + 2) return false;
  const Exclusion& among = seen.exclusion(seen.exclusion_for(owner, values));
  ExclusionCursor cursor = among.start(pushdown_.lexeme(config));
  for (u8 byte : seen.spell(config.text)) cursor = among.step(pushdown_.lexeme(config), cursor, byte);
  return !cursor.has_diverged();
}

// Takes out of a frame what its completion will not meet. Returns false if the configuration must keep its guard.
bool TokenBudget::simplify(Frame& frame, const Config& config) {
  if (frame.node == kNone) return true;
  Frames& frames = pushdown_.frames();
  if (std::optional<SetId> candidates = completer_.candidate_values(frame)) {
    if (config.guard && may_become(config, frame.node, *candidates)) return false;
    u64 key = pair_key(u32(frame.seen), u32(*candidates));
    const u32* known = intersections_.find(key);
    frame.seen = SetId(
        known ? *known : intersections_.set(key, u32(frames.seen().sets().intersection(frame.seen, *candidates))));
    return true;
  }
  if (frames.needs_fresh_values(frame) || frames.awaits_value(frame)) return !config.guard;
  frame.seen = SetId::kEmpty;
  frames.forget_optional_members(frame);
  return true;
}

// The state without the earlier values and optional keys that its plan will not meet. Tokens that differ only in those
// then lead to one state, whose plan is worked out once.
u32 TokenBudget::simplified(u32 state) {
  if (state == kNone || !states_.uses(FastPath::kSharedPlans)) return state;
  if (plan(state).simplified != kUnknown) return plan(state).simplified;
  std::vector<Config>& configs = states_.load(state);
  bool changed = false;
  std::vector<u32> ids;
  for (Config& config : configs) {
    if (config.guard && (!pushdown_.is_lexeme(config) || !pushdown_.cursor(config).has_diverged())) continue;
    ids.assign(pushdown_.top_frames(config.stack).begin(), pushdown_.top_frames(config.stack).end());
    bool differs = bool(config.guard), may_differ = true;
    for (u32& id : ids) {
      spend(8);
      Frame before = pushdown_.frame(id), frame = before;
      if (!(may_differ = simplify(frame, config))) break;
      if (frame.seen != before.seen || frame.progress != before.progress)
        id = pushdown_.intern_frame(frame), differs = true;
    }
    if (!may_differ || !differs) continue;
    config.guard = {}, config.text = {}, config.stack = pushdown_.intern_stack(ids);
    changed = true;
  }
  u32 simple = changed ? states_.intern(configs, states_.is_first(state)) : state;
  plan(simple).simplified = simple;
  return plan(state).simplified = simple;
}

// Tokens that differ only in the value they leave to be remembered need as much as each other, unless the value is one
// that the completion would have used later. Such a token lies in the completion, or spells it with an escape.
std::vector<u32> TokenBudget::tokens_that_may_collide(u32 state, std::span<const MaskLayout::Part> wide_parts) {
  auto bears_on_completion = [&](const MaskLayout::Part& part) {
    if (!part.config.guard) return false;
    return std::ranges::any_of(pushdown_.top_frames(part.config.stack),
                               [&](u32 id) { return completer_.depends_on_value(pushdown_.frame(id)); });
  };
  if (std::ranges::none_of(wide_parts, bears_on_completion)) return {};
  std::vector<u32> tokens(vocabulary_.tokens_with_backslash().begin(), vocabulary_.tokens_with_backslash().end());
  const Trie& trie = vocabulary_.trie();
  std::string text = completion(state, kMaxCompletionBytes).value_or(Completion{}).text;
  spend(4 * text.size());
  for (size_t begin = 0; begin < text.size(); begin++) {
    u32 node = Trie::kRoot;
    for (size_t at = begin; at < text.size() && (node = trie.child(node, text[at])) != kNone; at++) {
      std::ranges::copy(trie.tokens_at(node), std::back_inserter(tokens));
    }
  }
  return tokens;
}

// Resets the counts that neither the next token nor the completion after it can take to their bound.
u32 TokenBudget::without_far_counts(u32 state) {
  if (program_.counts_tokens()) return state;
  state = states_.same_mask_state(state);
  std::vector<Config>& configs = states_.load(state);
  // Configurations that part ways in their counts may subsume each other.
  if (configs.size() > 1 || pushdown_.top_frames(configs[0].stack).size() > 1) return state;
  Frame frame = pushdown_.frame(pushdown_.top_frames(configs[0].stack)[0]);
  if (frame.node == kNone || program_.kind(frame.node) != NodeKind::kRepeat) return state;
  const RepeatNode& repeat = program_.repeat(frame.node);
  Window left = repeat.count.after(frame.progress);
  if (repeat.distinct || repeat.edges.size() > 1 || left.min > 0 ||
      !is_far_from_bound(left, vocabulary_.longest_token_bytes() + 2))
    return state;
  frame.progress = std::min(frame.progress, std::max(1u, repeat.count.min));
  std::vector<u32> frames{pushdown_.intern_frame(frame)};
  configs[0].stack = pushdown_.intern_stack(frames);
  return states_.intern(configs, states_.is_first(state));
}

// A state that allows all that this one does, and after which each token needs as much, so that they can share a
// partition. All the places in one JSON string have the same one, since no ending depends on a count that is past the
// least length, or on a text that `simplified` drops.
u32 TokenBudget::representative(u32 state) {
  if (program_.compares_items() || !states_.uses(FastPath::kTokenGroups)) return state;
  auto is_in_string = [&](const Config& config) {
    return pushdown_.is_json_string(config) && pushdown_.can_continue(config);
  };
  bool is_guarded = has_guard(states_.load(state));
  if (!std::ranges::all_of(states_.load(state), is_in_string)) return is_guarded ? state : without_far_counts(state);
  u32 simple = is_guarded ? simplified(state) : state;
  std::vector<Config>& configs = states_.load(simple);
  if (has_guard(configs)) return state;
  const LexemeNode& node = program_.lexeme(configs[0].node);
  if (configs.size() > 1 || configs[0].count <= node.length.min || node.token_limit != kUnbounded) return simple;
  configs[0].count = node.length.min;
  return states_.intern(configs, states_.is_first(state));
}

const Partition& TokenBudget::partition_of(u32 state) {
  if (const u32* known = partition_numbers_.find(state)) return partitions_[*known];
  if (state == last_long_state_) return last_long_;
  Partitioner partitioner(states_, state);
  Partition made = partitioner.partition(tokens_that_may_collide(state, partitioner.wide_parts()), false);
  if (made.listed.size() > Mask::kMaxListed) return last_long_state_ = state, last_long_ = std::move(made);
  // The index cache may evict a profile that lives on here.
  if (made.profile && !profiles_held_.find(made.profile->serial))
    profiles_held_.set(made.profile->serial, 0), partition_bytes_ += made.profile->bytes();
  partition_numbers_.set(state, u32(partitions_.size()));
  partition_bytes_ += sizeof made + bytes_of(made.listed) + bytes_of(made.next_by_group);
  return partitions_.emplace_back(std::move(made));
}

Mask& TokenBudget::mask(u32 state, u32 tokens_left) {
  if (const u32* known = mask_numbers_.find(pair_key(state, tokens_left))) return *masks_[*known];
  Mask& ordinary = states_.mask(state);
  u32 model = representative(state);
  const Partition& partition = partition_of(model);
  // After a comma, the token may have begun a value that must differ from those that `model` has forgotten.
  bool remembers = model != state && has_guard(states_.load(state));

  u32 most = 1;
  auto fits = [&](u32 next) {
    u32 needed = bound_on_need(next, tokens_left);
    most = std::max(most, saturating_add(needed, 1));
    return next != kNone && needed < tokens_left;
  };
  Mask narrowed;
  spend(partition.listed.size() / 2);
  u32 last = kNone;
  bool last_fits = false;
  for (auto [token, next] : partition.listed) {
    if (remembers && vocabulary_.text(token).find(',') != std::string_view::npos) next = states_.step(state, token);
    if (std::exchange(last, next) != next) last_fits = fits(next);
    (last_fits ? narrowed.added : narrowed.removed).push_back(token);
  }
  std::vector<u32> groups(words_for(u32(partition.next_by_group.size())));
  for (u32 group = 0; group < partition.next_by_group.size(); group++) {
    if (fits(partition.next_by_group[group])) set_bit(groups.data(), group);
  }
  states_.info_[state].headroom = std::min(states_.info_[state].headroom, most);
  if (tokens_left >= most) return ordinary;

  IndexCache& indices = states_.engine().indices();
  auto may_end = [&](u32 eos) { return tokens_left > 0 && states_.may_end_with(state, eos); };
  std::ranges::copy_if(vocabulary_.eos_ids(), std::back_inserter(narrowed.added), may_end);
  if (partition.profile) {
    auto inside = indices.tokens_of(vocabulary_.trie(states_.is_first(state)), *partition.profile, groups);
    narrowed.base = inside->base;
    std::ranges::copy_if(inside->added, std::back_inserter(narrowed.added),
                         [&](u32 token) { return !std::ranges::binary_search(narrowed.removed, token); });
    narrowed.seal();
  } else {
    narrowed = Mask::of(std::move(narrowed.added), vocabulary_.mask_words());
    narrowed.seal();
  }
  ordinary.seal();
  if (partition.profile || model != state) narrowed = indices.intersection(narrowed, ordinary), narrowed.seal();
  mask_numbers_.set(pair_key(state, tokens_left), u32(masks_.size()));
  return *masks_.emplace_back(narrowed.size() == ordinary.size() ? &ordinary
                                                                 : &states_.masks_.keep(std::move(narrowed)));
}

}  // namespace maskwire
