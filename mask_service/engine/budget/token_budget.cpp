#include "mask_service/engine/budget/token_budget.h"

#include "mask_service/engine/guide.h"
#include "mask_service/engine/parser/item_risks.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// A completion knows how to make the item in hand new, and not those after it.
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

bool has_guard(std::span<const Thread> threads) {
  return std::ranges::any_of(threads, [](const Thread& thread) { return bool(thread.guard); });
}

}  // namespace

TokenBudget::TokenBudget(States& states, const Vocabulary& vocabulary)
    : states_(states),
      vocabulary_(vocabulary),
      pushdown_(states.pushdown_),
      program_(pushdown_.program()),
      completer_(pushdown_, vocabulary.alphabet()),
      node_ceilings_(program_.size()),
      context_ceilings_{0} {
  refuse_due_items(program_);
  for (u32 node = 0; node < program_.size(); node++) {
    if (program_.kind(node) != NodeKind::kLexeme || !program_.lexeme(node).length.min) continue;
    lengths_bytes_ += program_.lexeme(node).lexeme->automaton().lengths().bytes();
  }
}

u32 TokenBudget::ceiling(const std::vector<MaskBuilder::Part>& parts) {
  u32 most = 0, longest_text = 0;
  for (const MaskBuilder::Part& part : parts)
    longest_text = std::max(longest_text, pushdown_.frames().seen().length(part.thread.text));
  for (const MaskBuilder::Part& part : parts) {
    most = std::max(most, saturating_add(leaf_ceiling(part, longest_text), context_ceiling(part.thread.context)));
  }
  return tokens_for(most);
}

// The token itself, EOS, and a first token that is nothing but its dropped space.
u32 TokenBudget::tokens_for(u32 bytes) { return saturating_add(bytes, 3); }

Summaries::Ceilings TokenBudget::ceilings() {
  return {[this](const Thread& thread) { return leaf_ceiling({.thread = thread}, 0); },
          [this](const Frame& frame) { return completer_.rest_bytes(frame); },
          [this](u32 context) { return completer_.stack_bytes(context); }};
}

// `longest_text` is that of any value in hand.
u32 TokenBudget::leaf_ceiling(const MaskBuilder::Part& part, u32 longest_text) {
  const Thread& thread = part.thread;
  // An object's own ceiling has room for its keys.
  if (program_.kind(thread.node) == NodeKind::kObject) return 0;
  if (!pushdown_.is_lexeme(thread)) return node_ceiling(thread.node);
  const Lexeme& lexeme = *program_.lexeme(thread.node).lexeme;
  if (!thread.guard) return longest_shortest_word(lexeme, pushdown_.window(thread), 0, {});
  const Exclusion& exclusion = pushdown_.frames().seen().exclusion(thread.guard);
  u32 in_token = part.follows_value ? vocabulary_.longest_token_bytes() : 0;
  u32 count = in_token + (part.follows_value ? exclusion.size() : exclusion.count(pushdown_.cursor(thread)));
  return longest_shortest_word(lexeme, pushdown_.window(thread), count, [&] {
    return std::max<size_t>(exclusion.longest_bytes(), in_token ? longest_text + in_token : 0);
  });
}

u32 TokenBudget::fresh_ceiling(u32 child, u64 excluded_count) {
  // The token in hand may add values too.
  u32 power = std::bit_width(excluded_count + vocabulary_.longest_token_bytes());
  if (power > 30) return kUnbounded;
  if (const u32* known = fresh_ceilings_.find(pair_key(child, power))) return *known;
  u32 most = 0;
  for (u32 leaf : program_.alternatives(child)) {
    if (program_.is_live(leaf)) most = std::max(most, longest_fresh_word(program_.lexeme(leaf), 1u << power));
  }
  return fresh_ceilings_.set(pair_key(child, power), most);
}

