// Makes `fork` wait for the native work of other threads.
//
// A child process has only the thread that forked. Any lock that another thread held at that moment would stay locked
// in the child for good, and any table that it was changing would stay half changed.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <mutex>

namespace maskwire {

// Counts the threads that work without the GIL. The GIL itself keeps all the others still, since `os.fork` holds it.
// So a thread must stop being counted before it waits for the GIL.
struct ForkGate {
  static ForkGate& get() {
    static ForkGate* gate = [] {
      auto unlock = [] { get().mutex.unlock(); };
      auto* made = new ForkGate;
      pthread_atfork([] { get().lock_when_idle(); }, unlock, unlock);
      return made;
    }();
    return *gate;
  }

  // The caller of these two holds the mutex.
  void enter() { working_++; }
  void leave() {
    if (--working_ == 0) is_idle_.notify_all();
  }

  std::mutex mutex;

 private:
  void lock_when_idle() {
    std::unique_lock lock(mutex);
    is_idle_.wait(lock, [&] { return working_ == 0; });
    lock.release();
  }

  std::condition_variable is_idle_;
  size_t working_ = 0;
};

}  // namespace maskwire
