// A node that can reach itself before it reads a byte would put a cycle in the stack.
#pragma once

#include "mask_service/engine/parser/program.h"

namespace maskwire {

// Raises kMalformed if the program has such a node. The compiler turns left recursion into loops.
void refuse_left_recursion(const Program& program);

}  // namespace maskwire
