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

std::unique_ptr<Shelf> CacheBudget::add_shelf(u32 number) {
  auto shelf = std::make_unique<Shelf>(number, tables_);
  std::lock_guard lock(mutex_);
  shelves_.insert(shelf.get());
  return shelf;
}

void CacheBudget::remove(SharedCache& cache) {
  std::lock_guard lock(mutex_);
  caches_.erase(&cache);
}

void CacheBudget::remove(Shelf& shelf) {
  std::lock_guard lock(mutex_);
  shelves_.erase(&shelf);
  // A large table takes long to free, and this may be the thread that serves every stream.
  if (shelf.charge.bytes() > 1 << 20) empty(shelf);
}

void CacheBudget::note_use(Shelf& shelf) {
  // Threads may lose each other's ticks, which only blurs the order of eviction.
  u64 now = clock_.load(std::memory_order_relaxed) + 1;
  clock_.store(now, std::memory_order_relaxed);
  shelf.last_used.store(now, std::memory_order_relaxed);
  if (shelf.charge.bytes() <= std::max(max_table_bytes(), shelf.spared_up_to)) return;
  std::lock_guard lock(mutex_);
  empty(shelf);
}

void CacheBudget::empty(Shelf& shelf) {
  garbage_.push_back(std::move(shelf.states));
  has_garbage_ = true;
  shelf.charge.set(0);
}

// It frees an eighth of the budget at a time, so that sorting by age is rare.
void CacheBudget::evict_tables(const Shelf* own) {
  std::vector<std::pair<u64, Shelf*>> ages;
  for (Shelf* shelf : shelves_) ages.emplace_back(shelf->last_used.load(std::memory_order_relaxed), shelf);
  std::ranges::sort(ages);
  for (auto [age, shelf] : ages) {
    if (bytes() <= max_bytes_ / 8 * 7) break;
    if (shelf == own) continue;
    std::unique_lock held(shelf->mutex, std::try_to_lock);
    if (!held || !shelf->states) continue;
    if (shelf != ages.back().second || shelf->charge.bytes() > shelf->spared_up_to) empty(*shelf);
  }
}

void CacheBudget::evict(const Shelf* own) {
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
