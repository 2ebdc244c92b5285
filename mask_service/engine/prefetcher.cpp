#include "mask_service/engine/prefetcher.h"

#include <condition_variable>

#include "native/fork.h"
#include "native/thread.h"

namespace maskwire {
namespace {

// Fewer rows take less time than waking a thread does.
constexpr size_t kLeastRowsToWake = 4;

// Otherwise the thread may take its waker's processor, and the caller would wait for all of its work after all.
void never_preempt() {
#ifdef __linux__
  sched_param none{};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
#endif
}

}  // namespace

struct Prefetcher::Shared {
  void run_tasks(std::unique_lock<std::mutex>& lock) {
    while (begun < sent) {
      Task& task = tasks[begun++];
      gate.enter();
      lock.unlock();
      task.run();
      lock.lock();
      gate.leave();
      if (++ended == sent) has_ended.notify_one();
    }
  }

  void serve() {
    never_preempt();
    for (std::unique_lock lock(gate.mutex); !is_closed; run_tasks(lock)) {
      has_work.wait(lock, [&] { return begun < sent || is_closed; });
    }
  }

  std::vector<Task> tasks;  // Between its beginning and its end, a task belongs to the thread that runs it.

  ForkGate& gate = ForkGate::get();  // Its mutex guards the rest.
  std::condition_variable has_work, has_ended;
  size_t sent = 0, begun = 0, ended = 0;
  bool is_closed = false;
};

void Prefetcher::Task::run() {
  failure = nullptr;
  try {
    if (token != kNone) matcher.advance(token);
    matcher.visit([&](const SequencePlace& at) { mask = at.mask(); });
    matcher.engine().budget().tidy();
  } catch (...) {
    failure = std::current_exception();
  }
}

Prefetcher::Prefetcher() : shared_(std::make_shared<Shared>()) {}

Prefetcher::~Prefetcher() {
  std::lock_guard lock(shared_->gate.mutex);
  shared_->is_closed = true;
  shared_->sent = 0;
  shared_->has_work.notify_one();
}

void Prefetcher::send(std::span<Matcher* const> matchers, std::span<const u32> tokens) {
  std::vector<Task>& tasks = shared_->tasks;
  if (tasks.size() > matchers.size()) tasks.erase(tasks.begin() + matchers.size(), tasks.end());
  for (size_t row = 0; row < matchers.size(); row++) {
    if (row == tasks.size()) tasks.push_back({*matchers[row], kNone, {}, nullptr});
    tasks[row].matcher = *matchers[row];
    tasks[row].token = tokens[row];
  }
  {
    std::lock_guard lock(shared_->gate.mutex);
    shared_->sent = tasks.size(), shared_->begun = shared_->ended = 0;
  }
  if (tasks.size() < kLeastRowsToWake) return;
  try {
    if (!std::exchange(has_thread_, true)) start_detached([shared = shared_] { shared->serve(); });
  } catch (const std::system_error&) {  // Then `finish` does all the work.
  }
  shared_->has_work.notify_one();
}

std::span<const Prefetcher::Task> Prefetcher::finish() {
  std::unique_lock lock(shared_->gate.mutex);
  shared_->run_tasks(lock);
  if (shared_->ended < shared_->sent) {
    lock.unlock();
    expect_long_work();
    lock.lock();
    shared_->has_ended.wait(lock, [&] { return shared_->ended == shared_->sent; });
  }
  return shared_->tasks;
}

}  // namespace maskwire
