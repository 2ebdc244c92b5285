#include "mask_service/engine/matcher.h"

namespace maskwire {

// Frees the history in a loop, since the default destructor would recurse once for each token.
Matcher::Step::~Step() {
  while (previous && previous.use_count() == 1) previous = std::move(previous->previous);
}

Matcher::Matcher(std::shared_ptr<Guide> guide, std::string prefix, Progress start)
    : guide_(std::move(guide)), last_(std::make_shared<Step>()) {
  last_->progress = start;
  last_->next_checkpoint = prefix.empty() ? tokens_between_checkpoints(0) : 1;
  last_->saved = std::make_shared<const std::string>(std::move(prefix));
  visit([](const SequencePlace& at) { at.require_fit(); });
  last_->bookmark = bookmark_;
}

void Matcher::replay(PoolGuard& pool_guard) {
  const Step* from = last_.get();
  while (!from->saved) from = from->previous.get();
  SequencePlace at{pool_guard, from->previous ? pool_guard.read(*from->saved) : pool_guard.after_prefix(*from->saved)};
  for (u32 token : last_tokens(token_count() - from->count)) {
    at.advance(token);
    at.next_step();
  }
  bookmark_ = pool_guard.bookmark(at.state);
}

bool Matcher::try_advance(u32 token) {
  PoolGuard pool_guard(*guide_, bookmark_);
  SequencePlace at = place(pool_guard);
  if (!at.advance(token)) return false;
  u32 count = token_count() + 1, next_checkpoint = last_->next_checkpoint;
  std::shared_ptr<std::string> saved;
  if (count == next_checkpoint) {
    at.states().write(at.state, *(saved = std::make_shared<std::string>()));
    next_checkpoint += tokens_between_checkpoints(saved->size());
  }
  bookmark_.state = at.state;
  last_ =
      std::make_shared<Step>(std::move(last_), bookmark_, token, count, at.progress, next_checkpoint, std::move(saved));
  return true;
}

void Matcher::advance(int64_t token) {
  if (try_advance(token < 0 ? kNone : saturate(u64(token)))) return;
  throw Error(Error::Kind::kRejected, "the guide does not allow token " + std::to_string(token) + " after " +
                                          std::to_string(token_count()) + " tokens");
}

void Matcher::limit(Progress budget) {
  budget.finished = is_finished();
  visit([&](SequencePlace at) {
    at.progress = budget;
    at.require_fit();
  });
  last_ = std::make_shared<Step>(*last_);
  last_->progress = budget;
}

void Matcher::rollback(u32 count) {
  if (count == 0) return;
  for (; count; count--) last_ = std::shared_ptr(last_->previous);
  bookmark_ = last_->bookmark;
}

std::vector<u32> Matcher::last_tokens(u32 count) const {
  std::vector<u32> tokens(std::min(count, token_count()));
  const Step* step = last_.get();
  for (size_t i = tokens.size(); i--; step = step->previous.get()) tokens[i] = step->token;
  return tokens;
}

}  // namespace maskwire
