#include "mask_service/engine/pool_guard.h"

#include <thread>

namespace maskwire {
namespace {

// About as long as it takes to put a large state in another table.
constexpr auto kPatience = std::chrono::microseconds(500);
constexpr size_t kPrefixBytesAtOnce = 4096;
// An ordinary call does less, about 30 ms, and so never waits for memory.
constexpr u64 kWorkWithoutAsking = 3'000'000;
constexpr size_t kLeastBytesToRestart = 8 << 20;
// The most that one byte of a state can add to a table, which it does as part of a remembered text.
constexpr size_t kTableBytesPerStateByte = 256;

}  // namespace

PoolSlot& PoolGuard::take(Guide& guide, PoolSlot* wanted) {
  if (!wanted) return guide.take_slot();
  if (wanted->mutex.try_lock()) return *wanted;
  expect_long_work();
  for (auto give_up = std::chrono::steady_clock::now() + kPatience; std::chrono::steady_clock::now() < give_up;) {
    std::this_thread::sleep_for(kPatience / 10);
    if (wanted->mutex.try_lock()) return *wanted;
  }
  return guide.take_slot();
}

PoolGuard::PoolGuard(Guide& guide, const Bookmark& bookmark) : PoolGuard(guide, take(guide, bookmark.slot)) {}

PoolGuard::PoolGuard(Guide& guide, PoolSlot& locked)
    : engine_(guide.engine()),
      program_(guide.program_),
      slot_(locked),
      held_(locked.mutex, std::adopt_lock),
      is_new_(!locked.states) {
  if (is_new_) slot_.states = std::make_shared<States>(engine_, program_);
  bytes_before_step_ = slot_.charge.bytes();
}

PoolGuard::~PoolGuard() {
  // A table cannot grow without spending work, so an idle call need not measure it.
  if (is_new_ || spent()) slot_.charge.set(states().bytes());
  if (is_new_) slot_.spared_up_to = spent() > 10 * Meter::kStepsPerTick ? 2 * slot_.charge.bytes() : 0;
  engine_.budget().note_use(slot_);
}

u32 PoolGuard::next_step(u32 state) {
  size_t most = std::max(
      {engine_.budget().max_table_bytes(), kLeastBytesToRestart, 2 * bytes_after_restart_, slot_.spared_up_to});
  restart_limits();
  if (slot_.charge.bytes() <= most) return state;
  std::string bytes;
  states().write(state, bytes);
  slot_.states = std::make_shared<States>(engine_, program_);
  state = read(bytes);
  slot_.charge.set(bytes_after_restart_ = states().bytes());
  return state;
}

void PoolGuard::restart_limits() {
  if (overdraft_) overdraft_.unlock();
  step_started_ = spent();
  bytes_before_step_ = slot_.charge.bytes();
}

u32 PoolGuard::read(std::string_view bytes) {
  bytes_before_step_ += kTableBytesPerStateByte * bytes.size();
  u32 state = states().read(bytes);
  restart_limits();
  return state;
}

u32 PoolGuard::after_prefix(std::string_view text) {
  u32 state = States::start();
  for (size_t at = 0; at < text.size(); at += kPrefixBytesAtOnce, state = next_step(state)) {
    state = states().after_text(state, text.substr(at, kPrefixBytesAtOnce));
    if (state == kNone) throw Error(Error::Kind::kRejected, "no text that the guide matches starts with the prefix");
  }
  return state;
}

void PoolGuard::on_tick() {
  if (!slot_.states) return;  // The constructor is still making the table.
  engine_.limits().check_work(spent() - step_started_);
  slot_.charge.set(states().bytes());
  // The table's earlier contents may have doubled, as a vector's capacity does, without any fault of this step.
  engine_.limits().check_bytes(slot_.charge.bytes(), 2 * bytes_before_step_);
  if (spent() > kWorkWithoutAsking) wait_for_memory();
}

void PoolGuard::wait_for_memory() {
  CacheBudget& budget = engine_.budget();
  for (budget.tidy(&slot_); budget.is_over() && !overdraft_; budget.tidy(&slot_)) {
    overdraft_ = std::unique_lock(budget.overdraft, std::try_to_lock);
    if (overdraft_) return;
    tick_outer();
    std::this_thread::sleep_for(10 * kPatience);
  }
  if (overdraft_ && !budget.is_over()) overdraft_.unlock();
}

}  // namespace maskwire
