// Derives the index of a wide lexeme's state from that of a similar state, by walking only the tokens that may differ.
//
// In `([^,]{1,40},)+`, the states after 5 and after 9 characters treat all tokens of up to 31 characters alike.
#include "mask_service/engine/masks/cache_keys.h"
#include "mask_service/engine/masks/index_cache.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// So few tokens are longer than this many characters that walking them is quicker than planning slices.
constexpr u32 kLengthWithoutPlan = 18;

}  // namespace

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
  IndexPtr lender =
      cache_->find<Index>(key_with({KeyKind::kWideIndex, frontier, lexeme, {similarity.state}}, follow_set));
  if (!lender || similarity.characters >= vocabulary_.longest_token_bytes()) return lender;
  u32 length = std::min(similarity.characters, InvertedIndex::kMaxLength);
  SlicePlan planned = length < kLengthWithoutPlan ? plan(frontier, lexeme, position, follow_set, false)
                                                  : SlicePlan{{}, {{frontier.nodes}}};
  const Trie& trie = *frontier.trie;
  // The lender's index holds for these tokens.
  const DualBitset& agreed = vocabulary_.inverted_index(trie).no_longer_than(length);
  const size_t words = vocabulary_.mask_words();
  std::span<const u32> by_id = std::span(agreed).first(words), by_place = std::span(agreed).last(words);
  for (SlicePlan::Stage& stage : planned.stages) {
    stage.candidates.resize(words, ~0u);
    std::ranges::transform(stage.candidates, by_place, stage.candidates.begin(),
                           [](u32 all, u32 spared) { return all & ~spared; });
  }
  Walk walk = walk_plan(trie, planned, lexeme, position, follow_set.bytes);

  auto base = std::make_shared<Bitset>(words);
  lender->inside.fill(base->words());
  std::ranges::transform(base->words(), by_id, base->words().begin(), std::bit_and{});
  add_tokens(*base, trie, walk, planned.slices);
  auto made = std::make_shared<Index>();
  bool is_same = lender->inside.base && std::ranges::equal(lender->inside.base->words(), base->words());
  made->inside.base = is_same ? lender->inside.base : base;

  // An exit is the same if one token below it fares the same. Otherwise all of them have been looked at.
  std::span<const u32> lent = lender->exits ? lender->exits->nodes : std::span<const u32>();
  spend(words / 8 + lent.size());
  std::vector<u32> kept, exits;
  std::ranges::copy_if(lent, std::back_inserter(kept), [&](u32 node) {
    return next_bit(by_place.data(), trie.run_at(node).end, trie.run_from(node).end) != kNone;
  });
  sort_unique(walk.exits);
  std::ranges::set_union(kept, walk.exits, std::back_inserter(exits));
  made->exits = std::ranges::equal(exits, lent) ? lender->exits : this->frontier(trie, exits);
  return made;
}

}  // namespace maskwire
