#include "mask_service/engine/budget/token_budget.h"

namespace maskwire {

TokenBudget::TokenBudget(States& states, const Vocabulary& vocabulary)
    : states_(states),
      vocabulary_(vocabulary),
      pushdown_(states.pushdown_),
      program_(pushdown_.program()),
      completer_(pushdown_, vocabulary.alphabet()),
      node_ceilings_(program_.size()),
      context_ceilings_{0} {}

u32 TokenBudget::ceiling(const std::vector<MaskBuilder::Part>& parts) {
  u32 most = 0;
  for (const MaskBuilder::Part& part : parts) {
    most = std::max(most, saturating_add(leaf_ceiling(part.thread), context_ceiling(part.thread.context)));
  }
  // The token itself, EOS, and a first token that is nothing but its dropped space.
  return saturating_add(most, 3);
}

u32 TokenBudget::leaf_ceiling(const Thread& thread) {
  // An object's own ceiling has room for its keys.
  if (program_.kind(thread.node) == NodeKind::kObject) return 0;
  if (!pushdown_.is_lexeme(thread)) return node_ceiling(thread.node);
  const Words* excluded = thread.guard ? &pushdown_.frames().exclusion(thread.guard.exclusion()).values : nullptr;
  return longest_shortest_word(*program_.lexeme(thread.node).lexeme, pushdown_.window(thread), excluded);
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
    most = repeat.distinct ? kUnbounded : most * saturate(repeat.count.min + repeat.edges.size());
  }
  return node_ceilings_[node] = std::max(1u, saturate(most));
}

u32 TokenBudget::object_ceiling(u32 node) {
  const ObjectNode& object = program_.object(node);
  const ObjectKeys& keys = object.keys;
  if (!keys.others.empty() && keys.needs_distinct(1)) return kUnbounded;
  std::span<const u32> children = program_.children(node);
  u64 glue = 0, certain = 0, largest = 0;
  for (u32 child : children.first(ObjectNode::kGlueCount)) glue += completer_.cost(child);
  std::vector<u32> costs = completer_.member_costs(node);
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
    const LexemeNode& key = program_.lexeme(children[object.other_key(other)]);
    u64 value = completer_.cost(children[object.other_value(other)]);
    largest = std::max(largest, glue + longest_shortest_word(*key.lexeme, key.length, &keys.names) + value);
  }
  return saturate(glue + certain + longest_key + saturate((u64(keys.count.min) + 1) * saturate(largest)));
}

u32 TokenBudget::context_ceiling(u32 context) {
  // A context comes after those that its frames wait in.
  for (u32 next = u32(context_ceilings_.size()); next <= context; next++) {
    u32 most = 0;
    for (u32 id : pushdown_.context(next)) {
      Frame frame = pushdown_.frame(id);
      if (frame.node != kNone)
        most = std::max(most, saturating_add(node_ceiling(frame.node), context_ceilings_[frame.parent]));
    }
    context_ceilings_.push_back(most);
  }
  return context_ceilings_[context];
}

std::optional<std::string> TokenBudget::completion(u32 state, size_t max_bytes) {
  states_.load(state, states_.threads_);
  return completer_.complete(states_.threads_, max_bytes);
}

u32 TokenBudget::tokens_needed(u32 state, u32 cap) {
  std::vector<u32> path;
  u32 needed = kUnbounded;
  while (state != kNone && path.size() <= kMaxCompletionBytes) {
    if (state < needed_.size() && needed_[state]) {
      needed = needed_[state];
      break;
    }
    if (states_.is_complete(state)) {
      needed = 1;
      break;
    }
    if (path.size() >= cap) return cap + 1;
    path.push_back(state);
    std::optional<std::string> text = completion(state, vocabulary_.longest_token_bytes());
    if (text && text->size() > u64(cap) * vocabulary_.longest_token_bytes()) return cap + 1;
    state = text ? states_.step(state, states_.longest_token(state, *text)) : kNone;
  }
  needed_.resize(states_.info_.size());
  for (size_t i = path.size(); i--;) needed_[path[i]] = needed = saturating_add(needed, 1);
  return needed;
}

// Tokens that differ only in the value they leave to be remembered need as much as each other, unless the value is one
// that the completion would have used later. Such a token lies in the completion, or spells it with an escape.
std::vector<u32> TokenBudget::tokens_that_may_collide(u32 state) {
  std::vector<u32> tokens;
  if (!states_.captures_freely(state)) return tokens;
  const Trie& trie = vocabulary_.trie();
  std::string text = completion(state, kMaxCompletionBytes).value_or("");
  for (size_t begin = 0; begin < text.size(); begin++) {
    u32 node = Trie::kRoot;
    for (size_t at = begin; at < text.size() && (node = trie.child(node, text[at])) != kNone; at++) {
      std::ranges::copy(trie.tokens_at(node), std::back_inserter(tokens));
    }
  }
  for (u32 token = 0; token < vocabulary_.size(); token++) {
    if (vocabulary_.text(token).find('\\') != std::string_view::npos) tokens.push_back(token);
  }
  return tokens;
}

Mask& TokenBudget::mask(u32 state, u32 tokens_left) {
  if (const u32* known = mask_numbers_.find(pair_key(state, tokens_left))) return *masks_[*known];
  if (grouped_state_ != state) {
    grouped_ = states_.group_tokens(state, tokens_that_may_collide(state));
    grouped_state_ = state;
    grouped_bytes_ = bytes_of(grouped_);
    for (const Transition& transition : grouped_) grouped_bytes_ += bytes_of(transition.tokens);
  }
  u32 most = 1, cap = saturating_add(tokens_left, kSpareTokens);
  std::vector<const Transition*> fitting;
  for (const Transition& transition : grouped_) {
    u32 needed = tokens_needed(transition.next, cap);
    most = needed > cap ? kUnbounded : std::max(most, saturating_add(needed, 1));
    if (needed < tokens_left) fitting.push_back(&transition);
  }
  states_.info_[state].headroom = std::min(states_.info_[state].headroom, most);
  if (tokens_left >= most) return states_.mask(state);

  std::vector<u32> tokens;
  if (tokens_left > 0 && states_.is_complete(state)) tokens = vocabulary_.eos_ids();
  for (const Transition* transition : fitting) std::ranges::copy(transition->tokens, std::back_inserter(tokens));
  Mask narrowed = Mask::of(std::move(tokens), vocabulary_.mask_words());
  narrowed.seal();
  mask_numbers_.set(pair_key(state, tokens_left), u32(masks_.size()));
  return *masks_.emplace_back(&states_.keep(std::move(narrowed)));
}

size_t TokenBudget::bytes() const {
  return completer_.bytes() + bytes_of(node_ceilings_) + bytes_of(context_ceilings_) + bytes_of(needed_) +
         mask_numbers_.bytes() + bytes_of(masks_) + grouped_bytes_;
}

}  // namespace maskwire
