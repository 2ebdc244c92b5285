// BLAKE2b (RFC 7693) with 16 bytes of output, for names that nobody can make collide.
//
// A step runs without the GIL, so it cannot call hashlib, and a crypto library would be the wheels' only dependency.
// The tests compare it with hashlib's.
#pragma once

#include <span>

#include "native/common.h"

namespace maskwire {

using Digest = std::array<u64, 2>;

// `salt` is the first half of BLAKE2b's salt. It keeps different kinds of input apart.
Digest digest_of(std::span<const std::byte> bytes, u64 salt);

// 64 bits are few enough to search for a collision, unless the key is secret.
inline u64 keyed_id(u64 key, const Digest& digest) { return digest_of(std::as_bytes(std::span(digest)), key)[0]; }

}  // namespace maskwire
