// Answers the requests of one Step stream, from serialized message to serialized message.
//
// A request takes three calls: `start`, `find_guides`, and `resume` until it gives the response. The server runs all
// its streams on one thread, so `resume` pauses every so often, and a heavy request does not hold up the others.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../../proto/native/fields.h"
#include "guide_table.h"
#include "state_writer.h"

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

  struct Row {
    std::string_view message;  // All views point into `request_`.
    std::string_view state;
    std::string_view guide_id;
    bool from_start = false;
    std::string_view prefix;
    std::optional<u32> tokens_left;
    std::shared_ptr<Guide> guide;
    std::optional<Failure> failure;
  };

  static void read_origin(Row& row);
  void read_tokens(const Row& row);
  void answer(Row& row);
  void write_states(const Row& row);

  size_t max_rows_;
  size_t max_response_bytes_;
  bool started_ = false;
  std::string vocabulary_id_;
  std::string tag_;
  StateWriter writer_;

  std::string request_;
  bool full_bitsets_ = false;
  u32 look_ahead_ = 0;
  std::vector<Row> rows_;
  size_t answered_ = 0;
  protobuf::Writer results_;
  std::vector<u32> failed_kinds_;

  std::vector<u32> tokens_;
  std::vector<u32> draft_;
  std::string header_;
};

}  // namespace maskwire::wire
