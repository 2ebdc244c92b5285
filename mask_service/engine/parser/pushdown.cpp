#include "mask_service/engine/parser/pushdown.h"

#include <utility>

#include "mask_service/engine/parser/covered_counts.h"
#include "mask_service/engine/parser/item_risks.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// Frames resumed between two bytes, and threads alive at once. Only a wildly ambiguous guide comes near.
constexpr size_t kMaxAlternatives = 1 << 18;
// The result of a leaf that ends an item like an earlier one. As a barrier it is none.
constexpr u32 kRepeatedItem = kNone - 1;

}  // namespace

void limit_alternatives(size_t count) {
  if (count > kMaxAlternatives) throw Error(Error::Kind::kTooLarge, "the guide matches this text in too many ways");
}

Pushdown::Pushdown(const Program& program) : program_(program), frames_(program) {
  contexts_.intern(std::array{intern_frame({.node = kNone})});
  followers_.reserve(64);
  if (program.compares_items()) items_ = std::make_unique<ItemScanner>();
}

Thread Pushdown::start() {
  u32 waiting = intern_frame({.node = program_.start_sequence(), .step = 1, .parent = kRootContext});
  return enter(program_.start_word(), {}, contexts_.intern(std::array{waiting}));
}

Thread Pushdown::enter(u32 leaf, Guard guard, u32 context) const {
  Thread thread{.node = leaf, .guard = guard, .context = context};
  if (is_lexeme(thread)) {
    thread.position = program_.lexeme(leaf).start;
  } else {
    thread.set_range(program_.words(leaf).all());
  }
  return thread;
}

Window Pushdown::window(const Thread& thread) const {
  const LexemeNode& node = program_.lexeme(thread.node);
  if (node.token_limit == kUnbounded) return node.length.after(thread.count);
  return thread.count < node.token_limit ? Window{} : Window{0, 0};
}

bool Pushdown::can_continue(const Thread& thread) const {
  if (is_lexeme(thread)) return program_.lexeme(thread.node).lexeme->can_continue(thread.position);
  return !program_.words(thread.node).longer(thread.range()).empty();
}

ByteSet Pushdown::next_bytes(const Thread& thread) const {
  if (is_lexeme(thread)) return program_.lexeme(thread.node).lexeme->next_bytes(thread.position);
  ByteSet bytes;
  program_.words(thread.node).for_each_branch(thread.range(), [&](u8 byte, WordRange branch) {
    if (allows(thread, branch.begin, branch.end)) bytes.add(byte);
  });
  return bytes;
}

bool Pushdown::ends(const Thread& thread, u32& result) {
  if (!is_lexeme(thread)) {
    WordRange range = thread.range();
    if (!program_.words(thread.node).ends_at(range) || !allows(thread, range.begin, range.begin + 1)) return false;
    result = items_ && items_->repeats(thread.scan) ? kRepeatedItem : result_of_word(thread, range.begin);
    return true;
  }
  const Lexeme& lexeme = *program_.lexeme(thread.node).lexeme;
  if (!lexeme.accepts(thread.position) || window(thread).min > 0) return false;
  result = items_ && items_->repeats(thread.scan) ? kRepeatedItem : program_.barrier(thread.node);
  if (!thread.guard) return true;
  result = SeenValues::result_of(thread.text, lexeme);
  return !frames_.seen().exclusion(thread.guard).is_excluded(cursor(thread));
}

bool Pushdown::step(Thread& thread, u8 byte) {
  if (!is_lexeme(thread)) {
    if (program_.token_leaf(thread.node)) return false;
    WordRange range = program_.words(thread.node).step(thread.range(), byte);
    thread.set_range(range);
    if (range.empty() || !allows(thread, range.begin, range.end)) return false;
  } else if (!step_in_lexeme(thread, byte)) {
    return false;
  }
  if (thread.scan != ScanId::kOutside) thread.scan = items_->step(thread.scan, byte);
  return true;
}

