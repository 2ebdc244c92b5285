// The lengths of an automaton's words.
#include "native/lengths.h"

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

Lengths lengths_of(const Dfa& dfa) {
  LengthGraph graph;
  for (Id state = 0; state < dfa.size(); ++state) {
    std::ranges::remove_copy(dfa.targets[state], std::back_inserter(graph.targets), kNone);
    graph.end_state(dfa.accepting[state]);
  }
  return Lengths(std::move(graph));
}

LengthRange length_range(const Automaton& automaton) {
  if (automaton.size() == 0) return {0, 0};
  const Lengths lengths = lengths_of(automaton);
  return {lengths.least(0, {}), lengths.is_endless(0) ? kEndless : lengths.longest(0)};
}

bool has_length(const Automaton& automaton, LengthRange own, LengthRange wanted, Allowance& allowance) {
  if (automaton.size() == 0 || std::max(own.shortest, wanted.shortest) > std::min(own.longest, wanted.longest)) {
    return false;
  }
  if (wanted.shortest <= own.shortest || wanted.longest >= own.longest) return true;
  allowance.spend(u64(automaton.size()) * std::min<u64>(wanted.shortest, 100));
  return lengths_of(automaton).has_length(0, wanted.shortest, wanted.longest);
}

Automaton with_lengths(const Automaton& automaton, LengthRange wanted, Allowance& allowance) {
  if (automaton.size() == 0 || wanted.shortest > wanted.longest) return {};
  Dfa unrolled;
  unrolled.rows = automaton.rows;
  Interner<Id> states;  // A state of the automaton and a length, which stops growing once it no longer matters.
  states.intern(std::array<Id, 2>{0, 0});
  std::vector<Id> targets;
  for (Id at = 0; at < states.size(); ++at) {
    allowance.require_states(states.size());
    const Id state = states[at][0], length = states[at][1];
    const Id next = length + (wanted.longest < kEndless || length < wanted.shortest);
    targets.clear();
    for (Id target : automaton.targets[state]) {
      targets.push_back(next > wanted.longest ? kNone : states.intern(std::array{target, next}));
    }
    allowance.spend(5 + 3 * targets.size());
    unrolled.add_state(automaton.accepting[state] && length >= wanted.shortest, automaton.row_of[state], targets);
  }
  return minimize(unrolled, allowance);
}

}  // namespace maskwire::automata
