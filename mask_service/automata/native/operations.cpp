// Boolean operations, and automata to and from plain data.
#include <array>

#include "mask_service/automata/native/automaton.h"

namespace maskwire::automata {

Automaton anything() {
  std::vector<Range> row;
  append_characters(row, {0, kLastCodePoint, 0});
  Automaton result;
  result.add_state(true, result.rows.add(row), std::array<Id, 1>{0});
  return result;
}

// `states` gets the pair of states that each of the product's stands for.
static Dfa product_of(const Automaton& first, const Automaton& second, Combination how, Interner<Id>& states,
                      Allowance& allowance) {
  using Pair = std::array<Id, 2>;  // kNone for a side that has rejected the text.
  const std::array<const Automaton*, 2> sides = {&first, &second};
  const auto viable = [&](Pair pair) {
    if (how == Combination::kEither) return pair[0] != kNone || pair[1] != kNone;
    return pair[0] != kNone && (how == Combination::kFirstOnly || pair[1] != kNone);
  };

  Dfa product;
  Interner<Id> row_pairs;
  Lists<Pair> slot_pairs;  // For each row of the product.
  std::vector<Pair> slots;
  std::vector<Id> targets;
  if (const Pair start = {first.size() ? 0 : kNone, second.size() ? 0 : kNone}; viable(start)) states.intern(start);
  for (Id state = 0; state < states.size(); ++state) {
    allowance.require_states(states.size());
    const Pair pair = {states[state][0], states[state][1]};
    Pair rows = {kNone, kNone};
    std::array<Row, 2> layers;
    std::array<bool, 2> accepts = {false, false};
    for (int side : {0, 1}) {
      if (pair[side] == kNone) continue;
      rows[side] = sides[side]->row_of[pair[side]];
      layers[side] = sides[side]->rows[rows[side]];
      accepts[side] = sides[side]->accepting[pair[side]];
    }

    const Id row = row_pairs.intern(rows);
    if (row == product.rows.size()) {
      const Overlay joint = overlay(layers, allowance);
      slots.assign(joint.members.size(), {kNone, kNone});
      for (Id slot = 0; slot < slots.size(); ++slot) {
        for (const auto& member : joint.members[slot]) slots[slot][member.layer] = member.slot;
      }
      product.rows.add(joint.row);
      slot_pairs.add(slots);
    }

    targets.clear();
    for (Pair next : slot_pairs[row]) {
      for (int side : {0, 1}) {
        if (next[side] != kNone) next[side] = sides[side]->targets[pair[side]][next[side]];
      }
      targets.push_back(viable(next) ? states.intern(next) : kNone);
    }
    allowance.spend(5 + 3 * targets.size());
    const bool accepting = how == Combination::kEither ? accepts[0] || accepts[1]
                                                       : accepts[0] && accepts[1] == (how == Combination::kBoth);
    product.add_state(accepting, row, targets);
  }
  return product;
}

Automaton combine(const Automaton& first, const Automaton& second, Combination how, Allowance& allowance) {
  Interner<Id> pairs;
  return minimize(product_of(first, second, how, pairs, allowance), allowance);
}

std::vector<Ending> endings(const Automaton& words, const Automaton& next, Allowance& allowance) {
  Interner<Id> pairs;
  Dfa product = product_of(words, next, Combination::kFirstOnly, pairs, allowance);
  Interner<Range> sets;
  std::vector<Id> set_of(product.size(), kNone);
  std::vector<Range> row;
  for (Id state = 0; state < product.size(); ++state) {
    if (!words.accepting[pairs[state][0]]) continue;
    row.clear();
    if (const Id other = pairs[state][1]; other != kNone) {
      allowance.spend(next.row(other).size());
      for (const Range& range : next.row(other)) {
        if (next.accepting[next.targets[other][range.slot]]) append(row, {range.first, range.last, 0});
      }
    }
    set_of[state] = sets.intern(row);
  }
  std::vector<Ending> result;
  for (Id set = 0; set < sets.size(); ++set) {
    for (Id state = 0; state < product.size(); ++state) product.accepting[state] = set_of[state] == set;
    Dfa characters;
    if (!sets[set].empty()) {
      characters.add_state(false, characters.rows.add(sets[set]), std::array<Id, 1>{1});
      characters.add_state(true, characters.rows.add({}), {});
    }
    result.push_back({sets.size() == 1 ? words : minimize(product, allowance), minimize(characters, allowance)});
  }
  return result;
}

Automaton prefixes(const Automaton& automaton, Allowance& allowance) {
  Dfa dfa = automaton;
  dfa.accepting.assign(dfa.size(), true);
  return minimize(dfa, allowance);
}

Automaton before(const Automaton& automaton, const Automaton& suffixes, Allowance& allowance) {
  // The product starts from every state, and accepts where a suffix ends and the automaton does not accept.
  Interner<Id> pairs;
  for (Id state = 0; state < automaton.size(); ++state) pairs.intern(std::array{suffixes.size() ? 0 : kNone, state});
  const Lengths to_refusal = lengths_of(product_of(suffixes, automaton, Combination::kFirstOnly, pairs, allowance));
  Dfa dfa = automaton;
  for (Id state = 0; state < dfa.size(); ++state) dfa.accepting[state] = !to_refusal.is_live(state);
  return minimize(dfa, allowance);
}

Automaton from_edges(std::vector<GivenState> states, Allowance& allowance) {
  allowance.require_states(states.size());
  Dfa dfa;
  Interner<Range> rows;
  std::vector<Id> slot_of_target(states.size(), kNone), targets;
  std::vector<Range> row;
  for (auto& [accepting, edges] : states) {
    const auto refuse = [&](const GivenEdge& edge, const std::string& fault) {
      throw Error(Error::Kind::kGuide, "in state " + std::to_string(dfa.size()) +
                                           " of the automaton, the edge on code points " + std::to_string(edge.first) +
                                           " to " + std::to_string(edge.last) + " " + fault);
    };
    allowance.spend(5 + 3 * edges.size());
    std::sort(edges.begin(), edges.end(), [](const GivenEdge& a, const GivenEdge& b) { return a.first < b.first; });
    row.clear();
    targets.clear();
    int64_t previous = -1;
    for (const GivenEdge& edge : edges) {
      if (edge.first < 0 || edge.first > edge.last || edge.last > kLastCodePoint) {
        refuse(edge, "is not an ascending range within 0 to 1114111");
      }
      if (edge.first <= previous) refuse(edge, "overlaps another; the automaton must be deterministic");
      if (edge.target < 0 || edge.target >= std::ssize(states)) {
        refuse(edge, "leads to state " + std::to_string(edge.target) + ", but the states are 0 to " +
                         std::to_string(states.size() - 1));
      }
      previous = edge.last;
      if (edge.first >= kFirstSurrogate && edge.last <= kLastSurrogate) continue;
      Id& slot = slot_of_target[edge.target];
      if (slot == kNone) {
        slot = targets.size();
        targets.push_back(edge.target);
      }
      append_characters(row, {char32_t(edge.first), char32_t(edge.last), slot});
    }
    for (Id target : targets) slot_of_target[target] = kNone;
    dfa.add_state(accepting, rows.intern(row), targets);
  }
  dfa.rows = rows.lists();
  return minimize(dfa, allowance);
}

std::vector<uint32_t> serialize(const Automaton& automaton) {
  std::vector<uint32_t> words;
  words.reserve(2 + automaton.rows.size() + 3 * automaton.rows.item_count() + 3 * automaton.size() +
                automaton.targets.item_count());
  words.push_back(automaton.rows.size());
  for (Id row = 0; row < automaton.rows.size(); ++row) {
    words.push_back(automaton.rows[row].size());
    for (const Range& range : automaton.rows[row]) words.insert(words.end(), {range.first, range.last, range.slot});
  }
  words.push_back(automaton.size());
  for (Id state = 0; state < automaton.size(); ++state) {
    const auto targets = automaton.targets[state];
    words.insert(words.end(), {automaton.accepting[state], automaton.row_of[state], Id(targets.size())});
    words.insert(words.end(), targets.begin(), targets.end());
  }
  return words;
}

}  // namespace maskwire::automata
