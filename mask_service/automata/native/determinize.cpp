// The subset construction. A state is the watchers' states and a set of threads, each a node and its debts (nfa.h).
//
// For a first match the threads keep the order in which a backtracking matcher tries them, and one that has matched
// cuts off those behind it. While its debts are open it stays on, outrun by the text, to cut them off once it is sure.
#include <unordered_set>

#include "mask_service/automata/native/nfa.h"

namespace maskwire::automata {
namespace {

class Subsets {
 public:
  Subsets(const Nfa& nfa, Allowance& allowance, bool is_ordered)
      : nfa_(nfa),
        allowance_(allowance),
        is_ordered_(is_ordered),
        visited_(nfa.nodes.size()),
        layer_of_(nfa.rows.size(), kNone) {
    watcher_sets_.intern({});
  }

  Dfa build() {
    for (Id start : nfa_.watcher_starts) {
      if (start != kNone) scratch_.push_back(start);
    }
    stack_ = {{nfa_.start, kNoDebts}};
    close(watcher_sets_.intern(scratch_));
    for (Id state = 0; state < states_.size(); ++state) {
      allowance_.require_states(states_.size());
      is_ordered_ ? expand_in_order(state) : expand(state);
    }
    return std::move(dfa_);
  }

 private:
  using Node = Nfa::Node;
  static constexpr Id kNoDebts = 0, kAccepted = 0, kOutrun = kNone - 1;

  struct NfaThread {
    Id node, debts;  // `debts` is in watcher_sets_.
    auto operator<=>(const NfaThread&) const = default;
  };

  static bool has_matched(const NfaThread& thread) { return thread.node == kAccepted || thread.node == kOutrun; }

  bool are_paid(Id debts) const {
    return std::ranges::all_of(watcher_sets_[debts], [&](Id debt) { return nfa_.watcher_states[debt].accepting; });
  }

  void expand_in_order(Id state) {
    const Id watchers = states_[state].back().debts;
    current_.assign(states_[state].begin(), states_[state].end() - 1);
    const auto winner =
        std::ranges::find_if(current_, [&](auto& one) { return has_matched(one) && are_paid(one.debts); });
    const bool accepting = winner != current_.end() && winner->node == kAccepted;
    const Id row = overlay_rows(watchers);
    slot_in_layer_.assign(layers_.size(), kNone);
    targets_.clear();
    for (Id slot = 0; slot < members_[row].size(); ++slot) {
      const auto members = members_[row][slot];
      allowance_.spend(3 + members.size() + current_.size());
      for (const auto& member : members) slot_in_layer_[member.layer] = member.slot;
      for (auto thread = current_.rbegin(); thread != current_.rend(); ++thread) {
        const Id debts = thread->debts == kNoDebts ? kNoDebts : advance(thread->debts, true);
        if (debts == kNone) continue;
        if (has_matched(*thread)) {
          stack_.push_back({kOutrun, debts});
        } else if (const Node& node = nfa_.nodes[thread->node]; slot_in_layer_[layer_of_[node.label]] != kNone) {
          stack_.push_back({nfa_.successors(node)[slot_in_layer_[layer_of_[node.label]]], debts});
        }
      }
      targets_.push_back(stack_.empty() ? kNone : close(watchers ? advance(watchers, false) : watchers));
      for (const auto& member : members) slot_in_layer_[member.layer] = kNone;
    }
    for (Id layer : layers_) layer_of_[layer] = kNone;
    dfa_.add_state(accepting, row, targets_);
  }

  void expand(Id state) {
    const Id watchers = states_[state].back().debts;
    current_.assign(states_[state].begin(), states_[state].end() - 1);
    bool accepting = false;
    std::erase_if(current_, [&](const NfaThread& thread) {
      if (nfa_.nodes[thread.node].kind != Node::kAccept) return false;
      accepting |= are_paid(thread.debts);
      return true;
    });

    const Id row = overlay_rows(watchers);
    // Threads that read the same row are side by side, so a slot costs only the threads that it moves.
    const auto layer_of = [&](const NfaThread& thread) { return layer_of_[nfa_.nodes[thread.node].label]; };
    std::sort(current_.begin(), current_.end(), [&](auto& a, auto& b) { return layer_of(a) < layer_of(b); });
    layer_starts_.assign(layers_.size() + 1, 0);
    for (const NfaThread& thread : current_) ++layer_starts_[layer_of(thread) + 1];
    for (size_t layer = 0; layer < layers_.size(); ++layer) layer_starts_[layer + 1] += layer_starts_[layer];
    slot_in_layer_.assign(layers_.size(), kNone);

    targets_.clear();
    for (Id slot = 0; slot < members_[row].size(); ++slot) {
      const auto members = members_[row][slot];
      allowance_.spend(3 + members.size());
      const bool is_mark = slot == mark_slots_[row];  // Watchers do not see the mark of an enclosing assertion.
      for (const auto& member : members) slot_in_layer_[member.layer] = member.slot;
      for (const auto& member : members) {
        for (Id at = layer_starts_[member.layer]; at < layer_starts_[member.layer + 1]; ++at) {
          const auto [node, debts] = current_[at];
          const Id next_debts = is_mark || debts == kNoDebts ? debts : advance(debts, true);
          if (next_debts != kNone) stack_.push_back({nfa_.successors(nfa_.nodes[node])[member.slot], next_debts});
        }
      }
      targets_.push_back(stack_.empty() ? kNone : close(is_mark || !watchers ? watchers : advance(watchers, false)));
      for (const auto& member : members) slot_in_layer_[member.layer] = kNone;
    }
    for (Id layer : layers_) layer_of_[layer] = kNone;
    dfa_.add_state(accepting, row, targets_);
  }

