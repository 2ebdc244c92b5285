// Automata to and from lists of words.
#include "mask_service/automata/native/automaton.h"

namespace maskwire::automata {

bool accepts(const Automaton& automaton, std::u32string_view text) {
  Id state = automaton.size() ? 0 : kNone;
  for (size_t at = 0; at < text.size() && state != kNone; ++at) state = automaton.step(state, text[at]);
  return state != kNone && automaton.accepting[state];
}

// The method of Daciuk, Mihov, Watson and Watson: in sorted order, the states that a word does not share with the next
// are final, and are merged at once with equal ones.
Automaton from_words(std::vector<std::u32string> words, Allowance& allowance) {
  const auto is_surrogate = [](char32_t c) { return c >= kFirstSurrogate && c <= kLastSurrogate; };
  std::erase_if(words, [&](const auto& word) { return std::any_of(word.begin(), word.end(), is_surrogate); });
  if (words.empty()) return {};
  allowance.spend(20 * words.size());
  std::sort(words.begin(), words.end());

  Dfa dfa;
  Interner<Id> states;
  Interner<Range> rows;
  // The unfinished states along the last word, end to end: each is whether it accepts, then (character, target) pairs.
  std::vector<Id> path = {false}, targets;
  std::vector<size_t> starts = {0};
  std::vector<Range> row;
  const auto finish_last = [&] {
    const auto description = std::span(path).subspan(starts.back());
    const Id state = states.intern(description);
    if (state == dfa.size()) {
      allowance.require_states(states.size());
      row.clear();
      targets.clear();
      for (size_t at = 1; at < description.size(); at += 2) {
        row.push_back({description[at], description[at], Id(targets.size())});
        targets.push_back(description[at + 1]);
      }
      dfa.add_state(description[0], rows.intern(row), targets);
    }
    path.resize(starts.back());
    starts.pop_back();
    path.push_back(state);
  };

  std::u32string_view previous;
  for (const std::u32string& word : words) {
    allowance.spend(5 * word.size());
    const size_t shared =
        std::mismatch(word.begin(), word.end(), previous.begin(), previous.end()).first - word.begin();
    while (starts.size() > shared + 1) finish_last();
    for (size_t at = shared; at < word.size(); ++at) {
      path.insert(path.end(), {word[at], false});
      starts.push_back(path.size() - 1);
    }
    path[starts.back()] = true;
    previous = word;
  }
  while (!starts.empty()) finish_last();
  dfa.rows = rows.lists();
  return renumber(dfa, path[0], allowance);
}

namespace {

// Whether there are at most `limit` words. Stops early, so that a wide class costs nothing.
bool has_at_most(const Automaton& automaton, uint64_t limit) {
  const auto order = topological_order(automaton);
  if (!order) return false;
  std::vector<uint64_t> suffixes(automaton.size());
  for (auto state = order->rbegin(); state != order->rend(); ++state) {
    uint64_t& count = suffixes[*state] = automaton.accepting[*state];
    for (const Range& range : automaton.row(*state)) {
      count += (range.last - range.first + 1) * suffixes[automaton.targets[*state][range.slot]];
      if (count > limit) return false;
    }
    if (count > limit) return false;
  }
  return true;
}

}  // namespace

std::optional<std::vector<std::u32string>> words(const Automaton& automaton, uint64_t limit, Allowance& allowance) {
  if (!has_at_most(automaton, std::min<uint64_t>(limit, UINT32_MAX))) return std::nullopt;
  struct OpenState {
    Id state, range = 0, offset = 0;
  };
  std::vector<std::u32string> found;
  std::vector<OpenState> stack;
  std::u32string word;
  const auto enter = [&](Id state) {
    stack.push_back({state});
    if (!automaton.accepting[state]) return;
    allowance.spend(20 + word.size());
    found.push_back(word);
  };
  if (automaton.size()) enter(0);
  while (!stack.empty()) {
    OpenState& frame = stack.back();
    const Row row = automaton.row(frame.state);
    if (frame.range == row.size()) {
      stack.pop_back();
      continue;
    }
    const Range& range = row[frame.range];
    word.resize(stack.size() - 1);
    word.push_back(range.first + frame.offset++);
    if (word.back() == range.last) frame = {frame.state, frame.range + 1};
    enter(automaton.targets[frame.state][range.slot]);
  }
  std::stable_sort(found.begin(), found.end(), [](const auto& a, const auto& b) { return a.size() < b.size(); });
  return found;
}

}  // namespace maskwire::automata
