// The engine's entry points: an Engine for each vocabulary, and a Guide for each program bound to it. Both are
// thread-safe, and no call waits for another's work.
//
//     PoolGuard pool guard(*guide);
//     States& states = pool guard.states();
//     Mask& mask = states.mask(states.after_token(states.read(bytes), token));
#pragma once

#include "mask_service/engine/states.h"

namespace maskwire {

class Guide;

// The limits on one step, which mask_service/limits.py describes.
struct StepLimits {
  size_t max_state_bytes;
  u64 max_step_work;
  size_t max_step_bytes;

  void check_state(size_t bytes) const;
  void check_work(u64 steps) const;
  void check_bytes(size_t bytes, size_t allowed_anyway) const;
};

class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine(std::vector<std::string> tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
         bool drops_first_space, std::shared_ptr<CacheBudget> budget, StepLimits limits, FastPaths fast_paths = {});

  const Vocabulary& vocabulary() const { return vocabulary_; }
  const StepLimits& limits() const { return limits_; }
  CacheBudget& budget() const { return *budget_; }
  IndexCache& indices() { return indices_; }
  // The mask after EOS. It has its digest, so nothing writes to it.
  Mask& eos_mask() { return eos_mask_; }

  // Raises kGuide if the vocabulary can spell nothing that the program matches.
  std::shared_ptr<Guide> bind(std::string encoded);

 private:
  const Vocabulary vocabulary_;
  const StepLimits limits_;
  std::shared_ptr<CacheBudget> budget_;
  IndexCache indices_;
  Mask eos_mask_;
};

class Guide : public std::enable_shared_from_this<Guide> {
 public:
  Guide(std::shared_ptr<Engine> engine, std::shared_ptr<const Program> program)
      : engine_(std::move(engine)), program_(std::move(program)) {}
  ~Guide();

  Engine& engine() const { return *engine_; }
  const Program& program() const { return *program_; }
  // A table of states that belongs to no pool, and is under no limits.
  std::unique_ptr<States> new_table() const { return std::make_unique<States>(*engine_, program_); }
  // Null if the guide's pool has no slot of that number.
  PoolSlot* slot(u32 number);

 private:
  friend class PoolGuard;

  // Locks the first slot that nobody holds, which may be a new one.
  PoolSlot& take_slot();

  std::shared_ptr<Engine> engine_;
  std::shared_ptr<const Program> program_;
  std::mutex mutex_;  // Guards the list. Slots stay for as long as the guide.
  std::vector<std::unique_ptr<PoolSlot>> slots_;
};

// The nodes of a program that no text matches, whatever the vocabulary.
std::vector<u32> dead_nodes(std::string encoded);

}  // namespace maskwire
