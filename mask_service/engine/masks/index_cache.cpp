#include "mask_service/engine/masks/index_cache.h"

#include <utility>

#include "mask_service/engine/masks/cache_keys.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// A walk of this many nodes takes about as long as a round trip to Redis.
constexpr size_t kCostlyNodes = 20'000;
constexpr size_t kMaxCostlyWaiting = 256;
// A walk is given up after a node for every so many words of a mask: by then planning slices is quicker.
constexpr size_t kWordsPerNode = 4;

KeyKind index_entry(bool exits) { return exits ? KeyKind::kIndexWithExits : KeyKind::kIndex; }

// Two bits for each group: whether its tokens stay within the window, and whether its exits do.
std::vector<u32> living_groups(const Profile& profile, const Lexeme& lexeme, Window window) {
  spend(5 * profile.groups.size());
  std::vector<u32> alive(words_for(2 * u32(profile.groups.size())));
  for (u32 i = 0; i < profile.groups.size(); i++) {
    const Profile::Group& group = profile.groups[i];
    if (!group.fits(lexeme, window)) continue;
    set_bit(alive.data(), 2 * i);
    if (group.characters >= window.min && lexeme.accepts(group.position)) set_bit(alive.data(), 2 * i + 1);
  }
  return alive;
}

std::string json_string_key() {
  std::string key;
  for (u32 word : {1u, /*rows*/ 1u, 2u, 0u, 0xD7FFu, 0u, 0xE000u, kLastCodePoint, 0u, /*states*/ 1u, 1u, 0u, 1u, 0u}) {
    write_word(key, word);
  }
  return key;
}

}  // namespace

IndexCache::IndexCache(const Vocabulary& vocabulary, CacheBudget& budget, FastPaths fast_paths)
    : vocabulary_(vocabulary), fast_paths_(fast_paths), budget_(budget), cache_(budget.add_cache()) {
  root_ = frontier(vocabulary.trie(), std::array{Trie::kRoot});
  first_root_ = frontier(vocabulary.trie(true), std::array{Trie::kRoot});
  special_root_ = frontier(vocabulary.special_trie(), std::array{Trie::kRoot});
  // Nearly every schema needs the JSON string's index and profile, and they are the most costly to build.
  auto json_string = lexeme(json_string_key());
  index(free_index(*root_, *json_string, {0}, true), *root_, *json_string, {0}, {}, any_follow_set());
  profile(*root_, *json_string, {0}, any_follow_set());
  costly_.clear();
}

std::shared_ptr<const Lexeme> IndexCache::lexeme(std::string_view key) {
  std::string whole_key = key_of(KeyKind::kLexeme, key);
  if (auto known = cache_->find<Lexeme>(whole_key)) return known;
  auto built = std::make_shared<const Lexeme>(key, vocabulary_.alphabet(), ++serial_);
  return cache_->insert(whole_key, built, built->bytes());
}

std::shared_ptr<const Lexeme> IndexCache::repeated(const Lexeme& item) {
  using Found = std::shared_ptr<const Lexeme>;
  std::string key = key_of(KeyKind::kRepeated, std::array{item.serial()});
  if (auto known = cache_->find<Found>(key)) return *known;
  std::optional<std::string> automaton = item.is_json() ? std::nullopt : item.automaton().repeated();
  Found run;
  if (automaton)
    run = std::make_shared<const Lexeme>(item.key().substr(0, 4) + *automaton, vocabulary_.alphabet(), ++serial_, true);
  return *cache_->insert(key, std::make_shared<const Found>(run), run ? run->bytes() : 0);
}

std::shared_ptr<const Frontier> IndexCache::frontier(const Trie& trie, std::span<const u32> nodes) {
  if (nodes.empty()) return nullptr;
  u32 which = &trie == &vocabulary_.trie() ? 0 : &trie == &vocabulary_.special_trie() ? 1 : 2;
  std::string key = key_of(KeyKind::kFrontier, std::array{which}, nodes);
  if (auto known = cache_->find<Frontier>(key)) return known;
  auto built = std::make_shared<Frontier>();
  built->trie = &trie;
  built->nodes.assign(nodes.begin(), nodes.end());
  built->serial = ++serial_;
  size_t children = 0;
  for (u32 node : nodes) {
    for (u32 child = trie.first_child(node); child < trie.children_end(node); child++, children++) {
      built->next_bytes.add(trie.byte(child));
    }
  }
  size_t sorted_bytes = nodes.size() > 1 ? 4 * (children + 256) : 0;
  return cache_->insert<Frontier>(key, built, sizeof(Frontier) + bytes_of(built->nodes) + sorted_bytes);
}

