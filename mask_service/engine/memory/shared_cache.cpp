#include "mask_service/engine/memory/shared_cache.h"

#include <utility>

namespace maskwire {
namespace {

// The map's node and bucket, the value's own block, and the allocator's headers.
constexpr size_t kItemOverhead = 256;

}  // namespace

std::shared_ptr<const void> SharedCache::find_any(std::string_view text) {
  Key<std::string_view> key(text);
  std::lock_guard lock(mutex_);
  if (auto found = young_.find(key); found != young_.end()) return found->second.value;
  auto found = old_.find(key);
  if (found == old_.end()) return nullptr;
  old_charge_.set(old_charge_.bytes() - found->second.bytes);
  young_charge_.add(found->second.bytes);
  return young_.insert(old_.extract(found)).position->second.value;
}

std::shared_ptr<const void> SharedCache::insert_any(std::string_view key, std::shared_ptr<const void> value,
                                                    size_t bytes) {
  Key<std::string> owned(key);
  Item item{std::move(value), bytes + key.size() + kItemOverhead};
  std::lock_guard lock(mutex_);
  auto [place, is_new] = young_.try_emplace(std::move(owned), std::move(item));
  if (is_new) young_charge_.add(place->second.bytes);
  return place->second.value;
}

void SharedCache::age(Garbage& garbage) {
  std::lock_guard lock(mutex_);
  garbage.push_back(std::make_shared<Items>(std::exchange(old_, std::exchange(young_, {}))));
  old_charge_.set(young_charge_.bytes());
  young_charge_.set(0);
}

}  // namespace maskwire
