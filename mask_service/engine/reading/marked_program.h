// A program in which some nodes are marked, so that a reading says where they matched. It needs no vocabulary.
#pragma once

#include "mask_service/engine/parser/program.h"

namespace maskwire {

class MarkedProgram {
 public:
  // The marked nodes are sequences, and those of `lazy` end as early as they can.
  MarkedProgram(std::string encoded, std::span<const u32> marked, std::span<const u32> lazy);

  const Program& program() const { return program_; }
  bool is_marked(u32 node) const { return flags_[node] & kMarked; }
  bool is_lazy(u32 node) const { return flags_[node] & kLazy; }
  // Every recursion passes through such a node.
  bool is_reentrant(u32 node) const { return flags_[node] & kReentrant; }

 private:
  enum Flag : u8 { kMarked = 1, kLazy = 2, kReentrant = 4 };

  void flag(std::span<const u32> nodes, Flag flag);

  Program program_;
  std::vector<u8> flags_;
};

}  // namespace maskwire
