// Thompson's construction, with assertions as automata that run beside it.
//
// An assertion is a language of whole texts with a mark at the place where it is tested: `(?<=a)` is Σ*a#Σ*, `(?=b)` is
// Σ*#bΣ*, and `$` is Σ*#. Its automaton, a watcher, reads the text from the start. A thread that passes the assertion
// takes the watcher's state after the mark as a debt, carries it along the rest of the text, and counts only if the
// debt ends up accepting. So anchors, word boundaries and look-arounds, nested in any way, are all one mechanism.
#pragma once

#include <unordered_map>

#include "mask_service/automata/native/expression.h"

namespace maskwire::automata {

class Nfa {
 public:
  struct Node {
    enum Kind : uint8_t {
      kAccept,
      kStep,       // Reads a character of row `label`, and has a successor for each slot.
      kSplit,      // Goes to all its successors. A backtracking matcher tries them in order.
      kAssertion,  // Goes to its successor if watcher number `label` agrees.
    } kind;
    Id label, first_successor, successor_count;
    Id copy;  // The innermost Copy that holds it, or kNone.
  };

  // One unrolled copy of a repeat's body. Of two threads at the same place in copies of one repeat, the one of lower
  // rank accepts all that the other does. Dropping the other keeps `(\w{1,20} ?){1,20}` from having 2^20 subsets.
  struct Copy {
    Id repeat, rank, first_node, parent;
  };

  struct WatcherState {
    Id watcher, row, after_mark;
    bool accepting, accepts_all;
  };

  // With `is_ordered` it keeps the order of alternatives.
  Nfa(const Expression& expression, Allowance& allowance, bool is_ordered);

  std::span<const Id> successors(const Node& node) const {
    return std::span(successors_).subspan(node.first_successor, node.successor_count);
  }

  Interner<Range> rows;
  std::vector<Node> nodes;
  std::vector<Copy> copies;
  Id start;
  Id accepts_all = kNone;  // A step from which every text is accepted, if one is known.

  std::vector<WatcherState> watcher_states;  // Grouped by watcher. Their rows leave out the mark.
  Lists<Id> watcher_targets;
  std::vector<Id> watcher_starts;

 private:
  Id add(Node::Kind kind, Id label, std::span<const Id> successors);
  Id build(const Expression& expression, Id next);
  Id build_automaton(const Automaton& automaton, Id next);
  Id build_repeat(const Expression& repeat, Id next);
  Id label_of(const Expression& expression);
  Id add_watcher(const Expression& assertion);

  Allowance& allowance_;
  bool is_ordered_;
  std::vector<Id> successors_;
  std::unordered_map<const Expression*, Id> labels_;
  Id open_copy_ = kNone, repeat_count_ = 0;
};

}  // namespace maskwire::automata
