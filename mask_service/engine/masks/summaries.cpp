#include "mask_service/engine/masks/summaries.h"

#include "native/meter.h"

namespace maskwire {
namespace {

constexpr u32 kPieceBit = 1u << 31;
constexpr u32 kRootForests = 2;
constexpr u32 kNoExits = 0;
// Summaries inside each other, which must fit the smallest thread's stack.
constexpr u32 kDeepest = 600;

struct TooDeep {};

}  // namespace

class Summaries::Level {
 public:
  explicit Level(Summaries& owner) : depth_(owner.depth_) {
    if (++depth_ > kDeepest) throw TooDeep{};
  }
  ~Level() { depth_--; }

 private:
  u32& depth_;
};

bool Summaries::suit(const Program& program) {
  for (u32 node = 0; program.is_recursive() && node < program.size(); node++) {
    if (program.kind(node) == NodeKind::kObject || program.keeps_values(node)) return false;
  }
  return program.is_recursive() && !program.compares_items();
}

Summaries::Summaries(IndexCache& indices, Pushdown& pushdown, std::optional<Ceilings> ceilings)
    : indices_(indices),
      pushdown_(pushdown),
      program_(pushdown.program()),
      ceilings_(std::move(ceilings)),
      openings_(program_.size()) {
  // The index cache keeps its roots for good.
  for (bool first : {false, true}) forests_.emplace_back(std::shared_ptr<void>(), &indices.root(first));
  exit_lists_.intern({});
  const Vocabulary& vocabulary = indices.vocabulary();
  std::span<const u32> spaces = vocabulary.trie(true).tokens_at(Trie::kRoot);
  pieces_.push_back(Mask::of(vocabulary.eos_ids(), vocabulary.mask_words()));
  pieces_.push_back(Mask::of({spaces.begin(), spaces.end()}, vocabulary.mask_words()));
  eos_piece_ = kPieceBit, dropped_space_piece_ = kPieceBit + 1;
}

size_t Summaries::bytes() const {
  return sizeof(Summaries) + bytes_of(openings_) + bytes_of(forests_) + forest_numbers_.bytes() + keys_.bytes() +
         bytes_of(summaries_) + exit_lists_.bytes() + yields_.bytes() + bytes_of(pieces_) + bases_held_.bytes() +
         held_bytes_ + bytes_of(found_yields_) + bytes_of(found_exits_) + bytes_of(tokens_) + bytes_of(nodes_) +
         bytes_of(yield_visits_) + bytes_of(piece_visits_);
}

// It may say more than is true. There is no left recursion, so this ends.
const Summaries::Opening& Summaries::opening(u32 node) {
  if (openings_[node]) return *openings_[node];
  Level level(*this);
  Opening own;
  auto add = [&](u32 child) {
    if (!program_.is_live(child)) return false;
    spend(2);
    own.bytes |= opening(child).bytes;
    return opening(child).may_be_empty;
  };
  NodeKind kind = program_.kind(node);
  if (kind <= NodeKind::kWords) {
    Thread thread = pushdown_.enter(node, {}, 0);
    u32 result;
    own = {program_.token_leaf(node) ? ByteSet::all() : pushdown_.next_bytes(thread), pushdown_.ends(thread, result)};
  } else if (kind == NodeKind::kSequence) {
    own.may_be_empty = std::ranges::all_of(program_.children(node), add);
  } else if (kind == NodeKind::kRepeat) {
    for (RepeatNode::Edge edge : program_.repeat(node).edges[0]) own.may_be_empty |= add(edge.child);
    if (own.may_be_empty) own.bytes = ByteSet::all();
    own.may_be_empty |= program_.repeat(node).count.min == 0;
  } else {
    for (u32 child : program_.children(node)) own.may_be_empty |= add(child);
  }
  return openings_[node].emplace(own);
}

u32 Summaries::key_of(const std::array<u32, 5>& words) {
  spend(4);
  u32 key = keys_.intern(words);
  if (key == summaries_.size()) summaries_.emplace_back();
  return key;
}

u32 Summaries::number_of(std::shared_ptr<const Forest> forest) {
  if (const u32* known = forest_numbers_.find(forest->serial)) return *known;
  // The index cache may evict what lives on here.
  held_bytes_ += sizeof(Forest) + 3 * bytes_of(forest->nodes);
  forests_.push_back(forest);
  return forest_numbers_.set(forest->serial, u32(forests_.size() - 1));
}

void Summaries::add_piece(const Mask& tokens) {
  if (!tokens.base && tokens.added.empty()) return;
  spend(tokens.added.size() / 8);
  found_yields_.push_back(u32(pieces_.size()) | kPieceBit);
  held_bytes_ += bytes_of(pieces_.emplace_back(tokens).added);
  if (!tokens.base || bases_held_.find(tokens.base->serial())) return;
  bases_held_.set(tokens.base->serial(), 0);
  held_bytes_ += tokens.base->bytes();
}

// Takes the yields from `from` on out of those found, and returns their union.
u32 Summaries::join_yields(size_t from) {
  std::ranges::sort(found_yields_.begin() + from, found_yields_.end());
  auto end = std::unique(found_yields_.begin() + from, found_yields_.end());
  std::span<const u32> own(found_yields_.begin() + from, end);
  if (!own.empty() && own.back() == kNone) own = own.first(own.size() - 1);
  spend(2 * own.size());
  u32 yield = own.empty() ? kNone : own.size() == 1 ? own[0] : yields_.intern(own);
  found_yields_.resize(from);
  return yield;
}

Summaries::Summary Summaries::finish(u32 key, size_t yields_from, size_t exits_from, u32 ceiling) {
  std::ranges::sort(found_exits_.begin() + exits_from, found_exits_.end(), std::less{});
  std::span<const Exit> own(found_exits_.begin() + exits_from,
                            std::unique(found_exits_.begin() + exits_from, found_exits_.end()));
  spend(10 + 2 * own.size());
  Summary summary{join_yields(yields_from), own.empty() ? kNoExits : exit_lists_.intern(own), ceiling};
  found_exits_.resize(exits_from);
  return summaries_[key] = summary;
}

// Whatever any leaf starts with, so that a wide lexeme has one index wherever it stands.
const Sequel& Summaries::sequel(const Trie& trie) {
  std::optional<Sequel>& kept = sequels_[&trie != &indices_.vocabulary().trie()];
  if (kept) return *kept;
  Sequel all;
  ByteSet of_words;
  for (u32 node = 0; node <= program_.root(); node++) {
    spend(2);
    if (!program_.is_live(node) || program_.kind(node) > NodeKind::kWords || program_.token_leaf(node)) continue;
    if (program_.kind(node) == NodeKind::kWords) {
      of_words |= opening(node).bytes;
    } else {
      indices_.add_to_sequel(all, trie, *program_.lexeme(node).lexeme, program_.lexeme(node).start);
    }
  }
  indices_.add_to_sequel(all, trie, of_words);
  return kept.emplace(all);
}

void Summaries::read_lexeme(const Thread& thread, const Forest& forest) {
  const Lexeme& lexeme = *program_.lexeme(thread.node).lexeme;
  auto free = indices_.free_index(forest, lexeme, thread.position, true);
  const Sequel& next = free->is_wide && !lexeme.is_json() ? sequel(*forest.trie) : IndexCache::any_sequel();
  auto index = indices_.index(std::move(free), forest, lexeme, thread.position, pushdown_.window(thread), next);
  add_piece(index->inside);
  if (index->exits) found_exits_.push_back({number_of(index->exits), program_.barrier(thread.node)});
}

void Summaries::read_words(const Words& words, const Trie& trie, u32 node, WordRange range) {
  spend(4);
  std::ranges::copy(trie.tokens_at(node), std::back_inserter(tokens_));
  if (!trie.has_children(node)) return;
  if (words.ends_at(range)) nodes_.push_back(node);
  words.for_each_branch(range, [&](u8 byte, WordRange branch) {
    if (u32 child = trie.child(node, byte); child != kNone) read_words(words, trie, child, branch);
  });
}

// Of the tokens that read at least one byte of the leaf.
Summaries::Summary Summaries::of_leaf(const Thread& thread, u32 number) {
  u32 key = key_of({thread.node, thread.position.state, thread.position.phase, thread.count, number});
  if (summaries_[key].exits != kNone) return summaries_[key];
  size_t yields_from = found_yields_.size(), exits_from = found_exits_.size();
  const Forest& forest = *forests_[number];
  if (const TokenLeaf* leaf = program_.token_leaf(thread.node)) {
    if (number < kRootForests) add_piece(leaf->mask());
  } else if (pushdown_.is_lexeme(thread)) {
    read_lexeme(thread, forest);
    if (number < kRootForests && pushdown_.is_literal(thread)) {
      const Lexeme& literal = *program_.lexeme(thread.node).lexeme;
      add_piece(indices_.free_index(indices_.special_root(), literal, thread.position, false)->inside);
    }
  } else {
    const Words& words = program_.words(thread.node);
    const Trie& trie = *forest.trie;
    tokens_.clear(), nodes_.clear();
    words.for_each_branch(thread.range(), [&](u8 byte, WordRange branch) {
      if (!forest.next_bytes.has(byte)) return;
      if (forest.nodes.size() == 1) return read_words(words, trie, trie.child(forest.nodes[0], byte), branch);
      for (u32 node : forest.children(byte)) read_words(words, trie, node, branch);
    });
    add_piece(Mask::of(tokens_, indices_.vocabulary().mask_words()));
    sort_unique(nodes_);
    if (!nodes_.empty())
      found_exits_.push_back({number_of(indices_.forest(trie, nodes_)), program_.barrier(thread.node)});
  }
  return finish(key, yields_from, exits_from,
                ceilings_ && found_yields_.size() > yields_from ? ceilings_->leaf(thread) : 0);
}

// A leaf's summary lacks the exit that it has if it matches no text.
Summaries::Summary Summaries::of_node(u32 node, Exit from) {
  const Opening& start = opening(node);
  bool is_leaf = program_.kind(node) <= NodeKind::kWords;
  // A special token may start a literal with a byte that no other token starts with.
  bool may_start = from.forest < kRootForests || start.bytes.intersects(forests_[from.forest]->next_bytes);
  if (!may_start && (is_leaf || !start.may_be_empty)) return {kNone, kNoExits};
  if (!is_leaf) return of_frame(pushdown_.frames().start(node, 0), from);
  Thread thread = pushdown_.enter(node, {}, 0);
  return pushdown_.can_continue(thread) ? of_leaf(thread, from.forest) : Summary{kNone, kNoExits};
}

Summaries::Summary Summaries::of_frame(Frame frame, Exit from) {
  u32 key = key_of({frame.node, frame.step, frame.progress, from.barrier, from.forest});
  if (summaries_[key].exits != kNone) return summaries_[key];
  Level level(*this);
  size_t yields_from = found_yields_.size(), exits_from = found_exits_.size(), moves_from = moves_.size();
  u32 ceiling = 0;
  if (pushdown_.frames().resume(frame, kNone, moves_)) found_exits_.push_back(from);
  for (size_t i = moves_from; i < moves_.size(); i++) {
    const Move move = moves_[i];
    u32 rest_bytes = ceilings_ && !move.is_last ? ceilings_->frame(move.next) : 0;
    auto go_on = [&](Exit exit) {
      if (move.is_last) return found_exits_.push_back(exit);
      Summary rest = of_frame(move.next, exit);
      found_yields_.push_back(rest.yield);
      ceiling = std::max(ceiling, rest.ceiling);
      std::ranges::copy(exit_lists_[rest.exits], std::back_inserter(found_exits_));
    };
    program_.for_each_option(move.child, from.barrier, [&](u32 child) {
      spend(1);
      Summary inner = of_node(child, from);
      if (inner.yield != kNone) {
        found_yields_.push_back(inner.yield);
        ceiling = std::max(ceiling, saturating_add(inner.ceiling, rest_bytes));
      }
      // Going on may move the list.
      for (size_t at = 0; at < exit_lists_[inner.exits].size(); at++) go_on(exit_lists_[inner.exits][at]);
      if (program_.kind(child) <= NodeKind::kWords && opening(child).may_be_empty) go_on(from);
    });
  }
  moves_.resize(moves_from);
  return finish(key, yields_from, exits_from, ceiling);
}

std::optional<Summaries::Outcome> Summaries::outcome_of(std::span<const Thread> threads, bool first) try {
  if (is_too_deep_) return std::nullopt;
  // A step that was past its limits may have left these.
  found_yields_.clear(), found_exits_.clear(), moves_.clear(), depth_ = 0;
  // Each is a context and an exit that reaches it.
  Interner<u32> reached;
  u32 ceiling = 0;
  auto reach = [&](u32 context, Summary summary) {
    if (summary.yield != kNone) found_yields_.push_back(summary.yield);
    if (summary.yield != kNone && ceilings_)
      ceiling = std::max(ceiling, saturating_add(summary.ceiling, ceilings_->context(context)));
    spend(3 * exit_lists_[summary.exits].size());
    for (Exit exit : exit_lists_[summary.exits]) reached.intern(std::array{context, exit.forest, exit.barrier});
  };
  if (first) found_yields_.push_back(dropped_space_piece_);
  for (const Thread& thread : threads) {
    if (pushdown_.can_continue(thread)) reach(thread.context, of_leaf(thread, first));
    if (u32 barrier; pushdown_.ends(thread, barrier)) reached.intern(std::array{thread.context, u32(first), barrier});
  }
  for (u32 next = 0; next < reached.size(); next++) {
    Exit exit{reached[next][1], reached[next][2]};
    for (u32 id : pushdown_.context(reached[next][0])) {
      if (Frame frame = pushdown_.frame(id); frame.node != kNone) {
        reach(frame.parent, of_frame(frame, exit));
      } else if (exit.forest < kRootForests) {
        found_yields_.push_back(eos_piece_);
      }
    }
  }
  u32 yield = join_yields(0);
  // A first token that is only its dropped space leaves the whole text to do.
  if (first && ceilings_) ceiling = std::max(ceiling, ceilings_->context(threads[0].context));
  return Outcome{yield == kNone ? yields_.intern({}) : yield, ceiling};
} catch (TooDeep) {
  is_too_deep_ = true;
  return std::nullopt;
}

Mask Summaries::mask_of(u32 yield) {
  visit_++;
  yield_visits_.resize(yields_.size()), piece_visits_.resize(pieces_.size());
  std::vector<const Bitset*> bases;
  Mask mask;
  tokens_.clear();
  for (nodes_.assign(1, yield); !nodes_.empty(); spend(1)) {
    u32 next = nodes_.back(), number = next & ~kPieceBit;
    nodes_.pop_back();
    if (std::exchange((next & kPieceBit ? piece_visits_ : yield_visits_)[number], visit_) == visit_) continue;
    if (!(next & kPieceBit)) {
      std::ranges::copy(yields_[number], std::back_inserter(nodes_));
      continue;
    }
    const Mask& piece = pieces_[number];
    spend(piece.added.size() / 4);
    tokens_.insert(tokens_.end(), piece.added.begin(), piece.added.end());
    if (piece.base && piece.base != mask.base) bases.push_back((mask.base = piece.base).get());
  }
  if (bases.size() > 1) mask.base = indices_.union_of(std::move(bases));
  if (mask.base) std::erase_if(tokens_, [&](u32 token) { return mask.base->has(token); });
  mask.added = tokens_;
  mask.fold_long_list(indices_.vocabulary().mask_words());
  return mask;
}

}  // namespace maskwire
