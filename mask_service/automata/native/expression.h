// Regular expressions as trees, whatever syntax they were written in.
#pragma once

#include <memory>

#include "mask_service/automata/native/automaton.h"

namespace maskwire::automata {

// Stands for "here" inside an assertion. It is a surrogate, so no text holds it.
constexpr char32_t kMark = kFirstSurrogate;

struct Expression;
using ExpressionPtr = std::shared_ptr<const Expression>;

struct Expression {
  enum class Kind { kCharacters, kText, kAutomaton, kSequence, kChoice, kRepeat, kAssertion };
  static constexpr uint32_t kMaxDepth = 500;  // Bounds every recursion over a tree.

  Kind kind;
  std::vector<Range> characters;
  std::u32string text;
  std::shared_ptr<const Automaton> automaton;
  std::vector<ExpressionPtr> parts;
  uint64_t min_count = 0, max_count = 0;
  bool negated = false;
  bool is_lazy = false;  // Of a repeat. Only `compile_first_match` tells the difference.

  LengthRange lengths = {0, 0};  // No match is shorter or longer.
  uint64_t largest_count = 0;
  uint64_t written_size = 1, unrolled_size = 0;  // _automata.pyi describes these four.
  bool starts_wide = false, ends_wide = false;
  bool has_assertion = false;
  uint32_t depth = 1;
};

// The ranges may overlap and come in any order.
ExpressionPtr characters(std::vector<std::pair<uint32_t, uint32_t>> ranges, bool negated);
ExpressionPtr text(std::u32string text);
ExpressionPtr mark();
ExpressionPtr embed(std::shared_ptr<const Automaton> automaton);
ExpressionPtr sequence(std::vector<ExpressionPtr> parts);
ExpressionPtr choice(std::vector<ExpressionPtr> parts);
ExpressionPtr repeat(ExpressionPtr part, uint64_t min_count, uint64_t max_count, bool is_lazy = false);
// Holds where `around` matches the whole text with kMark put in at this place. `around` has one mark on each path.
ExpressionPtr assertion(ExpressionPtr around, bool negated);

// determinize.cpp
Automaton compile(const Expression& expression, Allowance& allowance);
// The texts all of which a backtracking matcher's first match takes, as with `re.match`.
Automaton compile_first_match(const Expression& expression, Allowance& allowance);

}  // namespace maskwire::automata
