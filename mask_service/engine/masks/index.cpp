#include "mask_service/engine/masks/index.h"

#include <utility>

#include "native/meter.h"

namespace maskwire {
namespace {

// Steps through the children of a node that the lexeme can read, and that hold a candidate.
class Descent {
 public:
  void enter(const SlicePlan::Stage& stage) { candidates_ = stage.candidates; }

 protected:
  Descent(const Trie& trie, const Lexeme& lexeme, const ByteSet& next) : trie_(trie), lexeme_(lexeme), next_(next) {}

  // Calls `visit(child, position, characters)`. Returns whether one of the children is on a byte that may follow.
  template <class Visit>
  bool for_each_step(u32 node, Position at, u32 characters, Visit visit) const {
    if (candidates_.empty()) return for_each_live_step(node, at, characters, visit);
    bool may_follow = false;
    u32 candidate = next_candidate(trie_.run_at(node).end, trie_.run_from(node).end);
    for (u32 child = trie_.first_child(node), end = trie_.children_end(node); child < end && candidate != kNone;
         child++) {
      u32 after = trie_.run_from(child).end;
      if (after <= candidate) continue;
      u8 byte = trie_.byte(child);
      may_follow |= next_.has(byte);
      Position next = lexeme_.step(at, byte);
      if (!next.is_dead()) visit(child, next, characters + lexeme_.starts_character(at, byte));
      candidate = next_candidate(after, trie_.run_from(node).end);
    }
    return may_follow;
  }
  bool is_candidate(u32 place) const { return candidates_.empty() || has_bit(candidates_.data(), place); }

  const Trie& trie_;
  const Lexeme& lexeme_;
  const ByteSet next_;

 private:
  // Near the root a node has up to 256 children, of which a narrow lexeme reads few.
  template <class Visit>
  bool for_each_live_step(u32 node, Position at, u32 characters, Visit visit) const {
    u32 begin = trie_.first_child(node), end = trie_.children_end(node);
    auto step = [&](u32 child) {
      Position next = lexeme_.step(at, trie_.byte(child));
      if (!next.is_dead()) visit(child, next, characters + lexeme_.starts_character(at, trie_.byte(child)));
    };
    ByteSet readable = lexeme_.next_bytes(at);
    if (end - begin == 256) {
      readable.for_each([&](u8 byte) { step(begin + byte); });
    } else {
      for (u32 child = begin; child < end; child++) {
        if (readable.has(trie_.byte(child))) step(child);
      }
    }
    if (!lexeme_.accepts(at) || next_ == ByteSet()) return false;
    while (begin < end && !next_.has(trie_.byte(begin))) begin++;
    return begin < end;
  }

  u32 next_candidate(u32 place, u32 end) const { return next_bit(candidates_.data(), place, end); }

  std::span<const u32> candidates_;
};

class Walker : public Descent {
 public:
  Walker(const Trie& trie, const Lexeme& lexeme, const ByteSet& next, size_t max_nodes)
      : Descent(trie, lexeme, next), max_nodes_(max_nodes) {}

  // Returns false if it has stopped at `max_nodes`.
  bool walk_from(std::span<const u32> nodes, Position start) {
    may_revisit_ = nodes.size() > 1, visited_ = {};
    for (size_t i = 0; i < nodes.size() && result.nodes_visited <= max_nodes_; i++) walk(nodes[i], start, 0);
    spend(nodes.size());
    return result.nodes_visited <= max_nodes_;
  }

  Walk result;

 private:
  // Returns whether a token goes on from the node with a byte that may follow.
  bool walk(u32 node, Position at, u32 characters) {
    return for_each_step(node, at, characters, [&](u32 child, Position next, u32 count) {
      if (result.nodes_visited > max_nodes_ || !is_first_visit(child, next)) return;
      if (++result.nodes_visited % 256 == 0) spend(256);
      add(trie_.run_at(child), count);
      if (trie_.has_children(child) && walk(child, next, count) && lexeme_.accepts(next)) result.exits.push_back(child);
    });
  }

  // In a token such as `--------`, every node may be in the frontier, and the walks from them soon reach the same
  // states. The walk from the highest node comes first and has counted the most characters, so the others can stop.
  bool is_first_visit(u32 node, Position at) {
    if (!may_revisit_ || !at.is_between() || !trie_.has_children(node)) return true;
    spend(2);
    return !visited_.find(pair_key(node, at.state)) && visited_.set(pair_key(node, at.state), true);
  }

  void add(Trie::Run run, u32 characters) {
    result.most_characters = std::max(result.most_characters, characters);
    if (run.begin == run.end) return;
    result.token_count += run.end - run.begin;
    if (!result.runs.empty() && result.runs.back().end == run.begin) {
      result.runs.back().end = run.end;
    } else {
      result.runs.push_back(run);
    }
  }

