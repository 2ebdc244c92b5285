// Sets of tokens. Bit `t % 32` of word `t / 32` stands for token `t`, and bits past the vocabulary are zero.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "native/digest.h"
#include "native/flat_map.h"

namespace maskwire {

class Bitset {
 public:
  explicit Bitset(u32 word_count);

  std::span<u32> words() { return {words_.get(), word_count_}; }
  std::span<const u32> words() const { return {words_.get(), word_count_}; }
  bool has(u32 token) const { return has_bit(words_.get(), token); }
  size_t bytes() const { return 4 * size_t(word_count_); }
  // A number that no other bitset in this process has or will have.
  u64 serial() const { return serial_; }
  // Call these only once the bits are final. They are thread-safe.
  u32 size() const;
  const Digest& digest() const;
  std::vector<u32> tokens() const;

  template <class Visit>
  void for_each(Visit visit) const {
    for_each_bit(words(), visit);
  }

 private:
  std::unique_ptr<u32[]> words_;
  u32 word_count_;
  u64 serial_;
  mutable std::atomic<u32> size_ = kNone;
  mutable std::once_flag digested_;
  mutable Digest digest_;
};

// A bitset that many masks share, or none, with a few tokens taken out and a few put in.
struct Mask {
  // Up to here a list is quicker to apply, and far smaller on the wire, than a base of its own.
  static constexpr size_t kMaxListed = 1024;

  std::shared_ptr<const Bitset> base;
  std::vector<u32> removed;
  std::vector<u32> added;  // These win over `removed`.

  // The tokens may repeat.
  static Mask of(std::vector<u32> tokens, u32 word_count);

  // If very many tokens are listed, moves them all into a new base.
  void fold_long_list(u32 word_count);

  // `out` is at least as long as the vocabulary needs.
  void fill(std::span<u32> out) const;
  std::vector<u32> tokens(u32 word_count) const;

  // Sorts both lists and leaves in them just the bits that differ from the base, so that together they are its
  // flips.
  void seal();
  // These need the mask to be sealed.
  bool has(u32 token) const;
  u32 size() const { return u32((base ? base->size() : 0) + added.size() - removed.size()); }
  // `tokens` must be ascending, and all in the mask.
  Mask without(std::span<const u32> tokens) const;
  Mask with(std::span<const u32> tokens) const;

  // Hashes the set of tokens, however it is stored. With a base it hashes a whole bitset, so IndexCache remembers it.
  Digest compute_digest() const;

  size_t bytes() const { return sizeof(Mask) + bytes_of(removed) + bytes_of(added); }

  std::optional<Digest> digest;  // Set by IndexCache::digest.

 private:
  bool sealed_ = false;
};

// Counts the bytes of the bases that some masks keep alive, each once, since the index cache may drop them.
class HeldBitsets {
 public:
  void note(const Mask& mask) {
    if (!mask.base || serials_.find(mask.base->serial())) return;
    serials_.set(mask.base->serial(), 0);
    bytes_ += mask.base->bytes();
  }
  size_t bytes() const { return bytes_ + serials_.bytes(); }

 private:
  FlatMap serials_;
  size_t bytes_ = 0;
};

}  // namespace maskwire
