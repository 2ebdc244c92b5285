// Gives a thread one table from a guide's pool of tables of states, and enforces the limits of a step while it has it.
//
// Say that one row has spent a second in the guide's table when another row of the same guide comes. The second row
// does not wait: it gets another table, and puts its state there from bytes or by replaying its tokens. The same way
// back serves after an eviction, so a sequence keeps no table alive.
#pragma once

#include "mask_service/engine/guide.h"
#include "native/meter.h"

namespace maskwire {

// Where a state was last seen.
struct Bookmark {
  PoolSlot* slot = nullptr;
  u64 table = 0;  // The table's serial number.
  u32 state = 0;
};

class PoolGuard : Watcher {
 public:
  // Takes the bookmark's table if that comes free within a moment, and otherwise any free table.
  explicit PoolGuard(Guide& guide, const Bookmark& bookmark = {});
  ~PoolGuard();

  States& states() const { return *slot_.states; }
  bool holds(const Bookmark& bookmark) const { return bookmark.table == states().serial(); }
  Bookmark bookmark(u32 state) const { return {&slot_, states().serial(), state}; }

  // Resets the limits, which hold for each token, each piece of a prefix and each mask. If the table has grown large,
  // it is replaced with one that has only this state. Returns the state's number in the table.
  [[nodiscard]] u32 next_step(u32 state);
  // Calls States::read, and then resets the limits.
  u32 read(std::string_view bytes);
  // Raises kRejected if the guide does not allow the text.
  u32 after_prefix(std::string_view text);

 private:
  PoolGuard(Guide& guide, PoolSlot& locked);
  static PoolSlot& take(Guide& guide, PoolSlot* wanted);
  void restart_limits();
  void on_tick() override;
  void wait_for_memory();

  Engine& engine_;
  const std::shared_ptr<const Program>& program_;
  PoolSlot& slot_;
  std::lock_guard<std::mutex> held_;
  std::unique_lock<std::mutex> overdraft_;
  bool is_new_;
  u64 step_started_ = 0;
  size_t bytes_after_restart_ = 0;
  size_t bytes_before_step_;
};

}  // namespace maskwire
