#include "mask_service/engine/lease.h"

#include <thread>

namespace maskwire {
namespace {

// About as long as it takes to put a large state in another table.
constexpr auto kPatience = std::chrono::microseconds(500);
constexpr size_t kPrefixBytesAtOnce = 4096;
// Ordinary steps need less, and never wait for memory.
constexpr size_t kBytesWithoutAsking = 1 << 20;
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
    : engine_(guide.engine()), shelf_(locked), held_(locked.mutex, std::adopt_lock), is_new_(!locked.states) {
  if (is_new_) shelf_.states = std::make_shared<States>(engine_, guide.program_);
  bytes_at_start_ = bytes_before_step_ = shelf_.charge.bytes();
}

Lease::~Lease() {
  // Whatever makes a table grow also spends.
  if (is_new_ || spent()) {
    shelf_.charge.set(states().bytes());
    MaskBuilder::of_this_thread().rest();
  }
  if (is_new_) shelf_.spared_up_to = spent() > 10 * Meter::kStepsPerTick ? 2 * shelf_.charge.bytes() : 0;
  engine_.budget().note_use(shelf_);
}

void Lease::next_step() {
  step_started_ = spent();
  bytes_before_step_ = shelf_.charge.bytes();
}

u32 Lease::read(std::string_view bytes) {
  bytes_before_step_ += kTableBytesPerStateByte * bytes.size();
  u32 state = states().read(bytes);
  next_step();
  return state;
}

u32 Lease::after_prefix(std::string_view text) {
  u32 state = States::start();
  for (size_t at = 0; at < text.size(); at += kPrefixBytesAtOnce, next_step()) {
    state = states().after_text(state, text.substr(at, kPrefixBytesAtOnce));
    if (state == kNone) throw Error(Error::Kind::kRejected, "no text that the guide matches starts with the prefix");
  }
  return state;
}

void Lease::on_tick() {
  if (!shelf_.states) return;  // It is being made.
  engine_.limits().check_work(spent() - step_started_);
  size_t bytes = states().bytes(), most = engine_.limits().max_step_bytes;
  shelf_.charge.set(bytes);
  // What was there before may have doubled, as a vector does.
  if (bytes + MaskBuilder::of_this_thread().bytes() > 2 * bytes_before_step_ + most) {
    throw Error(Error::Kind::kTooLarge,
                "one step under this guide takes more memory than max_step_bytes, " + std::to_string(most));
  }
  if (bytes < bytes_at_start_ + kBytesWithoutAsking) return;
  CacheBudget& budget = engine_.budget();
  budget.tidy(&shelf_);
  if (!overdraft_ && budget.is_over()) overdraft_ = std::unique_lock(budget.overdraft);
}

}  // namespace maskwire