  // Gathers into layers_ the rows that the current threads and the watchers read, and returns their overlay.
  Id overlay_rows(Id watchers) {
    layers_.clear();
    const auto include = [&](Id row) {
      if (layer_of_[row] == kNone) layers_.push_back(row);
      layer_of_[row] = 0;
    };
    const auto include_set = [&](Id set) {
      allowance_.spend(3 + watcher_sets_[set].size());
      for (Id state : watcher_sets_[set]) include(nfa_.watcher_states[state].row);
    };
    if (!current_.empty()) include_set(watchers);
    for (const NfaThread& thread : current_) {
      if (!has_matched(thread)) include(nfa_.nodes[thread.node].label);
      include_set(thread.debts);
    }
    std::sort(layers_.begin(), layers_.end());
    for (Id layer = 0; layer < layers_.size(); ++layer) layer_of_[layers_[layer]] = layer;

    const Id row = layer_sets_.intern(layers_);
    if (row == dfa_.rows.size()) {
      std::vector<Row> rows;
      for (Id layer : layers_) rows.push_back(nfa_.rows[layer]);
      Overlay joint = overlay(rows, allowance_);
      dfa_.rows.add(joint.row);
      mark_slots_.push_back(slot_of(joint.row, kMark));
      members_.push_back(std::move(joint.members));
    }
    return row;
  }

  // Moves watcher states over the slot in slot_in_layer_. A watcher that rejects is gone; a debt that does gives kNone.
  Id advance(Id set, bool are_debts) {
    scratch_.clear();
    allowance_.spend(3 + 2 * watcher_sets_[set].size());
    for (Id state : watcher_sets_[set]) {
      const Id slot = slot_in_layer_[layer_of_[nfa_.watcher_states[state].row]];
      if (slot == kNone && are_debts) return kNone;
      if (slot != kNone) scratch_.push_back(nfa_.watcher_targets[state][slot]);
    }
    return intern_scratch();
  }

  Id intern_scratch() {
    std::erase_if(scratch_, [&](Id state) { return nfa_.watcher_states[state].accepts_all; });
    std::sort(scratch_.begin(), scratch_.end());
    scratch_.erase(std::unique(scratch_.begin(), scratch_.end()), scratch_.end());
    return watcher_sets_.intern(scratch_);
  }

  // A thread's debts after it passes an assertion, or kNone if the text so far already fails it.
  Id pass(Id watcher, Id watchers, Id debts) {
    const auto states = watcher_sets_[watchers];
    const auto state = std::partition_point(states.begin(), states.end(),
                                            [&](Id state) { return nfa_.watcher_states[state].watcher < watcher; });
    if (state == states.end() || nfa_.watcher_states[*state].watcher != watcher) return kNone;
    const Id debt = nfa_.watcher_states[*state].after_mark;
    if (debt == kNone) return kNone;
    scratch_.assign(watcher_sets_[debts].begin(), watcher_sets_[debts].end());
    scratch_.push_back(debt);
    allowance_.spend(5 + 2 * scratch_.size());
    return intern_scratch();
  }

