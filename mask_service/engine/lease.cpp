#include "mask_service/engine/lease.h"

#include <thread>

namespace maskwire {
namespace {

// About as long as it takes to put a large state in another table.
constexpr auto kPatience = std::chrono::microseconds(500);
constexpr size_t kPrefixBytesAtOnce = 4096;
// An ordinary call does less, about 30 ms, and so never waits for memory.
constexpr u64 kWorkWithoutAsking = 3'000'000;
constexpr size_t kLeastBytesToRestart = 8 << 20;
// A text is the dearest thing to read from a state's bytes.
constexpr size_t kTableBytesPerStateByte = 256;

}  // namespace

Shelf& Lease::take(Guide& guide, Shelf* wanted) {
  if (!wanted) return guide.take_shelf();
  if (wanted->mutex.try_lock()) return *wanted;
  expect_long_work();
  for (auto give_up = std::chrono::steady_clock::now() + kPatience; std::chrono::steady_clock::now() < give_up;) {
    std::this_thread::sleep_for(kPatience / 10);
    if (wanted->mutex.try_lock()) return *wanted;
  }
  return guide.take_shelf();
}

Lease::Lease(Guide& guide, const Bookmark& bookmark) : Lease(guide, take(guide, bookmark.shelf)) {}

Lease::Lease(Guide& guide, Shelf& locked)
    : engine_(guide.engine()),
      program_(guide.program_),
      shelf_(locked),
      held_(locked.mutex, std::adopt_lock),
      is_new_(!locked.states) {
  if (is_new_) shelf_.states = std::make_shared<States>(engine_, program_);
  bytes_before_step_ = shelf_.charge.bytes();
}

Lease::~Lease() {
  // Whatever makes a table grow also spends.
  if (is_new_ || spent()) shelf_.charge.set(states().bytes());
  if (is_new_) shelf_.spared_up_to = spent() > 10 * Meter::kStepsPerTick ? 2 * shelf_.charge.bytes() : 0;
  engine_.budget().note_use(shelf_);
}

u32 Lease::next_step(u32 state) {
  size_t most = std::max(
      {engine_.budget().max_table_bytes(), kLeastBytesToRestart, 2 * bytes_after_restart_, shelf_.spared_up_to});
  restart_limits();
  if (shelf_.charge.bytes() <= most) return state;
  std::string bytes;
  states().write(state, bytes);
  shelf_.states = std::make_shared<States>(engine_, program_);
  state = read(bytes);
  shelf_.charge.set(bytes_after_restart_ = states().bytes());
  return state;
}

void Lease::restart_limits() {
  if (overdraft_) overdraft_.unlock();
  step_started_ = spent();
  bytes_before_step_ = shelf_.charge.bytes();
}

u32 Lease::read(std::string_view bytes) {
  bytes_before_step_ += kTableBytesPerStateByte * bytes.size();
  u32 state = states().read(bytes);
  restart_limits();
  return state;
}

u32 Lease::after_prefix(std::string_view text) {
  u32 state = States::start();
  for (size_t at = 0; at < text.size(); at += kPrefixBytesAtOnce, state = next_step(state)) {
    state = states().after_text(state, text.substr(at, kPrefixBytesAtOnce));
    if (state == kNone) throw Error(Error::Kind::kRejected, "no text that the guide matches starts with the prefix");
  }
  return state;
}

void Lease::on_tick() {
  if (!shelf_.states) return;  // It is being made.
  engine_.limits().check_work(spent() - step_started_);
  shelf_.charge.set(states().bytes());
  // What was there before may have doubled, as a vector does.
  engine_.limits().check_bytes(shelf_.charge.bytes(), 2 * bytes_before_step_);
  if (spent() > kWorkWithoutAsking) wait_for_memory();
}

void Lease::wait_for_memory() {
  CacheBudget& budget = engine_.budget();
  for (budget.tidy(&shelf_); budget.is_over() && !overdraft_; budget.tidy(&shelf_)) {
    overdraft_ = std::unique_lock(budget.overdraft, std::try_to_lock);
    if (overdraft_) return;
    tick_outer();
    std::this_thread::sleep_for(10 * kPatience);
  }
  if (overdraft_ && !budget.is_over()) overdraft_.unlock();
}

}  // namespace maskwire
