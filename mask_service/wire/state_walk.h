// The responses of one StreamMasks call: a guide's states, breadth first.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <unordered_set>

#include "mask_service/wire/state_writer.h"

namespace maskwire::wire {

class StateWalk {
 public:
  StateWalk(std::shared_ptr<Guide> guide, std::string header, size_t max_states, bool full_bitsets, u64 id_key);

  // Nothing once the walk is over. It does not touch Python.
  std::optional<std::string> next();

 private:
  void write_transitions(protobuf::FieldWriter& out, const SequencePlace& at);
  // Returns the state's bytes.
  std::string visit_later(const SequencePlace& at);

  std::shared_ptr<Guide> guide_;
  std::string header_;
  size_t max_states_;
  bool full_bitsets_;
  StateWriter writer_;

  // States are kept as bytes, because their numbers do not outlive a pool guard.
  std::unordered_set<std::string> seen_;
  size_t seen_bytes_ = 0;
  std::deque<std::string_view> unvisited_;  // These point into `seen_`.
};

}  // namespace maskwire::wire
