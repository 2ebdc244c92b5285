// Deterministic automata over code points, and the operations on them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "mask_service/automata/native/rows.h"
#include "native/lengths.h"

namespace maskwire::automata {

constexpr uint64_t kEndless = uint64_t{1} << 62;  // LengthRange and counts saturate here.

// State 0 is the start. One under construction may have useless and equivalent states, and kNone for a target.
struct Dfa {
  Lists<Range> rows;
  std::vector<Id> row_of;
  std::vector<bool> accepting;
  Lists<Id> targets;  // For each state, one for each slot of its row.

  Id size() const { return row_of.size(); }
  Row row(Id state) const { return rows[row_of[state]]; }
  void add_state(bool accepts, Id row, std::span<const Id> row_targets) {
    accepting.push_back(accepts);
    row_of.push_back(row);
    targets.add(row_targets);
  }
  Id step(Id state, char32_t code_point) const {
    const Id slot = slot_of(row(state), code_point);
    return slot == kNone ? kNone : targets[state][slot];
  }
};

// The one form of a language: trimmed, minimal and numbered breadth first, with distinct targets in each state. The
// empty language has no states.
struct Automaton : Dfa {};

// minimize.cpp
Automaton minimize(const Dfa& dfa, Allowance& allowance);
Automaton renumber(const Dfa& minimal, Id start, Allowance& allowance);

// operations.cpp
enum class Combination { kBoth, kEither, kFirstOnly };
struct GivenEdge {
  int64_t first, last, target;
};
struct GivenState {
  bool accepting;
  std::vector<GivenEdge> edges;
};
Automaton anything();
Automaton combine(const Automaton& first, const Automaton& second, Combination how, Allowance& allowance);
// The words that `next` takes one character further, by which characters those are.
struct Ending {
  Automaton words, characters;
};
std::vector<Ending> endings(const Automaton& words, const Automaton& next, Allowance& allowance);
Automaton prefixes(const Automaton& automaton, Allowance& allowance);
// The starts of words that every one of `suffixes` makes into a word.
Automaton before(const Automaton& automaton, const Automaton& suffixes, Allowance& allowance);
Automaton from_edges(std::vector<GivenState> states, Allowance& allowance);
std::vector<uint32_t> serialize(const Automaton& automaton);

// lengths.cpp
struct LengthRange {
  uint64_t shortest, longest;
};
Lengths lengths_of(const Dfa& dfa);
LengthRange length_range(const Automaton& automaton);
bool has_length(const Automaton& automaton, LengthRange own, LengthRange wanted, Allowance& allowance);
Automaton with_lengths(const Automaton& automaton, LengthRange wanted, Allowance& allowance);
// The states with each one before its targets, or nothing if there is a cycle.
std::optional<std::vector<Id>> topological_order(const Automaton& automaton);

// runs.cpp
// `tags` has a byte for each character: 1 if a run may start at it, plus 2 if one may end with it.
Automaton from_runs(std::u32string_view text, std::string_view tags, Allowance& allowance);

// words.cpp
bool accepts(const Automaton& automaton, std::u32string_view text);
Automaton from_words(std::vector<std::u32string> words, Allowance& allowance);
std::optional<std::vector<std::u32string>> words(const Automaton& automaton, uint64_t limit, Allowance& allowance);

}  // namespace maskwire::automata
