#include "mask_service/engine/masks/index.h"

#include <utility>

#include "mask_service/engine/masks/endurance.h"
#include "native/meter.h"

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
  Walker(const Trie& trie, const Lexeme& lexeme, bool exits)
      : trie_(trie), lexeme_(lexeme), exits_(exits), endurance_(lexeme, exits) {}

  void walk(u32 node, Position at, u32 characters) {
    for_each_step(trie_, lexeme_, node, at, characters, [&](u32 child, Position next, u32 count) {
      if (++result.nodes_visited % 256 == 0) spend(256);
      if (!trie_.has_children(child)) return add(trie_.run_at(child), count);
      if (at.is_between() && stays_throughout(child, at.state)) {
        return add(trie_.run_from(child), count + trie_.below(child).height);
      }
      add(trie_.run_at(child), count);
      if (exits_ && lexeme_.accepts(next)) result.exits.push_back(child);
      if (lexeme_.can_continue(next)) walk(child, next, count);
    });
  }

  Walk result;

 private:
  // Most walks are shorter than this, and quicker without a search of the automaton.
  static constexpr size_t kNodesBeforeSkipping = 200;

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

  bool stays_throughout(u32 node, u32 state) {
    if (result.nodes_visited < kNodesBeforeSkipping) return false;
    const Trie::Below& below = trie_.below(node);
    return !(below.kinds & kOther) && endurance_.of(state, below.kinds) > below.height;
  }

  const Trie& trie_;
  const Lexeme& lexeme_;
  bool exits_;
  Endurance endurance_;
};

class Profiler {
 public:
  Profiler(const Trie& trie, const Lexeme& lexeme) : trie_(trie), lexeme_(lexeme) {}

  void walk(u32 node, Position at, u32 characters) {
    for_each_step(trie_, lexeme_, node, at, characters, [&](u32 child, Position next, u32 count) {
      if (++nodes_visited_ % 256 == 0) spend(512);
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
  Interner<u32> keys_;
  size_t nodes_visited_ = 0;
  std::vector<u32> recent_;
  std::vector<std::pair<u32, u32>> found_;
  Profile profile_;
};

}  // namespace

std::span<const u32> Forest::children(u8 byte) const {
  std::call_once(sorted_, [&] {
    children_ = Lists<u32>::grouped(256, [&](auto put) {
      for (u32 node : nodes) {
        for (u32 child = trie->first_child(node); child < trie->children_end(node); child++)
          put(trie->byte(child), child);
      }
    });
  });
  return children_[byte];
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
