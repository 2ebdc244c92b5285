#include "mask_service/engine/memory/cache_budget.h"

#include <cstdlib>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "native/meter.h"

namespace maskwire {

std::unique_ptr<SharedCache> CacheBudget::add_cache() {
  auto cache = std::make_unique<SharedCache>(young_, old_);
  std::lock_guard lock(mutex_);
  caches_.insert(cache.get());
  return cache;
}

std::unique_ptr<PoolSlot> CacheBudget::add_slot(u32 number) {
  auto slot = std::make_unique<PoolSlot>(number, tables_);
  std::lock_guard lock(mutex_);
  slots_.insert(slot.get());
  return slot;
}

void CacheBudget::remove(SharedCache& cache) {
  std::lock_guard lock(mutex_);
  caches_.erase(&cache);
}

void CacheBudget::remove(PoolSlot& slot) {
  std::lock_guard lock(mutex_);
  slots_.erase(&slot);
  // A large table takes long to free, and this may be the thread that serves every stream.
  if (slot.charge.bytes() > 1 << 20) empty(slot);
}

void CacheBudget::note_use(PoolSlot& slot) {
  // Threads may lose each other's ticks, which only blurs the order of eviction.
  u64 now = clock_.load(std::memory_order_relaxed) + 1;
  clock_.store(now, std::memory_order_relaxed);
  slot.last_used.store(now, std::memory_order_relaxed);
  if (slot.charge.bytes() <= std::max(max_table_bytes(), slot.spared_up_to)) return;
  std::lock_guard lock(mutex_);
  empty(slot);
}

void CacheBudget::empty(PoolSlot& slot) {
  garbage_.push_back(std::move(slot.states));
  has_garbage_ = true;
  slot.charge.set(0);
}

// It frees an eighth of the budget at a time, so that sorting by age is rare.
void CacheBudget::evict_tables(const PoolSlot* own) {
  std::vector<std::pair<u64, PoolSlot*>> ages;
  for (PoolSlot* slot : slots_) ages.emplace_back(slot->last_used.load(std::memory_order_relaxed), slot);
  std::ranges::sort(ages);
  for (auto [age, slot] : ages) {
    if (bytes() <= max_bytes_ / 8 * 7) break;
    if (slot == own) continue;
    std::unique_lock held(slot->mutex, std::try_to_lock);
    if (!held || !slot->states) continue;
    if (slot != ages.back().second || slot->charge.bytes() > slot->spared_up_to) empty(*slot);
  }
}

void CacheBudget::evict(const PoolSlot* own) {
  size_t before = bytes();
  Garbage garbage;
  {
    std::lock_guard lock(mutex_);
    // States are far cheaper to build again than indices, so they go first.
    for (int pass = 0; pass < 2 && (*young_ > max_young_bytes() || *young_ + *old_ > 2 * max_young_bytes()); pass++) {
      for (SharedCache* cache : caches_) cache->age(garbage_);
    }
    if (is_over()) evict_tables(own);
    garbage.swap(garbage_);
    has_garbage_ = false;
  }
  if (garbage.empty() || before < 1 << 20) return;
  if (!own) expect_long_work();
  garbage.clear();
#ifdef __GLIBC__
  // Each thread has a heap of its own, which would otherwise stay as large as it ever was.
  malloc_trim(0);
#endif
}

}  // namespace maskwire
