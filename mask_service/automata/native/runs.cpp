// The stretches of one text that start and end at given places.
//
// Each character is tagged with whether a run may start at it and end with it, and the tagged text gets a suffix
// automaton (Blumer and others), which has under two states for each character. Leaving the tags out makes that
// nondeterministic: in "an ant", the `n` after `a` ends a word once, and once does not. So a state of the result is a
// set of its states. Where the neighbouring characters decide the tags, as for words and lines, the sets stay few.
#include "mask_service/automata/native/automaton.h"

namespace maskwire::automata {
namespace {

constexpr Id kStarts = 1, kEnds = 2, kTagBits = 2;

class SuffixAutomaton {
 public:
  struct State {
    Id length, link, symbol;  // Every edge into a state has its symbol.
    Id first_edge = kNone;
  };
  struct Edge {
    Id source, symbol, target, next;
  };

  explicit SuffixAutomaton(std::span<const Id> symbols) : table_(std::bit_ceil(4 * symbols.size() + 4), kNone) {
    states.reserve(2 * symbols.size() + 1);
    edges.reserve(3 * symbols.size());
    states.push_back({0, kNone, 0});
    Id last = 0;
    for (Id symbol : symbols) last = extend(last, symbol);
    table_ = std::vector<Id>();
  }

  std::vector<State> states;
  std::vector<Edge> edges;

 private:
  Id& entry(Id source, Id symbol) {
    for (size_t at = mix(pair_key(source, symbol));; ++at) {
      Id& edge = table_[at & (table_.size() - 1)];
      if (edge == kNone || (edges[edge].source == source && edges[edge].symbol == symbol)) return edge;
    }
  }

  void add_edge(Id source, Id symbol, Id target) {
    entry(source, symbol) = edges.size();
    edges.push_back({source, symbol, target, std::exchange(states[source].first_edge, edges.size())});
  }

  Id extend(Id state, Id symbol) {
    const Id whole = states.size();
    states.push_back({states[state].length + 1, 0, symbol});
    for (; state != kNone && entry(state, symbol) == kNone; state = states[state].link) add_edge(state, symbol, whole);
    if (state == kNone) return whole;
    const Id known = states[whole].link = edges[entry(state, symbol)].target;
    if (states[known].length == states[state].length + 1) return whole;
    const Id copy = states.size();
    states.push_back({states[state].length + 1, states[known].link, symbol});
    for (Id at = states[known].first_edge; at != kNone; at = edges[at].next) {
      add_edge(copy, edges[at].symbol, edges[at].target);
    }
    for (; state != kNone; state = states[state].link) {
      Id& target = edges[entry(state, symbol)].target;
      if (target != known) break;
      target = copy;
    }
    states[known].link = states[whole].link = copy;
    return whole;
  }

  std::vector<Id> table_;  // Of edges, with open addressing.
};

// Depth first, so that a state is merged with its equals as soon as its targets are, and the result is minimal.
class Untagger {
 public:
  Untagger(const SuffixAutomaton& tagged, Allowance& allowance)
      : tagged_(tagged), allowance_(allowance), results_(tagged.states.size(), kUnseen) {}

  // The result's start, or kNone.
  Id build(Dfa& dfa) {
    for (enter(0); !path_.empty();) {
      if (Visit& visit = path_.back(); visit.next == moves_.size()) {
        finish(dfa);
      } else if (const Id target = moves_[visit.next++].second; results_[target] == kUnseen) {
        enter(target);
      }
    }
    dfa.rows = rows_.lists();
    return results_[0];
  }

 private:
  static constexpr Id kUnseen = kNone - 1;
  struct Visit {
    Id set, first, next;  // The last two are in moves_.
    bool accepts;
  };

  // A set of one state has that state's number.
  Id number_of(std::span<const Id> members) {
    if (members.size() == 1) return members[0];
    const Id set = tagged_.states.size() + sets_.intern(members);
    if (set == results_.size()) results_.push_back(kUnseen);
    return set;
  }

  void enter(Id set) {
    Visit visit{set, Id(moves_.size()), Id(moves_.size()), false};
    steps_.clear();
    for (Id member : set < tagged_.states.size() ? std::span<const Id>(&set, 1) : sets_[set - tagged_.states.size()]) {
      visit.accepts |= (tagged_.states[member].symbol & kEnds) != 0;
      for (Id at = tagged_.states[member].first_edge; at != kNone; at = tagged_.edges[at].next) {
        const auto& edge = tagged_.edges[at];
        if (set != 0 || edge.symbol & kStarts) steps_.emplace_back(edge.symbol >> kTagBits, edge.target);
      }
    }
    allowance_.spend(5 + 3 * steps_.size());
    sort_unique(steps_);
    for (size_t at = 0; at < steps_.size();) {
      const Id character = steps_[at].first;
      for (scratch_.clear(); at < steps_.size() && steps_[at].first == character; ++at) {
        scratch_.push_back(steps_[at].second);
      }
      moves_.emplace_back(character, number_of(scratch_));
    }
    path_.push_back(visit);
  }

  void finish(Dfa& dfa) {
    const Visit visit = path_.back();
    path_.pop_back();
    row_.clear();
    scratch_.clear();
    for (const auto& [character, set] : std::span(moves_).subspan(visit.first)) {
      if (results_[set] == kNone) continue;
      row_.push_back({character, character, Id(scratch_.size())});
      scratch_.push_back(results_[set]);
    }
    moves_.resize(visit.first);
    results_[visit.set] = kNone;
    if (!visit.accepts && row_.empty()) return;
    const Id row = rows_.intern(row_);
    scratch_.push_back(2 * row + visit.accepts);
    if ((results_[visit.set] = distinct_.intern(scratch_)) < dfa.size()) return;
    allowance_.require_states(distinct_.size());
    dfa.add_state(visit.accepts, row, std::span(scratch_).first(row_.size()));
  }

  const SuffixAutomaton& tagged_;
  Allowance& allowance_;
  std::vector<Id> results_, scratch_;
  Interner<Id> sets_, distinct_;
  Interner<Range> rows_;
  std::vector<Visit> path_;
  std::vector<std::pair<Id, Id>> moves_, steps_;  // A character, and a set or a state.
  std::vector<Range> row_;
};

}  // namespace

Automaton from_runs(std::u32string_view text, std::string_view tags, Allowance& allowance) {
  allowance.spend(15 * text.size());
  std::vector<Id> symbols(text.size());
  for (size_t at = 0; at < text.size(); ++at) symbols[at] = text[at] << kTagBits | (tags[at] & (kStarts | kEnds));
  Dfa dfa;
  const Id start = Untagger(SuffixAutomaton(symbols), allowance).build(dfa);
  return start == kNone ? Automaton{} : renumber(dfa, start, allowance);
}

}  // namespace maskwire::automata
