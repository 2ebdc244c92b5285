// Answers the requests of one Step stream, from serialized message to serialized message.
//
// A request takes three calls: `start` and `find_guides`, which cost only as much as the request is long, and `answer`.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mask_service/wire/guide_table.h"
#include "mask_service/wire/state_writer.h"
#include "native/protocol.h"

namespace maskwire::wire {

class StepSession {
 public:
  StepSession(size_t max_rows, size_t max_response_bytes)
      : max_rows_(max_rows), max_response_bytes_(max_response_bytes) {}

  // Returns the number of rows. If that is past `max_rows`, the request must be refused. Throws protobuf::Malformed
  // unless only rows are at fault.
  size_t start(std::string_view request);
  const std::string& vocabulary_id() const { return vocabulary_id_; }

  // Takes hold of the rows' guides, and returns the ids of those that the table lacks. It may be called again.
  std::vector<std::string_view> find_guides(GuideTable& table, const Engine& engine);

  // Touches neither Python nor the table.
  std::string answer();
  const std::vector<u32>& failed_kinds() const { return failed_kinds_; }

 private:
  struct Failure {
    fields::ErrorKind kind;
    std::string reason;
    u32 tokens_needed = 0;
  };

  struct RequestRow {
    std::string_view message;  // All views point into `request_`.
    std::string_view state;
    std::string_view guide_id;
    bool from_start = false;
    std::string_view prefix;
    Progress budget;
    bool checkpoint = false;
    std::shared_ptr<Guide> guide;
    std::optional<Failure> failure;
  };

  static void read_origin(RequestRow& row);
  void read_tokens(const RequestRow& row);
  void answer_row(RequestRow& row);
  // Moves past the row's prefix and tokens.
  SequencePlace take_tokens(const RequestRow& row, PoolGuard& pool_guard, const std::optional<Bookmark>& reference);
  void write_states(const RequestRow& row);

  size_t max_rows_;
  size_t max_response_bytes_;
  bool started_ = false;
  std::string vocabulary_id_;
  std::string tag_;
  StateWriter writer_;

  std::string request_;
  u64 request_id_ = 0;
  bool full_bitsets_ = false;
  bool references_ = false;
  u32 look_ahead_ = 0;
  std::vector<RequestRow> rows_;

  protobuf::FieldWriter results_;
  std::vector<u32> failed_kinds_;

  // These describe the row being answered.
  std::vector<u32> tokens_;

  std::vector<u32> draft_;
  std::string state_;
};

}  // namespace maskwire::wire
