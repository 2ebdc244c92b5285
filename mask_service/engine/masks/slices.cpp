#include "mask_service/engine/masks/slices.h"

#include <map>

#include "mask_service/engine/masks/cache_keys.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// Fewer tokens than one for every so many words of a mask are quicker to walk than the passes over the bitsets.
constexpr size_t kWordsPerToken = 4;
constexpr float kLeastShare = 0.02f;
constexpr u32 kDeepestLayer = 3;
constexpr u32 kBeyondAscii = kLastCodePoint + 1 - 128 - 0x800;

SymbolSet json_specials(bool with_controls) {
  SymbolSet symbols;
  symbols.add(0, with_controls ? 0x20 : 0);
  for (u32 character : {'"', '\\'}) symbols.add(character, character + 1);
  return symbols;
}

}  // namespace

std::shared_ptr<const SlicePlanner::RowSymbols> SlicePlanner::row(const Lexeme& lexeme, u32 state) {
  const BoundAutomaton& automaton = lexeme.automaton();
  std::string key =
      key_of(KeyKind::kRowSymbols, std::array<u64, 3>{lexeme.serial(), automaton.row_of(state), u64(&trie_)});
  if (auto known = cache_.find<RowSymbols>(key)) return known;
  auto made = std::make_shared<RowSymbols>();
  made->slots.resize(automaton.lengths().graph().successors(state).size());
  std::vector<u32> beyond_ascii(made->slots.size());
  automaton.for_each_slot_range(state, [&](u32 slot, CharRange characters) {
    spend(2);
    inverted_index_.add_symbols(made->slots[slot], characters);
    if (characters.last >= 128) beyond_ascii[slot] += characters.last + 1 - std::max(characters.first, 128u);
  });
  size_t bytes = 0;
  for (size_t slot = 0; slot < made->slots.size(); slot++) {
    SymbolSet& symbols = made->slots[slot];
    if (lexeme.decodes_json()) symbols = std::move(symbols) - json_specials(true);
    if (beyond_ascii[slot]) made->readable.add(kUnfinishedSymbol, kUnfinishedSymbol + 1);
    if (beyond_ascii[slot] == kBeyondAscii) symbols.add(kUnfinishedSymbol, kUnfinishedSymbol + 1);
    made->readable |= symbols;
    bytes += 64 + 2 * symbols.words().size_bytes();
  }
  if (lexeme.decodes_json()) made->readable |= json_specials(false);
  return cache_.insert<RowSymbols>(key, made, bytes);
}

// The tokens that hold any of the symbols in their tail, or as their head. These sets depend on no lexeme, so every
// guide with `\w` shares them.
std::shared_ptr<const DualBitset> SlicePlanner::holders(bool in_tail, const SymbolSet& symbols) {
  std::string key = key_of(KeyKind::kHolders, std::array{u64(&trie_) + in_tail}, symbols.words());
  if (auto known = cache_.find<DualBitset>(key)) return known;
  auto made = std::make_shared<const DualBitset>(in_tail ? inverted_index_.with_any_in_tail(symbols)
                                                         : inverted_index_.with_head_in(symbols));
  return cache_.insert(key, made, bytes_of(*made));
}

// The chain starts with `state`. It has no symbols if no class of characters is common enough to make a slice.
SlicePlanner::Chain SlicePlanner::chain(const Lexeme& lexeme, u32 state) {
  const BoundAutomaton& automaton = lexeme.automaton();
  Chain chain{inverted_index_.all_symbols(), {state}};
  SymbolSet beyond_end;
  std::map<u32, u32> slots_by_row;
  for (float least = kLeastShare; chain.states.size() <= inverted_index_.longest();) {
    auto [known, is_new] = slots_by_row.try_emplace(automaton.row_of(state), kNone);
    if (is_new) {
      auto symbols = row(lexeme, state);
      chain.others |= symbols->readable;
      SymbolSet best;
      for (u32 slot = 0; slot < symbols->slots.size(); slot++) {
        spend(20);
        SymbolSet shared = symbols->slots[slot] & chain.symbols;
        if (float share = inverted_index_.share(shared); share >= least)
          least = share, best = std::move(shared), known->second = slot;
      }
      if (known->second == kNone) {
        beyond_end = symbols->readable;
        break;
      }
      chain.symbols = std::move(best);
      least = std::max(least / 2, kLeastShare);
    }
    chain.states.push_back(state = automaton.target(state, known->second));
  }
  if (chain.states.size() == 1) chain.symbols = {};
  chain.may_end = std::ranges::any_of(chain.states, [&](u32 reached) { return automaton.accepts(reached); });
  chain.others = std::move(chain.others) - chain.symbols;
  chain.others |= beyond_end;
  return chain;
}

