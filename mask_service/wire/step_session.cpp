#include "mask_service/wire/step_session.h"

#include <algorithm>
#include <utility>

namespace maskwire::wire {
namespace {

using fields::ErrorKind;

constexpr u32 kMaxLookAhead = 16;
constexpr size_t kMaxPrefixBytes = 1 << 20;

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
  rows_.clear();
  failed_kinds_.clear();
  request_id_ = 0;
  full_bitsets_ = references_ = false;
  look_ahead_ = 0;
  request_ = request;

  // Fields may come in any order, and ids depend on the key.
  for (protobuf::FieldReader in(request_); !started_ && in.next();) {
    if (in.field() == fields::step_request::kVocabularyId) vocabulary_id_ = in.bytes();
    if (in.field() == fields::step_request::kIdKey) writer_ = StateWriter(in.fixed64());
  }
  size_t row_count = 0;
  for (protobuf::FieldReader in(request_); in.next();) {
    switch (in.field()) {
      case fields::step_request::kRequestId:
        request_id_ = in.uint64();
        break;
      case fields::step_request::kReferences:
        references_ = in.boolean();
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
      case fields::row::kCheckpoint:
        row.checkpoint = in.boolean();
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
  if (row.state.size() < kHeaderBytes) throw protobuf::Malformed("a row needs a state or a guide_id");
  if (!row.prefix.empty()) throw protobuf::Malformed("a prefix goes with a guide_id, not with a state");
  row.guide_id = row.state.substr(kTagBytes, kGuideIdBytes);
}

std::vector<std::string_view> StepSession::find_guides(GuideTable& table, const Engine& engine) {
  tag_ = table.tag();
  std::vector<std::string_view> missing;
  for (RequestRow& row : rows_) {
    if (row.failure || row.guide) continue;
    if (!row.from_start && !row.state.starts_with(tag_)) {
      row.failure = {ErrorKind::kOtherVersion, "another version wrote the state: call Compile and replay the tokens"};
    } else if (!(row.guide = table.find(engine, row.guide_id))) {
      missing.push_back(row.guide_id);
    }
  }
  std::ranges::sort(missing);
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  return missing;
}

std::string StepSession::answer() {
  for (RequestRow& row : rows_) results_.message(fields::step_response::kRows, [&] { answer_row(row); });
  if (request_id_) results_.varint(fields::step_response::kRequestId, request_id_);
  std::string response = writer_.definitions() + results_.data();
  // An idle stream holds no guide and no large message.
  std::string().swap(state_);
  writer_.start_response();
  results_ = {};
  rows_.clear();
  std::string().swap(request_);
  return response;
}

void StepSession::answer_row(RequestRow& row) {
  size_t start = results_.size();
  try {
    if (row.failure) throw *row.failure;
    if (!row.guide) throw Failure{ErrorKind::kUnknownGuide, "this replica lacks the guide: call Compile"};
    if (start + writer_.definitions().size() > max_response_bytes_ && &row != rows_.data()) {
      throw Failure{ErrorKind::kResponseFull, "the response has reached max_response_bytes: ask again"};
    }
    read_tokens(row);
    return write_states(row);
  } catch (const Failure& failure) {
    row.failure = failure;
  } catch (const protobuf::Malformed& error) {
    row.failure = {ErrorKind::kBadRequest, error.what()};
  } catch (const Error& error) {
    row.failure = {kind_of(error), error.what(), error.details.tokens_needed};
  }
  failed_kinds_.push_back(u32(row.failure->kind));
  results_.truncate(start);
  results_.message(fields::row_result::kError, [&] {
    results_.varint(fields::error::kKind, u32(row.failure->kind));
    results_.bytes(fields::error::kReason, row.failure->reason);
    if (row.failure->tokens_needed) results_.varint(fields::error::kTokensNeeded, row.failure->tokens_needed);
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

  for (protobuf::FieldReader in(row.message); in.next();) {
    if (in.field() == fields::row::kTokens) read(in, tokens_, kMaxRowTokens, "a row");
    if (in.field() == fields::row::kDraft) read(in, draft_, kMaxDraftTokens, "a draft");
  }
  if (row.prefix.size() > kMaxPrefixBytes) throw Failure{ErrorKind::kGuideTooLarge, "a prefix is at most 1 MiB"};
}

SequencePlace StepSession::take_tokens(const RequestRow& row, PoolGuard& pool_guard,
                                       const std::optional<Bookmark>& reference) {
  if (reference && !pool_guard.holds(*reference)) {
    throw Failure{ErrorKind::kStateForgotten, "this replica cannot follow the reference: replay the tokens"};
  }
  SequencePlace at = reference        ? SequencePlace{pool_guard, reference->state}
                     : row.from_start ? SequencePlace{pool_guard, pool_guard.after_prefix(row.prefix)}
                                      : read_state(pool_guard, row.state);
  for (u32 token : tokens_) {
    if (!at.advance(token)) {
      throw Failure{ErrorKind::kTokenRejected, "the guide does not allow token " + std::to_string(token) + " here"};
    }
    at.next_step();
  }
  return at;
}

void StepSession::write_states(const RequestRow& row) {
  std::optional<Bookmark> reference = row.from_start ? std::nullopt : find_reference(*row.guide, row.state);
  PoolGuard pool_guard(*row.guide, reference.value_or(Bookmark{}));
  SequencePlace at = take_tokens(row, pool_guard, reference);
  at.progress.tokens_left = row.budget.tokens_left;
  at.require_fit();

  std::string forced_text;
  size_t state_bytes = 0;
  auto describe = [&](std::optional<u32> token) {
    results_.message(fields::row_result::kStates, [&] {
      state_.assign(tag_).append(row.guide_id);
      if (append_state(at, references_ && (token || !row.checkpoint), state_))
        results_.varint(fields::state::kIsReference, 1);
      results_.bytes(fields::state::kState, state_);
      forced_text = writer_.describe(results_, at, full_bitsets_);
      if (token) results_.varint(fields::state::kToken, *token);
    });
    state_bytes += state_.size();
  };
  // All the guesses together have the limits of one step.
  auto follow = [&](u32 token) {
    // A state that is only a guess must not fail the row. It fails when it is asked about.
    size_t before = results_.size();
    try {
      if (state_bytes > kMaxGuessedBytes || !at.advance(token)) return false;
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
    if (!follow(at.states().longest_token(at.state, forced_text))) break;
  }
}

}  // namespace maskwire::wire