IndexCache::IndexPtr IndexCache::store(std::string_view key, const Trie& trie, Mask inside, std::vector<u32> exits,
                                       u32 most_characters) {
  spend(exits.size());
  sort_unique(exits);
  inside.added.shrink_to_fit();
  auto index = std::make_shared<const Index>(std::move(inside), frontier(trie, exits), most_characters);
  return cache_->insert(key, index, index->bytes());
}

const FollowSet& IndexCache::any_follow_set() {
  static const FollowSet& any = *new FollowSet{{}, ByteSet::all(), true};
  return any;
}

void IndexCache::add_to_follow_set(FollowSet& follow_set, const Trie& trie, const Lexeme& lexeme, Position position) {
  ByteSet bytes = lexeme.next_bytes(position);
  follow_set.bytes |= bytes;
  if (bytes.words[3]) {
    follow_set.symbols |= SlicePlanner(vocabulary_, trie, *cache_).readable(lexeme, position.state);
  } else {
    for (size_t i : {0, 1}) follow_set.symbols.add_word(i, bytes.words[i]);
  }
}

void IndexCache::add_to_follow_set(FollowSet& follow_set, const Trie& trie, const ByteSet& bytes) {
  follow_set.bytes |= bytes;
  for (size_t word : {0, 1}) follow_set.symbols.add_word(word, bytes.words[word]);
  const InvertedIndex& inverted_index = vocabulary_.inverted_index(trie);
  for (u32 lead = 0xC2; bytes.words[3] && lead <= 0xF4; lead++) {
    if (!bytes.has(u8(lead))) continue;
    Decoder decoder;
    decoder.feed(u8(lead), false);
    inverted_index.add_symbols(follow_set.symbols, decoder.span());
    follow_set.symbols.add(kUnfinishedSymbol, kUnfinishedSymbol + 1);
  }
}

Mask IndexCache::mask_of(const Trie& trie, const Walk& walk, std::span<const Slice> slices) const {
  std::span<const u32> all = trie.tokens();
  Mask mask;
  if (slices.empty() && walk.token_count <= Mask::kMaxListed) {
    mask.added.reserve(walk.token_count);
    for (auto [begin, end] : walk.runs) mask.added.insert(mask.added.end(), all.data() + begin, all.data() + end);
    return mask;
  }
  auto base = std::make_shared<Bitset>(vocabulary_.mask_words());
  add_tokens(*base, trie, walk, slices);
  mask.base = std::move(base);
  return mask;
}

// The tokens of each group `i` for which `kept` has the bit `stride * i`.
Mask IndexCache::mask_of(const Trie& trie, const Profile& profile, const u32* kept, u32 stride) const {
  std::shared_ptr<Bitset> base;
  std::vector<u32> tokens;
  for (u32 i = 0; i < profile.groups.size(); i++) {
    if (!has_bit(kept, stride * i)) continue;
    const Profile::Group& first = profile.groups[i];
    tokens.insert(tokens.end(), profile.tokens_of(first).begin(), profile.tokens_of(first).end());
    if (first.slice == kNone) continue;
    // A slice's groups come by length, and consecutive ones take one pass.
    while (i + 1 < profile.groups.size() && profile.groups[i + 1].slice == first.slice &&
           has_bit(kept, stride * (i + 1)))
      i++;
    const Slice& slice = profile.slices[first.slice];
    const InvertedIndex& inverted_index = vocabulary_.inverted_index(trie);
    const u32* too_short = inverted_index.no_longer_than(slice.skipped + first.characters - 1).data();
    const u32* is_short = inverted_index.no_longer_than(slice.skipped + profile.groups[i].characters).data();
    if (!base) base = std::make_shared<Bitset>(vocabulary_.mask_words());
    u32* words = base->words().data();
    const u32* members = slice.tokens.data();
    for (size_t at = 0, end = slice.tokens.size(); at < end; at++)
      words[at] |= members[at] & is_short[at] & ~too_short[at];
    spend(slice.tokens.size() / 32);
  }
  spend(tokens.size() / 4);
  if (!base) return Mask::of(std::move(tokens), vocabulary_.mask_words());
  for (u32 token : tokens) set_bit(base->words().data(), token);
  Mask mask;
  mask.base = std::move(base);
  return mask;
}