inline bool Pushdown::step_in_lexeme(Thread& thread, u8 byte) {
  const LexemeNode& node = program_.lexeme(thread.node);
  Position from = thread.position;
  thread.position = node.lexeme->step(from, byte);
  if (thread.position.is_dead()) return false;
  if (node.lexeme->starts_character(from, byte)) {
    if (window(thread).max == 0) return false;
    if (node.token_limit == kUnbounded) thread.count = node.length.clamp(thread.count + 1);
  }
  if (thread.guard && from.phase != Position::kBeforeQuote && thread.position.phase != Position::kAfterQuote) {
    thread.text = frames_.seen().append(thread.guard, *node.lexeme, thread.text, {reinterpret_cast<char*>(&byte), 1});
  }
  return true;
}

// A thread that cannot end never gets as far as ending, so it is enough to look between tokens.
bool Pushdown::settle(Thread& thread, bool is_token) {
  if (!is_lexeme(thread)) return true;
  const LexemeNode& node = program_.lexeme(thread.node);
  if (is_token && node.token_limit != kUnbounded && thread.count < node.token_limit) thread.count++;
  Window rest = window(thread);
  if (!rest.is_free() && !node.lexeme->fits(thread.position, rest)) return false;
  if (thread.guard && !frames_.seen().leaves_room(thread.guard, thread.node, thread.position, rest, cursor(thread)))
    return false;
  if (!node.lexeme->can_continue(thread.position)) thread.count = node.length.min;
  return true;
}

bool Pushdown::expand(std::span<const Thread> threads, std::vector<Thread>& ready) {
  ready.clear();
  expanded_.clear();
  for (const Thread& thread : threads) {
    if (can_continue(thread)) ready.push_back(thread);
    if (u32 result; ends(thread, result)) expanded_.emplace_back(follow_number(thread.context, result), thread.scan);
  }
  if (expanded_.size() > 1) sort_unique(expanded_);
  bool can_end = false;
  for (auto [number, scan] : expanded_) {
    Follow next = follows_[number];
    ready.insert(ready.end(), followers_.begin() + next.begin, followers_.begin() + next.end);
    can_end |= next.can_end;
    if (!items_) continue;
    for (Thread& follower : std::span(ready).last(next.end - next.begin)) {
      if (is_in_compared_array(follower.context)) follower.scan = std::max(scan, ScanId::kStart);
    }
  }
  limit_alternatives(ready.size());
  spend(2 + 2 * (threads.size() + ready.size()));
  return can_end;
}

bool Pushdown::compares_items(const Frame& frame) const {
  return frame.node != kNone && program_.kind(frame.node) == NodeKind::kRepeat &&
         program_.repeat(frame.node).compares_items;
}

bool Pushdown::is_in_compared_array(u32 asked) {
  for (u32 next = u32(in_compared_array_.size()); next <= asked; next++) {
    in_compared_array_.push_back(next != kRootContext && std::ranges::any_of(context(next), [&](u32 id) {
                                   return compares_items(frame(id)) || in_compared_array_[frame(id).parent];
                                 }));
  }
  return in_compared_array_[asked];
}

bool Pushdown::can_be_new(const Thread& thread) {
  return !items_ || !is_at_risk(*this, thread) || way_to_safety(*this, thread);
}

void Pushdown::read(std::vector<Thread>& threads, std::string_view bytes, bool is_token) {
  for (u8 byte : bytes) {
    expand(threads, ready_);
    threads.clear();
    for (Thread thread : ready_) {
      if (step(thread, byte)) threads.push_back(thread);
    }
    if (threads.empty()) return;
    merge(threads);
  }
  size_t kept = 0;
  for (Thread thread : threads) {
    if (settle(thread, is_token) && can_be_new(thread)) threads[kept++] = thread;
  }
  threads.resize(kept);
  merge(threads);
}

void Pushdown::read_special(std::vector<Thread>& threads, std::string_view bytes) {
  expand(threads, ready_);
  threads.clear();
  for (Thread thread : ready_) {
    if (!is_literal(thread)) continue;
    if (std::ranges::all_of(bytes, [&](u8 byte) { return step(thread, byte); }) && settle(thread, true)) {
      threads.push_back(thread);
    }
  }
  merge(threads);
}

bool Pushdown::step_token(Thread& thread, u32 token, std::string_view text) const {
  const TokenLeaf* leaf = program_.token_leaf(thread.node);
  if (!leaf || !leaf->holds(token, text)) return false;
  thread.count = u32(TokenLeaf::kWord.size());
  return true;
}

