// A sequence's place in a table of states. Matchers and the service both step through it.
#pragma once

#include "mask_service/engine/pool_guard.h"
#include "native/progress.h"

namespace maskwire {

// It is valid only while its PoolGuard lives.
struct SequencePlace {
  PoolGuard& pool_guard;
  u32 state;
  Progress progress;

  States& states() const { return pool_guard.states(); }
  bool is_complete() const { return progress.finished || states().is_complete(state); }

  // The tokens that may come next, within the budget.
  Mask& mask() const {
    if (progress.finished) return states().engine().eos_mask();
    return progress.is_budgeted() ? states().mask_within(state, progress.tokens_left) : states().mask(state);
  }
  bool budget_binds() const { return progress.is_budgeted() && &mask() != &states().mask(state); }

  // Returns false, and changes nothing, if the guide or the budget does not allow the token.
  bool advance(u32 token) {
    bool is_eos = states().engine().vocabulary().role(token) == Vocabulary::Role::kEos;
    if (progress.finished ? !is_eos : is_eos && !states().may_end_with(state, token)) return false;
    u32 next = is_eos ? state : states().after_token(state, token);
    if (next == kNone || (!is_eos && budget_binds() && !mask().has(token))) return false;
    state = next;
    progress = progress.after(is_eos);
    return true;
  }

  // As PoolGuard::next_step.
  void next_step() { state = pool_guard.next_step(state); }

  // Raises kGuide unless a completion is known to fit the budget.
  void require_fit() const {
    if (progress.is_budgeted()) states().require_fit(state, progress.tokens_left);
  }
};

}  // namespace maskwire
