#include "mask_service/engine/tokens/token_set.h"

#include <atomic>

namespace maskwire {

Bitset::Bitset(u32 word_count) : words_(new u32[word_count]()), word_count_(word_count) {
  static std::atomic<u64> count{0};
  serial_ = ++count;
}

u64 Bitset::id() const {
  if (id_ == 0) {
    u64 sum = 0;
    for_each([&](u32 token) { sum += token_hash(token); });
    id_ = sum;
  }
  return id_;
}

Mask Mask::of(std::vector<u32> tokens, u32 word_count) {
  Mask mask;
  if (tokens.size() <= kMaxListed) {
    mask.added = std::move(tokens);
    return mask;
  }
  auto base = std::make_shared<Bitset>(word_count);
  for (u32 token : tokens) set_bit(base->words().data(), token);
  mask.base = std::move(base);
  return mask;
}

void Mask::fill(std::span<u32> out) const {
  size_t copied = base ? base->words().size() : 0;
  if (base) std::memcpy(out.data(), base->words().data(), 4 * copied);
  std::fill(out.begin() + copied, out.end(), 0);
  for (u32 token : removed) clear_bit(out.data(), token);
  for (u32 token : added) set_bit(out.data(), token);
}

std::vector<u32> Mask::tokens(u32 word_count) const {
  Bitset bits(word_count);
  fill(bits.words());
  std::vector<u32> result;
  bits.for_each([&](u32 token) { result.push_back(token); });
  return result;
}

u64 Mask::seal() {
  if (sealed_) return id_;
  sort_unique(added);
  sort_unique(removed);
  std::erase_if(removed,
                [&](u32 token) { return !base || !base->has(token) || std::ranges::binary_search(added, token); });
  if (base) std::erase_if(added, [&](u32 token) { return base->has(token); });
  id_ = base ? base->id() : 0;
  for (u32 token : added) id_ += token_hash(token);
  for (u32 token : removed) id_ -= token_hash(token);
  sealed_ = true;
  return id_;
}

bool Mask::has(u32 token) const {
  if (base && token / 32 < base->words().size() && base->has(token)) return !std::ranges::binary_search(removed, token);
  return std::ranges::binary_search(added, token);
}

}  // namespace maskwire
