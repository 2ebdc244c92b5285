#include "gen_client/remote/native/session.h"

#include <cstring>
#include <tuple>

#include "native/protobuf.h"
#include "native/protocol.h"

namespace maskwire::remote {
namespace {

using protobuf::FieldReader;
using protobuf::FieldWriter;
using protobuf::Malformed;

// States may be a megabyte each, and a request must stay well inside the service's limit on messages.
constexpr size_t kRequestBytes = 1 << 20;

// Returns the cursor that the row asks about. That is an earlier one if there are more tokens to replay than a row
// holds, as after a change of version or when the replica has forgotten a reference.
CursorPtr write_row(FieldWriter& out, CursorPtr cursor, std::span<const uint32_t> draft) {
  const Origin& origin = *cursor->origin;
  bool shuns_references = cursor->shuns_references;
  auto has_state = [&](const Cursor* at) {
    return at->node && at->node->epoch == origin.graph->epoch() && !(shuns_references && at->node->is_reference);
  };
  const Cursor* from = cursor.get();
  while (!has_state(from) && from->parent) from = from->parent.get();
  while (cursor->count - from->count > kMaxRowTokens) {
    cursor = cursor->parent;
    draft = {};
  }

  if (has_state(from)) {
    out.bytes(fields::row::kState, from->node->state);
  } else {
    out.bytes(fields::row::kGuideId, origin.graph->guide_id());
    if (!origin.prefix.empty()) out.bytes(fields::row::kPrefix, origin.prefix);
  }
  out.packed(fields::row::kTokens, cursor->last_tokens(cursor->count - from->count));
  if (cursor->progress.is_budgeted()) out.varint(fields::row::kTokensLeft, cursor->progress.tokens_left);
  if (shuns_references || cursor->count >= cursor->next_checkpoint) out.varint(fields::row::kCheckpoint, 1);
  out.packed(fields::row::kDraft, draft.first(std::min(draft.size(), kMaxDraftTokens)));
  return cursor;
}

void connect(KnownState& from, uint32_t token, const StatePtr& to) {
  if (from.epoch == to->epoch && from.by_token.insert_or_assign(token, to).second) from.charge.add(kEntryBytes);
}

void read_flips(const FieldReader& in, uint32_t token_count, std::vector<uint32_t>& flips) {
  in.each_uint32([&](uint32_t token) {
    if (token >= token_count) throw Malformed("a flipped token is outside the vocabulary");
    if (!flips.empty() && token <= flips.back()) throw Malformed("the flipped tokens do not ascend");
    flips.push_back(token);
  });
}

}  // namespace

StepRequest step_request(std::span<const CursorPtr> cursors, std::span<const std::vector<uint32_t>> drafts,
                         size_t max_rows, uint32_t look_ahead) {
  static uint64_t asked = 0;
  StepRequest request{++asked};
  FieldWriter out;
  for (size_t index = 0; index < cursors.size(); ++index) {
    if (!cursors[index] || cursors[index]->known()) continue;
    std::span<const uint32_t> draft = index < drafts.size() ? drafts[index] : std::span<const uint32_t>();
    if (request.rows.size() == max_rows || out.size() > kRequestBytes) break;
    out.message(fields::step_request::kRows, [&] {
      uint32_t epoch = cursors[index]->origin->graph->epoch();
      request.rows.push_back({index, cursors[index], write_row(out, cursors[index], draft), epoch});
    });
  }
  if (look_ahead) out.varint(fields::step_request::kLookAhead, look_ahead);
  out.varint(fields::step_request::kRequestId, request.id);
  out.varint(fields::step_request::kReferences, 1);
  request.message = out.data();
  return request;
}

struct Session::Reached {
  StatePtr node;
  MaskPtr mask;
  std::optional<uint32_t> token;
};

std::vector<uint64_t> Session::inherit(const Session& earlier) {
  std::vector<uint64_t> ids;
  for (const auto& entry : earlier.bitsets_) {
    bitsets_.insert(entry);
    bytes_ += 4 * cache_->word_count();
    ids.push_back(entry.first);
  }
  return ids;
}

Session::Failures Session::read_step(const StepRequest& request, std::string_view response) {
  for (FieldReader in(response); in.next();) {
    if (in.field() == fields::step_response::kRequestId && in.uint64() != request.id)
      throw Malformed("the response is to another request");
  }
  read_masks(response);
  Failures failures;
  size_t answered = 0;
  for (FieldReader in(response); in.next();) {
    if (in.field() != fields::step_response::kRows) continue;
    if (answered == request.rows.size()) throw Malformed("the response has too many rows");
    read_row(request.rows[answered++], in.bytes(), failures);
  }
  if (answered != request.rows.size()) throw Malformed("the response has too few rows");
  return failures;
}

void Session::read_row(const StepRequest::Row& row, std::string_view result, Failures& failures) {
  Cursor& cursor = *row.cursor;
  Graph& graph = *cursor.origin->graph;
  // The guide got another id while this was on its way. The cursor stays as it was, and is asked about again.
  if (row.epoch != graph.epoch()) return;

  StatePtr last;
  Progress progress = cursor.progress;
  for (FieldReader in(result); in.next();) {
    if (in.field() == fields::row_result::kError) {
      for (FieldReader error(in.bytes()); error.next();) {
        if (error.field() != fields::error::kKind ||
            fields::ErrorKind(error.uint32()) != fields::ErrorKind::kStateForgotten)
          continue;
        row.wanted->shuns_references = true;
      }
      failures.emplace_back(row.index, in.bytes());
      return;
    }
    if (in.field() != fields::row_result::kStates) continue;
    Reached reached = read_state(graph, in.bytes(), progress);
    if (last) {
      if (!reached.token) throw Malformed("a later state has no token");
      connect(*last, *reached.token, reached.node);
    } else {
      cursor.node = reached.node;
      cursor.mask = reached.mask;
      if (!reached.node->is_reference)
        cursor.next_checkpoint = cursor.count + tokens_between_checkpoints(reached.node->state.size());
      if (cursor.parent) {
        connect(*cursor.parent->node, cursor.token, reached.node);
      } else {
        graph.set_start(cursor.origin->prefix, reached.node);
      }
    }
    last = reached.node;
    progress = progress.after(false);
  }
  if (!last) throw Malformed("a row has neither a state nor an error");
}

Session::Reached Session::read_state(Graph& graph, std::string_view message, Progress progress) {
  Reached reached;
  std::string_view state, forced_text;
  MaskPtr loop, unbudgeted;
  std::optional<uint32_t> headroom;
  bool complete = false, is_reference = false;
  for (FieldReader in(message); in.next();) {
    switch (in.field()) {
      case fields::state::kState:
        state = in.bytes();
        break;
      case fields::state::kMaskId:
        reached.mask = mask(in.fixed64());
        break;
      case fields::state::kComplete:
        complete = in.boolean();
        break;
      case fields::state::kIsReference:
        is_reference = in.boolean();
        break;
      case fields::state::kForcedText:
        forced_text = in.bytes();
        break;
      case fields::state::kLoopMaskId:
        loop = mask(in.fixed64());
        break;
      case fields::state::kToken:
        reached.token = in.uint32();
        break;
      case fields::state::kHeadroom:
        headroom = in.uint32();
        break;
      case fields::state::kUnbudgetedMaskId:
        unbudgeted = mask(in.fixed64());
        break;
    }
  }
  if (!reached.mask) reached.mask = mask(0);  // Protobuf leaves out a field that is zero.

  reached.node = graph.find(state);
  if (!reached.node) {
    reached.node = std::make_shared<KnownState>(cache_, state, graph.epoch());
    reached.node->mask = unbudgeted ? unbudgeted : reached.mask;
    reached.node->is_reference = is_reference;
    reached.node->complete = complete;
    reached.node->forced_text = forced_text;
    reached.node->charge.add(forced_text.size());
    graph.add(reached.node);
  }
  KnownState& node = *reached.node;
  if (loop) node.loop = loop;
  if (headroom) node.headroom = headroom;
  if (progress.is_budgeted() && unbudgeted && node.budgeted_masks.emplace(progress.tokens_left, reached.mask).second) {
    node.charge.add(kEntryBytes);
  }
  return reached;
}

void Session::read_states(Graph& graph, std::span<const std::string_view> responses) {
  std::vector<std::tuple<StatePtr, MaskPtr, std::string_view>> transitions;
  for (size_t index = 0; index < responses.size(); ++index) {
    read_masks(responses[index]);
    StatePtr node;
    for (FieldReader in(responses[index]); in.next();) {
      if (in.field() == fields::stream_masks_response::kState) node = read_state(graph, in.bytes(), {}).node;
    }
    if (!node) throw Malformed("a response has no state");
    if (index == 0) graph.set_start("", node);
    for (FieldReader in(responses[index]); in.next();) {
      if (in.field() != fields::stream_masks_response::kTransitions) continue;
      uint64_t mask_id = 0;
      std::string_view target;
      for (FieldReader transition(in.bytes()); transition.next();) {
        if (transition.field() == fields::transition::kMaskId) mask_id = transition.fixed64();
        if (transition.field() == fields::transition::kTarget) target = transition.bytes();
      }
      transitions.emplace_back(node, mask(mask_id), target);
    }
  }
  for (const auto& [node, tokens, state] : transitions) {
    if (StatePtr target = graph.find(state)) {
      node->by_group.emplace_back(tokens, target);
      node->charge.add(kEntryBytes);
    }
  }
}

void Session::read_masks(std::string_view response) {
  // Fields may come in any order, and masks name bitsets.
  for (FieldReader in(response); in.next();) {
    if (in.field() == fields::step_response::kBitsets) read_bitset(in.bytes());
  }
  for (FieldReader in(response); in.next();) {
    if (in.field() == fields::step_response::kMasks) read_mask(in.bytes());
  }
}

void Session::read_bitset(std::string_view message) {
  uint64_t id = 0;
  std::string_view bits;
  std::vector<uint32_t> flips;
  for (FieldReader in(message); in.next();) {
    if (in.field() == fields::bitset::kId) id = in.fixed64();
    if (in.field() == fields::bitset::kBits) bits = in.bytes();
    if (in.field() == fields::bitset::kLikeId) {
      bits = {reinterpret_cast<const char*>(bitset(in.fixed64())->words.data()), 4 * cache_->word_count()};
    }
    if (in.field() == fields::bitset::kFlips) read_flips(in, cache_->token_count, flips);
  }
  if (bits.size() != 4 * cache_->word_count()) throw Malformed("a bitset does not fit the vocabulary");
  if (bitsets_.contains(id)) return;
  auto made = std::make_shared<KnownBitset>(cache_);
  std::memcpy(made->words.data(), bits.data(), bits.size());
  for (uint32_t token : flips) made->words[token / 32] ^= 1u << (token % 32);
  bitsets_.emplace(id, std::move(made));
  bytes_ += bits.size();
}

void Session::read_mask(std::string_view message) {
  uint64_t id = 0;
  std::shared_ptr<const KnownBitset> base;
  std::vector<uint32_t> flips;
  for (FieldReader in(message); in.next();) {
    if (in.field() == fields::mask::kId) id = in.fixed64();
    if (in.field() == fields::mask::kBitsetId) base = bitset(in.fixed64());
    if (in.field() == fields::mask::kFlips) read_flips(in, cache_->token_count, flips);
  }
  if (masks_.contains(id)) return;
  flips.shrink_to_fit();
  bytes_ += sizeof(KnownMask) + kEntryBytes + 4 * flips.size();
  masks_.emplace(id, std::make_shared<KnownMask>(cache_, id, std::move(base), std::move(flips)));
}

const std::shared_ptr<const KnownBitset>& Session::bitset(uint64_t id) const {
  auto found = bitsets_.find(id);
  if (found == bitsets_.end()) throw Malformed("the response names a bitset that was not sent");
  return found->second;
}

const MaskPtr& Session::mask(uint64_t id) const {
  auto found = masks_.find(id);
  if (found == masks_.end()) throw Malformed("the response names a mask that was not sent");
  return found->second;
}

}  // namespace maskwire::remote
