#include "mask_service/wire/state_walk.h"

#include "native/protocol.h"

namespace maskwire::wire {
namespace {

constexpr size_t kMaxSeenBytes = 1 << 20;
// Keeps a response under the 4 MiB that gRPC clients take by default.
constexpr size_t kMaxTransitionBytes = 2 << 20;

}  // namespace

StateWalk::StateWalk(std::shared_ptr<Guide> guide, std::string header, size_t max_states, bool full_bitsets)
    : guide_(std::move(guide)), header_(std::move(header)), max_states_(max_states), full_bitsets_(full_bitsets) {}

std::optional<std::string> StateWalk::next() {
  Engine::Lock lock(guide_->engine());
  Sequence at{*guide_->states(), States::start()};
  if (seen_.empty()) {
    std::string start;
    append_state(at, header_, start);
    visit_later(start);
  }
  if (unvisited_.empty()) return std::nullopt;
  read_state(at, header_, unvisited_.front());
  unvisited_.pop_front();

  protobuf::FieldWriter out;
  writer_.start_response();
  out.message(fields::stream_masks_response::kState, [&] { writer_.write_state(out, at, header_, full_bitsets_); });
  write_transitions(out, at);
  return writer_.definitions() + out.data();
}

void StateWalk::write_transitions(protobuf::FieldWriter& out, const Sequence& at) {
  auto write = [&](Mask& tokens, const Sequence& target) {
    std::string state;
    append_state(target, header_, state);
    visit_later(state);
    out.message(fields::stream_masks_response::kTransitions, [&] {
      out.fixed64(fields::transition::kMaskId, writer_.name(tokens));
      out.bytes(fields::transition::kTarget, state);
    });
  };

  if (Sequence ended = at; ended.advance(at.states.engine().vocabulary().eos_ids().front()))
    write(at.states.engine().eos_mask(), ended);
  if (at.progress.finished) return;
  for (Transition& transition : at.states.partition(at.state).value_or(std::vector<Transition>())) {
    if (out.size() + writer_.definitions().size() > kMaxTransitionBytes) return;
    Mask tokens = Mask::of(std::move(transition.tokens), at.states.engine().vocabulary().mask_words());
    Sequence target = at;
    target.state = transition.next;
    write(tokens, target);
  }
}

void StateWalk::visit_later(const std::string& state) {
  if (seen_.size() == max_states_ || seen_bytes_ > kMaxSeenBytes) return;
  if (auto [entry, is_new] = seen_.insert(state); is_new) {
    seen_bytes_ += state.size();
    unvisited_.push_back(*entry);
  }
}

}  // namespace maskwire::wire
