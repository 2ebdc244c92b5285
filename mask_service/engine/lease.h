// A thread's turn with one table of a guide's states, within the limits of a step.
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
  Shelf* shelf = nullptr;
  u64 table = 0;  // A serial.
  u32 state = 0;
};

class Lease : Watcher {
 public:
  // It takes the bookmark's table if that is soon to be had.
  explicit Lease(Guide& guide, const Bookmark& bookmark = {});
  ~Lease();

  States& states() const { return *shelf_.states; }
  bool holds(const Bookmark& bookmark) const { return bookmark.table == states().serial(); }
  Bookmark bookmark(u32 state) const { return {&shelf_, states().serial(), state}; }

  // The limits start again: they hold for each token, each piece of a prefix and each mask.
  // A table that has grown large on the way starts again too, with just this state, whose number it returns.
  [[nodiscard]] u32 next_step(u32 state);
  // As States::read, and then the next step.
  u32 read(std::string_view bytes);
  // Raises kRejected if the guide does not allow the text.
  u32 after_prefix(std::string_view text);

 private:
  Lease(Guide& guide, Shelf& locked);
  static Shelf& take(Guide& guide, Shelf* wanted);
  void restart_limits();
  void on_tick() override;
  void wait_for_memory();

  Engine& engine_;
  const std::shared_ptr<const Program>& program_;
  Shelf& shelf_;
  std::lock_guard<std::mutex> held_;
  std::unique_lock<std::mutex> overdraft_;
  bool is_new_;
  u64 step_started_ = 0;
  size_t bytes_after_restart_ = 0;
  size_t bytes_before_step_;
};

}  // namespace maskwire
