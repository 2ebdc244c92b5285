// A deterministic automaton over code points, as the compiler wrote it, cut down to what a vocabulary can spell.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "mask_service/engine/characters/decoder.h"
#include "native/lengths.h"

namespace maskwire {

// A set of characters, as sorted disjoint ranges.
struct Alphabet {
  std::vector<CharRange> ranges;

  static const Alphabet& everything();
  bool is_everything() const { return ranges == everything().ranges; }
  bool has(u32 character) const;
  bool spells(std::string_view text) const;
  // `first` must be greater than every character in the set.
  void append(u32 first, u32 last);
};

class BoundAutomaton {
 public:
  // Keeps only the edges on characters of `alphabet`.
  BoundAutomaton(std::string_view bytes, const Alphabet& alphabet);

  // State 0 is the start. It always exists, and may be dead; no edge leads to a dead state.
  u32 size() const { return lengths_.graph().size(); }
  bool accepts(u32 state) const { return lengths_.graph().accepting[state]; }
  bool has_edges(u32 state) const { return !row(state).ranges.empty(); }
  const Lengths& lengths() const { return lengths_; }

  // The state after a character, or kNone.
  u32 next(u32 state, u32 character) const {
    if (character >= 128) return next_for_all(state, {character, character});
    u8 slot = row(state).ascii_slots[character];
    return slot == kNoSlot ? kNone : target(state, slot);
  }

  // The state after every character of the range, if one edge holds them all, or kNone.
  u32 next_for_all(u32 state, CharRange range) const {
    auto edge = first_reaching(state, range.first);
    bool holds = edge != row(state).ranges.end() && edge->first <= range.first && edge->last >= range.last;
    return holds ? target(state, edge->slot) : kNone;
  }

  // True if `visit(target, characters)` is true of some edge within the range.
  template <class Visit>
  bool any_edge(u32 state, CharRange range, Visit visit) const {
    auto end = row(state).ranges.end();
    for (auto edge = first_reaching(state, range.first); edge != end && edge->first <= range.last; ++edge) {
      CharRange shared{std::max(edge->first, range.first), std::min(edge->last, range.last)};
      if (visit(target(state, edge->slot), shared)) return true;
    }
    return false;
  }

  // States with the same row split the characters into the same classes, called slots, and each state has its own
  // target for each slot. `for_each_slot_range` calls `visit(slot, characters)` for each range of the row.
  u32 row_of(u32 state) const { return row_of_[state]; }
  template <class Visit>
  void for_each_slot_range(u32 state, Visit visit) const {
    for (const Edge& edge : row(state).ranges) visit(edge.slot, CharRange{edge.first, edge.last});
  }
  u32 target(u32 state, u32 slot) const { return lengths_.graph().successors(state)[slot]; }

  // The bytes with which the UTF-8 of the state's characters starts.
  const ByteSet& lead_bytes(u32 state) const { return row(state).lead_bytes; }

  // Whether every step from one state to another can be taken on one of these ASCII characters.
  bool is_driven_by(const ByteSet& ascii) const;

  bool is_ascii() const;
  // The bytes of an automaton for one or more of its words, whose states have the same numbers. None if a word may go
  // on into a longer one or come back to the start, or if the vocabulary has cut a state off.
  std::optional<std::string> repeated() const;

  bool shares_row(u32 state) const { return row(state).state_count > 1; }
  // A number of characters, at most `enough`, up to which every text is as live and as accepted from one state as from
  // the other. It may be less than the true number.
  u32 agreement(u32 first, u32 second, u32 enough) const;
  // Every text of up to this many characters stays alive from the state. It is kUnbounded if every text does.
  u32 sure_length(u32 state) const { return state < sure_lengths_.size() ? sure_lengths_[state] : 0; }
  bool takes_everything(u32 state) const { return sure_length(state) == kUnbounded; }

  // How many words of a length in the window lead from the state to acceptance, or `cap` if that is less.
  u32 count_words(u32 state, Window window, u32 cap) const;

  size_t bytes() const;

 private:
  static constexpr u8 kNoSlot = 255;
  struct Edge {
    u32 first;
    u32 last;
    u32 slot;  // Which of a state's targets it leads to.
  };
  // States that split the characters in the same way share a row.
  struct Row {
    std::vector<Edge> ranges;
    u32 slot_count = 0;
    u32 state_count = 0;
    std::array<u8, 128> ascii_slots;
    ByteSet lead_bytes;

    void add(u32 first, u32 last, u32 slot);
    void tabulate();
  };

  const Row& row(u32 state) const { return rows_[row_of_[state]]; }
  std::vector<Edge>::const_iterator first_reaching(u32 state, u32 character) const {
    return std::ranges::lower_bound(row(state).ranges, character, {}, &Edge::last);
  }
  void restrict_to(const Alphabet& alphabet);
  void find_sure_lengths();
  template <class KeepSlots>
  void rebuild(KeepSlots keep);

  std::vector<Row> rows_;
  std::vector<u32> row_of_;
  Lengths lengths_;
  std::vector<u32> sure_lengths_;  // Empty if they are all 0.
};

}  // namespace maskwire