// The node's ceiling, and the bytes of the new values that may be due.
u32 TokenBudget::frame_ceiling(const Frame& frame) {
  if (!program_.keeps_values(frame.node)) {
    bool is_exact = program_.kind(frame.node) != NodeKind::kObject && !program_.compares_items();
    return is_exact ? completer_.rest_bytes(frame) : node_ceiling(frame.node);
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

// The most bytes that a completion spends on the rest of a node, from any place in it.
u32 TokenBudget::node_ceiling(u32 node) {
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

// Without the bytes of unnamed keys, which depend on the frame.
u32 TokenBudget::object_ceiling(u32 node) {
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

u32 TokenBudget::context_ceiling(u32 context) {
  // A context comes after those that its frames wait in.
  for (u32 next = u32(context_ceilings_.size()); next <= context; next++) {
    u32 most = 0;
    for (u32 id : pushdown_.context(next)) {
      spend(5);
      Frame frame = pushdown_.frame(id);
      if (frame.node != kNone)
        most = std::max(most, saturating_add(frame_ceiling(frame), context_ceilings_[frame.parent]));
    }
    context_ceilings_.push_back(most);
  }
  return context_ceilings_[context];
}

std::optional<Completion> TokenBudget::completion(u32 state, size_t wanted_bytes) {
  std::vector<Thread>& threads = states_.threads_;
  states_.load(state, threads);
  auto risks = [&](const Thread& thread) { return is_at_risk(pushdown_, thread); };
  if (!program_.compares_items() || std::ranges::none_of(threads, risks))
    return completer_.complete(threads, wanted_bytes);
  if (std::optional<Completion> plain = completer_.complete(threads, kMaxCompletionBytes)) {
    std::vector<Thread> after = threads;
    pushdown_.read(after, plain->text, false);
    if (pushdown_.expand(after, states_.ready_)) return plain;
  }
  // The plain completion repeats an item. The state after this text is asked again for its own.
  Thread first = threads[0];
  std::erase_if(threads, risks);
  if (!threads.empty()) return completer_.complete(threads, wanted_bytes);
  std::optional<std::string> text = way_to_safety(pushdown_, first);
  if (!text) return std::nullopt;
  return Completion{*text, u32(text->size()), false};
}

// A state that needs as many tokens, and lacks the values that no completion will meet. Each token in an unnamed key
// leads to a state of its own, and this makes them one again.
u32 TokenBudget::without_idle_values(u32 state) {
  std::vector<Thread>& threads = states_.threads_;
  states_.load(state, threads);
  bool changed = false;
  std::vector<u32> frames;
  for (Thread& thread : threads) {
    if (thread.guard && (!pushdown_.is_lexeme(thread) || !pushdown_.cursor(thread).has_diverged())) continue;
    frames.assign(pushdown_.context(thread.context).begin(), pushdown_.context(thread.context).end());
    bool has_values = bool(thread.guard), are_idle = true;
    for (u32 id : frames) {
      Frame frame = pushdown_.frame(id);
      has_values |= frame.seen != SetId::kEmpty;
      are_idle &= !pushdown_.frames().needs_fresh_values(frame) && !pushdown_.frames().awaits_value(frame);
    }
    if (!has_values || !are_idle) continue;
    for (u32& id : frames) {
      Frame frame = pushdown_.frame(id);
      frame.seen = SetId::kEmpty;
      id = pushdown_.intern_frame(frame);
    }
    thread.guard = {}, thread.text = {}, thread.context = pushdown_.intern_context(frames);
    changed = true;
  }
  return changed ? states_.intern(threads, states_.is_first(state)) : state;
}

u32 TokenBudget::tokens_needed(u32 state, u32 cap) {
  if (state < needed_.size() && needed_[state]) return needed_[state];
  const u32 asked = state;
  // Most tokens are shorter than this, and the text costs by the byte.
  constexpr size_t kFirstBytes = 16;
  std::vector<u32> path;
  u32 needed = kUnbounded;
  while (state != kNone && path.size() <= kMaxCompletionBytes) {
    state = without_idle_values(state);
    if (state < needed_.size() && needed_[state]) {
      needed = needed_[state];
      break;
    }
    if (states_.is_complete(state)) {
      needed = 1;
      break;
    }
    std::optional<Completion> found = completion(state, kFirstBytes);
    if (found && found->is_bounded) {
      // EOS, and a first token that is nothing but its dropped space.
      needed = found->bytes + 1 + states_.is_first(state);
      break;
    }
    if (path.size() >= cap || (found && found->bytes > u64(cap) * vocabulary_.longest_token_bytes())) return cap + 1;
    path.push_back(state);
    if (found && found->text.size() < found->bytes &&
        vocabulary_.trie(states_.is_first(state)).goes_past(found->text)) {
      found = completion(state, vocabulary_.longest_token_bytes());
    }
    if (found && found->token == kNone) found->token = states_.longest_token(state, found->text);
    state = found ? states_.step_by_bytes(state, found->token) : kNone;
  }
  needed_.resize(states_.info_.size());
  if (state != kNone) needed_[state] = needed;
  for (size_t i = path.size(); i--;) needed_[path[i]] = needed = saturating_add(needed, 1);
  return asked == kNone ? needed : needed_[asked] = needed;
}

// Tokens that differ only in the value they leave to be remembered need as much as each other, unless the value is one
// that the completion would have used later. Such a token lies in the completion, or spells it with an escape.
std::vector<u32> TokenBudget::tokens_that_may_collide(u32 state, std::span<const MaskBuilder::Part> wide_parts) {
  auto bears_on_completion = [&](const MaskBuilder::Part& part) {
    if (!part.thread.guard) return false;
    return std::ranges::any_of(pushdown_.context(part.thread.context),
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

// Neither the next token nor the completion after it can take such a count to its bound.
u32 TokenBudget::without_far_counts(u32 state) {
  if (program_.counts_tokens()) return state;
  state = states_.far_from_bounds(state);
  std::vector<Thread>& threads = states_.threads_;
  states_.load(state, threads);
  // Threads that part ways in their counts may cover each other.
  if (threads.size() > 1 || pushdown_.context(threads[0].context).size() > 1) return state;
  Frame frame = pushdown_.frame(pushdown_.context(threads[0].context)[0]);
  if (frame.node == kNone || program_.kind(frame.node) != NodeKind::kRepeat) return state;
  const RepeatNode& repeat = program_.repeat(frame.node);
  Window left = repeat.count.after(frame.progress);
  if (repeat.distinct || repeat.edges.size() > 1 || left.min > 0 || left.max <= vocabulary_.longest_token_bytes() + 1)
    return state;
  frame.progress = std::min(frame.progress, std::max(1u, repeat.count.min));
  std::vector<u32> frames{pushdown_.intern_frame(frame)};
  threads[0].context = pushdown_.intern_context(frames);
  return states_.intern(threads, states_.is_first(state));
}

// No ending depends on the text of an idle value, or on the count of a lone JSON string past its least length.
u32 TokenBudget::model_of(u32 state) {
  std::vector<Thread>& threads = states_.threads_;
  states_.load(state, threads);
  auto is_in_string = [&](const Thread& thread) {
    return pushdown_.is_lexeme(thread) && program_.lexeme(thread.node).lexeme->is_json() &&
           pushdown_.can_continue(thread);
  };
  if (program_.compares_items()) return state;
  if (!std::ranges::all_of(threads, is_in_string)) return has_guard(threads) ? state : without_far_counts(state);
  if (has_guard(threads)) {
    u32 idle = without_idle_values(state);
    if (has_guard(threads)) return state;
    state = idle;
  }
  const LexemeNode& node = program_.lexeme(threads[0].node);
  if (threads.size() > 1 || threads[0].count <= node.length.min || node.token_limit != kUnbounded) return state;
  threads[0].count = node.length.min;
  return states_.intern(threads, states_.is_first(state));
}

u32 TokenBudget::need_after(u32 next, u32 tokens_left) {
  if (next == kNone) return 0;
  // A grammar's tokens lead to many states, and most of them fit even at a token for each byte.
  if (states_.summaries_) {
    u32 bytes = completion(next, 0).value_or(Completion{{}, kUnbounded}).bytes;
    if (bytes < tokens_left - std::min(tokens_left, 1u)) return bytes + 1;
  }
  u32 cap = saturating_add(tokens_left, kSpareTokens), needed = tokens_needed(next, cap);
  return needed > cap ? kUnbounded : needed;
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
  u32 model = model_of(state);
  const Partition& partition = partition_of(model);
  // After a comma, the token may have begun a value that must differ from those that the model has forgotten.
  bool remembers = model != state && (states_.load(state, states_.threads_), has_guard(states_.threads_));

  u32 most = 1;
  auto fits = [&](u32 next) {
    u32 needed = need_after(next, tokens_left);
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
  if (tokens_left > 0 && states_.is_complete(state))
    std::ranges::copy(vocabulary_.eos_ids(), std::back_inserter(narrowed.added));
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
  return *masks_.emplace_back(narrowed.size() == ordinary.size() ? &ordinary : &states_.keep(std::move(narrowed)));
}

size_t TokenBudget::bytes() const {
  return completer_.bytes() + bytes_of(node_ceilings_) + bytes_of(context_ceilings_) + bytes_of(needed_) +
         mask_numbers_.bytes() + bytes_of(masks_) + partition_numbers_.bytes() + profiles_held_.bytes() +
         partition_bytes_ + bytes_of(last_long_.listed) + fresh_ceilings_.bytes() + lengths_bytes_;
}

}  // namespace maskwire