// The chain for a state from which every text stays alive. Its states are left out, so it cannot serve a profile.
SlicePlanner::Chain SlicePlanner::chain_of_everything(const Lexeme& lexeme) {
  Chain chain{inverted_index_.all_symbols(), std::vector<u32>(inverted_index_.longest() + 1, kNone), {}, true};
  if (lexeme.decodes_json())
    chain.symbols = std::move(chain.symbols) - json_specials(true), chain.others = json_specials(false);
  return chain;
}

std::shared_ptr<const std::vector<SlicePlanner::Layer>> SlicePlanner::layers(const Frontier& frontier) {
  std::string key = key_of(KeyKind::kLayers, std::array{frontier.serial});
  if (auto known = cache_.find<std::vector<Layer>>(key)) return known;
  std::vector<Layer> found(kDeepestLayer);
  std::vector<size_t> sizes(kDeepestLayer);
  spend(frontier.nodes.size());
  for (u32 node : frontier.nodes) {
    if (trie_.tokens_below(node).size() < 8) continue;
    std::string_view text = vocabulary_.text_at(trie_, trie_.run_from(node).begin).substr(0, trie_.below(node).depth);
    std::array<u32, kDeepestLayer> above;
    u32 depth = 0;
    auto note = [&](u32 character) { return depth < kDeepestLayer && (above[depth++] = character, true); };
    if (!all_characters(text, note)) continue;
    Layer& layer = found[depth - 1];
    layer.depth = depth;
    layer.nodes.push_back(node);
    sizes[depth - 1] += trie_.tokens_below(node).size();
    for (u32 at = 1; at < depth; at++) inverted_index_.add_symbols(layer.behind, {above[at], above[at]});
  }
  auto kept = std::make_shared<std::vector<Layer>>();
  size_t bytes = 0;
  for (Layer& layer : found) {
    size_t size = sizes[&layer - found.data()];
    if (!size || size * kWordsPerToken < inverted_index_.mask_words()) continue;
    spend(size / 4);
    layer.members = inverted_index_.none();
    for (u32 node : layer.nodes) {
      for (u32 place = trie_.run_at(node).end; place < trie_.run_from(node).end; place++)
        inverted_index_.add(layer.members, place);
    }
    bytes += bytes_of(layer.members) + bytes_of(layer.nodes) + layer.behind.words().size_bytes();
    kept->push_back(std::move(layer));
  }
  return cache_.insert<std::vector<Layer>>(key, kept, bytes);
}

void SlicePlanner::settle(const DualBitset& members, Slice slice, const Chain& chain, const FollowSet& follow_set,
                          bool by_length, SlicePlan& plan) {
  SymbolSet telling = chain.others;
  if (chain.may_end) telling |= follow_set.symbols;
  if (by_length && follow_set.is_exhaustive) telling.add(kUnfinishedSymbol, kUnfinishedSymbol + 1);
  auto outside = holders(true, inverted_index_.all_symbols() - chain.symbols), wanted = holders(true, telling);
  // Tokens past the last known length are walked, unless all of them are inside, or none.
  u32 longest = slice.skipped + u32(slice.states.size());
  bool knows_all = longest <= InvertedIndex::kMaxLength || (!by_length && longest >= inverted_index_.longest());
  const u32* known = inverted_index_.no_longer_than(knows_all ? kUnbounded : InvertedIndex::kMaxLength).data();
  const u32* is_short = inverted_index_.no_longer_than(longest).data();

  size_t words = inverted_index_.mask_words();
  spend(words / 8);
  const u32 *member = members.data(), *out = outside->data(), *want = wanted->data();
  u32 spared = by_length || follow_set.is_exhaustive ? 0 : ~0u;
  auto inside = [=](size_t i) { return member[i] & known[i] & is_short[i] & ~out[i]; };
  slice.tokens.resize(words);
  u32 *tokens = slice.tokens.data(), *candidates = plan.stages.back().candidates.data();
  for (size_t i = 0; i < words; i++) tokens[i] = inside(i) & (spared | ~want[i]);
  for (size_t i = words; i < 2 * words; i++)
    candidates[i - words] &= ~((member[i] & known[i] & ~want[i]) | (inside(i) & spared));
  plan.slices.push_back(std::move(slice));

  if (!chain.may_end || follow_set.free_text_openers == ByteSet::all()) return;
  SymbolSet readable = chain.symbols, saving = chain.others;
  for (size_t i : {0, 1}) {
    readable.add_word(i, follow_set.outside_free_text.words[i]);
    saving.add_word(i, follow_set.free_text_openers.words[i]);
  }
  auto unreadable = holders(true, inverted_index_.all_symbols() - readable), saved = holders(true, saving);
  for (size_t i = words; i < 2 * words; i++) candidates[i - words] &= ~(member[i] & (*unreadable)[i] & ~(*saved)[i]);
}