IndexCache::IndexPtr IndexCache::free_index(const Frontier& frontier, const Lexeme& lexeme, Position position,
                                            bool exits) {
  // A JSON string's exits cost nothing to find, so one index serves both ways.
  exits |= lexeme.is_json();
  PlaceKey key(index_entry(exits), frontier, lexeme, position);
  if (auto known = cache_->find<Index>(key)) return known;
  bool may_be_wide =
      fast_paths_.has(FastPath::kSlices) && position.is_between() && frontier.trie != &vocabulary_.special_trie();
  Similarity similarity;
  auto note_wide = [&] {
    return cache_->insert(key, std::make_shared<const Index>(Index{.is_wide = true, .similarity = similarity}),
                          sizeof(Index));
  };
  if (may_be_wide && (similarity = last_similar(frontier, lexeme, position.state)).is_useful()) {
    if (auto like = cache_->find<Index>(PlaceKey(key.entry, frontier, lexeme, {similarity.state}))) {
      if (like->is_wide) return note_wide();
      if (similarity.characters > like->most_characters) return cache_->insert(key, like, like->bytes());
    }
  }
  if (u32 fallback = may_be_wide ? default_state(frontier, lexeme, position.state) : kNone; fallback != kNone) {
    if (free_index(frontier, lexeme, {fallback}, exits)->is_wide) return note_wide();
  }
  std::optional<Walk> walk =
      walk_narrow(frontier, lexeme, position, exits, may_be_wide ? vocabulary_.mask_words() / kWordsPerNode : SIZE_MAX);
  if (!walk) return note_wide();
  return store(key, *frontier.trie, mask_of(*frontier.trie, *walk, {}), std::move(walk->exits), walk->most_characters);
}

SlicePlan IndexCache::plan(const Frontier& frontier, const Lexeme& lexeme, Position position,
                           const FollowSet& follow_set, bool by_length) {
  if (!free_index(frontier, lexeme, position, follow_set.bytes.size())->is_wide) return {{}, {{frontier.nodes}}};
  return SlicePlanner(vocabulary_, *frontier.trie, *cache_)
      .plan(frontier, lexeme, position.state, follow_set, by_length);
}

IndexCache::IndexPtr IndexCache::wide_index(Similarity similarity, const Frontier& frontier, const Lexeme& lexeme,
                                            Position position, const FollowSet& follow_set) {
  std::string key = key_with({KeyKind::kWideIndex, frontier, lexeme, position}, follow_set);
  if (auto known = cache_->find<Index>(key)) return known;
  IndexPtr cheap = from_similar_state(similarity, frontier, lexeme, position, follow_set);
  if (cheap || (cheap = from_default_state(frontier, lexeme, position, follow_set)))
    return cache_->insert(key, cheap, cheap->bytes());
  SlicePlan planned = plan(frontier, lexeme, position, follow_set, false);
  Walk walk = walk_plan(*frontier.trie, planned, lexeme, position, follow_set.bytes);
  IndexPtr index = store(key, *frontier.trie, mask_of(*frontier.trie, walk, planned.slices), std::move(walk.exits), 0);
  if (&frontier == root_.get() && !lexeme.is_repeated() && walk.nodes_visited >= kCostlyNodes) {
    std::lock_guard lock(costly_mutex_);
    if (costly_.size() < kMaxCostlyWaiting) costly_.push_back({lexeme.weak_from_this(), position, follow_set, index});
  }
  return index;
}

std::shared_ptr<const Profile> IndexCache::profile(const Frontier& frontier, const Lexeme& lexeme, Position position,
                                                   const FollowSet& follow_set) {
  std::string key = key_with({KeyKind::kProfile, frontier, lexeme, position}, follow_set);
  if (auto known = cache_->find<Profile>(key)) return known;
  auto built = std::make_shared<Profile>(profile_plan(
      *frontier.trie, plan(frontier, lexeme, position, follow_set, true), lexeme, position, follow_set.bytes));
  built->serial = ++serial_;
  return cache_->insert<Profile>(key, built, built->bytes());
}

