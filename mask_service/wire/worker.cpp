#include "mask_service/wire/worker.h"

#include <unistd.h>
#ifdef __linux__
#include <sys/syscall.h>
#endif

#include <condition_variable>

#include "mask_service/wire/turns.h"
#include "native/meter.h"
#include "native/thread.h"

namespace maskwire::wire {
namespace {

// About 2 ms.
constexpr u64 kLongTaskSteps = 200'000;

class Supervisor : Watcher {
 public:
  explicit Supervisor(const std::atomic<bool>& is_closed) : is_closed_(is_closed) {}

 private:
  void on_tick() override {
    if (spent() > kLongTaskSteps) turn_.await(is_closed_);
    if (is_closed_) throw std::runtime_error("the caller has left");
  }

  const std::atomic<bool>& is_closed_;
  Turn turn_;
};

}  // namespace

struct Worker::Shared {
  Shared(int descriptor, u32 ticket) : descriptor(descriptor), ticket(ticket) {}

  void serve();

  const int descriptor;
  const u32 ticket;
  std::atomic<int> thread_id = 0;
  std::atomic<bool> is_closed = false;

  std::mutex mutex;  // Guards the rest.
  std::condition_variable changed;
  Task task;
  bool has_ended = false;
  bool is_awaited = false;
  Result result;
  std::exception_ptr failure;
};

void Worker::Shared::serve() {
#ifdef __linux__
  thread_id = int(syscall(SYS_gettid));
#endif
  while (true) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return task || is_closed; });
    if (is_closed) return;
    Task taken = std::exchange(task, nullptr);
    lock.unlock();

    Result made;
    std::exception_ptr thrown;
    try {
      Supervisor supervisor(is_closed);
      made = taken();
    } catch (...) {
      thrown = std::current_exception();
    }

    lock.lock();
    result = std::move(made), failure = std::move(thrown), has_ended = true;
    bool must_tell = !is_awaited && !is_closed;
    lock.unlock();
    changed.notify_one();
    while (must_tell && write(descriptor, &ticket, sizeof ticket) < 0 && errno == EINTR) continue;
  }
}

Worker::Worker(int descriptor, u32 ticket, std::chrono::microseconds patience)
    : shared_(std::make_shared<Shared>(descriptor, ticket)), patience_(patience) {
  start_detached([shared = shared_] { shared->serve(); });
}

void Worker::close() {
  {
    std::lock_guard lock(shared_->mutex);
    shared_->is_closed = true;
  }
  shared_->changed.notify_one();
}

bool Worker::start(Task task) {
  std::unique_lock lock(shared_->mutex);
  shared_->task = std::move(task), shared_->has_ended = false, shared_->is_awaited = true;
  lock.unlock();
  shared_->changed.notify_one();
  lock.lock();
  shared_->is_awaited = shared_->changed.wait_for(lock, patience_, [&] { return shared_->has_ended; });
  return shared_->has_ended;
}

Worker::Result Worker::result() {
  std::lock_guard lock(shared_->mutex);
  if (shared_->failure) std::rethrow_exception(std::exchange(shared_->failure, nullptr));
  return std::exchange(shared_->result, {});
}

int Worker::thread_id() const { return shared_->thread_id; }

}  // namespace maskwire::wire
