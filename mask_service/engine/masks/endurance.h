// How many characters of some kinds a lexeme is sure to take from a state, without dying and without a way out.
#pragma once

#include "mask_service/engine/characters/kinds.h"
#include "mask_service/engine/lexemes/lexeme.h"
#include "native/flat_map.h"
#include "native/lists.h"
#include "native/meter.h"

namespace maskwire {

class Endurance {
 public:
  Endurance(const Lexeme& lexeme, bool exits) : automaton_(lexeme.automaton()), exits_(exits && !lexeme.is_json()) {}

  u32 of(u32 state, Kinds kinds) {
    if (const u32* known = depths_.find(pair_key(state, kinds))) return *known;
    return depths_.set(pair_key(state, kinds), search(state, kinds));
  }

 private:
  static constexpr size_t kMostStates = 96;

  struct KindEdges {
    Kinds whole = 0;  // The kinds of which every character has an edge.
    std::vector<std::pair<u32, Kinds>> targets;
  };

  u32 search(u32 start, Kinds kinds) {
    reached_.assign(1, start);
    u32 depth = 0;
    for (size_t begin = 0; begin < reached_.size(); depth++) {
      if (reached_.size() > kMostStates) return depth;
      for (size_t end = reached_.size(); begin < end; begin++) {
        const KindEdges& row = row_of(reached_[begin]);
        if (kinds & ~row.whole) return depth;
        for (auto [target, on] : row.targets) {
          if (on & kinds && !std::ranges::count(reached_, target)) reached_.push_back(target);
        }
      }
    }
    return kUnbounded - 1;
  }

  const KindEdges& row_of(u32 state) {
    if (const u32* known = row_numbers_.find(state)) return rows_[*known];
    row_numbers_.set(state, u32(rows_.size()));
    spend(200);
    KindEdges& row = rows_.emplace_back();
    if (exits_ && automaton_.accepts(state)) return row;
    row.whole = kOther - 1;
    for (const KindRange& entry : kKindRanges) {
      u32 covered = 0;
      automaton_.any_edge(state, entry.range, [&](u32 target, CharRange characters) {
        covered += characters.size();
        auto known = std::ranges::find(row.targets, target, &std::pair<u32, Kinds>::first);
        (known == row.targets.end() ? row.targets.emplace_back(target, 0) : *known).second |= entry.kind;
        return false;
      });
      if (covered < entry.range.size()) row.whole &= ~entry.kind;
    }
    return row;
  }

  const BoundAutomaton& automaton_;
  bool exits_;
  FlatMap depths_;
  FlatMap row_numbers_;
  std::vector<KindEdges> rows_;
  std::vector<u32> reached_;
};

}  // namespace maskwire
