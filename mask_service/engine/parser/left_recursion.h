// A node that can reach itself before it reads a byte would make a stack node wait in itself.
#pragma once

#include "mask_service/engine/parser/program.h"

namespace maskwire {

// Raises kMalformed for such a node. The compiler writes none.
void refuse_left_recursion(const Program& program);

}  // namespace maskwire
