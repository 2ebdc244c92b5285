#include "mask_service/engine/parser/pushdown.h"

#include <utility>

#include "mask_service/engine/lexemes/counts.h"
#include "mask_service/engine/parser/item_search.h"
#include "native/meter.h"

namespace maskwire {
namespace {

// Frames resumed between two bytes, and configurations alive at once. Only a wildly ambiguous guide comes near.
constexpr size_t kMaxAlternatives = 1 << 18;

}  // namespace

void limit_alternatives(size_t count) {
  if (count > kMaxAlternatives) throw Error(Error::Kind::kTooLarge, "the guide matches this text in too many ways");
}

Pushdown::Pushdown(const Program& program, FastPaths fast_paths) : program_(program), frames_(program) {
  stacks_.intern(std::array{intern_frame({.node = kNone})});
  followers_.reserve(64);
  if (!program.compares_items()) return;
  items_ = std::make_unique<ItemScanner>();
  item_search_ = std::make_unique<ItemSearch>(*this, fast_paths.has(FastPath::kDeadEndMemo));
}

Pushdown::~Pushdown() = default;

Config Pushdown::start() {
  u32 waiting = intern_frame({.node = program_.start_sequence(), .step = 1, .parent = kRootStack});
  return enter(program_.start_word(), {}, stacks_.intern(std::array{waiting}));
}

Config Pushdown::enter(u32 leaf, Guard guard, u32 stack) const {
  Config config{.node = leaf, .guard = guard, .stack = stack};
  if (is_lexeme(config)) {
    config.position = program_.lexeme(leaf).start;
  } else {
    config.set_range(program_.words(leaf).all());
  }
  return config;
}

Window Pushdown::count_bounds(const Config& config) const {
  const LexemeNode& node = program_.lexeme(config.node);
  return node.token_limit == kUnbounded ? node.length : Window{0, node.token_limit};
}

Window Pushdown::window(const Config& config) const {
  const LexemeNode& node = program_.lexeme(config.node);
  if (node.token_limit == kUnbounded) return node.length.after(config.count);
  return config.count < node.token_limit ? Window{} : Window{0, 0};
}

bool Pushdown::can_continue(const Config& config) const {
  if (is_lexeme(config)) return program_.lexeme(config.node).lexeme->can_continue(config.position);
  return !program_.words(config.node).longer(config.range()).empty();
}

ByteSet Pushdown::next_bytes(const Config& config) const {
  if (is_lexeme(config)) return program_.lexeme(config.node).lexeme->next_bytes(config.position);
  ByteSet bytes;
  program_.words(config.node).for_each_branch(config.range(), [&](u8 byte, WordRange branch) {
    if (allows(config, branch.begin, branch.end)) bytes.add(byte);
  });
  return bytes;
}

bool Pushdown::ends(const Config& config, u32& result) {
  if (!is_lexeme(config)) {
    WordRange range = config.range();
    if (!program_.words(config.node).ends_at(range) || !allows(config, range.begin, range.begin + 1)) return false;
    result = items_ && items_->repeats(config.scan) ? kRepeatedItem : result_of_word(config, range.begin);
    return true;
  }
  const Lexeme& lexeme = *program_.lexeme(config.node).lexeme;
  if (!lexeme.accepts(config.position) || window(config).min > 0) return false;
  result = items_ && items_->repeats(config.scan) ? kRepeatedItem : program_.barrier(config.node);
  if (!config.guard) return true;
  result = SeenValues::result_of(config.text, lexeme);
  return !frames_.seen().exclusion(config.guard).is_excluded(cursor(config));
}

bool Pushdown::step(Config& config, u8 byte) {
  if (!is_lexeme(config)) {
    if (program_.token_leaf(config.node)) return false;
    WordRange range = program_.words(config.node).step(config.range(), byte);
    config.set_range(range);
    if (range.empty() || !allows(config, range.begin, range.end)) return false;
  } else if (!step_in_lexeme(config, byte)) {
    return false;
  }
  if (config.scan != ScanId::kOutside) config.scan = items_->step(config.scan, byte);
  return true;
}

inline bool Pushdown::step_in_lexeme(Config& config, u8 byte) {
  const LexemeNode& node = program_.lexeme(config.node);
  Position from = config.position;
  config.position = node.lexeme->step(from, byte);
  if (config.position.is_dead()) return false;
  if (node.lexeme->starts_character(from, byte)) {
    if (window(config).max == 0) return false;
    if (node.token_limit == kUnbounded) config.count = node.length.clamp(config.count + 1);
  }
  if (config.guard && from.phase != Position::kBeforeQuote && config.position.phase != Position::kAfterQuote) {
    config.text = frames_.seen().append(config.guard, *node.lexeme, config.text, {reinterpret_cast<char*>(&byte), 1});
  }
  return true;
}

// A configuration that is doomed by its count or its guard allows nothing by staying alive inside a token, so these
// checks are made only between tokens.
bool Pushdown::settle(Config& config, bool is_token) {
  if (!is_lexeme(config)) return true;
  const LexemeNode& node = program_.lexeme(config.node);
  if (is_token && node.token_limit != kUnbounded && config.count < node.token_limit) config.count++;
  Window rest = window(config);
  if (!rest.is_free() && !node.lexeme->fits(config.position, rest)) return false;
  if (config.guard && !frames_.seen().leaves_room(config.guard, config.node, config.position, rest, cursor(config)))
    return false;
  if (!node.lexeme->can_continue(config.position)) config.count = node.length.min;
  return true;
}

bool Pushdown::expand(std::span<const Config> configs, std::vector<Config>& ready) {
  ready.clear();
  expanded_.clear();
  for (const Config& config : configs) {
    if (can_continue(config)) ready.push_back(config);
    if (u32 result; ends(config, result)) expanded_.emplace_back(follow_number(config.stack, result), config.scan);
  }
  if (expanded_.size() > 1) sort_unique(expanded_);
  bool can_end = false;
  for (auto [number, scan] : expanded_) {
    Follow next = follows_[number];
    ready.insert(ready.end(), followers_.begin() + next.begin, followers_.begin() + next.end);
    can_end |= next.can_end;
    if (!items_) continue;
    for (Config& follower : std::span(ready).last(next.end - next.begin)) {
      if (is_in_compared_array(follower.stack)) follower.scan = std::max(scan, ScanId::kStart);
    }
  }
  limit_alternatives(ready.size());
  spend(2 + 2 * (configs.size() + ready.size()));
  return can_end;
}

bool Pushdown::compares_items(const Frame& frame) const {
  return frame.node != kNone && program_.kind(frame.node) == NodeKind::kRepeat &&
         program_.repeat(frame.node).compares_items;
}

bool Pushdown::is_in_compared_array(u32 asked) {
  for (u32 next = u32(in_compared_array_.size()); next <= asked; next++) {
    in_compared_array_.push_back(next != kRootStack && std::ranges::any_of(top_frames(next), [&](u32 id) {
                                   return compares_items(frame(id)) || in_compared_array_[frame(id).parent];
                                 }));
  }
  return in_compared_array_[asked];
}

void Pushdown::read(std::vector<Config>& configs, std::string_view bytes, bool is_token) {
  for (u8 byte : bytes) {
    expand(configs, ready_);
    configs.clear();
    for (Config config : ready_) {
      if (step(config, byte)) configs.push_back(config);
    }
    if (configs.empty()) return;
    merge(configs);
  }
  size_t kept = 0;
  for (Config config : configs) {
    if (settle(config, is_token) && (!items_ || item_search_->can_be_new(config))) configs[kept++] = config;
  }
  configs.resize(kept);
  merge(configs);
}

void Pushdown::read_special(std::vector<Config>& configs, std::string_view bytes, bool is_eos) {
  expand(configs, ready_);
  configs.clear();
  for (Config config : ready_) {
    if (!takes_special(config) || (is_eos && !program_.lexeme(config.node).takes_eos)) continue;
    if (std::ranges::all_of(bytes, [&](u8 byte) { return step(config, byte); }) && settle(config, true)) {
      configs.push_back(config);
    }
  }
  merge(configs);
}

bool Pushdown::step_token(Config& config, u32 token, std::string_view text) const {
  const TokenLeaf* leaf = program_.token_leaf(config.node);
  if (!leaf || !leaf->holds(token, text)) return false;
  config.count = u32(TokenLeaf::kWord.size());
  return true;
}

void Pushdown::read_token(std::vector<Config>& configs, u32 token, std::string_view text, std::string_view bytes,
                          bool is_special) {
  std::vector<Config> whole;
  if (program_.has_token_leaves()) {
    expand(configs, ready_);
    for (Config config : ready_) {
      if (step_token(config, token, text)) whole.push_back(config);
    }
  }
  is_special ? read_special(configs, text) : read(configs, bytes, true);
  if (whole.empty()) return;
  configs.insert(configs.end(), whole.begin(), whole.end());
  merge(configs);
}

void Pushdown::merge(std::vector<Config>& configs) {
  if (configs.size() < 2) return;
  std::ranges::sort(configs, {}, &Config::place);
  size_t kept = 0;
  for (size_t begin = 0, end; begin < configs.size(); begin = end) {
    for (end = begin + 1; end < configs.size() && configs[end].place() == configs[begin].place();) end++;
    Config merged = configs[begin];
    if (end - begin > 1) {
      frame_set_.clear();
      for (size_t i = begin; i < end; i++)
        std::ranges::copy(top_frames(configs[i].stack), std::back_inserter(frame_set_));
      merged.stack = intern_stack(frame_set_);
    }
    configs[kept++] = merged;
  }
  configs.resize(kept);
  drop_subsumed_configs(configs);
}

void Pushdown::drop_subsumed_configs(std::vector<Config>& configs) const {
  auto are_alike = [](const Config& a, const Config& b) {
    return a.node == b.node && a.position == b.position && a.stack == b.stack && a.scan == b.scan && !a.guard &&
           !b.guard;
  };
  auto bounds_of = [&](const Config& config) -> std::optional<Window> {
    return is_lexeme(config) ? std::optional(count_bounds(config)) : std::nullopt;
  };
  drop_subsumed(configs, are_alike, bounds_of, [](const Config& config) { return config.count; });
}

void Pushdown::drop_subsumed_frames(std::vector<u32>& frames) const {
  auto are_alike = [&](u32 first, u32 second) {
    Frame a = frame(first), b = frame(second);
    return a.node == b.node && a.step == b.step && a.parent == b.parent && a.seen == b.seen;
  };
  auto bounds_of = [&](u32 id) -> std::optional<Window> {
    if (program_.kind(frame(id).node) != NodeKind::kRepeat) return std::nullopt;
    return program_.repeat(frame(id).node).count;
  };
  drop_subsumed(frames, are_alike, bounds_of, [&](u32 id) { return frame(id).progress; });
}

u32 Pushdown::intern_stack(std::vector<u32>& frames) {
  if (frames.size() > 1) {
    // Frames are sorted by their place in the program first, so that replicas mostly write a state as the same bytes.
    spend(frames.size() * std::bit_width(frames.size()));
    std::ranges::sort(frames, {}, [&](u32 id) {
      Frame at = frame(id);
      return std::tuple(at.node, at.step, at.parent, at.seen, at.progress);
    });
    frames.erase(std::unique(frames.begin(), frames.end()), frames.end());
    drop_subsumed_frames(frames);
  }
  return stacks_.intern(frames);
}

u32 Pushdown::follow_number(u32 stack, u32 result) {
  if (result == kNone) {
    if (stack < follow_by_stack_.size() && follow_by_stack_[stack] != kNone) return follow_by_stack_[stack];
  } else if (const u32* known = follow_by_result_.find(pair_key(stack, result))) {
    return *known;
  }
  follows_.push_back(close(stack, result));
  u32 number = u32(follows_.size() - 1);
  if (result != kNone) return follow_by_result_.set(pair_key(stack, result), number);
  if (stack >= follow_by_stack_.size()) follow_by_stack_.resize(2 * stacks_.size() + 32, kNone);
  return follow_by_stack_[stack] = number;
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
    for (u32 waiting : top_frames(frame.parent)) wake(waiting);
  }
  spend(5 + 5 * moves_.size() + top_frames(frame.parent).size());
  for (const Move& move : moves_) {
    u32 next = move.is_last ? kNone : intern_frame(move.next);
    program_.for_each_option(move.child, barrier_, [&](u32 child) {
      if (!move.is_last) return calls_.push_back({child, move.guard, next});
      for (u32 waiting : top_frames(frame.parent)) calls_.push_back({child, {}, waiting});
    });
  }
}

