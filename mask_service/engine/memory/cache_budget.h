// One byte budget for the indices and states of any number of vocabularies. Thread-safe.
#pragma once

#include <unordered_set>

#include "mask_service/engine/memory/shared_cache.h"
#include "native/common.h"

namespace maskwire {

class States;

// A slot in a guide's pool, for one table of states. Whoever holds the mutex has the table to itself.
struct PoolSlot {
  PoolSlot(u32 number, std::shared_ptr<Ledger> ledger) : number(number), charge(std::move(ledger)) {}

  const u32 number;  // Its index in the guide's pool.
  std::mutex mutex;
  std::shared_ptr<States> states;  // Null after an eviction.
  Charge charge;
  // A table that took long to fill with just one state is spared until it has doubled, or each step would fill it anew.
  size_t spared_up_to = 0;
  std::atomic<u64> last_used = 0;
};

class CacheBudget : public std::enable_shared_from_this<CacheBudget> {
 public:
  explicit CacheBudget(size_t max_bytes) : max_bytes_(max_bytes) {}

  size_t bytes() const { return *young_ + *old_ + *tables_; }
  bool is_over() const { return bytes() > max_bytes_; }

  // Evicts and frees what is over the budget, except tables that are in use. Call it after using the engine.
  // `own` is the slot that this thread holds, if any.
  void tidy(const PoolSlot* own = nullptr) {
    if (is_untidy()) evict(own);
  }
  bool is_untidy() const { return is_over() || *young_ > max_young_bytes() || has_garbage_; }

  // Their owners must `remove` them before they are destroyed.
  std::unique_ptr<SharedCache> add_cache();
  std::unique_ptr<PoolSlot> add_slot(u32 number);
  void remove(SharedCache& cache);
  void remove(PoolSlot& slot);

  // The thread that holds the slot calls this as it lets go.
  void note_use(PoolSlot& slot);

  // Calls that need much memory while there is none to evict take turns under this.
  std::mutex overdraft;
  // A table doubles as it grows, so a larger one would overshoot the budget and pause its step.
  size_t max_table_bytes() const { return max_bytes_ / 4; }

 private:
  // With the young and the old generation both full, indices then take three quarters of the budget.
  size_t max_young_bytes() const { return max_bytes_ / 8 * 3; }
  void evict(const PoolSlot* own);
  void evict_tables(const PoolSlot* own);
  void empty(PoolSlot& slot);

  const size_t max_bytes_;
  const std::shared_ptr<Ledger> young_ = std::make_shared<Ledger>();
  const std::shared_ptr<Ledger> old_ = std::make_shared<Ledger>();
  const std::shared_ptr<Ledger> tables_ = std::make_shared<Ledger>();
  std::atomic<u64> clock_ = 0;
  std::atomic<bool> has_garbage_ = false;

  std::mutex mutex_;  // Guards the rest. Whoever holds it waits for no slot.
  std::unordered_set<SharedCache*> caches_;
  std::unordered_set<PoolSlot*> slots_;
  Garbage garbage_;
};

}  // namespace maskwire
