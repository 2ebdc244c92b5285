#include "mask_service/engine/masks/mask_builder.h"

#include "native/meter.h"

namespace maskwire {
namespace {

// An ambiguous guide reaches one forest by exponentially many ways. Few masks take this many, so the rest never pay
// for remembering them.
constexpr size_t kContinuationsBeforeMemo = 64;
constexpr size_t kMaxRestingBytes = 64 << 10;

}  // namespace

MaskBuilder& MaskBuilder::of_this_thread() {
  thread_local MaskBuilder builder;
  return builder;
}

void MaskBuilder::rest() {
  held_.clear(), bases_.clear();
  if (bytes() > kMaxRestingBytes) *this = {};
}

size_t MaskBuilder::bytes() const {
  return bytes_of(listed_) + bytes_of(doubtful_) + bytes_of(parts_) + bytes_of(ready_) + bytes_of(held_) +
         bytes_of(bases_) + visited_.bytes();
}

Mask MaskBuilder::build(IndexCache& indices, Pushdown& pushdown, std::span<const Thread> threads, bool first,
                        bool thorough) {
  indices_ = &indices;
  vocabulary_ = &indices.vocabulary();
  held_.clear();
  pushdown_ = &pushdown;
  thorough_ = thorough;
  parts_.clear(), bases_.clear(), listed_.clear(), doubtful_.clear(), touched_.clear();
  if (visited_.size()) visited_ = {};
  continuations_ = 0;

  if (pushdown.expand(threads, ready_)) add(vocabulary_->eos_ids(), Trust::kExact);
  if (first) add(vocabulary_->trie(true).tokens_at(Trie::kRoot), Trust::kExact);
  for (const Thread& thread : ready_) {
    if (const TokenLeaf* leaf = pushdown.program().token_leaf(thread.node)) {
      parts_.push_back({thread, &indices_->root(first), leaf->mask().base.get(), nullptr, false});
      leaf->mask().base ? bases_.push_back({leaf->mask().base, {}}) : add(leaf->mask().added, Trust::kExact);
    }
    collect(indices_->root(first), thread, Trust::kExact);
    if (!pushdown.is_lexeme(thread) || !pushdown.program().lexeme(thread.node).is_literal) continue;
    const Lexeme& literal = *pushdown.program().lexeme(thread.node).lexeme;
    if (!indices_->special_root().next_bytes.intersects(literal.next_bytes(thread.position))) continue;
    const Mask& specials =
        hold(indices_->free_index(indices_->special_root(), literal, thread.position, false))->inside;
    add(specials.base ? specials.tokens(vocabulary_->mask_words()) : specials.added, Trust::kExact);
    parts_.push_back({thread, &indices_->special_root(), nullptr, nullptr, false});
  }
  Mask mask = finish(threads, first);
  listed_.insert(listed_.end(), touched_.begin(), touched_.end());
  bases_.clear();
  return mask;
}

void MaskBuilder::add(std::span<const u32> tokens, Trust trust) {
  spend(1 + tokens.size() / 4);
  std::vector<u32>& into = trust == Trust::kNone ? doubtful_ : listed_;
  into.insert(into.end(), tokens.begin(), tokens.end());
  // Many threads may allow the same tokens.
  if (into.size() > 2 * vocabulary_->size()) spend(4 * into.size()), sort_unique(into);
}

void MaskBuilder::collect(const Forest& forest, const Thread& thread, Trust trust) {
  spend(10);
  if (pushdown_->is_lexeme(thread)) return collect_lexeme(forest, thread, trust);
  if (pushdown_->program().token_leaf(thread.node)) return;
  parts_.push_back({thread, &forest, nullptr, nullptr, trust != Trust::kExact});
  pushdown_->program().words(thread.node).for_each_branch(thread.range(), [&](u8 byte, WordRange branch) {
    if (!forest.next_bytes.has(byte) || !pushdown_->allows(thread, branch.begin, branch.end)) return;
    if (forest.nodes.size() == 1) {
      return collect_words(*forest.trie, forest.trie->child(forest.nodes[0], byte), thread, branch, trust);
    }
    for (u32 node : forest.children(byte)) collect_words(*forest.trie, node, thread, branch, trust);
  });
}

// Under `([^"\\]|\\.){1,500}` a token would pass through a forest for each of its characters. One lexeme for the whole
// run does as well.
MaskBuilder::Reading MaskBuilder::reading_of(const Thread& thread) {
  const Program& program = pushdown_->program();
  const LexemeNode& item = program.lexeme(thread.node);
  Reading own{*item.lexeme, thread.context, pushdown_->window(thread)};
  if (item.lexeme->is_json() || thorough_ || pushdown_->context(thread.context).size() > 1) return own;
  Frame frame = pushdown_->frame(pushdown_->context(thread.context)[0]);
  if (frame.node == kNone || program.kind(frame.node) != NodeKind::kRepeat) return own;
  const RepeatNode& repeat = program.repeat(frame.node);
  bool is_run = repeat.separator == kNone && !repeat.distinct && !repeat.compares_items && repeat.edges.size() == 1 &&
                repeat.edges[0].size() == 1 && repeat.edges[0][0].child == thread.node && repeat.accepting[0] &&
                item.length.is_free() && item.token_limit == kUnbounded && program.barrier(thread.node) == kNone;
  Window left = repeat.count.after(frame.progress);
  bool is_far = left.min == 0 && left.max >= vocabulary_->longest_token_bytes();
  if (!is_run || !(is_far || thread.position == Position{0})) return own;
  const Lexeme* run = hold(indices_->repeated(*item.lexeme));
  // The frame has counted the item that is about to begin.
  Window items = is_far ? Window{} : Window{left.min + 1, saturating_add(left.max, 1)};
  return run ? Reading{*run, frame.parent, items} : own;
}

const Sequel& MaskBuilder::sequel_of(const Trie& trie, const Thread& thread, u32 context) {
  // A guard may take a token out of the lexeme's own, which must then be found leaving it.
  auto sequel = std::make_shared<Sequel>(Sequel{.is_exhaustive = thorough_ || bool(thread.guard)});
  Follow follow = pushdown_->follow(context, pushdown_->program().barrier(thread.node));
  for (u32 i = follow.begin; i < follow.end; i++) {
    spend(5);
    Thread next = pushdown_->follower(i);
    if (pushdown_->is_lexeme(next)) {
      indices_->add_to_sequel(*sequel, trie, *pushdown_->program().lexeme(next.node).lexeme, next.position);
      continue;
    }
    if (!pushdown_->program().token_leaf(next.node))
      indices_->add_to_sequel(*sequel, trie, pushdown_->next_bytes(next));
  }
  return *hold<Sequel>(std::move(sequel));
}

bool MaskBuilder::is_new(const Forest& forest, const Thread& thread, Trust trust) {
  struct Visit {
    std::array<u32, 2> forest;
    Thread thread;
    Trust trust;
  };
  spend(4);
  u32 known = visited_.size();
  return visited_.intern_value(Visit{std::bit_cast<std::array<u32, 2>>(forest.serial), thread, trust}) == known;
}

void MaskBuilder::collect_after(const Forest& forest, u32 context, u32 result, Trust trust) {
  u32 number = pushdown_->follow_number(context, result);
  bool remembers = ++continuations_ > kContinuationsBeforeMemo;
  // No thread has this node, so it can stand for all the followers.
  if (remembers && !is_new(forest, {.node = kNone, .count = number}, trust)) return;
  Follow follow = pushdown_->follow_at(number);
  for (u32 i = follow.begin; i < follow.end; i++) {
    Thread thread = pushdown_->follower(i);
    if (!remembers || is_new(forest, thread, trust)) collect(forest, thread, trust);
  }
}

// Words differ from guide to guide, and walking them is as quick as looking an index up.
void MaskBuilder::collect_words(const Trie& trie, u32 node, const Thread& thread, WordRange range, Trust trust) {
  add(trie.tokens_at(node), trust);
  if (!trie.has_children(node)) return;
  const Words& words = pushdown_->program().words(thread.node);
  if (words.ends_at(range) && pushdown_->allows(thread, range.begin, range.begin + 1)) {
    u32 result = pushdown_->result_of_word(thread, range.begin);
    collect_after(*hold(indices_->forest(trie, std::array{node})), thread.context, result, trust);
  }
  words.for_each_branch(range, [&](u8 byte, WordRange branch) {
    if (!pushdown_->allows(thread, branch.begin, branch.end)) return;
    if (u32 child = trie.child(node, byte); child != kNone) collect_words(trie, child, thread, branch, trust);
  });
}

// So do literals, such as the names of a hundred tools.
void MaskBuilder::collect_literal(const Trie& trie, u32 node, const Thread& thread, Position at, Trust trust) {
  const Lexeme& literal = *pushdown_->program().lexeme(thread.node).lexeme;
  literal.next_bytes(at).for_each([&](u8 byte) {
    Position next = literal.step(at, byte);
    u32 child = next.is_dead() ? kNone : trie.child(node, byte);
    if (child == kNone) return;
    add(trie.tokens_at(child), trust);
    if (!trie.has_children(child)) return;
    if (literal.accepts(next)) {
      collect_after(*hold(indices_->forest(trie, std::array{child})), thread.context,
                    pushdown_->program().barrier(thread.node), trust);
    }
    collect_literal(trie, child, thread, next, trust);
  });
}

void MaskBuilder::collect_lexeme(const Forest& forest, const Thread& thread, Trust trust) {
  if (!forest.next_bytes.intersects(pushdown_->next_bytes(thread))) return;
  const LexemeNode& node = pushdown_->program().lexeme(thread.node);
  if (node.is_literal && forest.nodes.size() == 1 && !thread.guard && pushdown_->window(thread).is_free()) {
    parts_.push_back({thread, &forest, nullptr, nullptr, trust != Trust::kExact});
    return collect_literal(*forest.trie, forest.nodes[0], thread, thread.position, trust);
  }
  auto [lexeme, context, window] = reading_of(thread);

  Corrections corrections;
  Trust trust_after = trust;
  if (thread.guard) {
    const Exclusion& exclusion = pushdown_->frames().seen().exclusion(thread.guard);
    if (trust != Trust::kExact) trust_after = trust = Trust::kNone;
    trust_after = std::max(trust, exclusion.scarce ? Trust::kNone : Trust::kUnlessGuarded);
    if (ExclusionCursor cursor = pushdown_->cursor(thread); !cursor.has_diverged()) {
      for (u32 node : forest.nodes) correct(*forest.trie, node, thread, thread.position, window, cursor, corrections);
    }
    // One token may lie below two nodes, and be excluded from only one of them.
    if (forest.nodes.size() > 1 && !(corrections.removed.empty() && corrections.blocked_exits.empty())) {
      for (u32 node : forest.nodes)
        collect_lexeme(*hold(indices_->forest(*forest.trie, std::array{node})), thread, trust);
      return;
    }
  }

  auto free = indices_->free_index(forest, lexeme, thread.position, context != Pushdown::kRootContext);
  const Sequel& sequel =
      free->is_wide && !lexeme.is_json() ? sequel_of(*forest.trie, thread, context) : IndexCache::any_sequel();
  const Index& index = *hold(indices_->index(std::move(free), forest, lexeme, thread.position, window, sequel));
  bool has_base = index.inside.base && trust != Trust::kNone;
  parts_.push_back({thread, &forest, has_base ? index.inside.base.get() : nullptr, &sequel, trust != Trust::kExact,
                    lexeme.is_run()});
  if (has_base) {
    bases_.push_back({index.inside.base, std::move(corrections.removed)});
  } else if (index.inside.base) {
    add(index.inside.tokens(vocabulary_->mask_words()), trust);
  } else if (corrections.removed.empty()) {
    add(index.inside.added, trust);
  } else {
    std::ranges::sort(corrections.removed);
    for (const u32& token : index.inside.added) {
      if (!std::ranges::binary_search(corrections.removed, token)) add({&token, 1}, trust);
    }
  }

  const Forest* exits = index.exits.get();
  if (exits && !corrections.blocked_exits.empty()) {
    spend(exits->nodes.size());
    std::ranges::sort(corrections.blocked_exits);
    std::vector<u32> open;
    std::ranges::set_difference(exits->nodes, corrections.blocked_exits, std::back_inserter(open));
    exits = hold(indices_->forest(*forest.trie, open));
  }
  if (exits) collect_after(*exits, context, pushdown_->program().barrier(thread.node), trust_after);
}

// Walks the tokens that run along excluded values. `window` is what is left at `node`.
void MaskBuilder::correct(const Trie& trie, u32 node, const Thread& thread, Position at, Window window,
                          ExclusionCursor cursor, Corrections& corrections) {
  const Lexeme& lexeme = *pushdown_->program().lexeme(thread.node).lexeme;
  const Exclusion& exclusion = pushdown_->frames().seen().exclusion(thread.guard);
  // In a string that can always go on, only the closing quote can be wrong.
  bool only_quotes = !thorough_ && lexeme.is_json() && window.max == kUnbounded && lexeme.is_endless();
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
    if (thorough_) touched_.insert(touched_.end(), tokens.begin(), tokens.end());
    if (!tokens.empty() && !pushdown_->frames().seen().leaves_room(thread.guard, thread.node, next, rest, moved)) {
      corrections.removed.insert(corrections.removed.end(), tokens.begin(), tokens.end());
    }
    if (lexeme.accepts(next) && exclusion.is_excluded(moved)) corrections.blocked_exits.push_back(child);
    if (lexeme.can_continue(next)) correct(trie, child, thread, next, rest, moved, corrections);
  }
}