void Pushdown::read_token(std::vector<Thread>& threads, u32 token, std::string_view text, std::string_view bytes,
                          bool is_special) {
  std::vector<Thread> whole;
  if (program_.has_token_leaves()) {
    expand(threads, ready_);
    for (Thread thread : ready_) {
      if (step_token(thread, token, text)) whole.push_back(thread);
    }
  }
  is_special ? read_special(threads, text) : read(threads, bytes, true);
  if (whole.empty()) return;
  threads.insert(threads.end(), whole.begin(), whole.end());
  merge(threads);
}

void Pushdown::merge(std::vector<Thread>& threads) {
  if (threads.size() < 2) return;
  std::ranges::sort(threads, {}, &Thread::place);
  size_t kept = 0;
  for (size_t begin = 0, end; begin < threads.size(); begin = end) {
    for (end = begin + 1; end < threads.size() && threads[end].place() == threads[begin].place();) end++;
    Thread merged = threads[begin];
    if (end - begin > 1) {
      frame_set_.clear();
      for (size_t i = begin; i < end; i++)
        std::ranges::copy(context(threads[i].context), std::back_inserter(frame_set_));
      merged.context = intern_context(frame_set_);
    }
    threads[kept++] = merged;
  }
  threads.resize(kept);
  drop_covered_threads(threads);
}

void Pushdown::drop_covered_threads(std::vector<Thread>& threads) const {
  auto are_alike = [](const Thread& a, const Thread& b) {
    return a.node == b.node && a.position == b.position && a.context == b.context && a.scan == b.scan && !a.guard &&
           !b.guard;
  };
  auto bounds_of = [&](const Thread& thread) -> std::optional<Window> {
    if (!is_lexeme(thread)) return std::nullopt;
    const LexemeNode& node = program_.lexeme(thread.node);
    return node.token_limit == kUnbounded ? node.length : Window{0, node.token_limit};
  };
  drop_covered(threads, are_alike, bounds_of, [](const Thread& thread) { return thread.count; });
}

void Pushdown::drop_covered_frames(std::vector<u32>& frames) const {
  auto are_alike = [&](u32 first, u32 second) {
    Frame a = frame(first), b = frame(second);
    return a.node == b.node && a.step == b.step && a.parent == b.parent && a.seen == b.seen;
  };
  auto bounds_of = [&](u32 id) -> std::optional<Window> {
    if (program_.kind(frame(id).node) != NodeKind::kRepeat) return std::nullopt;
    return program_.repeat(frame(id).node).count;
  };
  drop_covered(frames, are_alike, bounds_of, [&](u32 id) { return frame(id).progress; });
}

u32 Pushdown::intern_context(std::vector<u32>& frames) {
  if (frames.size() > 1) {
    // By place in the program first, so that replicas mostly write a state as the same bytes.
    spend(frames.size() * std::bit_width(frames.size()));
    std::ranges::sort(frames, {}, [&](u32 id) {
      Frame at = frame(id);
      return std::tuple(at.node, at.step, at.parent, at.seen, at.progress);
    });
    frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
    drop_covered_frames(frames);
  }
  return contexts_.intern(frames);
}

u32 Pushdown::follow_number(u32 context, u32 result) {
  if (result == kNone) {
    if (context < follow_by_context_.size() && follow_by_context_[context] != kNone) return follow_by_context_[context];
  } else if (const u32* known = follow_by_result_.find(pair_key(context, result))) {
    return *known;
  }
  follows_.push_back(close(context, result));
  u32 number = u32(follows_.size() - 1);
  if (result != kNone) return follow_by_result_.set(pair_key(context, result), number);
  if (context >= follow_by_context_.size()) follow_by_context_.resize(2 * contexts_.size() + 32, kNone);
  return follow_by_context_[context] = number;
}

void Pushdown::wake(u32 frame) {
  if (frame >= woken_in_.size()) woken_in_.resize(2 * frame_table_.size() + 32);
  if (std::exchange(woken_in_[frame], closure_number_) != closure_number_) woken_.push_back(frame);
}

