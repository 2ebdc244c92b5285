// A guard narrows a leaf by what its frame has seen, so that the leaf itself can be shared.
#pragma once

#include <cassert>

#include "native/common.h"

namespace maskwire {

// Which members of an object may come next. It guards the members' keys.
enum class KeyOptionsId : u32 {};
// Values that must not be spelled. It guards a lexeme.
enum class ExclusionId : u32 {};

// Holds a KeyOptionsId, an ExclusionId or nothing.
class Guard {
 public:
  Guard() = default;
  Guard(KeyOptionsId id) : bits_(u32(id) << 2 | kKeyOptions) {}
  Guard(ExclusionId id) : bits_(u32(id) << 2 | kExclusion) {}

  explicit operator bool() const { return bits_; }
  KeyOptionsId key_options() const { return KeyOptionsId(number(kKeyOptions)); }
  ExclusionId exclusion() const { return ExclusionId(number(kExclusion)); }
  auto operator<=>(const Guard&) const = default;

 private:
  enum Kind : u32 { kKeyOptions = 1, kExclusion };

  u32 number([[maybe_unused]] Kind kind) const {
    assert((bits_ & 3) == kind);
    return bits_ >> 2;
  }

  u32 bits_ = 0;
};

}  // namespace maskwire