IndexCache::IndexPtr IndexCache::index(IndexPtr free, const Frontier& frontier, const Lexeme& lexeme, Position position,
                                       Window window, const FollowSet& follow_set) {
  // The inverted index knows nothing of a token that starts inside a character, which another leaf has then ended.
  u32 longest = frontier.is_root() && free->is_wide ? vocabulary_.inverted_index(*frontier.trie).longest()
                                                    : vocabulary_.longest_token_bytes();
  u32 most = free->is_wide ? longest : free->most_characters;
  // Between characters, every token starts one, and so meets a minimum of one.
  if (window.min == 1 && position.is_between() && !lexeme.is_json()) window.min = 0;
  window = lexeme.relax(window, most);
  if (window.is_free())
    return free->is_wide ? wide_index(free->similarity, frontier, lexeme, position, follow_set) : free;

  // Many windows leave the same groups alive. They share an index, which only that set's entry keeps.
  std::string key = key_with({KeyKind::kShortcut, frontier, lexeme, position, window}, follow_set);
  if (auto shortcut = cache_->find<std::string>(key)) {
    if (auto known = cache_->find<Index>(*shortcut)) return known;
  }
  std::shared_ptr<const Profile> groups = profile(frontier, lexeme, position, follow_set);
  std::vector<u32> alive = living_groups(*groups, lexeme, window);
  auto shared_key = std::make_shared<const std::string>(
      key_of(KeyKind::kNarrowed, key_with({KeyKind::kProfile, frontier, lexeme, position}, follow_set), alive));
  cache_->insert(key, shared_key, shared_key->size());
  if (auto known = cache_->find<Index>(*shared_key)) return known;
  std::vector<u32> exits;
  for (auto [node, group] : groups->exits) {
    if (has_bit(alive.data(), 2 * group + 1)) exits.push_back(node);
  }
  return store(*shared_key, *frontier.trie, mask_of(*frontier.trie, *groups, alive.data(), 2), std::move(exits), most);
}

IndexCache::IndexPtr IndexCache::returning(const Lexeme& lexeme, Position position) {
  PlaceKey key(KeyKind::kReturning, *root_, lexeme, position);
  if (auto known = cache_->find<Index>(key)) return known;
  std::shared_ptr<const Profile> all =
      profile(*root_, lexeme, position, lexeme.is_json() ? any_follow_set() : FollowSet{.is_exhaustive = true});
  std::vector<u32> kept(words_for(u32(all->groups.size())));
  for (u32 i = 0; i < all->groups.size(); i++) {
    if (all->groups[i].position == position) set_bit(kept.data(), i);
  }
  return store(key, *root_->trie, mask_of(*root_->trie, *all, kept.data(), 1), {}, 0);
}

std::shared_ptr<const Bitset> IndexCache::union_of(std::vector<const Bitset*> parts) {
  std::vector<u64> serials;
  for (const Bitset* part : parts) serials.push_back(part->serial());
  sort_unique(serials);
  std::string key = key_of(KeyKind::kUnion, serials);
  if (auto known = cache_->find<Bitset>(key)) return known;
  spend(parts.size() * vocabulary_.mask_words() / 32);
  auto all = std::make_shared<Bitset>(vocabulary_.mask_words());
  for (const Bitset* part : parts) {
    std::ranges::transform(part->words(), all->words(), all->words().begin(), std::bit_or{});
  }
  return cache_->insert<Bitset>(key, all, all->bytes());
}

std::shared_ptr<const Mask> IndexCache::tokens_of(const Trie& trie, const Profile& profile,
                                                  std::span<const u32> groups) {
  std::string key = key_of(KeyKind::kGroups, std::array{profile.serial}, groups);
  if (auto known = cache_->find<Mask>(key)) return known;
  auto made = std::make_shared<Mask>(mask_of(trie, profile, groups.data(), 1));
  made->seal();
  return cache_->insert<Mask>(key, made, made->bytes() + (made->base ? made->base->bytes() : 0));
}

Mask IndexCache::intersection(const Mask& first, const Mask& second) {
  Mask both;
  if (first.base && second.base) {
    std::string key = key_of(KeyKind::kIntersection, std::array{first.base->serial(), second.base->serial()});
    if (!(both.base = cache_->find<Bitset>(key))) {
      spend(vocabulary_.mask_words() / 16);
      auto made = std::make_shared<Bitset>(vocabulary_.mask_words());
      std::ranges::transform(first.base->words(), second.base->words(), made->words().begin(), std::bit_and{});
      both.base = cache_->insert<Bitset>(key, made, made->bytes());
    }
    std::ranges::set_union(first.removed, second.removed, std::back_inserter(both.removed));
  }
  spend(first.added.size() + second.added.size());
  std::ranges::copy_if(first.added, std::back_inserter(both.added), [&](u32 token) { return second.has(token); });
  std::ranges::copy_if(second.added, std::back_inserter(both.added), [&](u32 token) { return first.has(token); });
  return both;
}

const Digest& IndexCache::digest(Mask& mask) {
  if (mask.digest) return *mask.digest;
  mask.seal();
  if (!mask.base) return mask.digest.emplace(mask.compute_digest());
  // The base shows whether a listed token is added or removed, so the key needs no separator between the lists.
  std::string key = key_of(KeyKind::kDigest, std::array{mask.base->serial()}, mask.removed, mask.added);
  auto known = cache_->find<Digest>(key);
  if (!known) known = cache_->insert(key, std::make_shared<const Digest>(mask.compute_digest()), 0);
  return mask.digest.emplace(*known);
}

}  // namespace maskwire
