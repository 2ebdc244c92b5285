#include "mask_service/automata/native/nfa.h"

#include <array>

namespace maskwire::automata {
namespace {

using Kind = Expression::Kind;
constexpr Id kAcceptNode = 0;

bool is_every_character(Row row) {
  return row.size() == 2 && row[0].first == 0 && row[0].last == kFirstSurrogate - 1 &&
         row[1].first == kLastSurrogate + 1 && row[1].last == kLastCodePoint && row[0].slot == row[1].slot;
}

// The subset construction would first make a trie of them, far larger than their automaton.
bool is_word_list(const Expression& choice) {
  constexpr size_t kManyWords = 32;
  return choice.parts.size() >= kManyWords && std::ranges::all_of(choice.parts, [](const ExpressionPtr& part) {
           return part->kind == Kind::kText && part->text.size() == part->lengths.longest;
         });
}

}  // namespace

Nfa::Nfa(const Expression& expression, Allowance& allowance, bool is_ordered)
    : allowance_(allowance), is_ordered_(is_ordered) {
  start = build(expression, add(Node::kAccept, 0, {}));
}

Id Nfa::add(Node::Kind kind, Id label, std::span<const Id> successors) {
  allowance_.spend(20 + successors.size());
  nodes.push_back({kind, label, Id(successors_.size()), Id(successors.size()), open_copy_});
  successors_.insert(successors_.end(), successors.begin(), successors.end());
  return nodes.size() - 1;
}

// Returns the node that matches the expression and then goes to `next`.
Id Nfa::build(const Expression& expression, Id next) {
  allowance_.spend(1);
  switch (expression.kind) {
    case Kind::kCharacters:
      return add(Node::kStep, label_of(expression), std::array{next});
    case Kind::kText:
      for (auto c = expression.text.rbegin(); c != expression.text.rend(); ++c) {
        next = add(Node::kStep, rows.intern(std::array{Range{*c, *c, 0}}), std::array{next});
      }
      return next;
    case Kind::kAutomaton:
      return build_automaton(*expression.automaton, next);
    case Kind::kSequence:
      for (auto part = expression.parts.rbegin(); part != expression.parts.rend(); ++part) next = build(**part, next);
      return next;
    case Kind::kChoice: {
      if (!is_ordered_ && is_word_list(expression)) {
        std::vector<std::u32string> words;
        for (const ExpressionPtr& part : expression.parts) words.push_back(part->text);
        return build_automaton(from_words(std::move(words), allowance_), next);
      }
      std::vector<Id> entries;
      for (const ExpressionPtr& part : expression.parts) entries.push_back(build(*part, next));
      return add(Node::kSplit, 0, entries);
    }
    case Kind::kRepeat:
      return build_repeat(expression, next);
    case Kind::kAssertion:
      return add(Node::kAssertion, label_of(expression), std::array{next});
  }
  return kNone;
}

// The row of a class or the watcher of an assertion, made once however often it is unrolled.
Id Nfa::label_of(const Expression& expression) {
  const auto [entry, is_new] = labels_.try_emplace(&expression);
  if (is_new) {
    allowance_.spend(expression.characters.size());
    entry->second = expression.kind == Kind::kAssertion ? add_watcher(expression) : rows.intern(expression.characters);
  }
  return entry->second;
}

Id Nfa::build_automaton(const Automaton& automaton, Id next) {
  if (automaton.size() == 0) return add(Node::kSplit, 0, {});
  allowance_.spend(automaton.rows.item_count());
  std::vector<Id> labels, entries, successors;
  for (Id row = 0; row < automaton.rows.size(); ++row) labels.push_back(rows.intern(automaton.rows[row]));
  for (Id state = 0, entry = nodes.size(); state < automaton.size(); entry += 1 + automaton.accepting[state++]) {
    entries.push_back(entry);
  }
  for (Id state = 0; state < automaton.size(); ++state) {
    if (automaton.accepting[state]) add(Node::kSplit, 0, std::array{entries[state] + 1, next});
    successors.clear();
    for (Id target : automaton.targets[state]) successors.push_back(entries[target]);
    add(Node::kStep, labels[automaton.row_of[state]], successors);
  }
  return entries[0];
}

Id Nfa::build_repeat(const Expression& repeat, Id next) {
  const Expression& body = *repeat.parts[0];
  const uint64_t min = repeat.min_count, max = repeat.max_count;
  const uint64_t count = max == kEndless ? std::max<uint64_t>(min, 1) : max;
  const Id repeat_number = repeat_count_++, exit = next;
  const auto split = [&](Id more) {
    return add(Node::kSplit, 0, repeat.is_lazy ? std::array{exit, more} : std::array{more, exit});
  };
  // Copies are made from the last to the first. Without a maximum, a later one is better: it owes fewer. With one, an
  // earlier one is better once it owes none: it has more left.
  for (uint64_t number = count; number > 0; --number) {
    const bool loops = max == kEndless && number == count;
    const Id loop = loops ? split(kNone) : kNone;
    const bool ranked = count > 1 && (max == kEndless || (number >= min && min < max));
    const Id parent = open_copy_;
    if (ranked) {
      open_copy_ = copies.size();
      copies.push_back({repeat_number, Id(max == kEndless ? count - number : number), Id(nodes.size()), parent});
    }
    next = build(body, loops ? loop : next);
    open_copy_ = parent;
    if (loops) {
      successors_[nodes[loop].first_successor + repeat.is_lazy] = next;
      if (exit == kAcceptNode && is_every_character(body.characters)) accepts_all = next;
    }
    if (number > min) next = loops ? loop : split(next);
    allowance_.spend(5);
  }
  return next;
}

Id Nfa::add_watcher(const Expression& assertion) {
  const Expression& around = *assertion.parts[0];
  Automaton built;
  if (!around.automaton) built = compile(around, allowance_);
  if (assertion.negated) {
    const ExpressionPtr any_text = repeat(characters({}, true), 0, kEndless);
    const Automaton anywhere = compile(*sequence({any_text, mark(), any_text}), allowance_);
    built = combine(anywhere, around.automaton ? *around.automaton : built, Combination::kFirstOnly, allowance_);
  }
  const Automaton& automaton = around.automaton && !assertion.negated ? *around.automaton : built;

  allowance_.spend(automaton.rows.item_count() + automaton.targets.item_count());
  std::vector<Id> labels, targets;
  std::vector<Range> unmarked;
  for (Id row = 0; row < automaton.rows.size(); ++row) {
    // The mark has a slot of its own, since no state lies both before and after it. That slot just goes unused.
    unmarked.assign(automaton.rows[row].begin(), automaton.rows[row].end());
    std::erase_if(unmarked, [](const Range& range) { return range.first == kMark; });
    labels.push_back(rows.intern(unmarked));
  }
  const Id watcher = watcher_starts.size(), base = watcher_states.size();
  for (Id state = 0; state < automaton.size(); ++state) {
    const Id after_mark = automaton.step(state, kMark);
    const bool accepting = automaton.accepting[state];
    const bool all = accepting && is_every_character(automaton.row(state)) && automaton.targets[state][0] == state;
    watcher_states.push_back(
        {watcher, labels[automaton.row_of[state]], after_mark == kNone ? kNone : base + after_mark, accepting, all});
    targets.clear();
    for (Id target : automaton.targets[state]) targets.push_back(base + target);
    watcher_targets.add(targets);
  }
  watcher_starts.push_back(automaton.size() ? base : kNone);
  return watcher;
}

}  // namespace maskwire::automata
