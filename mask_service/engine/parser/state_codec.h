// A state as self-contained bytes, made of nothing but positions that the compiler assigned.
#pragma once

#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

void write_threads(Pushdown& pushdown, std::span<const Thread> threads, std::string& out);
// Checks all that matching relies on. Bytes that pass may still name a state that no text reaches.
std::vector<Thread> read_threads(Pushdown& pushdown, Reader& reader);

}  // namespace maskwire