SlicePlan SlicePlanner::plan(const Frontier& frontier, const Lexeme& lexeme, u32 state, const FollowSet& follow_set,
                             bool by_length) {
  SlicePlan plan;
  auto add_stage = [&](std::vector<u32> nodes) {
    plan.stages.push_back({std::move(nodes), std::vector<u32>(inverted_index_.mask_words(), ~0u)});
  };
  auto can_settle = [&](const Chain& chain) {
    auto counts = [&](u32 reached) { return lexeme.counts_from(reached); };
    return !chain.symbols.empty() && (!by_length || std::ranges::all_of(chain.states, counts));
  };
  bool takes_everything = !by_length && lexeme.automaton().takes_everything(state);
  if (frontier.is_root()) {
    add_stage(frontier.nodes);
    if (takes_everything) {
      Chain all = chain_of_everything(lexeme);
      settle(*holders(false, all.symbols), {{}, 0, all.states}, all, follow_set, by_length, plan);
      return plan;
    }
    auto symbols = row(lexeme, state);
    for (u32 slot = 0; slot < symbols->slots.size(); slot++) {
      SymbolSet unfinished;
      unfinished.add(kUnfinishedSymbol, kUnfinishedSymbol + (by_length && follow_set.is_exhaustive));
      SymbolSet heads = symbols->slots[slot] - unfinished;
      size_t size = 0;
      for (u32 child = trie_.first_child(Trie::kRoot); child < trie_.children_end(Trie::kRoot); child++) {
        if (trie_.byte(child) < 128 && heads.has(trie_.byte(child))) size += trie_.tokens_below(child).size();
      }
      if (size * kWordsPerToken < inverted_index_.mask_words() && heads.count(128, 64 * u32(heads.words().size())) < 32)
        continue;
      u32 target = lexeme.automaton().target(state, slot);
      if (u32 sure = by_length ? 0 : lexeme.automaton().sure_length(target); sure > 1) {
        // Under a search such as `[0-9a-f]{32}`, the state depends on every character, but no short token can die.
        Chain all = chain_of_everything(lexeme);
        DualBitset members = inverted_index_.no_longer_than(std::min(sure, InvertedIndex::kMaxLength - 1) + 1);
        std::ranges::transform(members, *holders(false, heads), members.begin(), std::bit_and{});
        settle(members, {{}, 0, all.states}, all, follow_set, by_length, plan);
      }
      Chain after = chain(lexeme, target);
      if (can_settle(after)) settle(*holders(false, heads), {{}, 0, after.states}, after, follow_set, by_length, plan);
    }
    return plan;
  }
  std::vector<u32> rest = frontier.nodes;
  Chain below = takes_everything ? chain_of_everything(lexeme) : chain(lexeme, state);
  // A lexeme that ends after a character or two leaves nearly every token to be walked.
  if (can_settle(below) && below.states.size() > 3) {
    auto all = layers(frontier);
    for (const Layer& layer : *all) {
      add_stage(layer.nodes);
      Chain own = below;
      own.others |= layer.behind - below.symbols;
      settle(layer.members, {{}, layer.depth, {below.states.begin() + 1, below.states.end()}}, own, follow_set,
             by_length, plan);
      std::erase_if(rest, [&](u32 node) { return std::ranges::binary_search(layer.nodes, node); });
    }
  }
  plan.stages.push_back({std::move(rest), {}});
  return plan;
}

}  // namespace maskwire
