#include "mask_service/engine/guide.h"

namespace maskwire {

Engine::Engine(std::vector<std::string> tokens, const std::vector<u32>& special_ids, std::vector<u32> eos_ids,
               bool drops_first_space, size_t max_cache_bytes, size_t max_state_bytes)
    : vocabulary_(std::move(tokens), special_ids, std::move(eos_ids), drops_first_space),
      max_cache_bytes_(max_cache_bytes),
      max_state_bytes_(max_state_bytes),
      indices_(vocabulary_),
      builder_(vocabulary_, indices_),
      eos_mask_(Mask::of(vocabulary_.eos_ids(), vocabulary_.mask_words())) {}

std::shared_ptr<Guide> Engine::bind(std::string encoded) {
  auto source = [&](std::string_view key) { return indices_.lexeme(key); };
  auto program = std::make_shared<const Program>(std::move(encoded), vocabulary_.alphabet(), source, true);
  if (!program->is_live(program->root())) {
    std::string missing;
    for (char character = ' '; character <= '~'; character++) {
      if (!vocabulary_.alphabet().has(character)) missing += {' ', character};
    }
    throw Error(Error::Kind::kGuide, "this tokenizer cannot spell any text that the guide matches" +
                                         (missing.empty() ? "" : "; it has no token for" + missing));
  }
  if (guides_.size() == guides_.capacity()) {
    std::erase_if(guides_, [](const auto& guide) { return guide.expired(); });
    guides_.reserve(2 * guides_.size());
  }
  auto guide = std::make_shared<Guide>(shared_from_this(), std::move(program));
  guides_.push_back(guide);
  return guide;
}

// Frees a quarter of the budget at a time, so that sorting by age is rare. States are far cheaper to build again than
// indices, which therefore may take up half before any is evicted.
void Engine::evict() {
  size_t target = max_cache_bytes_ / 4 * 3;
  if (indices_.bytes() > max_cache_bytes_ / 2) indices_.trim(target / 2);
  std::vector<std::shared_ptr<Guide>> holders;
  for (const auto& weak : guides_) {
    if (auto guide = weak.lock(); guide && guide->states_) holders.push_back(std::move(guide));
  }
  std::ranges::sort(holders, {}, [](const auto& guide) { return guide->last_used_; });
  for (size_t i = 0; i < holders.size() && cache_bytes() > target; i++) {
    holders[i]->states_->detach();
    holders[i]->states_.reset();
  }
}

void Engine::limit_state(size_t bytes) const {
  if (bytes <= max_state_bytes_) return;
  throw Error(Error::Kind::kTooLarge, "a state takes " + std::to_string(bytes) + " bytes; max_state_bytes is " +
                                          std::to_string(max_state_bytes_));
}

std::vector<u32> dead_nodes(std::string encoded) {
  auto source = [](std::string_view key) { return std::make_shared<const Lexeme>(key, Alphabet::everything(), 0); };
  Program program(std::move(encoded), Alphabet::everything(), source, false);
  std::vector<u32> dead;
  for (u32 node = 0; node <= program.root(); node++) {
    if (!program.is_live(node)) dead.push_back(node);
  }
  return dead;
}

}  // namespace maskwire
