// Hopcroft's algorithm, splitting on all characters at once: two states stay together while the same set of code
// points takes each into the splitter block.
//
// Sets are compared by weight. A range weighs mix(last + 1) - mix(first), so a set's weight is the same however it is
// cut into ranges and slots. Different sets could weigh the same, so the result is checked, and made again under
// another seed if it is wrong.
#include <numeric>

#include "mask_service/automata/native/automaton.h"

namespace maskwire::automata {
namespace {

struct Arrival {
  Id source, slot;
};

Lists<Arrival> arrivals_of(const Dfa& dfa) {
  return Lists<Arrival>::grouped(dfa.size(), [&](auto put) {
    for (Id state = 0; state < dfa.size(); ++state) {
      const auto targets = dfa.targets[state];
      for (Id slot = 0; slot < targets.size(); ++slot) {
        if (targets[slot] != kNone) put(targets[slot], Arrival{state, slot});
      }
    }
  });
}

Lists<uint64_t> slot_weights(const Lists<Range>& rows, uint64_t seed) {
  Lists<uint64_t> weights;
  std::vector<uint64_t> sums;
  for (Id row = 0; row < rows.size(); ++row) {
    sums.clear();
    for (const Range& range : rows[row]) {
      if (range.slot >= sums.size()) sums.resize(range.slot + 1);
      sums[range.slot] += mix(seed + range.last + 1) - mix(seed + range.first);
    }
    weights.add(sums);
  }
  return weights;
}

// The states from which some text is accepted, in blocks that are not yet known to differ.
class Refinement {
 public:
  Refinement(const Dfa& dfa, const Lists<Arrival>& arrivals)
      : dfa_(dfa), arrivals_(arrivals), block_of_(dfa.size(), kNone), place_(dfa.size()) {
    const auto enter = [&](Id state, Id block) {
      block_of_[state] = block;
      place_[state] = states_.size();
      states_.push_back(state);
    };
    for (Id state = 0; state < dfa.size(); ++state) {
      if (dfa.accepting[state]) enter(state, 0);
    }
    const Id accepting = states_.size();
    for (Id at = 0; at < states_.size(); ++at) {
      for (const Arrival& arrival : arrivals[states_[at]]) {
        if (block_of_[arrival.source] == kNone) enter(arrival.source, 1);
      }
    }
    blocks_ = {{0, accepting, true}, {accepting, Id(states_.size()), true}};
    waiting_ = {1, 0};
  }

  // The block of each state; kNone for a useless one.
  const std::vector<Id>& refine(uint64_t seed, Allowance& allowance) {
    const Lists<uint64_t> weights = slot_weights(dfa_.rows, seed);
    std::vector<Id> entry_of(dfa_.size(), kNone);
    std::vector<Entry> entries;
    while (!waiting_.empty()) {
      Block& splitter = blocks_[waiting_.back()];
      waiting_.pop_back();
      splitter.waiting = false;
      entries.clear();
      for (Id at = splitter.begin; at < splitter.end; ++at) {
        allowance.spend(1 + arrivals_[states_[at]].size() / 2);
        for (const auto [source, slot] : arrivals_[states_[at]]) {
          const Block& block = blocks_[block_of_[source]];
          if (block.end - block.begin == 1) continue;
          if (entry_of[source] == kNone) {
            entry_of[source] = entries.size();
            entries.push_back({block_of_[source], source, 0});
          }
          entries[entry_of[source]].weight += weights[dfa_.row_of[source]][slot];
        }
      }
      allowance.spend(4 * entries.size());
      for (const Entry& entry : entries) entry_of[entry.state] = kNone;
      std::sort(entries.begin(), entries.end());
      for (auto first = entries.begin(); first != entries.end();) {
        const auto last = std::find_if(first, entries.end(), [&](const Entry& entry) { return *first < entry; });
        split({first, last});
        first = last;
      }
    }
    return block_of_;
  }

 private:
  struct Block {
    Id begin, end;  // In states_.
    bool waiting;
  };
  struct Entry {
    Id block, state;
    uint64_t weight;
    bool operator<(const Entry& other) const {
      return block != other.block ? block < other.block : weight < other.weight;
    }
  };

