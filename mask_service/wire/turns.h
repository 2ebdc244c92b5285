// Long tasks take turns, so that few threads are ready to run at once.
//
// A thread may be preempted inside a short lock, such as the allocator's or a cache's. Behind twenty others of low
// priority it would hold that for 100 ms, and a short step would wait for it. A thread that waits here holds no lock.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

namespace maskwire::wire {

// One task's place in the process's queue.
class Turn {
 public:
  Turn() = default;
  Turn(const Turn&) = delete;
  ~Turn() {
    if (!is_queued_) return;
    std::lock_guard lock(queue().mutex);
    leave();
  }

  // Returns when it is this task's turn, or `is_closed`.
  void await(const std::atomic<bool>& is_closed) {
    if (is_queued_ && Clock::now() - began_ < kLength) return;
    Queue& shared = queue();
    std::unique_lock lock(shared.mutex);
    if (is_queued_) leave();
    shared.turns.push_back(this);
    is_queued_ = true, is_running_ = false;
    while (!is_due() && !is_closed) woken_.wait_for(lock, kStalled);
    is_running_ = true, began_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kLength{10};
  // A task that counts no work for this long holds up no other.
  static constexpr std::chrono::milliseconds kStalled{200};

  struct Queue {
    std::mutex mutex;
    std::list<Turn*> turns;
    // One core is kept for steps.
    const unsigned width = std::max(2u, std::thread::hardware_concurrency()) - 1;
  };
  // Never destroyed, since a thread may outlive the process's exit handlers.
  static Queue& queue() {
    static Queue* shared = new Queue;
    return *shared;
  }

  bool is_due() const {
    unsigned ahead = 0;
    for (const Turn* other : queue().turns) {
      if (other == this) break;
      ahead += !other->is_running_ || Clock::now() - other->began_ < kStalled;
    }
    return ahead < queue().width;
  }

  void leave() {
    queue().turns.remove(this);
    auto next = std::ranges::find(queue().turns, false, &Turn::is_running_);
    for (; next != queue().turns.end() && (*next)->is_due(); ++next) (*next)->woken_.notify_one();
  }

  std::condition_variable woken_;
  bool is_queued_ = false;
  bool is_running_ = false;
  Clock::time_point began_;
};

}  // namespace maskwire::wire
