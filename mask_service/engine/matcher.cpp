#include "mask_service/engine/matcher.h"

namespace maskwire {

// A loop, where the default would recurse once for each token.
Matcher::Step::~Step() {
  while (previous && previous.use_count() == 1) previous = std::move(previous->previous);
}

Matcher::Matcher(std::shared_ptr<Guide> guide, std::string prefix, u32 max_tokens)
    : guide_(std::move(guide)),
      prefix_(std::make_shared<const std::string>(std::move(prefix))),
      max_tokens_(max_tokens) {
  replay();
  if (state_ == kNone) throw Error(Error::Kind::kRejected, "no text that the guide matches starts with the prefix");
  if (max_tokens_ != kUnbounded) states_->require_fit(state_, max_tokens_);
}

void Matcher::replay() {
  states_ = guide_->states();
  state_ = states_->after_text(states_->start(), *prefix_);
  for (u32 token : last_tokens(token_count())) {
    if (engine().vocabulary().role(token) != Vocabulary::Role::kEos) state_ = states_->after_token(state_, token);
  }
}

States& Matcher::states() {
  const std::shared_ptr<States>& current = guide_->states();
  if (current != states_) {
    state_ = current->adopt(*states_, state_);
    states_ = current;
  }
  return *states_;
}

Mask& Matcher::mask() {
  if (is_finished()) return engine().eos_mask();
  States& table = states();
  return max_tokens_ == kUnbounded ? table.mask(state_) : table.mask_within(state_, tokens_left());
}

bool Matcher::budget_binds() {
  if (max_tokens_ == kUnbounded || is_finished()) return false;
  Mask* allowed = &mask();
  return allowed != &states_->mask(state_);
}

bool Matcher::try_advance(u32 token) {
  States& table = states();
  bool is_eos = engine().vocabulary().role(token) == Vocabulary::Role::kEos;
  if (is_eos ? !table.is_complete(state_) : is_finished()) return false;
  u32 next = is_eos ? state_ : table.after_token(state_, token);
  if (next == kNone) return false;
  if (!is_eos && budget_binds() && !mask().has(token)) return false;
  state_ = next;
  u32 count = token_count() + 1;
  last_ = std::make_shared<Step>(std::move(last_), table.serial(), next, token, count, is_eos);
  return true;
}

void Matcher::rollback(u32 count) {
  if (count == 0) return;
  for (; count; count--) last_ = std::shared_ptr(last_->previous);
  if (last_ && last_->table == states_->serial()) {
    state_ = last_->state;
  } else {
    replay();
  }
}

bool Matcher::is_complete() {
  States& table = states();
  return table.is_complete(state_);
}

std::string Matcher::forced_text() {
  States& table = states();
  return table.forced_text(state_);
}

std::vector<u32> Matcher::last_tokens(u32 count) const {
  std::vector<u32> tokens(std::min(count, token_count()));
  const Step* step = last_.get();
  for (size_t i = tokens.size(); i--; step = step->previous.get()) tokens[i] = step->token;
  return tokens;
}

}  // namespace maskwire
