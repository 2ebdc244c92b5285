#include "mask_service/engine/matcher.h"

namespace maskwire {

// A loop, where the default would recurse once for each token.
Matcher::Step::~Step() {
  while (previous && previous.use_count() == 1) previous = std::move(previous->previous);
}

Matcher::Matcher(std::shared_ptr<Guide> guide, std::string prefix, Progress start)
    : guide_(std::move(guide)), prefix_(std::make_shared<const std::string>(std::move(prefix))), start_(start) {
  replay();
  place().require_fit();
}

void Matcher::replay() {
  states_ = guide_->states();
  Sequence at{*states_, states_->start()};
  at.take_prefix(*prefix_);
  for (u32 token : last_tokens(token_count())) at.advance(token);
  state_ = at.state;
}

Sequence Matcher::place() {
  const std::shared_ptr<States>& current = guide_->states();
  if (current != states_) {
    state_ = current->adopt(*states_, state_);
    states_ = current;
  }
  return {*states_, state_, progress()};
}

bool Matcher::try_advance(u32 token) {
  Sequence at = place();
  if (!at.advance(token)) return false;
  state_ = at.state;
  u32 count = token_count() + 1;
  last_ = std::make_shared<Step>(std::move(last_), at.states.serial(), at.state, token, count, at.progress);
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

std::string Matcher::forced_text() {
  Sequence at = place();
  return at.states.forced_text(at.state);
}

std::vector<u32> Matcher::last_tokens(u32 count) const {
  std::vector<u32> tokens(std::min(count, token_count()));
  const Step* step = last_.get();
  for (size_t i = tokens.size(); i--; step = step->previous.get()) tokens[i] = step->token;
  return tokens;
}

}  // namespace maskwire
