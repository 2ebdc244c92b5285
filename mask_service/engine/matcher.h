// One sequence on its way through a guide. A copy is an independent fork.
#pragma once

#include "mask_service/engine/sequence.h"

namespace maskwire {

// Says that some thread is inside a call on its owner. A copy of the owner is not in use.
struct InUse {
  InUse() = default;
  InUse(const InUse&) {}
  InUse& operator=(const InUse&) { return *this; }

  std::atomic<bool> flag = false;
};

// One thread at a time may use it. Its forks may be used by others.
class Matcher {
 public:
  Matcher(std::shared_ptr<Guide> guide, std::string prefix, Progress start);

  Guide& guide() const { return *guide_; }
  Engine& engine() const { return guide_->engine(); }

  // Calls `action` with the sequence, under a pool guard.
  template <class Action>
  auto visit(Action action) {
    PoolGuard pool_guard(*guide_, bookmark_);
    return action(place(pool_guard));
  }
  bool try_advance(u32 token);
  // Raises kRejected, and changes nothing, if the token is not allowed.
  void advance(int64_t token);
  void rollback(u32 count);
  // Sets the budget from here on. Raises kGuide, and changes nothing, unless a completion is known to fit.
  void limit(Progress budget);

  // Whether neither this matcher nor its fork has moved since the fork was made.
  bool is_level_with(const Matcher& fork) const { return last_ == fork.last_; }
  bool is_one_token_behind(const Matcher& fork) const { return last_ == fork.last_->previous; }
  bool is_finished() const { return last_->progress.finished; }
  u32 token_count() const { return last_->count; }
  std::vector<u32> last_tokens(u32 count) const;

  InUse in_use;  // For the Python bindings, which refuse a second thread.

 private:
  // Forks share their history, which never changes. The first step is the prefix.
  struct Step {
    std::shared_ptr<Step> previous;
    Bookmark bookmark;
    u32 token;
    u32 count;
    Progress progress;
    u32 next_checkpoint;  // The token count at which the state's bytes are next saved.
    // The state's bytes, at a checkpoint. For the first step, the prefix.
    std::shared_ptr<const std::string> saved;

    ~Step();
  };

  SequencePlace place(PoolGuard& pool_guard) {
    if (!pool_guard.holds(bookmark_)) replay(pool_guard);
    return {pool_guard, bookmark_.state, last_->progress};
  }
  void replay(PoolGuard& pool_guard);

  std::shared_ptr<Guide> guide_;
  Bookmark bookmark_;
  std::shared_ptr<Step> last_;
};

}  // namespace maskwire
