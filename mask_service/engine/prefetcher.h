// Takes a batch's tokens and builds its next masks on another thread, while the caller runs the model.
//
// It works on forks, so the matchers change only in `finish`. Whoever calls that does the rows that the thread has not
// begun, and so never waits for a thread that has no processor to start on.
#pragma once

#include <exception>

#include "mask_service/engine/matcher.h"

namespace maskwire {

// One thread at a time may use it.
class Prefetcher {
 public:
  struct Task {
    Matcher matcher;
    u32 token;  // kNone to stay.
    Mask mask;  // A copy, since a table's own lasts only for a pool guard.
    std::exception_ptr failure;

    void run();
  };

  Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  ~Prefetcher();

  // There is a token for each matcher. The last tasks must be finished.
  void send(std::span<Matcher* const> matchers, std::span<const u32> tokens);
  // They last until the next `send`.
  std::span<const Task> finish();

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  bool has_thread_ = false;
};

}  // namespace maskwire