  // Follows the threads on stack_ until each is about to read or accept, and returns their state.
  Id close(Id watchers) {
    ++visit_;
    threads_.clear();
    std::unordered_set<uint64_t> indebted;
    while (!stack_.empty()) {
      const NfaThread thread = stack_.back();
      stack_.pop_back();
      allowance_.spend(thread.debts == kNoDebts ? 2 : 10);
      if (is_ordered_ && has_matched(thread)) {
        if (std::ranges::count(threads_, thread) == 0) threads_.push_back(thread);
        if (thread.debts == kNoDebts) stack_.clear();
        continue;
      }
      if (visited_[thread.node] == visit_) continue;
      if (thread.debts == kNoDebts) {
        visited_[thread.node] = visit_;
      } else if (!indebted.insert(uint64_t{thread.node} << 32 | thread.debts).second) {
        continue;
      }
      const Node& node = nfa_.nodes[thread.node];
      if (node.kind == Node::kAccept || node.kind == Node::kStep) {
        threads_.push_back(thread);
        continue;
      }
      const Id debts = node.kind == Node::kAssertion ? pass(node.label, watchers, thread.debts) : thread.debts;
      if (debts == kNone) continue;
      const auto successors = nfa_.successors(node);
      for (auto next = successors.rbegin(); next != successors.rend(); ++next) stack_.push_back({*next, debts});
    }
    if (threads_.empty()) return kNone;

    if (!is_ordered_ && nfa_.accepts_all != kNone && visited_[nfa_.accepts_all] == visit_ && visited_[0] == visit_) {
      threads_ = {{0, kNoDebts}, {nfa_.accepts_all, kNoDebts}};
      watchers = 0;
    } else if (!is_ordered_ && threads_.size() > 1) {
      allowance_.spend(2 * threads_.size());
      std::sort(threads_.begin(), threads_.end());
      if (!indebted.empty()) drop_deeper_debtors();
      if (!nfa_.copies.empty()) drop_outranked();
    }
    threads_.push_back({kNone, watchers});
    return states_.intern(threads_);
  }

  // A thread adds nothing beside one at the same node that owes only some of its debts.
  void drop_deeper_debtors() {
    kept_.clear();
    for (auto first = threads_.begin(); first != threads_.end();) {
      const auto last = std::find_if(first, threads_.end(), [&](auto& thread) { return thread.node != first->node; });
      for (auto thread = first; thread != last; ++thread) {
        const auto debts = watcher_sets_[thread->debts];
        allowance_.spend((last - first) * (1 + debts.size() / 4));
        const bool covered = std::any_of(first, last, [&](const NfaThread& other) {
          const auto fewer = watcher_sets_[other.debts];
          return fewer.size() < debts.size() && std::includes(debts.begin(), debts.end(), fewer.begin(), fewer.end());
        });
        if (!covered) kept_.push_back(*thread);
      }
      first = last;
    }
    threads_.swap(kept_);
  }

  // See Nfa::Copy.
  void drop_outranked() {
    places_.clear();
    for (Id at = 0; at < threads_.size(); ++at) {
      const auto [node, debts] = threads_[at];
      for (Id number = nfa_.nodes[node].copy; number != kNone; number = nfa_.copies[number].parent) {
        const Nfa::Copy& copy = nfa_.copies[number];
        places_.push_back({copy.repeat, node - copy.first_node, debts, copy.rank, at});
      }
    }
    allowance_.spend(5 * places_.size());
    std::sort(places_.begin(), places_.end());
    for (size_t at = 1; at < places_.size(); ++at) {
      const Place &better = places_[at - 1], &place = places_[at];
      if (better.repeat == place.repeat && better.offset == place.offset && better.debts == place.debts) {
        threads_[place.thread].node = kNone;
      }
    }
    std::erase_if(threads_, [](const NfaThread& thread) { return thread.node == kNone; });
  }

  struct Place {
    Id repeat, offset, debts, rank, thread;
    auto operator<=>(const Place&) const = default;
  };

  const Nfa& nfa_;
  Allowance& allowance_;
  bool is_ordered_;
  Dfa dfa_;
  Interner<NfaThread> states_;                   // Sorted threads, then {kNone, the watchers' states}.
  Interner<Id> watcher_sets_;                    // Sorted watcher states. Set 0 is empty.
  Interner<Id> layer_sets_;                      // For each row of dfa_, the rows of the NFA that it overlays.
  std::vector<Lists<Overlay::Member>> members_;  // For each row of dfa_.
  std::vector<Id> mark_slots_;                   // For each row of dfa_.

  std::vector<Id> visited_;  // For each node, the last visit in which a thread without debts reached it.
  Id visit_ = 0;
  std::vector<Id> layers_, layer_of_, layer_starts_, slot_in_layer_, targets_, scratch_;
  std::vector<NfaThread> current_, stack_, threads_, kept_;
  std::vector<Place> places_;
};

}  // namespace

Automaton compile(const Expression& expression, Allowance& allowance) {
  allowance.spend(1000);
  const Dfa subsets = Subsets(Nfa(expression, allowance, false), allowance, false).build();
  return minimize(subsets, allowance);
}

Automaton compile_first_match(const Expression& expression, Allowance& allowance) {
  allowance.spend(1000);
  return minimize(Subsets(Nfa(expression, allowance, true), allowance, true).build(), allowance);
}

}  // namespace maskwire::automata
