// Derives the index of a wide lexeme's state from that of a similar state, by walking only the tokens that may differ.
//
// In `([^,]{1,40},)+`, the states after 5 and after 9 characters treat all tokens of up to 31 characters alike.
//
// A lexeme that searches its text has a default state, to which most letters lead, like the root of an Aho-Corasick
// automaton. In text that may not hold `<tool>`, the state after `<` differs from it only along `tool>`.
#include "mask_service/engine/masks/cache_keys.h"
#include "mask_service/engine/masks/index_cache.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// Past this many characters, or up to this many tokens, a walk is quicker than a plan.
constexpr u32 kLengthWithoutPlan = 18, kTokensWithoutPlan = 512;
// A state is not derived from the default one if more than this fraction of the vocabulary differs.
constexpr u32 kLargestShareToAmend = 8;

// The state to which most letters lead, or kNone. Rare ones are the least likely to lead elsewhere.
u32 usual_target(const BoundAutomaton& automaton, u32 state) {
  std::array<u32, 5> targets;
  std::ranges::transform(std::string_view("jqxzQ"), targets.begin(),
                         [&](char rare) { return automaton.next(state, rare); });
  return std::ranges::max(targets, {}, [&](u32 target) { return std::ranges::count(targets, target); });
}

// The first bytes of the tokens that may fare otherwise from the two states.
ByteSet differing_heads(const Lexeme& lexeme, u32 first, u32 second) {
  const BoundAutomaton& automaton = lexeme.automaton();
  ByteSet heads;
  for (u8 character = 0; character < 128; character++) {
    if (automaton.next(first, character) != automaton.next(second, character)) heads.add(character);
  }
  if (lexeme.decodes_json()) heads.add('"'), heads.add('\\');
  auto beyond_ascii = [&](u32 state) {
    std::vector<std::pair<u32, CharRange>> edges;
    automaton.any_edge(state, {128, kLastCodePoint},
                       [&](u32 target, CharRange range) { return edges.emplace_back(target, range), false; });
    spend(64 + edges.size());
    return edges;
  };
  if (beyond_ascii(first) != beyond_ascii(second)) heads.words[3] = ~u64{0};
  return heads;
}

// Follows tokens from two positions until those meet, and notes the subtrees in which the tokens fare differently.
struct Comparison {
  const Trie& trie;
  const Lexeme& lexeme;
  std::vector<Trie::Run> differing;
  size_t token_count = 0;
  int nodes_left = 96;

  void compare(u32 node, Position first, Position second, const ByteSet& bytes) {
    spend(2 * (trie.children_end(node) - trie.first_child(node)));
    for (u32 child = trie.first_child(node); child < trie.children_end(node); child++) {
      if (!bytes.has(trie.byte(child))) continue;
      Position one = lexeme.step(first, trie.byte(child)), other = lexeme.step(second, trie.byte(child));
      if (one == other || (one.is_dead() && other.is_dead())) continue;
      bool are_alike = !one.is_dead() && !other.is_dead() && lexeme.accepts(one) == lexeme.accepts(other);
      if (are_alike && !trie.has_children(child)) continue;
      if (are_alike && nodes_left-- > 0) {
        compare(child, one, other, ByteSet::all());
      } else {
        differing.push_back(trie.run_from(child));
        token_count += differing.back().end - differing.back().begin;
      }
    }
  }
};

}  // namespace

u32 IndexCache::default_state(const Frontier& frontier, const Lexeme& lexeme, u32 state) const {
  if (!frontier.is_root() || !fast_paths_.has(FastPath::kDefaultStates)) return kNone;
  u32 fallback = usual_target(lexeme.automaton(), state);
  return fallback != kNone && fallback != state && usual_target(lexeme.automaton(), fallback) == fallback ? fallback
                                                                                                          : kNone;
}

// States that differ only in an unrolled count split the characters alike, so the candidate is the state with this row
// that was asked about last. The choice affects only the speed.
Similarity IndexCache::last_similar(const Frontier& frontier, const Lexeme& lexeme, u32 state) {
  struct LastOfRow {
    mutable std::atomic<u32> state;
  };
  const BoundAutomaton& automaton = lexeme.automaton();
  if (!fast_paths_.has(FastPath::kSimilarStates) || !automaton.shares_row(state) || lexeme.is_repeated()) return {};
  PlaceKey key(KeyKind::kLastOfRow, frontier, lexeme, {automaton.row_of(state)});
  auto last = cache_->find<LastOfRow>(key);
  if (!last) last = cache_->insert(key, std::make_shared<const LastOfRow>(state), 0);
  u32 other = last->state.exchange(state);
  if (other == state) return {};
  return {other, automaton.agreement(state, other, vocabulary_.longest_token_bytes())};
}

