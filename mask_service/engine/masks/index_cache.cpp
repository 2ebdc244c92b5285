#include "mask_service/engine/masks/index_cache.h"

#include <utility>

#include "native/bytes.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// A walk of this many nodes takes about as long as a round trip to Redis.
constexpr size_t kCostlyNodes = 20'000;
constexpr size_t kMaxCostlyWaiting = 256;

// The first word of a key.
enum class KeyKind : u32 {
  kLexeme,
  kForest,
  kIndex,
  kIndexWithExits,
  kProfile,
  kShortcut,
  kNarrowed,
  kReturning,
  kUnion,
  kDigest
};

// A key that is built on the stack, since each mask looks up several.
struct [[gnu::packed]] PlaceKey {
  KeyKind entry;
  u64 forest;
  u64 lexeme;
  u64 position;
  u64 window;

  PlaceKey(KeyKind entry, const Forest& forest, const Lexeme& lexeme, Position position, Window window = {})
      : entry(entry),
        forest(forest.serial),
        lexeme(lexeme.serial()),
        position(position.key()),
        window(pair_key(window.min, window.max)) {}
  operator std::string_view() const { return {reinterpret_cast<const char*>(this), sizeof *this}; }
};

template <class... Spans>
std::string key_of(KeyKind entry, const Spans&... spans) {
  std::string key;
  write_word(key, u32(entry));
  (key.append(reinterpret_cast<const char*>(spans.data()), spans.size() * sizeof spans[0]), ...);
  return key;
}

KeyKind index_entry(bool exits) { return exits ? KeyKind::kIndexWithExits : KeyKind::kIndex; }

size_t index_bytes(const Index& index) {
  return index.inside.bytes() + (index.inside.base ? index.inside.base->bytes() : 0);
}

