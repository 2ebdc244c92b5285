#include "native/digest.h"

#include <cstring>
#include <utility>

namespace maskwire {
namespace {

constexpr size_t kBlockBytes = 128;
using Chain = std::array<u64, 8>;

constexpr Chain kInitial = {0x6A09E667F3BCC908, 0xBB67AE8584CAA73B, 0x3C6EF372FE94F82B, 0xA54FF53A5F1D36F1,
                            0x510E527FADE682D1, 0x9B05688C2B3E6C1F, 0x1F83D9ABFB41BD6B, 0x5BE0CD19137E2179};
// Each round's order of the block's words, as hex digits.
constexpr u64 kOrders[] = {0x0123456789ABCDEF, 0xEA489FD61C02B753, 0xB8C052FDAE367194, 0x7931DCBE265A40F8,
                           0x905724AFE1BC683D, 0x2C6A0B834D75FE19, 0xC51FED4A0763928B, 0xDB7EC13950F4862A,
                           0x6FE9B308C2D714A5, 0xA2847615FB9E3CD0};

// The 96 mixes take the four columns and then the four diagonals in turn. As a template, every index is a constant.
template <size_t kMix>
inline void stir(u64 (&v)[16], const u64 (&block)[16]) {
  constexpr size_t kColumn = kMix % 4, kSlant = kMix / 4 % 2;
  constexpr u64 kWords = kOrders[kMix / 8 % 10] >> 8 * (7 - kMix % 8);
  u64 &a = v[kColumn], &b = v[4 + (kColumn + kSlant) % 4];
  u64 &c = v[8 + (kColumn + 2 * kSlant) % 4], &d = v[12 + (kColumn + 3 * kSlant) % 4];
  a += b + block[kWords >> 4 & 15], d = std::rotr(d ^ a, 32), c += d, b = std::rotr(b ^ c, 24);
  a += b + block[kWords & 15], d = std::rotr(d ^ a, 16), c += d, b = std::rotr(b ^ c, 63);
}

template <size_t... kMixes>
void compress(Chain& chain, const u64 (&block)[16], u64 bytes_so_far, bool is_last, std::index_sequence<kMixes...>) {
  u64 v[16];
  for (int i = 0; i < 8; i++) v[i] = chain[i], v[i + 8] = kInitial[i];
  v[12] ^= bytes_so_far;
  if (is_last) v[14] = ~v[14];
  (stir<kMixes>(v, block), ...);
  for (int i = 0; i < 8; i++) chain[i] ^= v[i] ^ v[i + 8];
}

}  // namespace

Digest digest_of(std::span<const std::byte> bytes, u64 salt) {
  Chain chain = kInitial;
  chain[0] ^= 0x01010000 | sizeof(Digest);
  chain[4] ^= salt;
  size_t done = 0;
  do {
    u64 block[16] = {};
    size_t size = std::min(kBlockBytes, bytes.size() - done);
    if (size) std::memcpy(block, bytes.data() + done, size);
    done += size;
    compress(chain, block, done, done == bytes.size(), std::make_index_sequence<96>());
  } while (done < bytes.size());
  return {chain[0], chain[1]};
}

}  // namespace maskwire
