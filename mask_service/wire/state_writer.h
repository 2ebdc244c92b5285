// Describes states to one stream, sending each mask and bitset only once.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>

#include "mask_service/engine/guide.h"
#include "native/protobuf.h"

namespace maskwire::wire {

// A sequence's place in a guide. It is valid while the engine's lock is held.
struct Cursor {
  Cursor(Guide& guide, std::string_view header) : engine(guide.engine()), states(*guide.states()), header(header) {}

  // Moves to the state with these engine bytes.
  void read(std::string_view bytes);
  // Appends the state as it goes on the wire.
  void write(std::string& out) const;
  // Returns false, and stays, if the guide does not allow the token. It does not look at the budget.
  bool advance(u32 token);
  // The tokens that may come next, within the budget.
  Mask& mask() const;

  Engine& engine;
  States& states;
  std::string_view header;  // The tag and the guide's id.
  u32 state = states.start();
  bool finished = false;
  std::optional<u32> tokens_left;
};

class StateWriter {
 public:
  void assume_sent(u64 bitset_id) { is_new(sent_bitsets_, bitset_id); }

  // Writes the fields of a State, and returns its forced text.
  std::string write_state(protobuf::Writer& out, const Cursor& at, bool full_bitset);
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
  protobuf::Writer definitions_;
  std::string state_bytes_;
  std::vector<u32> words_;
};

}  // namespace maskwire::wire
