#include "mask_service/engine/masks/index_cache.h"

#include <utility>

#include "native/bytes.h"

namespace maskwire {
namespace {

constexpr size_t kEntryOverhead = 192;
// A walk of this many nodes takes about as long as a round trip to Redis.
constexpr size_t kCostlyNodes = 20'000;
constexpr size_t kMaxCostlyWaiting = 256;

size_t forest_bytes(const Forest& forest) { return kEntryOverhead + sizeof(Forest) + 2 * bytes_of(forest.nodes); }

std::string json_string_key() {
  std::string key;
  for (u32 word : {1u, /*rows*/ 1u, 2u, 0u, 0xD7FFu, 0u, 0xE000u, kLastCodePoint, 0u, /*states*/ 1u, 1u, 0u, 1u, 0u}) {
    write_word(key, word);
  }
  return key;
}

}  // namespace

template <class Map, class MapKey>
auto* IndexCache::find(Map& map, const MapKey& key) {
  auto entry = map.find(key);
  if (entry != map.end()) entry->second.last_used = ++clock_;
  return entry == map.end() ? nullptr : &entry->second.value;
}

template <class Map, class MapKey, class T>
T& IndexCache::insert(Map& map, MapKey key, T value, size_t bytes) {
  auto [entry, is_new] = map.emplace(std::move(key), Entry<T>{std::move(value), bytes + kEntryOverhead, ++clock_});
  if (is_new) bytes_ += entry->second.bytes;
  return entry->second.value;
}

IndexCache::IndexCache(const Vocabulary& vocabulary) : vocabulary_(vocabulary), every_token_(vocabulary.mask_words()) {
  for (u32 token : vocabulary.trie().tokens()) set_bit(every_token_.words().data(), token);
  auto root_of = [&](const Trie& trie) { return forest(trie, std::array{Trie::kRoot})->shared_from_this(); };
  root_ = root_of(vocabulary.trie());
  first_root_ = root_of(vocabulary.trie(true));
  special_root_ = root_of(vocabulary.special_trie());
  // Nearly every schema needs these, and they are the dearest.
  auto json_string = lexeme(json_string_key());
  free_index(*root_, *json_string, {0}, true);
  profile(*root_, *json_string, {0});
  costly_.clear();
}

std::shared_ptr<const Lexeme> IndexCache::lexeme(std::string_view key) {
  if (auto* known = find(lexemes_, key)) return *known;
  auto built = std::make_shared<const Lexeme>(key, vocabulary_.alphabet(), ++serial_);
  return insert(lexemes_, std::string_view(built->key()), built, built->bytes());
}

const Forest* IndexCache::forest(const Trie& trie, std::span<const u32> nodes) {
  if (nodes.empty()) return nullptr;
  u64 hash = hash_items<u32>(nodes);
  for (auto [entry, end] = forests_.equal_range(hash); entry != end; ++entry) {
    if (entry->second->trie == &trie && std::ranges::equal(entry->second->nodes, nodes)) return entry->second.get();
  }
  auto built = std::make_shared<Forest>();
  built->trie = &trie;
  built->nodes.assign(nodes.begin(), nodes.end());
  built->serial = ++serial_;
  for (u32 node : nodes) {
    for (u32 child = trie.first_child(node); child < trie.children_end(node); child++) {
      built->next_bytes.add(trie.byte(child));
    }
  }
  bytes_ += forest_bytes(*built);
  return forests_.emplace(hash, std::move(built))->second.get();
}

std::shared_ptr<const Index> IndexCache::make_index(const Trie& trie, Mask inside, std::vector<u32> exits,
                                                    u32 most_characters) {
  sort_unique(exits);
  const Forest* rest = forest(trie, exits);
  inside.added.shrink_to_fit();
  return std::make_shared<const Index>(std::move(inside), rest ? rest->shared_from_this() : nullptr, most_characters);
}

const Index& IndexCache::store(const Key& key, std::shared_ptr<const Index> index) {
  size_t bytes = index->inside.bytes() + (index->inside.base ? index->inside.base->bytes() : 0);
  return *insert(indices_, key, std::move(index), bytes);
}

void IndexCache::announce_walk(const Forest& forest, const Lexeme& lexeme, Position position) const {
  bool is_wide = forest.nodes[0] == Trie::kRoot ? lexeme.next_bytes(position).size() > 16 : forest.nodes.size() > 4096;
  if (is_wide && on_long_work) (*on_long_work)();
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

const Index& IndexCache::free_index(const Forest& forest, const Lexeme& lexeme, Position position, bool exits) {
  // A JSON string's exits cost nothing to find, so one index serves both ways.
  Key key{forest.serial, lexeme.serial(), position, {}, exits || lexeme.is_json()};
  if (auto* known = find(indices_, key)) return **known;
  announce_walk(forest, lexeme, position);
  Walk walk = walk_forest(forest, lexeme, position, key.exits);
  if (&forest == root_.get() && walk.nodes_visited >= kCostlyNodes && costly_.size() < kMaxCostlyWaiting) {
    costly_.push_back({std::string(lexeme.key()), key});
  }
  return store(key, make_index(*forest.trie, mask_of(forest, walk), std::move(walk.exits), walk.most_characters));
}

IndexCache::Counted& IndexCache::counted(const Forest& forest, const Lexeme& lexeme, Position position) {
  Key key{forest.serial, lexeme.serial(), position, {}, true};
  if (auto* known = find(profiles_, key)) return *known;
  announce_walk(forest, lexeme, position);
  Profile built = profile_forest(forest, lexeme, position);
  size_t bytes = bytes_of(built.groups) + bytes_of(built.tokens) + bytes_of(built.exits);
  return insert(profiles_, key, Counted{std::move(built), {}}, bytes);
}

const Profile& IndexCache::profile(const Forest& forest, const Lexeme& lexeme, Position position) {
  return counted(forest, lexeme, position).profile;
}

const Index& IndexCache::index(const Forest& forest, const Lexeme& lexeme, Position position, Window window,
                               bool exits) {
  const Index& free = free_index(forest, lexeme, position, exits);
  window = lexeme.relax(window, free.most_characters);
  if (window.is_free()) return free;

  Key key{forest.serial, lexeme.serial(), position, window, true};
  if (auto* known = find(indices_, key)) return **known;
  Counted& entry = counted(forest, lexeme, position);
  const Profile& profile = entry.profile;
  // The first half says whose tokens stay, the second whose exits do.
  size_t group_count = profile.groups.size(), dropped = 0;
  std::vector<bool> alive(2 * group_count);
  for (size_t i = 0; i < group_count; i++) {
    const Profile::Group& group = profile.groups[i];
    alive[i] = group.characters <= window.max && lexeme.fits(group.position, window.after(group.characters));
    alive[group_count + i] = alive[i] && group.characters >= window.min && lexeme.accepts(group.position);
    if (!alive[i]) dropped += group.end - group.begin;
  }
  std::weak_ptr<const Index>& shared = entry.narrowed[alive];
  if (auto same = shared.lock()) return *insert(indices_, key, std::move(same), 0);

  Mask inside;
  // A token below two nodes of a forest is in two groups, so only a single tree can be subtracted from.
  bool subtracts = free.inside.base && forest.nodes.size() == 1 && 2 * dropped < profile.tokens.size();
  std::vector<u32> tokens, exit_nodes;
  for (size_t i = 0; i < group_count; i++) {
    std::span<const u32> members = profile.tokens_of(profile.groups[i]);
    if (alive[i] != subtracts) tokens.insert(tokens.end(), members.begin(), members.end());
  }
  if (subtracts) {
    auto base = std::make_shared<Bitset>(vocabulary_.mask_words());
    free.inside.fill(base->words());
    for (u32 token : tokens) clear_bit(base->words().data(), token);
    inside.base = tokens.empty() ? free.inside.base : std::move(base);
  } else {
    inside = Mask::of(std::move(tokens), vocabulary_.mask_words());
  }
  for (auto [node, group] : profile.exits) {
    if (alive[group_count + group]) exit_nodes.push_back(node);
  }
  auto built = make_index(*forest.trie, std::move(inside), std::move(exit_nodes), free.most_characters);
  shared = built;
  return store(key, std::move(built));
}

const Mask& IndexCache::returning(const Lexeme& lexeme, Position position) {
  // No real window is empty.
  Key key{root_->serial, lexeme.serial(), position, {1, 0}, false};
  if (auto* known = find(indices_, key)) return (*known)->inside;
  const Profile& all = profile(*root_, lexeme, position);
  std::vector<u32> tokens;
  for (const Profile::Group& group : all.groups) {
    if (group.position == position) std::ranges::copy(all.tokens_of(group), std::back_inserter(tokens));
  }
  return store(key, make_index(*root_->trie, Mask::of(std::move(tokens), vocabulary_.mask_words()), {}, 0)).inside;
}

std::shared_ptr<const Bitset> IndexCache::union_of(std::vector<const Bitset*> parts) {
  std::vector<u64> key;
  for (const Bitset* part : parts) key.push_back(part->serial());
  sort_unique(key);
  if (auto* known = find(unions_, key)) return *known;
  auto all = std::make_shared<Bitset>(vocabulary_.mask_words());
  for (const Bitset* part : parts) {
    std::ranges::transform(part->words(), all->words(), all->words().begin(), std::bit_or{});
  }
  return insert(unions_, std::move(key), std::shared_ptr<const Bitset>(all), all->bytes());
}

// A stored index is words: whether it has exits, `most_characters`, the mask, the number of exits and the exits.
std::vector<StoredIndex> IndexCache::take_costly() {
  std::vector<StoredIndex> taken;
  for (Costly& costly : std::exchange(costly_, {})) {
    auto entry = indices_.find(costly.key);
    if (entry == indices_.end()) continue;
    const Index& index = *entry->second.value;
    std::vector<u32> words(2 + vocabulary_.mask_words());
    words[0] = costly.key.exits;
    words[1] = index.most_characters;
    index.inside.fill(std::span(words).subspan(2));
    words.push_back(index.exits ? u32(index.exits->nodes.size()) : 0);
    if (index.exits) words.insert(words.end(), index.exits->nodes.begin(), index.exits->nodes.end());
    std::string bytes(reinterpret_cast<const char*>(words.data()), 4 * words.size());
    taken.push_back({std::move(costly.lexeme), costly.key.position.key(), std::move(bytes)});
  }
  return taken;
}

void IndexCache::add(const StoredIndex& stored) {
  auto owner = lexeme(stored.lexeme);
  Reader reader(stored.index, "index");
  Position position{u32(stored.position >> 32), u32(stored.position)};
  reader.expect(owner->is_valid(position));
  Key key{root_->serial, owner->serial(), position, {}, reader.word_below(2) == 1};
  if (indices_.contains(key)) return;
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
  store(key, make_index(vocabulary_.trie(), std::move(inside), std::move(exits), most_characters));
}

void IndexCache::trim(size_t max_bytes) {
  auto for_each_map = [&](auto visit) { visit(lexemes_), visit(indices_), visit(profiles_), visit(unions_); };
  // A lexeme that a guide holds stays, or the next guide would make a second one and index it again.
  for (auto& [key, entry] : lexemes_) {
    if (entry.value.use_count() > 1) entry.last_used = clock_;
  }
  std::vector<std::pair<u64, size_t>> ages;
  size_t total = 0;
  for_each_map([&](auto& map) {
    for (auto& [key, entry] : map) ages.emplace_back(entry.last_used, entry.bytes), total += entry.bytes;
  });
  std::ranges::sort(ages);
  // Forests go with the indices that hold them, in about the same proportion.
  double excess = bytes_ > max_bytes ? double(total) * double(bytes_ - max_bytes) / double(bytes_) : 0;
  u64 oldest_kept = 0;
  for (size_t i = 0; i < ages.size() && excess > 0; i++)
    oldest_kept = ages[i].first + 1, excess -= double(ages[i].second);
  for_each_map([&](auto& map) {
    std::erase_if(map, [&](const auto& item) {
      bool old = item.second.last_used < oldest_kept;
      if (old) bytes_ -= item.second.bytes;
      return old;
    });
  });
  std::erase_if(forests_, [&](const auto& item) {
    bool unused = item.second.use_count() == 1;
    if (unused) bytes_ -= forest_bytes(*item.second);
    return unused;
  });
}

}  // namespace maskwire
