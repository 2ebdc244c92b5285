#include "mask_service/engine/budget/token_counter.h"

#include "mask_service/engine/masks/cache_keys.h"
#include "native/meter.h"

namespace maskwire {

std::pair<u32, u32> preference_of(u32 character) {
  auto holds = [&](CharRange range) { return range.has(character); };
  return {u32(std::ranges::find_if(kPreferredCharacters, holds) - kPreferredCharacters), character};
}

std::vector<PreferredEdge> preferred_edges(const BoundAutomaton& automaton, u32 state) {
  std::vector<PreferredEdge> edges;
  automaton.for_each_slot_range(state, [&](u32 slot, CharRange characters) {
    spend(4);
    auto meets = [&](CharRange range) { return range.first <= characters.last && characters.first <= range.last; };
    u32 best = std::max(characters.first, std::ranges::find_if(kPreferredCharacters, meets)->first);
    // Slots are numbered by their first appearance.
    if (slot == edges.size()) edges.push_back({best, slot});
    if (preference_of(best) < preference_of(edges[slot].character)) edges[slot].character = best;
  });
  std::ranges::sort(edges, {}, [](PreferredEdge edge) { return preference_of(edge.character); });
  return edges;
}

TokenCounter::TokenCounter(IndexCache& indices, const Program& program)
    : indices_(indices), vocabulary_(indices.vocabulary()), program_(program) {
  for (u32 stop : program.stop_tokens()) {
    if (vocabulary_.role(stop) != Vocabulary::Role::kText) continue;
    std::string_view text = vocabulary_.text(stop);
    u32 characters = 0;
    bool is_smallest = text.size() == 1 || all_characters(text, [&](u32) { return ++characters == 1; });
    if (is_smallest && token_at(vocabulary_.trie(), vocabulary_.trie().find(text)) == kNone)
      lost_characters_.push_back(text);
  }
}

bool TokenCounter::spells(std::string_view text) const {
  return std::ranges::none_of(lost_characters_, [&](std::string_view lost) { return text.find(lost) != text.npos; });
}

// Where a byte-fallback token and an ordinary one are spelled alike, the ordinary one has the higher id.
u32 TokenCounter::token_at(const Trie& trie, u32 node) const {
  std::span<const u32> tokens = trie.tokens_at(node);
  while (!tokens.empty() && std::ranges::binary_search(program_.stop_tokens(), tokens.back()))
    tokens = tokens.first(tokens.size() - 1);
  return tokens.empty() ? kNone : tokens.back();
}

void TokenCounter::prefixes(const Trie& trie, std::string_view text, std::vector<u32>& tokens) const {
  tokens.clear();
  for (u32 node = Trie::kRoot, depth = 0; node != kNone; depth++) {
    if (u32 token = token_at(trie, node); token != kNone) tokens.push_back(token);
    node = depth < text.size() ? trie.child(node, text[depth]) : kNone;
    spend(3);
  }
  std::ranges::reverse(tokens);
}

u32 TokenCounter::tokens_in(u32 node, u32 word, u32 depth) {
  if (const u32* known = word_numbers_.find(pair_key(node, word))) return suffix_counts_[*known][depth];
  std::string_view text = program_.words(node).items[word];
  const Trie& trie = vocabulary_.trie();
  std::vector<u32> counts(text.size() + 1, kUnbounded);
  counts.back() = 0;
  for (size_t begin = text.size(); begin--;) {
    u32 reached = Trie::kRoot;
    for (size_t at = begin; at < text.size() && (reached = trie.child(reached, text[at])) != kNone; spend(4)) {
      if (++at; token_at(trie, reached) != kNone)
        counts[begin] = std::min(counts[begin], saturating_add(counts[at], 1));
    }
  }
  word_numbers_.set(pair_key(node, word), suffix_counts_.add(counts));
  return counts[depth];
}

TokenGraph TokenCounter::build_graph(const Lexeme& lexeme) const {
  const BoundAutomaton& automaton = lexeme.automaton();
  const Trie& trie = vocabulary_.trie();
  std::unordered_map<u32, std::vector<PreferredEdge>> edges_by_row;
  LengthGraph graph;
  std::vector<u32> tokens;
  std::vector<std::pair<u32, u32>> pending;  // A trie node, and the state that its text leads to.
  std::string spelled;
  for (u32 from = 0; from < automaton.size(); from++) {
    if (!automaton.accepts(from)) pending.emplace_back(Trie::kRoot, from);
    while (!pending.empty()) {
      auto [node, state] = pending.back();
      pending.pop_back();
      if (u32 token = token_at(trie, node); token != kNone) graph.targets.push_back(state), tokens.push_back(token);
      if (automaton.accepts(state)) continue;
      std::vector<PreferredEdge>& edges = edges_by_row[automaton.row_of(state)];
      if (edges.empty()) edges = preferred_edges(automaton, state);
      spend(4 + 2 * edges.size());
      for (auto [character, slot] : edges) {
        if (lexeme.decodes_json() && (character < 0x20 || character == '"' || character == '\\')) continue;
        spelled.clear(), append_utf8(spelled, character);
        if (u32 next = trie.find(spelled, node); next != kNone)
          pending.emplace_back(next, automaton.target(state, slot));
      }
    }
    graph.end_state(automaton.accepts(from));
  }
  return {Lengths(std::move(graph)), std::move(tokens)};
}

const TokenGraph& TokenCounter::graph(const Lexeme& lexeme) {
  if (auto known = graphs_.find(lexeme.serial()); known != graphs_.end()) return *known->second;
  auto bytes_of_graph = [](const TokenGraph& graph) { return graph.distances.bytes() + bytes_of(graph.tokens); };
  std::string key = key_of(KeyKind::kTokenGraph, std::array{lexeme.serial()}, program_.stop_tokens());
  auto shared = indices_.shared().find<TokenGraph>(key);
  if (!shared) {
    shared = std::make_shared<const TokenGraph>(build_graph(lexeme));
    indices_.shared().insert(key, shared, bytes_of_graph(*shared));
  }
  bytes_ += 96 + bytes_of_graph(*shared);
  return *(graphs_[lexeme.serial()] = shared);
}

bool TokenCounter::append_way_to_end(const Lexeme& lexeme, u32 state, size_t wanted_bytes, std::string& text) {
  const auto& [distances, tokens] = graph(lexeme);
  const LengthGraph& edges = distances.graph();
  while (!edges.accepting[state] && text.size() < wanted_bytes) {
    std::span<const u32> targets = edges.successors(state);
    spend(2 + targets.size());
    auto nearest = std::ranges::min_element(targets, {}, [&](u32 target) { return distances.least(target, {}); });
    text += vocabulary_.text(tokens[edges.starts[state] + (nearest - targets.begin())]);
    state = *nearest;
  }
  return edges.accepting[state];
}

}  // namespace maskwire