  void split(std::span<const Entry> group) {
    const Id old = group[0].block, fresh = blocks_.size(), begin = blocks_[old].begin;
    const size_t remaining = blocks_[old].end - begin - group.size();
    if (remaining == 0) return;
    for (const Entry& entry : group) {
      const Id front = blocks_[old].begin++, displaced = states_[front];
      std::swap(states_[front], states_[place_[entry.state]]);
      std::swap(place_[displaced], place_[entry.state]);
      block_of_[entry.state] = fresh;
    }
    blocks_.push_back({begin, blocks_[old].begin, false});
    const Id next = blocks_[old].waiting || group.size() <= remaining ? fresh : old;
    blocks_[next].waiting = true;
    waiting_.push_back(next);
  }

  const Dfa& dfa_;
  const Lists<Arrival>& arrivals_;
  std::vector<Id> block_of_, place_, states_, waiting_;
  std::vector<Block> blocks_;
};

// The automaton whose states are the blocks.
class Quotient {
 public:
  Quotient(const Dfa& dfa, const std::vector<Id>& block_of, Allowance& allowance)
      : dfa_(dfa), block_of_(block_of), allowance_(allowance), number_(dfa.size() + 2, kNone), slot_of_(number_) {}

  Automaton build(Id start) {
    Automaton result;
    if (block_of_[start] == kNone) return result;
    number_[block_of_[start]] = 0;
    representatives_ = {start};
    for (Id at = 0; at < representatives_.size(); ++at) {
      const Id state = representatives_[at], row = merge_slots(state);
      for (Id& target : targets_) {
        Id& number = number_[block_of_[target]];
        if (number == kNone) {
          number = representatives_.size();
          representatives_.push_back(target);
        }
        target = number;
      }
      result.add_state(dfa_.accepting[state], row, targets_);
    }
    result.rows = rows_.lists();
    return result;
  }

  // Whether every state behaves as its block does in `built`.
  bool agrees(const Automaton& built) {
    const auto number_of = [&](Id state) { return block_of_[state] == kNone ? kNone : number_[block_of_[state]]; };
    for (Id state = 0; state < dfa_.size(); ++state) {
      const Id number = number_of(state);
      if (number == kNone || representatives_[number] == state) continue;
      if (merge_slots(state) != built.row_of[number]) return false;
      for (Id slot = 0; slot < targets_.size(); ++slot) {
        if (number_of(targets_[slot]) != built.targets[number][slot]) return false;
      }
    }
    return true;
  }

 private:
  // The state's row with one slot for each block that it reaches. Leaves a state of each such block in targets_.
  Id merge_slots(Id state) {
    targets_.clear();
    merge_ = {dfa_.row_of[state]};
    for (Id target : dfa_.targets[state]) {
      const Id block = target == kNone ? kNone : block_of_[target];
      if (block != kNone && slot_of_[block] == kNone) {
        slot_of_[block] = targets_.size();
        targets_.push_back(target);
      }
      merge_.push_back(block == kNone ? kNone : slot_of_[block]);
    }
    for (Id target : targets_) slot_of_[block_of_[target]] = kNone;
    allowance_.spend(5 + merge_.size());

    const Id merge = merges_.intern(merge_);
    if (merge == merged_rows_.size()) {
      allowance_.spend(3 * dfa_.row(state).size());
      row_.clear();
      for (const Range& range : dfa_.row(state)) {
        if (const Id slot = merge_[1 + range.slot]; slot != kNone) append(row_, {range.first, range.last, slot});
      }
      merged_rows_.push_back(rows_.intern(row_));
    }
    return merged_rows_[merge];
  }

  const Dfa& dfa_;
  const std::vector<Id>& block_of_;
  Allowance& allowance_;
  std::vector<Id> number_, slot_of_;  // By block.
  std::vector<Id> representatives_, targets_, merge_, merged_rows_;
  Interner<Id> merges_;  // An old row, then the new slot of each of its slots.
  Interner<Range> rows_;
  std::vector<Range> row_;
};

}  // namespace

Automaton minimize(const Dfa& dfa, Allowance& allowance) {
  if (dfa.size() == 0) return {};
  allowance.spend(dfa.targets.item_count());
  const Lists<Arrival> arrivals = arrivals_of(dfa);
  for (uint64_t attempt = 1;; ++attempt) {
    Refinement refinement(dfa, arrivals);
    Quotient quotient(dfa, refinement.refine(mix(attempt), allowance), allowance);
    Automaton result = quotient.build(0);
    if (quotient.agrees(result)) return result;
  }
}

Automaton renumber(const Dfa& minimal, Id start, Allowance& allowance) {
  std::vector<Id> block_of(minimal.size());
  std::iota(block_of.begin(), block_of.end(), 0);
  return Quotient(minimal, block_of, allowance).build(start);
}

}  // namespace maskwire::automata
