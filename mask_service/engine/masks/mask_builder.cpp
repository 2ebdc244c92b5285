#include "mask_service/engine/masks/mask_builder.h"

#include "mask_service/engine/masks/follow_sets.h"
#include "mask_service/engine/masks/leaf_walk.h"

namespace maskwire {
namespace {

// An ambiguous guide reaches one frontier in exponentially many ways. Few masks take this many continuations, so the
// rest never pay for remembering them.
constexpr size_t kContinuationsBeforeMemo = 64;
constexpr size_t kMaxIdleScratchBytes = 16 << 10;

}  // namespace

MaskBuilder::MaskBuilder(IndexCache& indices, Pushdown& pushdown)
    : indices_(indices), vocabulary_(indices.vocabulary()), pushdown_(pushdown) {
  if (!indices.fast_paths().has(FastPath::kSummaries) || !Summaries::are_worthwhile(pushdown.program())) return;
  summaries_ = std::make_unique<Summaries>(indices, pushdown);
  eos_set_ = summaries_->add_set(Mask::of(vocabulary_.eos_ids(), vocabulary_.mask_words()));
}

void MaskBuilder::set_cost_bounds(CostBounds bounds) {
  if (summaries_) summaries_->set_cost_bounds(std::move(bounds));
}

size_t MaskBuilder::bytes() const {
  return mask_bytes_ + bases_held_.bytes() + masks_by_set_.bytes() + (summaries_ ? summaries_->bytes() : 0) +
         bytes_of(pending_) + bytes_of(held_) + bytes_of(bases_) + bytes_of(listed_) + bytes_of(doubtful_) +
         bytes_of(sets_) + visited_.bytes() + exits_followed_.bytes();
}

Mask& MaskBuilder::keep(Mask mask) {
  spend(1);
  mask_bytes_ += mask.bytes() + 32;
  bases_held_.note(mask);
  return masks_.emplace_back(std::move(mask));
}

Mask& MaskBuilder::build(std::span<const Config> configs, bool first, MaskLayout* layout) {
  traverse(configs, first, layout);
  sort_unique(doubtful_);
  std::vector<Config> moved;
  for (u32 token : doubtful_) {
    moved.assign(configs.begin(), configs.end());
    pushdown_.read(moved, vocabulary_.text(token, first), true);
    if (!moved.empty()) listed_.push_back(token);
  }

  u32 set = summaries_ ? summaries_->unite(sets_) : kNone;
  bool is_only_set = set != kNone && bases_.empty() && listed_.empty();
  if (const u32* known = is_only_set ? masks_by_set_.find(set) : nullptr) return release(), masks_[*known];
  if (set != kNone) summaries_->for_each_piece(set, [&](const Mask& piece) { add(piece); });
  Mask& mask = keep(assemble());
  if (is_only_set) masks_by_set_.set(set, u32(masks_.size() - 1));
  release();
  return mask;
}

void MaskBuilder::lay_out(std::span<const Config> configs, bool first, MaskLayout& layout) {
  traverse(configs, first, &layout);
  for (const std::vector<u32>* tokens : {&listed_, &doubtful_}) {
    if (layout.is_exhaustive) layout.listed.insert(layout.listed.end(), tokens->begin(), tokens->end());
  }
  release();
}

// Empties the state of a traversal.
void MaskBuilder::release() {
  pending_.clear(), held_.clear(), bases_.clear(), listed_.clear(), doubtful_.clear(), sets_.clear();
  if (continuations_ > kContinuationsBeforeMemo) visited_ = {}, exits_followed_ = {};
  layout_ = nullptr, continuations_ = 0;
  if (bytes_of(listed_) + bytes_of(doubtful_) > kMaxIdleScratchBytes)
    listed_.shrink_to_fit(), doubtful_.shrink_to_fit();
}

void MaskBuilder::traverse(std::span<const Config> configs, bool first, MaskLayout* layout) {
  release();  // The last traversal may have been stopped at the limits of its step.
  layout_ = layout;
  const Frontier& root = indices_.root(first);
  // A first token that is nothing but its dropped space is always allowed.
  if (first) add(root.trie->tokens_at(Trie::kRoot), Trust::kExact);
  for (const Config& config : configs) {
    if (first) note({config, &root});
    if (pushdown_.can_continue(config)) collect(root, config, Trust::kExact);
    if (u32 result; pushdown_.ends(config, result)) pending_.push_back({&root, config.stack, result, Trust::kExact});
  }
  // The stack has no fixed depth, so this is a loop and not a recursion.
  while (!pending_.empty()) {
    Continuation next = pending_.back();
    pending_.pop_back();
    resume(next);
  }
}

// `what` is a configuration, or a stack node and a result.
template <class What>
bool MaskBuilder::is_new(const Frontier& frontier, const What& what, Trust trust) {
  struct Visit {
    std::array<u32, 2> frontier;
    What what;
    Trust trust;
  };
  if (continuations_ <= kContinuationsBeforeMemo) return true;
  spend(3);
  u32 known = visited_.size();
  return visited_.intern_value(Visit{std::bit_cast<std::array<u32, 2>>(frontier.serial), what, trust}) == known;
}

void MaskBuilder::resume(const Continuation& from) {
  continuations_++;
  bool is_checked = summarises(from.trust) && from.result == kNone;  // By `include`.
  if (!is_checked && !is_new(*from.frontier, std::array{from.stack, from.result}, from.trust)) return;
  if (summarises(from.trust) && resume_by_summaries(from)) return;
  Follow follow = pushdown_.follow(from.stack, from.result);
  if (follow.can_end && from.frontier->is_root()) add(vocabulary_.eos_ids(), Trust::kExact);
  for (u32 i = follow.begin; i < follow.end; i++) {
    Config config = pushdown_.follower(i);
    if (is_new(*from.frontier, config, from.trust)) collect(*from.frontier, config, from.trust);
  }
}

// Returns false if some frame has no summary. What it has included by then is right all the same.
bool MaskBuilder::resume_by_summaries(const Continuation& from) {
  if (!(from.result & kBarrierBit) || from.result == kRepeatedItem) return false;
  // Summaries intern no stack node, so the span stays valid.
  for (u32 id : pushdown_.top_frames(from.stack)) {
    if (id == Pushdown::kRootFrame) {
      if (from.frontier->is_root()) sets_.push_back(eos_set_);
    } else if (auto summary = summaries_->of_frame(pushdown_.frame(id), *from.frontier, from.result)) {
      include(*summary, pushdown_.frame(id).parent);

    } else {
      return false;
    }
  }
  return true;
}

void MaskBuilder::include(const Summaries::Summary& summary, u32 stack) {
  if (summary.tokens != kNone) sets_.push_back(summary.tokens);
  if (summary.tokens != kNone && layout_) layout_->summarised.push_back({summary.cost, stack});

  spend(3 * summaries_->exits(summary).size());
  for (Summaries::Exit exit : summaries_->exits(summary)) {
    // In an ambiguous grammar most exits are repeats. Those without a barrier have a short key, and are dropped here.
    if (exit.barrier == kNone && continuations_ > kContinuationsBeforeMemo) {
      if (exits_followed_.find(pair_key(stack, exit.frontier))) continue;
      exits_followed_.set(pair_key(stack, exit.frontier), true);
    }
    pending_.push_back({&summaries_->frontier(exit), stack, exit.barrier, Trust::kExact});
  }
}

void MaskBuilder::add(std::span<const u32> tokens, Trust trust) {
  spend(1 + tokens.size() / 4);
  std::vector<u32>& into = trust == Trust::kNone ? doubtful_ : listed_;
  into.insert(into.end(), tokens.begin(), tokens.end());
  // Many configurations may allow the same tokens.
  if (into.size() > 2 * vocabulary_.size()) spend(4 * into.size()), sort_unique(into);
}

void MaskBuilder::add(const Mask& tokens) {
  if (tokens.base) bases_.push_back({tokens.base, {}});
  add(tokens.added, Trust::kExact);
}

// Finds the tokens that read at least one byte of the leaf.
void MaskBuilder::collect(const Frontier& frontier, const Config& config, Trust trust) {
  spend(10);
  // The budget needs the part of a JSON string, to judge its tokens in groups.
  if (summarises(trust) && !config.guard && !pushdown_.is_json_string(config))
    return include(summaries_->of_leaf(config, frontier), config.stack);
  if (const Mask* whole = frontier.is_root() ? hold(whole_tokens(indices_, pushdown_, config)) : nullptr) {
    // Special tokens are few enough for the budget to read one by one, and those of a token leaf all end alike.
    bool has_base = whole->base && !pushdown_.is_lexeme(config);
    has_base || !whole->base ? add(*whole) : add(whole->tokens(vocabulary_.mask_words()), trust);
    note({config, &frontier, has_base ? whole->base.get() : nullptr});
  }
  if (pushdown_.is_lexeme(config) && !frontier.next_bytes.intersects(pushdown_.next_bytes(config))) return;
  auto on_tokens = [&](std::span<const u32> tokens) { add(tokens, trust); };
  auto on_exit = [&](u32 node, u32 result) {
    pending_.push_back({hold(indices_.frontier(*frontier.trie, std::array{node})), config.stack, result, trust});
  };
  if (!LeafWalk(pushdown_, config, frontier, on_tokens, on_exit).run(indices_.fast_paths()))
    return collect_indexed(frontier, config, trust);
  note({.config = config, .frontier = &frontier, .follows_value = trust != Trust::kExact});
}

// Under `([^"\\]|\\.){1,500}` a token would pass through a frontier for each of its characters. One lexeme that reads
// and counts many items does as well.
MaskBuilder::Reader MaskBuilder::reader_of(const Config& config) {
  const Program& program = pushdown_.program();
  const LexemeNode& item = program.lexeme(config.node);
  Reader own{*item.lexeme, config.stack, pushdown_.window(config)};
  if (item.lexeme->is_json() || is_exhaustive() || pushdown_.top_frames(config.stack).size() > 1) return own;
  Frame frame = pushdown_.frame(pushdown_.top_frames(config.stack)[0]);
  if (frame.node == kNone || program.kind(frame.node) != NodeKind::kRepeat) return own;
  const RepeatNode& repeat = program.repeat(frame.node);
  bool is_plain = repeat.separator == kNone && !repeat.distinct && !repeat.compares_items && repeat.is_uniform() &&
                  repeat.edges[0][0].child == config.node && item.length.is_free() && item.token_limit == kUnbounded &&
                  program.barrier(config.node) == kNone;
  Window left = repeat.count.after(frame.progress);
  bool is_far = left.min == 0 && is_far_from_bound(left, vocabulary_.longest_token_bytes());
  // Near a bound the tokens must be grouped by their number of items. That takes a walk of the trie, which pays only
  // where an item may be a single character.
  bool is_worth_grouping = config.position == Position{0} && item.lexeme->fits(config.position, {1, 1});
  if (!is_plain || !(is_far || is_worth_grouping) || !indices_.fast_paths().has(FastPath::kRepeatLexemes)) return own;
  const Lexeme* repeated = hold(indices_.repeated(*item.lexeme));
  // The frame has already counted the item that is about to begin.
  Window items = is_far ? Window{} : Window{left.min + 1, saturating_add(left.max, 1)};
  return repeated ? Reader{*repeated, frame.parent, items} : own;
}

void MaskBuilder::collect_indexed(const Frontier& frontier, const Config& config, Trust trust) {
  auto [lexeme, stack, window] = reader_of(config);
  const Trie& trie = *frontier.trie;
  u32 barrier = pushdown_.program().barrier(config.node);

  Corrections corrections;
  Trust trust_after = trust;
  if (config.guard) {
    const Exclusion& exclusion = pushdown_.frames().seen().exclusion(config.guard);
    if (trust != Trust::kExact) trust_after = trust = Trust::kNone;
    trust_after = std::max(trust, exclusion.scarce ? Trust::kNone : Trust::kUnlessGuarded);
    if (ExclusionCursor cursor = pushdown_.cursor(config); !cursor.has_diverged()) {
      for (u32 node : frontier.nodes) correct(trie, node, config, config.position, window, cursor, corrections);
    }
    // One token may lie below two nodes, and be excluded from only one of them.
    if (frontier.nodes.size() > 1 && !(corrections.removed.empty() && corrections.blocked_exits.empty())) {
      for (u32 node : frontier.nodes) collect_indexed(*hold(indices_.frontier(trie, std::array{node})), config, trust);
      return;
    }
  }

  auto free = indices_.free_index(frontier, lexeme, config.position, stack != Pushdown::kRootStack);
  const FollowSet* follow_set = &IndexCache::any_follow_set();
  if (free->is_wide && !lexeme.is_json()) {
    auto own = std::make_shared<FollowSet>(follow_set_after(indices_, pushdown_, trie, stack, barrier));
    // A guard may take a token out of the lexeme's own, which must then be found leaving it.
    own->is_exhaustive = is_exhaustive() || bool(config.guard);
    follow_set = hold<FollowSet>(std::move(own));
  }
  const Index& index = *hold(indices_.index(std::move(free), frontier, lexeme, config.position, window, *follow_set));
  bool has_base = index.inside.base && trust != Trust::kNone;
  note({config, &frontier, has_base ? index.inside.base.get() : nullptr, follow_set, trust != Trust::kExact,
        lexeme.is_repeated()});
  std::ranges::sort(corrections.removed);
  if (has_base) {
    bases_.push_back({index.inside.base, std::move(corrections.removed)});
  } else if (index.inside.base) {
    add(index.inside.tokens(vocabulary_.mask_words()), trust);
  } else if (corrections.removed.empty()) {
    add(index.inside.added, trust);
  } else {
    for (const u32& token : index.inside.added) {
      if (!std::ranges::binary_search(corrections.removed, token)) add({&token, 1}, trust);
    }
  }

  const Frontier* exits = index.exits.get();
  if (exits && !corrections.blocked_exits.empty()) {
    spend(exits->nodes.size());
    std::ranges::sort(corrections.blocked_exits);
    std::vector<u32> open;
    std::ranges::set_difference(exits->nodes, corrections.blocked_exits, std::back_inserter(open));
    exits = hold(indices_.frontier(trie, open));
  }
  if (exits) pending_.push_back({exits, stack, barrier, trust_after});
}

// Walks the tokens that run along excluded values. `window` is what is left at `node`.
void MaskBuilder::correct(const Trie& trie, u32 node, const Config& config, Position at, Window window,
                          ExclusionCursor cursor, Corrections& corrections) {
  const Lexeme& lexeme = pushdown_.lexeme(config);
  const Exclusion& exclusion = pushdown_.frames().seen().exclusion(config.guard);
  // In a string that can always go on, only the closing quote can be wrong.
  bool only_quotes = !is_exhaustive() && lexeme.is_json() && window.max == kUnbounded && lexeme.is_endless();
  if (only_quotes && !trie.below(node).has('"')) return;
  spend(10 + trie.children_end(node) - trie.first_child(node));
  bool opening = at.phase == Position::kBeforeQuote;
  ByteSet along = opening ? lexeme.next_bytes(at) : exclusion.next_bytes(cursor);
  for (u32 child = trie.first_child(node); child < trie.children_end(node); child++) {
    u8 byte = trie.byte(child);
    if (!along.has(byte) || (only_quotes && byte != '"' && !trie.below(child).has('"'))) continue;
    Position next = lexeme.step(at, byte);
    bool starts = lexeme.starts_character(at, byte);
    if (next.is_dead() || (starts && window.max == 0)) continue;
    ExclusionCursor moved = opening ? cursor : exclusion.step(lexeme, cursor, byte);
    if (moved.has_diverged()) continue;
    Window rest = window.after(starts);
    std::span<const u32> tokens = trie.tokens_at(child);
    if (is_exhaustive()) layout_->listed.insert(layout_->listed.end(), tokens.begin(), tokens.end());
    if (!tokens.empty() && !pushdown_.frames().seen().leaves_room(config.guard, config.node, next, rest, moved)) {
      corrections.removed.insert(corrections.removed.end(), tokens.begin(), tokens.end());
    }
    if (lexeme.accepts(next) && exclusion.is_excluded(moved)) corrections.blocked_exits.push_back(child);
    if (lexeme.can_continue(next)) correct(trie, child, config, next, rest, moved, corrections);
  }
}

Mask MaskBuilder::assemble() {
  Mask mask;
  std::vector<const Bitset*> others;
  for (const Base& base : bases_) {
    spend(base.removed.size() * bases_.size());
    if (!mask.base) mask.base = base.bits;
    if (base.bits != mask.base) others.push_back(base.bits.get());
    for (u32 token : base.removed) {
      auto keeps = [&](const Base& other) {
        return other.bits->has(token) && !std::ranges::binary_search(other.removed, token);
      };
      if (std::ranges::none_of(bases_, keeps)) mask.removed.push_back(token);
    }
  }
  if (!others.empty()) {
    others.push_back(mask.base.get());
    mask.base = indices_.union_of(std::move(others));
  }
  // The leaves of a grammar overlap, so much of what they list is in the base already.
  if (summaries_ && mask.base && mask.removed.empty())
    std::erase_if(listed_, [&](u32 token) { return mask.base->has(token); });
  mask.added = listed_;
  mask.fold_long_list(vocabulary_.mask_words());
  return mask;
}

}  // namespace maskwire
