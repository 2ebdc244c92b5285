// A state as self-contained bytes, made of nothing but positions that the compiler assigned.
//
// After `{"a": [1`, one replica may know the array's frame as number 7 and another as number 90, so numbers cannot
// travel. The bytes spell the graph out instead, outermost first: a stack node with the object's frame (its node, in
// the value, "a" seen), one with the repeat's frame (its node, count 1, waiting in the first), and the configuration
// (the integer's node, its position, in the second). Reading interns them again, and checks each against the program.
#pragma once

#include "mask_service/engine/parser/pushdown.h"

namespace maskwire {

void write_configs(Pushdown& pushdown, std::span<const Config> configs, std::string& out);
// Checks all that matching relies on. Bytes that pass may still name a state that no text reaches.
std::vector<Config> read_configs(Pushdown& pushdown, Reader& reader);

}  // namespace maskwire
