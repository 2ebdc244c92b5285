// Writes Step requests for what the graphs lack, and reads the service's responses into them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gen_client/remote/native/cursor.h"

namespace maskwire::remote {

// A serialized request of the Step call, and what is needed to read its response.
struct StepRequest {
  struct Row {
    size_t index;  // The row's place in the list of cursors.
    CursorPtr wanted;
    CursorPtr cursor;  // What the row asks about: `wanted`, or an earlier one if the replay is long.
    uint32_t epoch;
  };

  uint64_t id;
  std::vector<Row> rows;
  std::string message;
};

// Asks about the cursors that are neither null nor known, each with its draft if there are any. What does not fit one
// request is left for the next, so callers ask until no row is left.
StepRequest step_request(std::span<const CursorPtr> cursors, std::span<const std::vector<uint32_t>> drafts,
                         size_t max_rows, uint32_t look_ahead);

// The bitsets and masks that one stream has carried. Reading throws protobuf::Malformed for a response that breaks
// the protocol.
class Session {
 public:
  // Each is a row's index and its serialized Error.
  using Failures = std::vector<std::pair<size_t, std::string>>;

  explicit Session(std::shared_ptr<Cache> cache) : cache_(std::move(cache)) {}

  // Takes over another stream's bitsets, and returns their ids.
  std::vector<uint64_t> inherit(const Session& earlier);
  Failures read_step(const StepRequest& request, std::string_view response);
  // Reads the responses of one StreamMasks call, which may have been cut short.
  void read_states(Graph& graph, std::span<const std::string_view> responses);
  size_t bytes() const { return bytes_; }

 private:
  struct Reached;

  void read_masks(std::string_view response);
  void read_bitset(std::string_view message);
  void read_mask(std::string_view message);
  void read_row(const StepRequest::Row& row, std::string_view result, Failures& failures);
  Reached read_state(Graph& graph, std::string_view message, Progress progress);
  const std::shared_ptr<const KnownBitset>& bitset(uint64_t id) const;
  const MaskPtr& mask(uint64_t id) const;

  std::shared_ptr<Cache> cache_;
  std::unordered_map<uint64_t, std::shared_ptr<const KnownBitset>> bitsets_;
  std::unordered_map<uint64_t, MaskPtr> masks_;
  size_t bytes_ = 0;
};

}  // namespace maskwire::remote
