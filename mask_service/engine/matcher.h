// One sequence on its way through a guide. Copying it is the fork.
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

  // Calls `action` with the sequence, under a lease.
  template <class Action>
  auto visit(Action action) {
    Lease lease(*guide_, bookmark_);
    return action(place(lease));
  }
  bool try_advance(u32 token);
  // Raises kRejected, and changes nothing, if the token is not allowed.
  void advance(int64_t token);
  void rollback(u32 count);
  // From here on. Raises kGuide, and changes nothing, unless a completion is known to fit.
  void limit(Progress budget);

  // Of a fork: neither has moved since.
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
    u32 next_checkpoint;  // A count.
    // The state's bytes, at a checkpoint. For the first step, the prefix.
    std::shared_ptr<const std::string> saved;

    ~Step();
  };

  SequencePlace place(Lease& lease) {
    if (!lease.holds(bookmark_)) replay(lease);
    return {lease, bookmark_.state, last_->progress};
  }
  void replay(Lease& lease);

  std::shared_ptr<Guide> guide_;
  Bookmark bookmark_;
  std::shared_ptr<Step> last_;
};

}  // namespace maskwire
