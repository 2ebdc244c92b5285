#include "mask_service/engine/reading/sequence_reader.h"

#include <utility>

namespace maskwire {
namespace {

// Beside the program's own frames, a stack holds a marked node that closes its mark, with this step. At its bottom
// is a frame of no node: the root, or a call, whose number is its step less one.
constexpr u32 kClosesMark = kNone;

// Adds the words to the table, and says whether they were new.
template <size_t kCount>
bool is_new(Interner<u32>& table, const std::array<u32, kCount>& words) {
  u32 known = table.size();
  return table.intern(words) == known;
}

// Tasks are kept on a stack, so they must be pushed in reverse.
template <class Items>
auto reversed(const Items& items) {
  struct {
    decltype(items.rbegin()) first, last;
    auto begin() const { return first; }
    auto end() const { return last; }
  } range{items.rbegin(), items.rend()};
  return range;
}

auto words_of(const Config& config) { return std::bit_cast<std::array<u32, sizeof(Config) / 4>>(config); }

}  // namespace

SequenceReader::SequenceReader(std::shared_ptr<const MarkedProgram> marked)
    : marked_(std::move(marked)), program_(marked_->program()), pushdown_(program_), maxima_(program_.size()) {
  u32 root = stack_of({.node = kNone});
  u32 start = stack_of({.node = program_.start_sequence(), .step = 1, .parent = root});
  states_.add(std::array{Item{pushdown_.enter(program_.start_word(), {}, start), CaptureLogs::kEmpty}});
  offsets_.push_back(0);
}

u32 SequenceReader::stack_of(const Frame& frame) {
  u32 stack = pushdown_.intern_frame(frame);
  if (stack < stacks_.size()) return stack;
  Frame shape = frame;
  u32 call = frame.step - 1;
  if (frame.node != kNone) {
    shape.parent = stacks_[frame.parent].shape, call = stacks_[frame.parent].call;
    if (program_.kind(frame.node) == NodeKind::kRepeat) {
      Window count = program_.repeat(frame.node).count;
      if (frame.progress >= count.min) shape.progress = kNone;
      // The margin of two leaves room for the item that `matches` may close.
      if (frame.progress + 2 >= count.max)
        must_read_again_ |= std::exchange(maxima_[frame.node], Maximum::kNear) == Maximum::kOverlooked;
    }
  }
  stacks_.push_back({shapes_.intern_value(shape), call});
  return stack;
}

// Whether `kept` can read whatever `other` can. They must have the same shape, that is, differ only in counts that have
// met their minimum. A repeat's count is overlooked while no reading is near its maximum.
bool SequenceReader::subsumes_config(const Config& kept, const Config& other) {
  for (u32 a = kept.stack, b = other.stack; a != b; a = pushdown_.frame(a).parent, b = pushdown_.frame(b).parent) {
    Frame own = pushdown_.frame(a), others = pushdown_.frame(b);
    if (own.progress == others.progress || subsumes(program_.repeat(own.node).count, own.progress, others.progress))
      continue;
    Maximum& maximum = maxima_[own.node];
    if (maximum == Maximum::kNear) return false;
    maximum = Maximum::kOverlooked;
  }
  return kept.count == other.count || subsumes(pushdown_.count_bounds(kept), kept.count, other.count);
}

// Replaces the item with the next reading in its queue. Returns false if there is none.
bool SequenceReader::pop_head(Item& item) const {
  if (item.head + 1 >= item.end) return false;
  const Queued* next = &queues_[item.queue][++item.head];
  item.config.count -= next->lag - next[-1].lag;
  item.log = next->log;
  return true;
}

u32 SequenceReader::lowest_count(const Item& item) const {
  if (item.queue == kNone) return item.config.count;
  return item.config.count - (queues_[item.queue][item.end - 1].lag - queues_[item.queue][item.head].lag);
}

void SequenceReader::enqueue(Item& behind, const Item& item) {
  // Entries never change, since older states hold them.
  if (behind.queue == kNone || behind.end < queues_[behind.queue].size()) {
    std::vector<Queued> own{{behind.log, 0}};
    if (behind.queue != kNone)
      own.assign(queues_[behind.queue].begin() + behind.head, queues_[behind.queue].begin() + behind.end);
    behind.queue = u32(queues_.size()), behind.head = 0, behind.end = u32(own.size());
    queues_.push_back(std::move(own));
  }
  std::vector<Queued>& queue = queues_[behind.queue];
  queue.push_back({item.log, queue[behind.head].lag + behind.config.count - item.config.count});
  behind.end++;
}

// An item is shadowed by an earlier one at its place with a higher count. That one leaves the leaf first, if either
// can, and meets the limit first. So a shadowed item need only step, and only such an item has a queue.
void SequenceReader::queue_shadowed_items() {
  if (items_.empty() || (items_.size() == 1 && items_[0].queue == kNone)) return;
  Interner<u32> places;
  std::vector<u32> highest;
  std::vector<Item> queued;
  u32 shadowed_place = kNone;  // Of the last of `queued`.
  for (Item item : items_) {
    if (!pushdown_.is_lexeme(item.config) || item.config.guard) {
      queued.push_back(item), shadowed_place = kNone;
      continue;
    }
    Config uncounted = item.config;
    uncounted.count = 0;
    u32 place = places.intern(words_of(uncounted));
    highest.resize(places.size());
    if (item.config.count >= highest[place]) {
      highest[place] = item.config.count;
      queued.push_back({item.config, item.log}), shadowed_place = kNone;
      if (!pop_head(item)) continue;
    }
    if (place == shadowed_place && item.head + 1 >= item.end && item.config.count < lowest_count(queued.back())) {
      enqueue(queued.back(), item);
    } else {
      queued.push_back(item), shadowed_place = place;
    }
  }
  items_ = std::move(queued);
}

void SequenceReader::drop_subsumed_items() {
  if (items_.size() < 2) return;
  Interner<u32> configs, shapes;
  std::vector<Config> last_kept;
  size_t kept = 0;
  auto has_met_minimum = [&](const Config& config) {
    return pushdown_.is_lexeme(config) && pushdown_.window(config).min == 0;
  };
  for (Item item : items_) {
    do {
      Config shape = item.config, last = item.config;
      shape.stack = stacks_[shape.stack].shape;
      if (has_met_minimum(shape)) shape.count = kNone;
      u32 number = shapes.intern(words_of(shape));
      if (number < last_kept.size() && subsumes_config(last_kept[number], item.config)) continue;
      if (!is_new(configs, words_of(item.config))) continue;
      last.count = lowest_count(item);
      last_kept.resize(shapes.size());
      last_kept[number] = has_met_minimum(last) ? last : item.config;
      items_[kept++] = item;
      break;
    } while (pop_head(item));
  }
  items_.resize(kept);
}

void SequenceReader::load(u32 state) {
  check(state < states_.size(), "state");
  items_.assign(states_[state].begin(), states_[state].end());
  offset_ = offsets_[state];
}

u32 SequenceReader::after(u32 state, std::string_view bytes, Piece piece, u32 token) {
  Step step{state, std::string(bytes), piece, token};
  u32 next = take(step);
  steps_.push_back(std::move(step));
  while (std::exchange(must_read_again_, false)) {
    load(kStart);
    states_ = {}, offsets_ = {0};
    states_.add(items_);
    for (const Step& earlier : steps_) take(earlier);
  }
  return next;
}

u32 SequenceReader::take(const Step& taken) {
  std::string_view bytes = taken.bytes;
  Piece piece = taken.piece;
  load(taken.from);
  std::vector<Item> whole;
  if (piece != Piece::kText && program_.has_token_leaves()) {
    expand(false);
    for (Item item : ready_) {
      if (pushdown_.step_token(item.config, taken.token, bytes)) whole.push_back(item);
    }
  }
  // A special token lies inside one lexeme, so no leaf ends within it.
  size_t stride = piece == Piece::kSpecialToken ? bytes.size() : 1;
  for (size_t at = 0; at < bytes.size(); at += stride, offset_ += u32(stride)) {
    expand(false);
    items_.clear();
    for (Item item : ready_) {
      if (piece == Piece::kSpecialToken && !pushdown_.takes_special(item.config)) continue;
      auto step = [&](u8 byte) { return pushdown_.step(item.config, byte); };
      if (std::ranges::all_of(bytes.substr(at, stride), step)) items_.push_back(item);
    }
    drop_subsumed_items();
    queue_shadowed_items();
  }
  size_t kept = 0;
  for (Item item : items_) {
    do {
      Item settled = item;
      if (!pushdown_.settle(settled.config, piece != Piece::kText)) continue;
      // A leaf that can only end has no more use for its count.
      items_[kept++] = pushdown_.can_continue(settled.config) ? settled : Item{settled.config, settled.log};
      break;
    } while (pop_head(item));
  }
  items_.resize(kept);
  queue_shadowed_items();
  items_.insert(items_.begin(), whole.begin(), whole.end());
  offsets_.push_back(offset_);
  return states_.add(items_);
}

bool SequenceReader::can_end(u32 state) {
  load(state);
  expand(false);
  return ending_.has_value();
}

bool SequenceReader::can_go_on(const Config& config) {
  bool found = program_.token_leaf(config.node);
  pushdown_.next_bytes(config).for_each([&](u8 byte) {
    Config next = config;
    found = found || (pushdown_.step(next, byte) && pushdown_.settle(next, false));
  });
  return found;
}

std::optional<std::vector<Match>> SequenceReader::matches(u32 state, bool is_cut) {
  load(state);
  expand(is_cut);
  for (const Item& item : ready_) {
    if (is_cut && can_go_on(item.config)) return logs_.matches(item.log);
  }
  if (!ending_) return std::nullopt;
  return logs_.matches(*ending_);
}

// Depth first, so that `ready_` is in order of preference.
void SequenceReader::expand(bool is_cut) {
  ready_.clear(), tasks_.clear(), closing_.clear();
  ending_.reset(), pause_.reset();
  if (done_.size()) done_ = {}, calls_here_ = {};
  // Neighbours with one capture log are in one match of the innermost mark.
  for (size_t i = items_.size(); i-- > 0;) {
    if (i + 1 == items_.size() || items_[i].log != items_[i + 1].log) push_close_marks();
    tasks_.push_back({Task::kLeaf, items_[i]});
  }
  while (!tasks_.empty()) {
    auto [kind, item, value, barrier] = tasks_.back();
    tasks_.pop_back();
    barrier_ = barrier;
    const Config& config = item.config;
    if (kind == Task::kLeaf) visit_leaf(item, is_cut);
    if (kind == Task::kKeep) ready_.push_back(item);
    if (kind == Task::kEnter &&
        is_new(done_, std::array{config.node, std::bit_cast<u32>(config.guard), config.stack, barrier}))
      enter(item);
    if (kind == Task::kResume && is_new(done_, std::array{config.stack, value, barrier}))
      resume(config.stack, item.log, value);
    if (kind == Task::kCloseMarks) close_marks(value);
    limit_alternatives(done_.size());
  }
  if (!ending_) ending_ = pause_;
}

void SequenceReader::push_resume(u32 stack, u32 log, u32 result) {
  tasks_.push_back({Task::kResume, {{.stack = stack}, log}, result, barrier_});
}

void SequenceReader::visit_leaf(const Item& item, bool is_cut) {
  Frame top = pushdown_.frame(item.config.stack);
  bool is_lazy = !is_cut && top.step == kClosesMark && marked_->is_lazy(top.node);
  if (pushdown_.can_continue(item.config)) is_lazy ? tasks_.push_back({Task::kKeep, item}) : ready_.push_back(item);
  if (u32 result; pushdown_.ends(item.config, result)) {
    if (is_lazy) push_close_marks();
    if (u32 own = program_.barrier(item.config.node); own != kNone) barrier_ = own;
    push_resume(item.config.stack, item.log, result);
  }
}

void SequenceReader::enter(const Item& item) {
  u32 node = item.config.node, stack = item.config.stack, log = item.log;
  NodeKind kind = program_.kind(node);
  if (kind == NodeKind::kLexeme || kind == NodeKind::kWords || item.config.guard) {
    Item entered{pushdown_.enter(node, item.config.guard, stack), log};
    // As in the masks, a guarded leaf does not end before it has read a byte.
    if (!item.config.guard) return tasks_.push_back({Task::kLeaf, entered, 0, barrier_});
    if (pushdown_.can_continue(entered.config)) ready_.push_back(entered);
    return;
  }
  if (kind == NodeKind::kForever) return void(pause_ = pause_.value_or(log));
  // With nothing left to do in a call, the node can stay in it. That keeps right recursion linear.
  if (marked_->is_reentrant(node) && pushdown_.frame(stack).node != kNone) stack = join_call(node, {stack, log});
  if (stack == kNone) return;
  if (marked_->is_marked(node)) {
    stack = stack_of({.node = node, .step = kClosesMark, .parent = stack});
    log = logs_.opened(log, node, offset_);
    push_close_marks();
  }
  push_resume(stack_of(pushdown_.frames().start(node, stack)), log);
}

// Adds the waiter to the shared call of the node at this offset. Returns the stack inside the call if the call is new,
// and otherwise kNone.
u32 SequenceReader::join_call(u32 node, Waiter waiter) {
  u32 outer = stacks_[waiter.stack].call, anchor = outer == kNone ? waiter.stack : calls_[outer].anchor;
  u32 first = u32(calls_.size()) - calls_here_.size();
  if (u32 number = first + calls_here_.intern(std::array{node, anchor, barrier_}); number < calls_.size()) {
    SharedCall& call = calls_[number];
    call.waiters.push_back(waiter);
    if (call.log_if_empty) push_resume(waiter.stack, logs_.joined(waiter.log, *call.log_if_empty, call.waiters[0].log));
    return kNone;
  }
  calls_.push_back({anchor, {waiter}, std::nullopt, offset_});
  return stack_of({.node = kNone, .step = u32(calls_.size())});
}

void SequenceReader::resume(u32 stack, u32 log, u32 result) {
  Frame frame = pushdown_.frame(stack);
  if (stack == Pushdown::kRootFrame) return void(ending_ = ending_.value_or(log));
  if (frame.step == kClosesMark) return closing_.push_back({{frame.parent, log}, barrier_});
  if (frame.node == kNone) {
    SharedCall& call = calls_[frame.step - 1];
    if (call.offset == offset_) call.log_if_empty = log;
    for (Waiter waiter : reversed(call.waiters))
      push_resume(waiter.stack, logs_.joined(waiter.log, log, call.waiters[0].log));
    return;
  }
  moves_.clear();
  if (pushdown_.frames().resume(frame, result, moves_)) push_resume(frame.parent, log);
  for (const Move& move : reversed(moves_)) {
    u32 next = move.is_last ? frame.parent : stack_of(move.next);
    size_t older = tasks_.size();
    program_.for_each_option(move.child, barrier_, [&](u32 child) {
      tasks_.push_back({Task::kEnter, {{.node = child, .guard = move.guard, .stack = next}, log}, 0, barrier_});
    });
    std::reverse(tasks_.begin() + older, tasks_.end());
  }
}

void SequenceReader::close_marks(u32 older) {
  for (; closing_.size() > older; closing_.pop_back()) {
    tasks_.push_back({Task::kCloseMarks, {}, older});
    auto [waiter, barrier] = closing_.back();
    barrier_ = barrier;
    push_resume(waiter.stack, logs_.closed(waiter.log, offset_));
  }
}

}  // namespace maskwire