// Two bits for each group: whether its tokens stay within the window, and whether its exits do.
std::vector<u32> living_groups(const Profile& profile, const Lexeme& lexeme, Window window) {
  spend(5 * profile.groups.size());
  std::vector<u32> alive(words_for(2 * u32(profile.groups.size())));
  for (u32 i = 0; i < profile.groups.size(); i++) {
    const Profile::Group& group = profile.groups[i];
    if (group.characters > window.max || !lexeme.fits(group.position, window.after(group.characters))) continue;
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

IndexCache::IndexCache(const Vocabulary& vocabulary, CacheBudget& budget)
    : vocabulary_(vocabulary), budget_(budget), cache_(budget.add_cache()), every_token_(vocabulary.mask_words()) {
  for (u32 token : vocabulary.trie().tokens()) set_bit(every_token_.words().data(), token);
  root_ = forest(vocabulary.trie(), std::array{Trie::kRoot});
  first_root_ = forest(vocabulary.trie(true), std::array{Trie::kRoot});
  special_root_ = forest(vocabulary.special_trie(), std::array{Trie::kRoot});
  // Nearly every schema needs these, and they are the dearest.
  auto json_string = lexeme(json_string_key());
  free_index(*root_, *json_string, {0}, true);
  profile(*root_, *json_string, {0});
  costly_.clear();
}

std::shared_ptr<const Lexeme> IndexCache::lexeme(std::string_view key) {
  std::string whole_key = key_of(KeyKind::kLexeme, key);
  if (auto known = cache_->find<Lexeme>(whole_key)) return known;
  auto built = std::make_shared<const Lexeme>(key, vocabulary_.alphabet(), ++serial_);
  return cache_->insert(whole_key, built, built->bytes());
}

std::shared_ptr<const Forest> IndexCache::forest(const Trie& trie, std::span<const u32> nodes) {
  if (nodes.empty()) return nullptr;
  u32 which = &trie == &vocabulary_.trie() ? 0 : &trie == &vocabulary_.special_trie() ? 1 : 2;
  std::string key = key_of(KeyKind::kForest, std::array{which}, nodes);
  if (auto known = cache_->find<Forest>(key)) return known;
  auto built = std::make_shared<Forest>();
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
  return cache_->insert<Forest>(key, built, sizeof(Forest) + bytes_of(built->nodes) + sorted_bytes);
}

IndexCache::IndexPtr IndexCache::store(std::string_view key, const Trie& trie, Mask inside, std::vector<u32> exits,
                                       u32 most_characters) {
  spend(exits.size());
  sort_unique(exits);
  inside.added.shrink_to_fit();
  auto index = std::make_shared<const Index>(std::move(inside), forest(trie, exits), most_characters);
  // Its forest lives as long as it does, though that may have left the cache.
  return cache_->insert(key, index, index_bytes(*index) + 4 * exits.size());
}

Mask IndexCache::mask_of(const Forest& forest, const Walk& walk) const {
  std::span<const u32> all = forest.trie->tokens();
  Mask mask;
  if (walk.token_count <= Mask::kMaxListed) {
    mask.added.reserve(walk.token_count);
    for (auto [begin, end] : walk.runs) mask.added.insert(mask.added.end(), all.data() + begin, all.data() + end);
    return mask;
  }
  auto base = std::make_shared<Bitset>(vocabulary_.mask_words());
  u32* words = base->words().data();
  if (&forest == root_.get() && 2 * walk.token_count > all.size()) {
    // Fewer tokens are outside.
    std::ranges::copy(every_token_.words(), words);
    u32 at = 0;
    for (auto [begin, end] : walk.runs) {
      for (; at < begin; at++) clear_bit(words, all[at]);
      at = end;
    }
    for (u32 token : all.subspan(at)) clear_bit(words, token);
  } else {
    for (auto [begin, end] : walk.runs) {
      for (u32 token : all.subspan(begin, end - begin)) set_bit(words, token);
    }
  }
  mask.base = std::move(base);
  return mask;
}

IndexCache::IndexPtr IndexCache::free_index(const Forest& forest, const Lexeme& lexeme, Position position, bool exits) {
  // A JSON string's exits cost nothing to find, so one index serves both ways.
  exits |= lexeme.is_json();
  PlaceKey key(index_entry(exits), forest, lexeme, position);
  if (auto known = cache_->find<Index>(key)) return known;
  Walk walk = walk_forest(forest, lexeme, position, exits);
  IndexPtr index = store(key, *forest.trie, mask_of(forest, walk), std::move(walk.exits), walk.most_characters);
  if (&forest == root_.get() && walk.nodes_visited >= kCostlyNodes) {
    std::lock_guard lock(costly_mutex_);
    if (costly_.size() < kMaxCostlyWaiting) costly_.push_back({lexeme.weak_from_this(), position, exits, index});
  }
  return index;
}

std::shared_ptr<const Profile> IndexCache::profile(const Forest& forest, const Lexeme& lexeme, Position position) {
  PlaceKey key(KeyKind::kProfile, forest, lexeme, position);
  if (auto known = cache_->find<Profile>(key)) return known;
  auto built = std::make_shared<Profile>(profile_forest(forest, lexeme, position));
  return cache_->insert<Profile>(key, built,
                                 bytes_of(built->groups) + bytes_of(built->tokens) + bytes_of(built->exits));
}

IndexCache::IndexPtr IndexCache::index(const Forest& forest, const Lexeme& lexeme, Position position, Window window,
                                       bool exits) {
  IndexPtr free = free_index(forest, lexeme, position, exits);
  window = lexeme.relax(window, free->most_characters);
  if (window.is_free()) return free;

  // Many windows leave the same groups alive. They share an index, which only that set's entry keeps.
  using Shortcut = std::string;
  PlaceKey key(KeyKind::kShortcut, forest, lexeme, position, window);
  if (auto shortcut = cache_->find<Shortcut>(key)) {
    if (auto known = cache_->find<Index>(*shortcut)) return known;
  }
  std::shared_ptr<const Profile> groups = profile(forest, lexeme, position);
  std::vector<u32> alive = living_groups(*groups, lexeme, window);
  auto shared_key = std::make_shared<const Shortcut>(
      key_of(KeyKind::kNarrowed, std::string_view(PlaceKey(KeyKind::kProfile, forest, lexeme, position)), alive));
  cache_->insert(key, shared_key, shared_key->size());
  if (auto known = cache_->find<Index>(*shared_key)) return known;
  return narrow(*shared_key, *free, forest, *groups, alive.data());
}

IndexCache::IndexPtr IndexCache::narrow(std::string_view key, const Index& free, const Forest& forest,
                                        const Profile& profile, const u32* alive) {
  u32 group_count = u32(profile.groups.size());
  size_t dropped = 0;
  for (u32 i = 0; i < group_count; i++)
    dropped += has_bit(alive, 2 * i) ? 0 : profile.tokens_of(profile.groups[i]).size();
  // A token below two nodes of a forest is in two groups, so only a single tree can be subtracted from.
  bool subtracts = free.inside.base && forest.nodes.size() == 1 && 2 * dropped < profile.tokens.size();
  std::vector<u32> tokens, exit_nodes;
  for (u32 i = 0; i < group_count; i++) {
    std::span<const u32> members = profile.tokens_of(profile.groups[i]);
    if (has_bit(alive, 2 * i) != subtracts) tokens.insert(tokens.end(), members.begin(), members.end());
  }
  spend((tokens.size() + profile.exits.size()) / 4);
  Mask inside;
  if (subtracts) {
    auto base = std::make_shared<Bitset>(vocabulary_.mask_words());
    free.inside.fill(base->words());
    for (u32 token : tokens) clear_bit(base->words().data(), token);
    inside.base = tokens.empty() ? free.inside.base : std::move(base);
  } else {
    inside = Mask::of(std::move(tokens), vocabulary_.mask_words());
  }
  for (auto [node, group] : profile.exits) {
    if (has_bit(alive, 2 * group + 1)) exit_nodes.push_back(node);
  }
  return store(key, *forest.trie, std::move(inside), std::move(exit_nodes), free.most_characters);
}

IndexCache::IndexPtr IndexCache::returning(const Lexeme& lexeme, Position position) {
  PlaceKey key(KeyKind::kReturning, *root_, lexeme, position);
  if (auto known = cache_->find<Index>(key)) return known;
  std::shared_ptr<const Profile> all = profile(*root_, lexeme, position);
  std::vector<u32> tokens;
  for (const Profile::Group& group : all->groups) {
    if (group.position == position) std::ranges::copy(all->tokens_of(group), std::back_inserter(tokens));
  }
  return store(key, *root_->trie, Mask::of(std::move(tokens), vocabulary_.mask_words()), {}, 0);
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

const Digest& IndexCache::digest(Mask& mask) {
  if (mask.digest) return *mask.digest;
  mask.seal();
  if (!mask.base) return mask.digest.emplace(mask.compute_digest());
  // A flip is told from the base, so the two lists need nothing between them.
  std::string key = key_of(KeyKind::kDigest, std::array{mask.base->serial()}, mask.removed, mask.added);
  auto known = cache_->find<Digest>(key);
  if (!known) known = cache_->insert(key, std::make_shared<const Digest>(mask.compute_digest()), 0);
  return mask.digest.emplace(*known);
}

// A stored index is words: whether it has exits, `most_characters`, the mask, the number of exits and the exits.
std::vector<StoredIndex> IndexCache::take_costly() {
  std::unique_lock lock(costly_mutex_);
  std::vector<Costly> waiting = std::exchange(costly_, {});
  lock.unlock();
  std::vector<StoredIndex> taken;
  for (const Costly& costly : waiting) {
    std::shared_ptr<const Lexeme> owner = costly.lexeme.lock();
    IndexPtr index = costly.index.lock();
    if (!owner || !index) continue;
    std::vector<u32> words(2 + vocabulary_.mask_words());
    words[0] = costly.exits;
    words[1] = index->most_characters;
    index->inside.fill(std::span(words).subspan(2));
    words.push_back(index->exits ? u32(index->exits->nodes.size()) : 0);
    if (index->exits) words.insert(words.end(), index->exits->nodes.begin(), index->exits->nodes.end());
    std::string bytes(reinterpret_cast<const char*>(words.data()), 4 * words.size());
    taken.push_back({owner->key(), costly.position.key(), std::move(bytes)});
  }
  return taken;
}

void IndexCache::add(const StoredIndex& stored) {
  auto owner = lexeme(stored.lexeme);
  Reader reader(stored.index, "index");
  Position position{u32(stored.position >> 32), u32(stored.position)};
  reader.expect(owner->is_valid(position));
  PlaceKey key(index_entry(reader.word_below(2)), *root_, *owner, position);
  if (cache_->find<Index>(key)) return;
  u32 most_characters = reader.word_below(vocabulary_.longest_token_bytes() + 1);
  Bitset bits(vocabulary_.mask_words());
  for (u32& word : bits.words()) word = reader.word();
  std::vector<u32> tokens;
  bits.for_each([&](u32 token) {
    reader.expect(vocabulary_.role(token) == Vocabulary::Role::kText);
    tokens.push_back(token);
  });
  std::vector<u32> exits(reader.count(4));
  for (u32& node : exits) {
    node = reader.word_below(vocabulary_.trie().size());
    reader.expect(node != Trie::kRoot);
  }
  reader.expect(reader.at_end());
  Mask inside = Mask::of(std::move(tokens), vocabulary_.mask_words());
  store(key, vocabulary_.trie(), std::move(inside), std::move(exits), most_characters);
}

}  // namespace maskwire