void Pushdown::call(u32 node, Guard guard, u32 waiting) {
  NodeKind kind = program_.kind(node);
  if (kind != NodeKind::kLexeme && kind != NodeKind::kWords && !guard) return run(frames_.start(node, waiting), kNone);
  Config config = enter(node, guard, waiting);
  if (can_continue(config)) entered_.push_back(config);
  if (u32 result; !guard && ends(config, result)) {
    for (u32 frame : top_frames(waiting)) wake(frame);
  }
}

// Resumes the frames of a stack node, and starts children in rounds. All who call one node in a round share its frames.
Follow Pushdown::close(u32 first_stack, u32 result) {
  closure_number_++;
  barrier_ = result;
  reached_root_ = false;
  woken_.clear(), calls_.clear(), entered_.clear();
  // `run` interns no stack node, so the span stays good.
  for (u32 id : top_frames(first_stack)) run(frame(id), result);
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
      call(first.node, first.guard, intern_stack(frame_set_));
    }
  }
  merge(entered_);
  Follow next{u32(followers_.size()), u32(followers_.size() + entered_.size()), reached_root_};
  followers_.insert(followers_.end(), entered_.begin(), entered_.end());
  return next;
}

size_t Pushdown::state_bytes(std::span<const Config> configs) {
  constexpr size_t kBytesEach = 4;  // For a frame or a configuration.
  const ValueSets& sets = frames_.seen().sets();
  for (u32 next = u32(stack_bytes_.size()); next < stack_count(); next++) {
    u64 own = 0, outer = 0;
    for (u32 id : top_frames(next)) {
      Frame at = frame(id);
      if (at.node == kNone) continue;
      own += kBytesEach + sets.written_bytes(at.seen);
      outer = std::max<u64>(outer, stack_bytes_[at.parent]);
    }
    stack_bytes_.push_back(saturate(own + outer));
  }
  size_t own = 0, outer = 0;
  for (const Config& config : configs) {
    own += kBytesEach + frames_.seen().length(config.text) + (items_ ? items_->written_bytes(config.scan) : 0);
    outer = std::max<size_t>(outer, stack_bytes_[config.stack]);
  }
  return own + outer;
}

size_t Pushdown::bytes() const {
  return frames_.bytes() + frame_table_.bytes() + stacks_.bytes() + bytes_of(follows_) + bytes_of(followers_) +
         bytes_of(follow_by_stack_) + follow_by_result_.bytes() + bytes_of(woken_in_) + bytes_of(stack_bytes_) +
         bytes_of(calls_) + bytes_of(round_) + bytes_of(entered_) + bytes_of(ready_) + bytes_of(frame_set_) +
         (items_ ? items_->bytes() + item_search_->bytes() : 0);
}

}  // namespace maskwire
