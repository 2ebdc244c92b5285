// One sequence on its way through a guide. Copying it is the fork.
#pragma once

#include "mask_service/engine/guide.h"

namespace maskwire {

// All but the accessors of its history need the engine's lock.
class Matcher {
 public:
  // `max_tokens` is kUnbounded for no budget.
  Matcher(std::shared_ptr<Guide> guide, std::string prefix, u32 max_tokens);

  Engine& engine() const { return guide_->engine(); }

  Mask& mask();
  bool try_advance(u32 token);
  void rollback(u32 count);
  bool is_complete();
  bool budget_binds();
  std::string forced_text();

  bool is_finished() const { return last_ && last_->finished; }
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
    bool finished;

    ~Step();
  };

  States& states();
  void replay();
  u32 tokens_left() const { return max_tokens_ - token_count(); }

  std::shared_ptr<Guide> guide_;
  std::shared_ptr<const std::string> prefix_;
  u32 max_tokens_;
  std::shared_ptr<States> states_;
  u32 state_ = kNone;
  std::shared_ptr<Step> last_;
};

}  // namespace maskwire
