// Starts a thread that may run the engine.
#pragma once

#include <pthread.h>

#include <functional>
#include <memory>
#include <system_error>

namespace maskwire {

inline void start_detached(std::function<void()> work) {
  // Walks recurse once for each byte of a token. A std::thread's stack is too small for that on macOS.
  constexpr size_t kStackBytes = 4 << 20;
  auto run = [](void* given) -> void* {
    (*std::unique_ptr<std::function<void()>>(static_cast<std::function<void()>*>(given)))();
    return nullptr;
  };
  auto own = std::make_unique<std::function<void()>>(std::move(work));
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_t thread;
  int error = pthread_create(&thread, &attributes, run, own.get());
  pthread_attr_destroy(&attributes);
  if (error) throw std::system_error(error, std::generic_category(), "cannot start a thread");
  own.release();
}

}  // namespace maskwire
