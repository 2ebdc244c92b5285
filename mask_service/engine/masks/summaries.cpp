#include "mask_service/engine/masks/summaries.h"

#include "mask_service/engine/masks/follow_sets.h"
#include "mask_service/engine/masks/leaf_walk.h"

namespace maskwire {
namespace {

// Set in the number of a set of tokens that is a piece, and not a union.
constexpr u32 kPieceBit = 1u << 31;
// In place of a list of exits.
constexpr u32 kReachesGuard = kNone;
// Summaries nest by recursion, which must fit the stack of the smallest thread.
constexpr u32 kDeepest = 600;

struct TooDeep {};

}  // namespace

class Summaries::Nesting {
 public:
  explicit Nesting(Summaries& owner) : depth_(owner.depth_) {
    if (++depth_ > kDeepest) throw TooDeep{};
  }
  ~Nesting() { depth_--; }

 private:
  u32& depth_;
};

bool Summaries::are_worthwhile(const Program& program) {
  if (!program.is_recursive()) return false;
  // Peels off the nodes that lead to no cycle. Children mostly come before their parents, so few passes are needed.
  std::vector<bool> is_peeled(program.size());
  u32 left = program.size();
  for (u32 before = 0; left && std::exchange(before, left) != left; spend(program.size())) {
    for (u32 node = 0; node < program.size(); node++) {
      if (is_peeled[node]) continue;
      bool is_json = program.kind(node) == NodeKind::kObject ||
                     (program.kind(node) == NodeKind::kRepeat && program.repeat(node).separator != kNone);
      if (is_json || std::ranges::all_of(program.children(node), [&](u32 child) { return is_peeled[child]; }))
        is_peeled[node] = true, left--;
    }
  }
  return left > 0;
}

Summaries::Summaries(IndexCache& indices, Pushdown& pushdown)
    : indices_(indices), pushdown_(pushdown), program_(pushdown.program()), first_sets_(program_.size()) {
  exit_lists_.intern({});
}

void Summaries::set_cost_bounds(CostBounds bounds) {
  cost_bounds_ = std::move(bounds);
  keys_ = {}, summaries_ = {};
}

size_t Summaries::bytes() const {
  return sizeof(Summaries) + bytes_of(first_sets_) + bytes_of(frontiers_) + frontier_numbers_.bytes() + keys_.bytes() +
         bytes_of(summaries_) + exit_lists_.bytes() + unions_.bytes() + bytes_of(pieces_) + bases_.bytes() +
         held_bytes_ + bytes_of(found_sets_) + bytes_of(found_exits_) + bytes_of(tokens_) + bytes_of(nodes_) +
         bytes_of(union_visits_) + bytes_of(piece_visits_);
}

// Binding has refused left recursion, so this ends.
const Summaries::FirstSet& Summaries::first_set(u32 node) {
  if (first_sets_[node]) return *first_sets_[node];
  Nesting nesting(*this);
  FirstSet own;
  auto add = [&](u32 child) {
    if (!program_.is_live(child)) return false;
    spend(2);
    own.bytes |= first_set(child).bytes;
    return first_set(child).may_be_empty;
  };
  NodeKind kind = program_.kind(node);
  if (kind <= NodeKind::kWords) {
    Config config = pushdown_.enter(node, {}, 0);
    u32 result;
    own = {program_.token_leaf(node) ? ByteSet::all() : pushdown_.next_bytes(config), pushdown_.ends(config, result)};
  } else if (kind == NodeKind::kSequence) {
    own.may_be_empty = std::ranges::all_of(program_.children(node), add);
  } else if (kind == NodeKind::kRepeat) {
    for (RepeatNode::Edge edge : program_.repeat(node).edges[0]) own.may_be_empty |= add(edge.child);
    if (own.may_be_empty) own.bytes = ByteSet::all();
    own.may_be_empty |= program_.repeat(node).count.min == 0;
  } else if (kind == NodeKind::kObject) {
    for (u32 slot : {ObjectNode::kEmpty, ObjectNode::kOpen}) own.may_be_empty |= add(program_.children(node)[slot]);
  } else {
    for (u32 child : program_.children(node)) own.may_be_empty |= add(child);
  }
  return first_sets_[node].emplace(own);
}

u32 Summaries::key_of(const std::array<u32, 5>& words) {
  spend(4);
  u32 key = keys_.intern(words);
  if (key == summaries_.size()) summaries_.emplace_back();
  return key;
}

u32 Summaries::number_of(const Frontier& frontier) {
  if (const u32* known = frontier_numbers_.find(frontier.serial)) return *known;
  // The frontier lives on here after the index cache has dropped it.
  held_bytes_ += sizeof(Frontier) + 3 * bytes_of(frontier.nodes);
  frontiers_.push_back(frontier.shared_from_this());
  return frontier_numbers_.set(frontier.serial, u32(frontiers_.size() - 1));
}

u32 Summaries::add_set(const Mask& tokens) {
  if (!tokens.base && tokens.added.empty()) return kNone;
  spend(tokens.added.size() / 8);
  held_bytes_ += bytes_of(pieces_.emplace_back(tokens).added);
  bases_.note(tokens);
  return u32(pieces_.size() - 1) | kPieceBit;
}

u32 Summaries::unite(std::vector<u32>& sets, size_t from) {
  std::ranges::sort(sets.begin() + from, sets.end());
  std::span<const u32> own(sets.begin() + from, std::unique(sets.begin() + from, sets.end()));
  if (!own.empty() && own.back() == kNone) own = own.first(own.size() - 1);
  spend(2 * own.size());
  u32 set = own.empty() ? kNone : own.size() == 1 ? own[0] : unions_.intern(own);
  sets.resize(from);
  return set;
}

void Summaries::for_each_piece(u32 set, const std::function<void(const Mask&)>& visit) {
  visit_++;
  union_visits_.resize(unions_.size()), piece_visits_.resize(pieces_.size());
  for (nodes_.assign(set != kNone, set); !nodes_.empty(); spend(1)) {
    u32 next = nodes_.back(), number = next & ~kPieceBit;
    nodes_.pop_back();
    if (std::exchange((next & kPieceBit ? piece_visits_ : union_visits_)[number], visit_) == visit_) continue;
    next& kPieceBit ? visit(pieces_[number]) : void(std::ranges::copy(unions_[number], std::back_inserter(nodes_)));
  }
}

Summaries::Summary Summaries::finish(u32 key, size_t sets_from, size_t exits_from, u32 cost) {
  std::ranges::sort(found_exits_.begin() + exits_from, found_exits_.end(), std::less{});
  std::span<const Exit> own(found_exits_.begin() + exits_from,
                            std::unique(found_exits_.begin() + exits_from, found_exits_.end()));
  spend(10 + 2 * own.size());
  Summary summary{unite(found_sets_, sets_from), own.empty() ? 0 : exit_lists_.intern(own), cost};
  found_exits_.resize(exits_from);
  return *(summaries_[key] = summary);
}

void Summaries::read_leaf(const Config& config, const Frontier& frontier) {
  const Trie& trie = *frontier.trie;
  if (auto whole = frontier.is_root() ? whole_tokens(indices_, pushdown_, config) : nullptr)
    found_sets_.push_back(add_set(*whole));
  std::shared_ptr<const Frontier> exits;
  tokens_.clear(), nodes_.clear();
  auto on_tokens = [&](std::span<const u32> tokens) { std::ranges::copy(tokens, std::back_inserter(tokens_)); };
  auto on_exit = [&](u32 node, u32) { nodes_.push_back(node); };
  if (LeafWalk(pushdown_, config, frontier, on_tokens, on_exit).run(indices_.fast_paths())) {
    found_sets_.push_back(add_set(Mask::of(tokens_, indices_.vocabulary().mask_words())));
    sort_unique(nodes_);
    exits = indices_.frontier(trie, nodes_);
  } else {
    const Lexeme& lexeme = pushdown_.lexeme(config);
    auto free = indices_.free_index(frontier, lexeme, config.position, true);
    std::optional<FollowSet>& follow_set = follow_sets_[&trie != &indices_.vocabulary().trie()];
    bool needs_follow_set = free->is_wide && !lexeme.is_json();
    if (needs_follow_set && !follow_set) follow_set = follow_set_of_program(indices_, pushdown_, trie);
    auto index = indices_.index(std::move(free), frontier, lexeme, config.position, pushdown_.window(config),
                                needs_follow_set ? *follow_set : IndexCache::any_follow_set());
    found_sets_.push_back(add_set(index->inside));
    exits = index->exits;
  }
  if (exits) found_exits_.push_back({number_of(*exits), program_.barrier(config.node)});
}

Summaries::Summary Summaries::summarise_leaf(const Config& config, u32 frontier) {
  u32 key = key_of({config.node, config.position.state, config.position.phase, config.count, frontier});
  if (summaries_[key]) return *summaries_[key];
  size_t sets_from = found_sets_.size(), exits_from = found_exits_.size();
  read_leaf(config, *frontiers_[frontier]);
  return finish(key, sets_from, exits_from, cost_bounds_ ? cost_bounds_->leaf(config) : 0);
}

// A leaf's summary lacks the exit that it has if it matches no text.
Summaries::Summary Summaries::summarise_node(u32 node, Exit from) {
  const FirstSet& first = first_set(node);
  bool is_leaf = program_.kind(node) <= NodeKind::kWords;
  // A special token may start a literal with a byte that no other token starts with.
  bool may_start = frontier(from).is_root() || first.bytes.intersects(frontier(from).next_bytes);
  if (!may_start && (is_leaf || !first.may_be_empty)) return {};
  if (!is_leaf) return summarise_frame(pushdown_.frames().start(node, 0), from);
  Config config = pushdown_.enter(node, {}, 0);
  return pushdown_.can_continue(config) ? summarise_leaf(config, from.frontier) : Summary{};
}

Summaries::Summary Summaries::summarise_frame(const Frame& frame, Exit from) {
  // An object's keys are a leaf with the object's own node, but they have a guard, so no key here is a leaf's too.
  u32 key = key_of({frame.node, frame.step, frame.progress, from.barrier, from.frontier});
  if (summaries_[key]) return *summaries_[key];
  Nesting nesting(*this);
  size_t sets_from = found_sets_.size(), exits_from = found_exits_.size(), moves_from = moves_.size();
  u32 cost = 0;
  bool reaches_guard = false;
  // Takes the tokens of an inner summary, and returns how many exits it has.
  auto include = [&](const Summary& inner, u32 cost_after) -> size_t {
    if ((reaches_guard |= inner.exits == kReachesGuard)) return 0;
    if (inner.tokens != kNone)
      found_sets_.push_back(inner.tokens), cost = std::max(cost, saturating_add(inner.cost, cost_after));
    return exits(inner).size();
  };
  if (pushdown_.frames().resume(frame, kNone, moves_)) found_exits_.push_back(from);
  for (size_t i = moves_from; i < moves_.size() && !(reaches_guard |= bool(moves_[i].guard)); i++) {
    const Move move = moves_[i];
    u32 rest_cost = cost_bounds_ && !move.is_last ? cost_bounds_->frame(move.next) : 0;
    auto go_on = [&](Exit exit) {
      if (move.is_last) return found_exits_.push_back(exit);
      Summary rest = summarise_frame(move.next, exit);
      if (include(rest, 0)) std::ranges::copy(exits(rest), std::back_inserter(found_exits_));
    };
    program_.for_each_option(move.child, from.barrier, [&](u32 child) {
      spend(1);
      Summary inner = summarise_node(child, from);
      // Going on may move the list of exits.
      for (size_t at = 0, count = include(inner, rest_cost); at < count; at++) go_on(exits(inner)[at]);
      if (program_.kind(child) <= NodeKind::kWords && first_set(child).may_be_empty) go_on(from);
    });
  }
  moves_.resize(moves_from);
  Summary summary = finish(key, sets_from, exits_from, cost);
  return reaches_guard ? *(summaries_[key] = Summary{.exits = kReachesGuard}) : summary;
}

Summaries::Summary Summaries::of_leaf(const Config& config, const Frontier& frontier) {
  // A step that was stopped at its limits may have left something in these.
  found_sets_.clear(), found_exits_.clear();
  return summarise_leaf(config, number_of(frontier));
}

std::optional<Summaries::Summary> Summaries::of_frame(const Frame& frame, const Frontier& frontier, u32 barrier) try {
  if (is_too_deep_ || frame.seen != SetId::kEmpty) return std::nullopt;
  found_sets_.clear(), found_exits_.clear(), moves_.clear(), depth_ = 0;
  Summary summary = summarise_frame(frame, {number_of(frontier), barrier});
  return summary.exits == kReachesGuard ? std::nullopt : std::optional(summary);
} catch (TooDeep) {
  is_too_deep_ = true;
  return std::nullopt;
}

}  // namespace maskwire
