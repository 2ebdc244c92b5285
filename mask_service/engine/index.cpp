#include "index.h"

#include <utility>

namespace maskwire {
namespace {

// Calls `visit(child, position, characters)` for each child of `node` that the lexeme can read.
template <class Visit>
void for_each_step(const Trie& trie, const Lexeme& lexeme, u32 node, Position at, u32 characters, Visit visit) {
  for (u32 child = trie.first_child(node), end = trie.children_end(node); child < end; child++) {
    u8 byte = trie.byte(child);
    Position next = lexeme.step(at, byte);
    if (!next.is_dead()) visit(child, next, characters + lexeme.starts_character(at, byte));
  }
}

class Walker {
 public:
  Walker(const Trie& trie, const Lexeme& lexeme, bool exits) : trie_(trie), lexeme_(lexeme), exits_(exits) {}

  void walk(u32 node, Position at, u32 characters) {
    if (trie_.tokens_below(node).size() >= kWorthSkipping && stays_throughout(node, at)) {
      add(trie_.tokens_below(node), characters + trie_.below(node).height);
      return;
    }
    for_each_step(trie_, lexeme_, node, at, characters, [&](u32 child, Position next, u32 count) {
      result.nodes_visited++;
      add(trie_.tokens_at(child), count);
      if (!trie_.has_children(child)) return;
      if (exits_ && lexeme_.accepts(next)) result.exits.push_back(child);
      if (lexeme_.can_continue(next)) walk(child, next, count);
    });
  }

  Walk result;

 private:
  static constexpr size_t kWorthSkipping = 2;

  // The characters that lead from a state back to it and stand for themselves.
  struct Loop {
    u64 ascii[2] = {};
    bool all_non_ascii = false;
  };

  void add(std::span<const u32> tokens, u32 characters) {
    if (tokens.size() == 1) {
      result.tokens.push_back(tokens[0]);
    } else {
      result.tokens.insert(result.tokens.end(), tokens.begin(), tokens.end());
    }
    result.most_characters = std::max(result.most_characters, characters);
  }

  const Loop& loop_of(u32 state) {
    if (state == last_state_) return loops_[last_loop_];
    last_state_ = state;
    if (const u32* known = loop_numbers_.find(state)) return loops_[last_loop_ = *known];
    last_loop_ = loop_numbers_.set(state, u32(loops_.size()));
    Loop& loop = loops_.emplace_back();
    const Automaton& automaton = lexeme_.automaton();
    if (std::ranges::count(automaton.lengths().graph().successors(state), state) == 0) return loop;
    for (u32 byte = 0; byte < 128; byte++) {
      if (lexeme_.step({state}, u8(byte)) == Position{state}) loop.ascii[byte >> 6] |= u64{1} << (byte & 63);
    }
    loop.all_non_ascii = automaton.next_for_all(state, {0x80, 0xD7FF}) == state &&
                         automaton.next_for_all(state, {0xE000, kLastCodePoint}) == state;
    return loop;
  }

  bool stays_throughout(u32 node, Position at) {
    if (!at.is_between() || (exits_ && lexeme_.accepts(at))) return false;
    const Loop& loop = loop_of(at.state);
    if (!(loop.ascii[0] | loop.ascii[1])) return false;
    const Trie::Below& below = trie_.below(node);
    if ((below.ascii[0] & ~loop.ascii[0]) | (below.ascii[1] & ~loop.ascii[1])) return false;
    return !below.non_ascii || (loop.all_non_ascii && !below.irregular);
  }

  const Trie& trie_;
  const Lexeme& lexeme_;
  bool exits_;
  std::vector<Loop> loops_;
  FlatMap loop_numbers_;
  u32 last_state_ = kNone;
  u32 last_loop_ = 0;
};

class Profiler {
 public:
  Profiler(const Trie& trie, const Lexeme& lexeme) : trie_(trie), lexeme_(lexeme) {}

  void walk(u32 node, Position at, u32 characters) {
    for_each_step(trie_, lexeme_, node, at, characters, [&](u32 child, Position next, u32 count) {
      bool exits = trie_.has_children(child) && lexeme_.accepts(next);
      if (exits || !trie_.tokens_at(child).empty()) {
        u32 group = group_of(next, count);
        for (u32 token : trie_.tokens_at(child)) found_.emplace_back(token, group), profile_.groups[group].end++;
        if (exits) profile_.exits.emplace_back(child, group);
      }
      if (trie_.has_children(child) && lexeme_.can_continue(next)) walk(child, next, count);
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

  const Trie& trie_;
  const Lexeme& lexeme_;
  Interner keys_;
  std::vector<u32> recent_;
  std::vector<std::pair<u32, u32>> found_;
  Profile profile_;
};

}  // namespace

const std::vector<u32>& Forest::children(u8 byte) const {
  auto [entry, is_new] = children_.try_emplace(byte);
  for (size_t i = 0; is_new && i < nodes.size(); i++) {
    if (u32 child = trie->child(nodes[i], byte); child != kNone) entry->second.push_back(child);
  }
  return entry->second;
}

Walk walk_forest(const Forest& forest, const Lexeme& lexeme, Position start, bool exits) {
  Walker walker(*forest.trie, lexeme, exits);
  for (u32 node : forest.nodes) walker.walk(node, start, 0);
  return std::move(walker.result);
}

Profile profile_forest(const Forest& forest, const Lexeme& lexeme, Position start) {
  Profiler profiler(*forest.trie, lexeme);
  for (u32 node : forest.nodes) profiler.walk(node, start, 0);
  return profiler.finish();
}

}  // namespace maskwire
