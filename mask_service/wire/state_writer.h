// Describes states to one stream, sending each mask and bitset only once.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>

#include "mask_service/engine/sequence.h"
#include "native/protobuf.h"

namespace maskwire::wire {

// `header` is the tag and the guide's id, with which a state on the wire starts.
void read_state(Sequence& at, std::string_view header, std::string_view bytes);
void append_state(const Sequence& at, std::string_view header, std::string& out);

class StateWriter {
 public:
  void assume_sent(u64 bitset_id) { is_new(sent_bitsets_, bitset_id); }

  // Writes the fields of a State, and returns its forced text.
  std::string write_state(protobuf::FieldWriter& out, const Sequence& at, std::string_view header, bool full_bitset);
  size_t last_state_bytes() const { return state_bytes_.size(); }
  // Returns the mask's id, and sees to it that the client will have the mask.
  u64 name(Mask& mask);

  // The `bitsets` and `masks` fields that the response must carry for what has been named.
  const std::string& definitions() const { return definitions_.data(); }
  void start_response() { definitions_ = {}; }

 private:
  static bool is_new(std::unordered_set<u64>& sent, u64 id);
  void define(const std::shared_ptr<const Bitset>& bitset);

  std::unordered_set<u64> sent_masks_;
  std::unordered_set<u64> sent_bitsets_;
  std::deque<std::weak_ptr<const Bitset>> recent_bitsets_;  // The last one sent is first.
  protobuf::FieldWriter definitions_;
  std::string state_bytes_;
  std::vector<u32> words_;
};

}  // namespace maskwire::wire
