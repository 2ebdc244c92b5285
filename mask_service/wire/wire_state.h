// A state on the wire: the version's tag, the guide's id, and then the engine's own bytes, a reference, or nothing
// after EOS.
//
// A state that holds 10,000 unique items would cost every step its whole size. A reference names its table and its
// number there instead, with a signature, or a client could count its way through other clients' states.
#pragma once

#include "mask_service/engine/sequence.h"

namespace maskwire::wire {

constexpr size_t kTagBytes = 2;
constexpr size_t kGuideIdBytes = 16;
constexpr size_t kHeaderBytes = kTagBytes + kGuideIdBytes;

// Nothing unless the state is a reference. One that this process did not make gives a bookmark that no pool guard
// holds.
std::optional<Bookmark> find_reference(Guide& guide, std::string_view state);
// For a state that is not a reference.
SequencePlace read_state(PoolGuard& pool_guard, std::string_view state);

// Appends what follows the header, and says whether that is a reference.
bool append_state(const SequencePlace& at, bool may_refer, std::string& out);

}  // namespace maskwire::wire
