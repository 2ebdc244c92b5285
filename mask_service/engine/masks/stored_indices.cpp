// The form in which IndexCache hands its costly indices to other replicas.
#include <utility>

#include "mask_service/engine/masks/cache_keys.h"
#include "mask_service/engine/masks/index_cache.h"

namespace maskwire {

// A stored index is words: its follow_set (whether it is exhaustive, its three sets of bytes, and its symbols after
// their count), the mask, the number of exits and the exits.
std::vector<StoredIndex> IndexCache::take_costly() {
  std::unique_lock lock(costly_mutex_);
  std::vector<Costly> waiting = std::exchange(costly_, {});
  lock.unlock();
  std::vector<StoredIndex> taken;
  for (const Costly& costly : waiting) {
    std::shared_ptr<const Lexeme> owner = costly.lexeme.lock();
    IndexPtr index = costly.index.lock();
    if (!owner || !index) continue;
    std::vector<u32> words{costly.follow_set.is_exhaustive};
    auto append = [&](std::span<const u64> halves) {
      for (u64 both : halves) words.push_back(u32(both)), words.push_back(u32(both >> 32));
    };
    const FollowSet& follow = costly.follow_set;
    for (const ByteSet& bytes : {follow.bytes, follow.outside_free_text, follow.free_text_openers}) append(bytes.words);
    words.push_back(u32(costly.follow_set.symbols.words().size()));
    append(costly.follow_set.symbols.words());
    words.resize(words.size() + vocabulary_.mask_words());
    index->inside.fill(std::span(words).last(vocabulary_.mask_words()));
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
  FollowSet follow_set{.is_exhaustive = reader.word_below(2) == 1};
  auto read_both = [&] {
    u32 low = reader.word();
    return pair_key(reader.word(), low);
  };
  for (ByteSet* bytes : {&follow_set.bytes, &follow_set.outside_free_text, &follow_set.free_text_openers}) {
    for (u64& word : bytes->words) word = read_both();
  }
  for (u32 i = 0, count = reader.count(8); i < count; i++) follow_set.symbols.add_word(i, read_both());
  std::string key = key_with({KeyKind::kWideIndex, *root_, *owner, position}, follow_set);
  if (cache_->find<Index>(key)) return;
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
  store(key, vocabulary_.trie(), std::move(inside), std::move(exits), 0);
}

}  // namespace maskwire
