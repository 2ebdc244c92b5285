// The lengths of an automaton's words.
#include <array>

#include "mask_service/automata/native/automaton.h"

namespace maskwire::automata {

std::optional<std::vector<Id>> topological_order(const Automaton& automaton) {
  std::vector<Id> unvisited_sources(automaton.size()), order;
  for (Id state = 0; state < automaton.size(); ++state) {
    for (Id target : automaton.targets[state]) ++unvisited_sources[target];
  }
  if (automaton.size() && unvisited_sources[0] == 0) order.push_back(0);
  for (Id at = 0; at < order.size(); ++at) {
    for (Id target : automaton.targets[order[at]]) {
      if (--unvisited_sources[target] == 0) order.push_back(target);
    }
  }
  if (order.size() < automaton.size()) return std::nullopt;
  return order;
}

Lengths length_range(const Automaton& automaton) {
  if (automaton.size() == 0) return {0, 0};
  // States are numbered breadth first, so the first accepting one is the nearest.
  std::vector<Id> depth(automaton.size(), kNone);
  depth[0] = 0;
  Id state = 0;
  for (; !automaton.accepting[state]; ++state) {
    for (Id target : automaton.targets[state]) depth[target] = std::min(depth[target], depth[state] + 1);
  }
  const uint64_t shortest = depth[state];

  const auto order = topological_order(automaton);
  if (!order) return {shortest, kUnbounded};
  depth.assign(automaton.size(), 0);
  for (Id source : *order) {
    for (Id target : automaton.targets[source]) depth[target] = std::max(depth[target], depth[source] + 1);
  }
  return {shortest, *std::max_element(depth.begin(), depth.end())};
}

bool has_length(const Automaton& automaton, Lengths own, Lengths wanted, Budget& budget) {
  if (automaton.size() == 0 || std::max(own.shortest, wanted.shortest) > std::min(own.longest, wanted.longest)) {
    return false;
  }
  // Cutting cycles out of a longer word shortens it by at most the number of states at a time.
  if (wanted.shortest <= own.shortest || wanted.longest >= own.longest ||
      wanted.longest - wanted.shortest >= automaton.size()) {
    return true;
  }

  // The sets of states reached at each length repeat in the end. Brent's method finds the period, which is skipped.
  std::vector<Id> reached = {0}, next, saved = reached;
  std::vector<bool> in_next(automaton.size());
  for (uint64_t length = 0, saved_length = 0; length <= wanted.longest;) {
    next.clear();
    for (Id state : reached) {
      if (length >= wanted.shortest && automaton.accepting[state]) return true;
      budget.spend(2 + automaton.targets[state].size());
      for (Id target : automaton.targets[state]) {
        if (!in_next[target]) next.push_back(target);
        in_next[target] = true;
      }
    }
    ++length;
    const bool repeats = next.size() == saved.size() &&
                         std::all_of(saved.begin(), saved.end(), [&](Id state) { return in_next[state]; });
    for (Id state : next) in_next[state] = false;
    reached.swap(next);
    if (repeats && length < wanted.shortest) {
      length = wanted.shortest - (wanted.shortest - length) % (length - saved_length);
      saved_length = length;
    } else if (length > 2 * saved_length) {
      saved = reached;
      saved_length = length;
    }
  }
  return false;
}

Automaton with_lengths(const Automaton& automaton, Lengths wanted, Budget& budget) {
  if (automaton.size() == 0 || wanted.shortest > wanted.longest) return {};
  Dfa unrolled;
  unrolled.rows = automaton.rows;
  Interner<Id> states;  // A state of the automaton and a length, which stops growing once it no longer matters.
  states.intern(std::array<Id, 2>{0, 0});
  std::vector<Id> targets;
  for (Id at = 0; at < states.size(); ++at) {
    budget.require_states(states.size());
    const Id state = states[at][0], length = states[at][1];
    const Id next = length + (wanted.longest < kUnbounded || length < wanted.shortest);
    targets.clear();
    for (Id target : automaton.targets[state]) {
      targets.push_back(next > wanted.longest ? kNone : states.intern(std::array{target, next}));
    }
    budget.spend(5 + 3 * targets.size());
    unrolled.add_state(automaton.accepting[state] && length >= wanted.shortest, automaton.row_of[state], targets);
  }
  return minimize(unrolled, budget);
}

}  // namespace maskwire::automata
