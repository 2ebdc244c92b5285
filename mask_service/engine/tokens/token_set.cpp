#include "mask_service/engine/tokens/token_set.h"

#include <cstring>

namespace maskwire {
namespace {

// A set is hashed as a list of its tokens if that is short, and otherwise as its bits.
enum Form : u64 { kListed = 1, kBits };

Digest digest_as(Form form, std::span<const u32> words) { return digest_of(std::as_bytes(words), form); }

}  // namespace

Bitset::Bitset(u32 word_count) : words_(new u32[word_count]()), word_count_(word_count) {
  static std::atomic<u64> count{0};
  serial_ = ++count;
}

u32 Bitset::size() const {
  if (size_.load(std::memory_order_relaxed) == kNone) {
    u32 count = 0;
    for (u32 word : words()) count += std::popcount(word);
    size_.store(count, std::memory_order_relaxed);
  }
  return size_.load(std::memory_order_relaxed);
}

const Digest& Bitset::digest() const {
  std::call_once(digested_, [&] {
    std::span<const u32> used = words();
    while (!used.empty() && !used.back()) used = used.first(used.size() - 1);
    digest_ = size() <= Mask::kMaxListed ? digest_as(kListed, tokens()) : digest_as(kBits, used);
  });
  return digest_;
}

std::vector<u32> Bitset::tokens() const {
  std::vector<u32> result;
  for_each([&](u32 token) { result.push_back(token); });
  return result;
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

void Mask::fold_long_list(u32 word_count) {
  if (added.size() <= 4 * kMaxListed) return;
  auto all = std::make_shared<Bitset>(word_count);
  fill(all->words());
  *this = {};
  base = std::move(all);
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
  return bits.tokens();
}

void Mask::seal() {
  if (sealed_) return;
  sort_unique(added);
  sort_unique(removed);
  std::erase_if(removed,
                [&](u32 token) { return !base || !base->has(token) || std::ranges::binary_search(added, token); });
  if (base) std::erase_if(added, [&](u32 token) { return base->has(token); });
  sealed_ = true;
}

Digest Mask::compute_digest() const {
  if (!base && added.size() <= kMaxListed) return digest_as(kListed, added);
  if (base && added.empty() && removed.empty()) return base->digest();
  Bitset bits(std::max(base ? u32(base->words().size()) : 0, added.empty() ? 0 : added.back() / 32 + 1));
  fill(bits.words());
  return bits.digest();
}

Mask Mask::without(std::span<const u32> tokens) const {
  Mask rest;
  rest.base = base;
  std::ranges::set_difference(added, tokens, std::back_inserter(rest.added));
  std::ranges::set_union(removed, tokens, std::back_inserter(rest.removed));
  rest.seal();
  return rest;
}

Mask Mask::with(std::span<const u32> tokens) const {
  Mask more;
  more.base = base, more.removed = removed, more.added = added;
  more.added.insert(more.added.end(), tokens.begin(), tokens.end());
  more.seal();
  return more;
}

bool Mask::has(u32 token) const {
  if (base && token / 32 < base->words().size() && base->has(token)) return !std::ranges::binary_search(removed, token);
  return std::ranges::binary_search(added, token);
}

}  // namespace maskwire
