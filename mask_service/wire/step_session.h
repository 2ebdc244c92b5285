// Answers the requests of one Step stream, from serialized message to serialized message.
//
// A request takes three calls: `start`, `find_guides`, and `resume` until it gives the response. The server runs all
// its streams on one thread, so `resume` pauses every so often, even inside a row, and a heavy request does not hold up
// the others.
#pragma once

#include <chrono>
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
  std::vector<std::string_view> find_guides(GuideTable& table);

  // Touches neither Python nor the table.
  std::optional<std::string> resume();
  const std::vector<u32>& failed_kinds() const { return failed_kinds_; }

 private:
  struct Failure {
    fields::ErrorKind kind;
    std::string reason;
  };

  struct RequestRow {
    std::string_view message;  // All views point into `request_`.
    std::string_view state;
    std::string_view guide_id;
    bool from_start = false;
    std::string_view prefix;  // What has not been taken yet.
    Progress budget;
    std::shared_ptr<Guide> guide;
    std::optional<Failure> failure;
  };

  struct Paused {
    std::shared_ptr<States> states;
    u32 state;
    bool finished;
  };

  static void read_origin(RequestRow& row);
  void read_tokens(const RequestRow& row);
  void answer(RequestRow& row);
  // Moves past the row's prefix and tokens. Returns false if it has paused on the way.
  bool take_tokens(RequestRow& row, Sequence& at);
  void write_states(RequestRow& row);
  bool is_time_to_pause() const { return std::chrono::steady_clock::now() > pause_at_; }

  size_t max_rows_;
  size_t max_response_bytes_;
  bool started_ = false;
  std::string vocabulary_id_;
  std::string tag_;
  StateWriter writer_;

  std::string request_;
  bool full_bitsets_ = false;
  u32 look_ahead_ = 0;
  std::vector<RequestRow> rows_;
  size_t answered_ = 0;
  protobuf::FieldWriter results_;
  std::vector<u32> failed_kinds_;
  std::chrono::steady_clock::time_point pause_at_;

  // These describe the row being answered.
  std::optional<Paused> paused_;  // After `rows_`, whose guide must outlive it.
  std::vector<u32> tokens_;
  size_t taken_tokens_ = 0;
  std::vector<u32> draft_;
  std::string header_;
};

}  // namespace maskwire::wire
