#include "mask_service/wire/step_session.h"

#include <algorithm>
#include <utility>

namespace maskwire::wire {
namespace {

using fields::ErrorKind;

constexpr auto kTimeSlice = std::chrono::milliseconds(1);
constexpr u32 kMaxLookAhead = 16;
constexpr size_t kMaxPrefixBytes = 1 << 20;
constexpr size_t kPrefixBytesAtOnce = 16 << 10;
// A step costs time in proportion to its state's size, so a row follows no guess once its states add up to this.
constexpr size_t kMaxGuessedBytes = 256 << 10;

ErrorKind kind_of(const Error& error) {
  switch (error.kind) {
    case Error::Kind::kGuide:
      return ErrorKind::kBadGuide;
    case Error::Kind::kTooLarge:
      return ErrorKind::kGuideTooLarge;
    case Error::Kind::kRejected:
      return ErrorKind::kTokenRejected;
    default:
      return ErrorKind::kBadRequest;
  }
}

}  // namespace

size_t StepSession::start(std::string_view request) {
  paused_.reset();
  rows_.clear();
  answered_ = 0;
  failed_kinds_.clear();
  full_bitsets_ = false;
  look_ahead_ = 0;
  request_ = request;

  size_t row_count = 0;
  for (protobuf::FieldReader in(request_); in.next();) {
    switch (in.field()) {
      case fields::step_request::kVocabularyId:
        if (!started_) vocabulary_id_ = in.bytes();
        break;
      case fields::step_request::kRows:
        if (++row_count <= max_rows_) rows_.emplace_back().message = in.bytes();
        break;
      case fields::step_request::kFullBitsets:
        full_bitsets_ = in.boolean();
        break;
      case fields::step_request::kLookAhead:
        look_ahead_ = std::min(in.uint32(), kMaxLookAhead);
        break;
      case fields::step_request::kKnownBitsetIds:
        in.each_fixed64([&](u64 id) { writer_.assume_sent(id); });
        break;
    }
  }
  started_ = true;
  for (RequestRow& row : rows_) {
    try {
      read_origin(row);
    } catch (const protobuf::Malformed& error) {
      row.failure = {ErrorKind::kBadRequest, error.what()};
    }
  }
  return row_count;
}

void StepSession::read_origin(RequestRow& row) {
  for (protobuf::FieldReader in(row.message); in.next();) {
    switch (in.field()) {
      case fields::row::kState:
        row.state = in.bytes();
        row.from_start = false;
        break;
      case fields::row::kGuideId:
        row.guide_id = in.bytes();
        row.from_start = true;
        break;
      case fields::row::kPrefix:
        row.prefix = in.bytes();
        break;
      case fields::row::kTokensLeft:
        row.budget = Progress::within(in.uint32());
        break;
    }
  }
  if (row.from_start) {
    if (row.guide_id.size() != kGuideIdBytes) throw protobuf::Malformed("the guide_id is not one that Compile gave");
    return;
  }
  if (row.state.size() < kTagBytes + kGuideIdBytes) throw protobuf::Malformed("a row needs a state or a guide_id");
  if (!row.prefix.empty()) throw protobuf::Malformed("a prefix goes with a guide_id, not with a state");
  row.guide_id = row.state.substr(kTagBytes, kGuideIdBytes);
}

std::vector<std::string_view> StepSession::find_guides(GuideTable& table) {
  tag_ = table.tag();
  std::vector<std::string_view> missing;
  for (RequestRow& row : rows_) {
    if (row.failure || row.guide) continue;
    if (!row.from_start && !row.state.starts_with(tag_)) {
      row.failure = {ErrorKind::kOtherVersion, "another version wrote the state: call Compile and replay the tokens"};
    } else if (!(row.guide = table.find(row.guide_id))) {
      missing.push_back(row.guide_id);
    }
  }
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  return missing;
}

std::optional<std::string> StepSession::resume() {
  pause_at_ = std::chrono::steady_clock::now() + kTimeSlice;
  while (answered_ < rows_.size()) {
    size_t before = results_.size();
    results_.message(fields::step_response::kRows, [&] { answer(rows_[answered_]); });
    if (paused_) {
      results_.truncate(before);
      return std::nullopt;
    }
    if (++answered_ < rows_.size() && is_time_to_pause()) return std::nullopt;
  }
  std::string response = writer_.definitions() + results_.data();
  // An idle stream holds no guide and no large message.
  writer_.start_response();
  results_ = {};
  rows_.clear();
  std::string().swap(request_);
  return response;
}

void StepSession::answer(RequestRow& row) {
  size_t start = results_.size();
  try {
    if (row.failure) throw *row.failure;
    if (!row.guide) throw Failure{ErrorKind::kUnknownGuide, "this replica lacks the guide: call Compile"};
    if (start + writer_.definitions().size() > max_response_bytes_ && answered_ > 0) {
      throw Failure{ErrorKind::kResponseFull, "the response has reached max_response_bytes: ask again"};
    }
    if (!paused_) read_tokens(row);
    return write_states(row);
  } catch (const Failure& failure) {
    row.failure = failure;
  } catch (const protobuf::Malformed& error) {
    row.failure = {ErrorKind::kBadRequest, error.what()};
  } catch (const Error& error) {
    row.failure = {kind_of(error), error.what()};
  }
  failed_kinds_.push_back(u32(row.failure->kind));
  results_.truncate(start);
  results_.message(fields::row_result::kError, [&] {
    results_.varint(fields::error::kKind, u32(row.failure->kind));
    results_.bytes(fields::error::kReason, row.failure->reason);
  });
}

void StepSession::read_tokens(const RequestRow& row) {
  auto read = [](const protobuf::FieldReader& in, std::vector<u32>& tokens, size_t most, const char* what) {
    in.each_uint32([&](u32 token) {
      if (tokens.size() == most) {
        throw Failure{ErrorKind::kRequestTooLarge,
                      std::string(what) + " holds at most " + std::to_string(most) + " tokens"};
      }
      tokens.push_back(token);
    });
  };
  tokens_.clear();
  draft_.clear();
  taken_tokens_ = 0;
  for (protobuf::FieldReader in(row.message); in.next();) {
    if (in.field() == fields::row::kTokens) read(in, tokens_, kMaxRowTokens, "a row");
    if (in.field() == fields::row::kDraft) read(in, draft_, kMaxDraftTokens, "a draft");
  }
  if (row.prefix.size() > kMaxPrefixBytes) throw Failure{ErrorKind::kGuideTooLarge, "a prefix is at most 1 MiB"};
}

bool StepSession::take_tokens(RequestRow& row, Sequence& at) {
  if (auto paused = std::exchange(paused_, std::nullopt)) {
    at.state = paused->state;
    at.progress.finished = paused->finished;
    if (paused->states.get() != &at.states) {
      // The table was evicted. Working for as long as the move takes keeps a small cache from making the row crawl.
      auto started = std::chrono::steady_clock::now();
      at.state = at.states.adopt(*paused->states, paused->state);
      pause_at_ += 2 * (std::chrono::steady_clock::now() - started);
    }
  } else if (!row.from_start) {
    read_state(at, header_, row.state);
  }
  auto is_done = [&] { return row.prefix.empty() && taken_tokens_ == tokens_.size(); };
  while (!is_done()) {
    if (!row.prefix.empty()) {
      std::string_view piece = row.prefix.substr(0, kPrefixBytesAtOnce);
      row.prefix.remove_prefix(piece.size());
      at.take_prefix(piece);
    } else if (u32 token = tokens_[taken_tokens_++]; !at.advance(token)) {
      throw Failure{ErrorKind::kTokenRejected, "the guide does not allow token " + std::to_string(token) + " here"};
    }
    if (!is_done() && is_time_to_pause()) {
      paused_ = {row.guide->states(), at.state, at.progress.finished};
      return false;
    }
  }
  return true;
}

void StepSession::write_states(RequestRow& row) {
  header_.assign(tag_).append(row.guide_id);
  Engine::Lock lock(row.guide->engine());
  Sequence at{*row.guide->states(), States::start()};
  if (!take_tokens(row, at)) return;
  at.progress.tokens_left = row.budget.tokens_left;
  at.require_fit();

  std::string forced_text;
  size_t state_bytes = 0;
  auto describe = [&](std::optional<u32> token) {
    results_.message(fields::row_result::kStates, [&] {
      forced_text = writer_.write_state(results_, at, header_, full_bitsets_);
      if (token) results_.varint(fields::state::kToken, *token);
    });
    state_bytes += writer_.last_state_bytes();
  };
  auto follow = [&](u32 token) {
    if (state_bytes > kMaxGuessedBytes || !at.advance(token)) return false;
    // A state that is only a guess must not fail the row. It fails when it is asked about.
    size_t before = results_.size();
    try {
      describe(token);
    } catch (const Error&) {
      results_.truncate(before);
      return false;
    }
    return true;
  };

  describe(std::nullopt);
  for (u32 token : draft_) {
    if (!follow(token)) break;
  }
  for (u32 step = 0; draft_.empty() && step < look_ahead_ && !forced_text.empty(); step++) {
    if (!follow(at.states.longest_token(at.state, forced_text))) break;
  }
}

}  // namespace maskwire::wire
