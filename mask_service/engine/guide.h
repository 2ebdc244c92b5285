// The engine's entry points: an Engine for each vocabulary, and a Guide for each program bound to it.
//
//     Engine::Lock lock(guide->engine());
//     States& states = *guide->states();
//     u32 next = states.after_token(states.read(bytes), token);
//     Mask& mask = states.mask(next);
#pragma once

#include <atomic>
#include <mutex>

#include "mask_service/engine/states.h"

namespace maskwire {

class Guide;

class Engine : public std::enable_shared_from_this<Engine> {
 public:
  // Guards the engine's caches and those of all its guides. Releasing it evicts what is over the budget.
  class Lock {
   public:
    // `on_long_work` is called before waiting for the lock or walking the whole vocabulary, maybe more than once.
    explicit Lock(Engine& engine, std::function<void()>* on_long_work = nullptr) : engine_(engine) {
      if (!engine.mutex_.try_lock()) {
        if (on_long_work) (*on_long_work)();
        engine.mutex_.lock();
      }
      engine.indices_.on_long_work = on_long_work;
    }
    Lock(const Lock&) = delete;
    ~Lock() {
      if (engine_.cache_bytes() > engine_.max_cache_bytes_) engine_.evict();
      engine_.mutex_.unlock();
    }

   private:
    Engine& engine_;
  };

  Engine(std::vector<std::string> tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
         bool drops_first_space, size_t max_cache_bytes, size_t max_state_bytes);

  // Needs no lock.
  const Vocabulary& vocabulary() const { return vocabulary_; }

  // The rest need the lock. `bind` raises kGuide if the vocabulary can spell nothing that the program matches.
  std::shared_ptr<Guide> bind(std::string encoded);
  // The mask after EOS.
  Mask& eos_mask() { return eos_mask_; }
  IndexCache& indices() { return indices_; }
  size_t cache_bytes() const { return indices_.bytes() + state_bytes_.load(std::memory_order_relaxed); }

 private:
  friend class Guide;
  friend class States;

  void evict();
  void limit_state(size_t bytes) const;

  const Vocabulary vocabulary_;
  const size_t max_cache_bytes_;
  const size_t max_state_bytes_;

  std::mutex mutex_;
  IndexCache indices_;
  MaskBuilder builder_;
  Mask eos_mask_;
  std::vector<std::weak_ptr<Guide>> guides_;
  u64 clock_ = 0;
  std::atomic<size_t> state_bytes_ = 0;  // A guide may be destroyed without the lock.
};

class Guide {
 public:
  Guide(std::shared_ptr<Engine> engine, std::shared_ptr<const Program> program)
      : engine_(std::move(engine)), program_(std::move(program)) {}

  Engine& engine() const { return *engine_; }
  const Program& program() const { return *program_; }

  // Needs the lock. After the lock has been released it may be a new table, whose numbers are its own. A holder of the
  // old one moves a state over with `adopt`, and must also hold this guide.
  const std::shared_ptr<States>& states() {
    last_used_ = ++engine_->clock_;
    if (!states_) states_ = std::make_shared<States>(*engine_, program_);
    return states_;
  }

 private:
  friend class Engine;

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const Program> program_;
  std::shared_ptr<States> states_;
  u64 last_used_ = 0;
};

// The nodes of a program that no text matches, whatever the vocabulary.
std::vector<u32> dead_nodes(std::string encoded);

}  // namespace maskwire
