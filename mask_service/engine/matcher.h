// One sequence on its way through a guide. Copying it is the fork.
#pragma once

#include "mask_service/engine/sequence.h"

namespace maskwire {

// All but the accessors of its history need the engine's lock.
class Matcher {
 public:
  Matcher(std::shared_ptr<Guide> guide, std::string prefix, Progress start);

  Engine& engine() const { return guide_->engine(); }

  Mask& mask() { return place().mask(); }
  bool try_advance(u32 token);
  void rollback(u32 count);
  bool is_complete() { return place().is_complete(); }
  bool budget_binds() { return place().budget_binds(); }
  std::string forced_text();

  bool is_finished() const { return progress().finished; }
  u32 token_count() const { return last_ ? last_->count : 0; }
  std::vector<u32> last_tokens(u32 count) const;

 private:
  // Forks share their history.
  struct Step {
    std::shared_ptr<Step> previous;
    u64 table;  // Which of the guide's tables `state` is a number in.
    u32 state;
    u32 token;
    u32 count;
    Progress progress;

    ~Step();
  };

  Sequence place();
  void replay();
  Progress progress() const { return last_ ? last_->progress : start_; }

  std::shared_ptr<Guide> guide_;
  std::shared_ptr<const std::string> prefix_;
  Progress start_;
  std::shared_ptr<States> states_;
  u32 state_ = kNone;
  std::shared_ptr<Step> last_;
};

}  // namespace maskwire