Mask MaskBuilder::finish(std::span<const Thread> threads, bool first) {
  sort_unique(doubtful_);
  std::vector<Thread> moved;
  for (u32 token : doubtful_) {
    moved.assign(threads.begin(), threads.end());
    pushdown_->read(moved, vocabulary_->text(token, first), true);
    if (!moved.empty()) listed_.push_back(token);
  }

  Mask mask;
  std::vector<const Bitset*> distinct;
  for (Base& base : bases_) std::ranges::sort(base.removed);
  for (const Base& base : bases_) {
    spend(base.removed.size() * bases_.size());
    if (!mask.base) {
      mask.base = base.bits;
    } else if (base.bits != mask.base) {
      distinct.push_back(base.bits.get());
    }
    for (u32 token : base.removed) {
      auto keeps = [&](const Base& other) {
        return other.bits->has(token) && !std::ranges::binary_search(other.removed, token);
      };
      if (std::ranges::none_of(bases_, keeps)) mask.removed.push_back(token);
    }
  }
  if (!distinct.empty()) {
    distinct.push_back(mask.base.get());
    mask.base = indices_->union_of(std::move(distinct));
  }
  mask.added = listed_;
  mask.fold_long_list(vocabulary_->mask_words());
  return mask;
}

}  // namespace maskwire