  size_t max_nodes_;
  bool may_revisit_ = false;
  FlatMap visited_;
};

class Profiler : public Descent {
 public:
  Profiler(const Trie& trie, const Lexeme& lexeme, const ByteSet& next) : Descent(trie, lexeme, next) {}

  bool walk(u32 node, Position at, u32 characters) {
    return for_each_step(node, at, characters, [&](u32 child, Position next, u32 count) {
      if (++nodes_visited_ % 256 == 0) spend(512);
      for (u32 place = trie_.run_at(child).begin; place < trie_.run_at(child).end; place++) {
        if (!is_candidate(place)) continue;
        u32 group = group_of(next, count);
        found_.emplace_back(trie_.tokens()[place], group), profile_.groups[group].end++;
      }
      if (trie_.has_children(child) && walk(child, next, count) && lexeme_.accepts(next))
        profile_.exits.emplace_back(child, group_of(next, count));
    });
  }

  Profile finish() {
    u32 total = 0;
    for (Profile::Group& group : profile_.groups) {
      group.begin = total;
      total += std::exchange(group.end, total);
    }
    profile_.tokens.resize(total);
    for (auto [token, group] : found_) profile_.tokens[profile_.groups[group].end++] = token;
    return std::move(profile_);
  }

 private:
  u32 group_of(Position position, u32 characters) {
    // Tokens of one length mostly end alike, so the last group of that length is tried first.
    if (characters >= recent_.size()) recent_.resize(characters + 1, kNone);
    u32& group = recent_[characters];
    if (group == kNone || profile_.groups[group].position != position) {
      group = keys_.intern(std::array{position.state, position.phase, characters});
      if (group == profile_.groups.size()) profile_.groups.push_back({position, characters});
    }
    return group;
  }

  Interner<u32> keys_;
  size_t nodes_visited_ = 0;
  std::vector<u32> recent_;
  std::vector<std::pair<u32, u32>> found_;
  Profile profile_;
};

}  // namespace

// The exits count too, since the index keeps them alive after the cache has dropped them.
size_t Index::bytes() const {
  return inside.bytes() + (inside.base ? inside.base->bytes() : 0) + (exits ? bytes_of(exits->nodes) : 0);
}

size_t Profile::bytes() const {
  size_t total = bytes_of(groups) + bytes_of(tokens) + bytes_of(exits);
  for (const Slice& slice : slices) total += bytes_of(slice.tokens) + bytes_of(slice.states);
  return total;
}

void add_tokens(Bitset& bits, const Trie& trie, const Walk& walk, std::span<const Slice> slices) {
  spend(walk.token_count / 8);
  for (const Slice& slice : slices)
    std::ranges::transform(slice.tokens, bits.words(), bits.words().begin(), std::bit_or{});
  for (auto [begin, end] : walk.runs) {
    for (u32 token : trie.tokens().subspan(begin, end - begin)) set_bit(bits.words().data(), token);
  }
}

std::optional<Walk> walk_narrow(const Frontier& frontier, const Lexeme& lexeme, Position start, bool exits,
                                size_t max_nodes) {
  Walker walker(*frontier.trie, lexeme, exits ? ByteSet::all() : ByteSet(), max_nodes);
  if (!walker.walk_from(frontier.nodes, start)) return std::nullopt;
  return std::move(walker.result);
}

Walk walk_plan(const Trie& trie, const SlicePlan& plan, const Lexeme& lexeme, Position start, const ByteSet& next) {
  Walker walker(trie, lexeme, next, SIZE_MAX);
  for (const SlicePlan::Stage& stage : plan.stages) {
    walker.enter(stage);
    walker.walk_from(stage.nodes, start);
  }
  return std::move(walker.result);
}

Profile profile_plan(const Trie& trie, SlicePlan plan, const Lexeme& lexeme, Position start, const ByteSet& next) {
  Profiler profiler(trie, lexeme, next);
  for (const SlicePlan::Stage& stage : plan.stages) {
    profiler.enter(stage);
    for (u32 node : stage.nodes) profiler.walk(node, start, 0);
  }
  Profile profile = profiler.finish();
  profile.slices = std::move(plan.slices);
  for (u32 number = 0; number < profile.slices.size(); number++) {
    const Slice& slice = profile.slices[number];
    for (u32 count = 1; count <= std::min<size_t>(slice.states.size(), InvertedIndex::kMaxLength - slice.skipped);
         count++) {
      profile.groups.push_back({.position = {slice.states[count - 1]}, .characters = count, .slice = number});
    }
  }
  return profile;
}

}  // namespace maskwire