IndexCache::IndexPtr IndexCache::from_similar_state(Similarity similarity, const Frontier& frontier,
                                                    const Lexeme& lexeme, Position position,
                                                    const FollowSet& follow_set) {
  if (!similarity.is_useful()) return nullptr;
  IndexPtr source =
      cache_->find<Index>(key_with({KeyKind::kWideIndex, frontier, lexeme, {similarity.state}}, follow_set));
  if (!source || similarity.characters >= vocabulary_.longest_token_bytes()) return source;
  u32 length = std::min(similarity.characters, InvertedIndex::kMaxLength);
  SlicePlan planned = length < kLengthWithoutPlan ? plan(frontier, lexeme, position, follow_set, false)
                                                  : SlicePlan{{}, {{frontier.nodes}}};
  return derived(*source, vocabulary_.inverted_index(*frontier.trie).no_longer_than(length), std::move(planned),
                 frontier, lexeme, position, follow_set);
}

IndexCache::IndexPtr IndexCache::from_default_state(const Frontier& frontier, const Lexeme& lexeme, Position position,
                                                    const FollowSet& follow_set) {
  u32 fallback = default_state(frontier, lexeme, position.state);
  if (fallback == kNone) return nullptr;
  const Trie& trie = *frontier.trie;
  Comparison comparison{trie, lexeme};
  comparison.compare(Trie::kRoot, position, {fallback}, differing_heads(lexeme, position.state, fallback));
  size_t count = comparison.token_count;
  if (count > trie.tokens().size() / kLargestShareToAmend) return nullptr;
  IndexPtr source = wide_index({}, frontier, lexeme, {fallback}, follow_set);
  if (count == 0) return source;
  spend(count / 2);
  size_t words = vocabulary_.mask_words();
  DualBitset agreed(2 * words, ~0u);
  for (auto [begin, end] : comparison.differing) {
    for (u32 place = begin; place < end; place++)
      clear_bit(agreed.data(), trie.tokens()[place]), clear_bit(agreed.data() + words, place);
  }
  SlicePlan planned = count > kTokensWithoutPlan ? plan(frontier, lexeme, position, follow_set, false)
                                                 : SlicePlan{{}, {{frontier.nodes}}};
  return derived(*source, agreed, std::move(planned), frontier, lexeme, position, follow_set);
}

// Takes the tokens in `agreed` from the source's index, and walks the others.
IndexCache::IndexPtr IndexCache::derived(const Index& source, const DualBitset& agreed, SlicePlan planned,
                                         const Frontier& frontier, const Lexeme& lexeme, Position position,
                                         const FollowSet& follow_set) {
  const Trie& trie = *frontier.trie;
  const size_t words = vocabulary_.mask_words();
  std::span<const u32> by_id = std::span(agreed).first(words), by_place = std::span(agreed).last(words);
  for (SlicePlan::Stage& stage : planned.stages) {
    stage.candidates.resize(words, ~0u);
    std::ranges::transform(stage.candidates, by_place, stage.candidates.begin(),
                           [](u32 all, u32 spared) { return all & ~spared; });
  }
  Walk walk = walk_plan(trie, planned, lexeme, position, follow_set.bytes);

  auto base = std::make_shared<Bitset>(words);
  source.inside.fill(base->words());
  std::ranges::transform(base->words(), by_id, base->words().begin(), std::bit_and{});
  add_tokens(*base, trie, walk, planned.slices);
  auto made = std::make_shared<Index>();
  bool is_same = source.inside.base && std::ranges::equal(source.inside.base->words(), base->words());
  made->inside.base = is_same ? source.inside.base : base;

  // An exit is the same if one token below it fares the same. Otherwise all of them have been looked at.
  std::span<const u32> known = source.exits ? source.exits->nodes : std::span<const u32>();
  spend(words / 8 + known.size());
  std::vector<u32> kept, exits;
  std::ranges::copy_if(known, std::back_inserter(kept), [&](u32 node) {
    return next_bit(by_place.data(), trie.run_at(node).end, trie.run_from(node).end) != kNone;
  });
  sort_unique(walk.exits);
  std::ranges::set_union(kept, walk.exits, std::back_inserter(exits));
  made->exits = std::ranges::equal(exits, known) ? source.exits : this->frontier(trie, exits);
  return made;
}

}  // namespace maskwire