void Pushdown::run(const Frame& frame, u32 result) {
  if (frame.node == kNone) {
    reached_root_ = true;
    return;
  }
  if (barrier_ == kRepeatedItem && compares_items(frame)) return;
  moves_.clear();
  if (frames_.resume(frame, result, moves_)) {
    for (u32 waiting : context(frame.parent)) wake(waiting);
  }
  spend(5 + 5 * moves_.size() + context(frame.parent).size());
  for (const Move& move : moves_) {
    u32 next = move.is_last ? kNone : intern_frame(move.next);
    program_.for_each_option(move.child, barrier_, [&](u32 child) {
      if (!move.is_last) return calls_.push_back({child, move.guard, next});
      for (u32 waiting : context(frame.parent)) calls_.push_back({child, {}, waiting});
    });
  }
}

void Pushdown::call(u32 node, Guard guard, u32 waiting) {
  NodeKind kind = program_.kind(node);
  if (kind != NodeKind::kLexeme && kind != NodeKind::kWords && !guard) return run(frames_.start(node, waiting), kNone);
  Thread thread = enter(node, guard, waiting);
  if (can_continue(thread)) entered_.push_back(thread);
  if (u32 result; !guard && ends(thread, result)) {
    for (u32 frame : context(waiting)) wake(frame);
  }
}

// Resumes the frames of a context, and starts children in rounds. All who call one node in a round share its frames.
Follow Pushdown::close(u32 first_context, u32 result) {
  closure_number_++;
  barrier_ = result;
  reached_root_ = false;
  woken_.clear(), calls_.clear(), entered_.clear();
  // `run` interns no context, so the span stays good.
  for (u32 id : context(first_context)) run(frame(id), result);
  size_t work = 0;
  while (!woken_.empty() || !calls_.empty()) {
    while (!woken_.empty()) {
      u32 id = woken_.back();
      woken_.pop_back();
      run(frame(id), kNone);
    }
    round_.swap(calls_);
    calls_.clear();
    limit_alternatives(work += round_.size());
    spend(5 * round_.size());
    if (round_.size() > 1) std::ranges::sort(round_);
    for (size_t i = 0; i < round_.size();) {
      Call first = round_[i];
      frame_set_.clear();
      for (; i < round_.size() && round_[i].node == first.node && round_[i].guard == first.guard; i++) {
        frame_set_.push_back(round_[i].frame);
      }
      call(first.node, first.guard, intern_context(frame_set_));
    }
  }
  merge(entered_);
  Follow next{u32(followers_.size()), u32(followers_.size() + entered_.size()), reached_root_};
  followers_.insert(followers_.end(), entered_.begin(), entered_.end());
  return next;
}

size_t Pushdown::state_bytes(std::span<const Thread> threads) {
  constexpr size_t kBytesEach = 4;  // For a frame or a thread.
  const ValueSets& sets = frames_.seen().sets();
  for (u32 next = u32(context_bytes_.size()); next < context_count(); next++) {
    u64 own = 0, outer = 0;
    for (u32 id : context(next)) {
      Frame at = frame(id);
      if (at.node == kNone) continue;
      own += kBytesEach + sets.written_bytes(at.seen);
      outer = std::max<u64>(outer, context_bytes_[at.parent]);
    }
    context_bytes_.push_back(saturate(own + outer));
  }
  size_t own = 0, outer = 0;
  for (const Thread& thread : threads) {
    own += kBytesEach + frames_.seen().length(thread.text) + (items_ ? items_->written_bytes(thread.scan) : 0);
    outer = std::max<size_t>(outer, context_bytes_[thread.context]);
  }
  return own + outer;
}

size_t Pushdown::bytes() const {
  return frames_.bytes() + frame_table_.bytes() + contexts_.bytes() + bytes_of(follows_) + bytes_of(followers_) +
         bytes_of(follow_by_context_) + follow_by_result_.bytes() + bytes_of(woken_in_) + bytes_of(context_bytes_) +
         bytes_of(calls_) + bytes_of(round_) + bytes_of(entered_) + bytes_of(ready_) + bytes_of(frame_set_) +
         (items_ ? items_->bytes() : 0);
}

}  // namespace maskwire
