#include "mask_service/wire/state_walk.h"

#include "native/protocol.h"

namespace maskwire::wire {
namespace {

constexpr size_t kMaxSeenBytes = 1 << 20;
// Keeps a response under the 4 MiB that gRPC clients take by default.
constexpr size_t kMaxTransitionBytes = 2 << 20;

}  // namespace

StateWalk::StateWalk(std::shared_ptr<Guide> guide, std::string header, size_t max_states, bool full_bitsets, u64 id_key)
    : guide_(std::move(guide)),
      header_(std::move(header)),
      max_states_(max_states),
      full_bitsets_(full_bitsets),
      writer_(id_key) {}

std::optional<std::string> StateWalk::next() {
  PoolGuard pool_guard(*guide_);
  if (seen_.empty()) visit_later({pool_guard, States::start()});
  if (unvisited_.empty()) return std::nullopt;
  std::string_view state = unvisited_.front();
  unvisited_.pop_front();
  SequencePlace at = read_state(pool_guard, state);

  protobuf::FieldWriter out;
  writer_.start_response();
  out.message(fields::stream_masks_response::kState, [&] {
    out.bytes(fields::state::kState, state);
    writer_.describe(out, at, full_bitsets_);
  });
  write_transitions(out, at);
  return writer_.definitions() + out.data();
}

void StateWalk::write_transitions(protobuf::FieldWriter& out, const SequencePlace& at) {
  auto write = [&](Mask& tokens, const SequencePlace& target) {
    out.message(fields::stream_masks_response::kTransitions, [&] {
      out.fixed64(fields::transition::kMaskId, writer_.name(guide_->engine(), tokens));
      out.bytes(fields::transition::kTarget, visit_later(target));
    });
  };

  // An EOS token that spells the end of a tag is left to `Step`, since the others are not allowed with it.
  if (SequencePlace ended = at; at.is_complete() && ended.advance(at.states().engine().vocabulary().eos_ids().front()))
    write(at.states().engine().eos_mask(), ended);
  if (at.progress.finished) return;
  for (Transition& transition : at.states().transitions(at.state).value_or(std::vector<Transition>())) {
    if (out.size() + writer_.definitions().size() > kMaxTransitionBytes) return;
    Mask tokens = Mask::of(std::move(transition.tokens), at.states().engine().vocabulary().mask_words());
    SequencePlace target = at;
    target.state = transition.next;
    write(tokens, target);
  }
}

std::string StateWalk::visit_later(const SequencePlace& at) {
  std::string state = header_;
  append_state(at, false, state);
  if (seen_.size() == max_states_ || seen_bytes_ > kMaxSeenBytes) return state;
  if (auto [entry, is_new] = seen_.insert(state); is_new) {
    seen_bytes_ += state.size();
    unvisited_.push_back(*entry);
  }
  return state;
}

}  // namespace maskwire::wire
