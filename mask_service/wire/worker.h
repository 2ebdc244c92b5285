// A thread for the engine's work, so that the thread that serves every stream never does any.
//
// That thread starts a task and waits a moment, in which nearly all end. If this one has not, it turns to its other
// streams, and hears of the end through a file descriptor. Nothing here depends on why a task is slow.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <variant>

#include "mask_service/engine/guide.h"

namespace maskwire::wire {

// One thread at a time may use it, for one task at a time.
class Worker {
 public:
  using Result = std::variant<std::monostate, std::string, std::shared_ptr<Guide>>;
  using Task = std::function<Result()>;

  // A task that outlasts `patience` writes the four bytes of `ticket` to `descriptor` as it ends.
  Worker(int descriptor, u32 ticket, std::chrono::microseconds patience);
  Worker(const Worker&) = delete;
  ~Worker() { close(); }

  // It does not wait. A task that is running stops at its next tick.
  void close();

  // Returns whether the task has ended.
  bool start(Task task);
  // Once it has. Throws what the task threw.
  Result result();
  // The kernel's, on Linux. Otherwise, or before the thread has started, 0.
  int thread_id() const;

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::chrono::microseconds patience_;
};

}  // namespace maskwire::wire
