// Describes states to one stream, sending each mask and bitset only once.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>

#include "mask_service/wire/wire_state.h"
#include "native/protobuf.h"

namespace maskwire::wire {

class StateWriter {
 public:
  explicit StateWriter(u64 id_key = 0) : id_key_(id_key) {}

  void assume_sent(u64 bitset_id) { is_new(sent_bitsets_, bitset_id); }

  // Writes the fields of a State but its bytes, and returns its forced text.
  std::string describe(protobuf::FieldWriter& out, const SequencePlace& at, bool full_bitset);
  // Returns the mask's id, and sees to it that the client will have the mask.
  u64 name(Engine& engine, Mask& mask);

  // The `bitsets` and `masks` fields that the response must carry for what has been named.
  const std::string& definitions() const { return definitions_.data(); }
  void start_response() { definitions_ = {}; }

 private:
  static bool is_new(std::unordered_set<u64>& sent, u64 id);
  u64 id_of(Engine& engine, Mask& mask) const { return keyed_id(id_key_, engine.indices().digest(mask)); }
  u64 id_of(const Bitset& bitset) const { return keyed_id(id_key_, bitset.digest()); }
  void define(const std::shared_ptr<const Bitset>& bitset);

  u64 id_key_;
  std::unordered_set<u64> sent_masks_;
  std::unordered_set<u64> sent_bitsets_;
  std::deque<std::weak_ptr<const Bitset>> recent_bitsets_;  // The last one sent is first.
  protobuf::FieldWriter definitions_;

  std::vector<u32> words_;
};

}  // namespace maskwire::wire
