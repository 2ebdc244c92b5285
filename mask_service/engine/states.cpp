#include "mask_service/engine/states.h"

#include <utility>

#include "mask_service/engine/budget/token_budget.h"
#include "mask_service/engine/guide.h"
#include "mask_service/engine/parser/item_risks.h"
#include "mask_service/engine/parser/state_codec.h"
#include "mask_service/engine/partition.h"
#include "native/meter.h"

namespace maskwire {
namespace {

constexpr size_t kThreadWords = sizeof(Thread) / 4;

}  // namespace

States::States(Engine& engine, std::shared_ptr<const Program> program)
    : engine_(engine),
      program_(std::move(program)),
      pushdown_(*program_),
      bytes_decide_(!program_->counts_tokens() && !program_->compares_items()) {
  static std::atomic<u64> count{0};
  serial_ = ++count;
  info_.reserve(64);
  if (Summaries::suit(*program_)) summaries_ = std::make_unique<Summaries>(engine.indices(), pushdown_);
  intern(std::array{pushdown_.start()}, engine.vocabulary().drops_first_space());
}

States::~States() = default;

size_t States::bytes() const {
  return sizeof(States) + pushdown_.bytes() + table_.bytes() + bytes_of(info_) + transitions_.bytes() +
         bases_held_.bytes() + mask_bytes_ + (budget_ ? budget_->bytes() : 0) + bytes_of(threads_) + bytes_of(ready_) +
         bytes_of(words_) + bytes_of(risky_) + (summaries_ ? summaries_->bytes() : 0) + masks_by_yield_.bytes() +
         byte_steps_.bytes();
}

void States::load(u32 state, std::vector<Thread>& threads) const {
  threads.resize(table_[state].size() / kThreadWords);
  std::memcpy(static_cast<void*>(threads.data()), table_[state].data(), threads.size() * sizeof(Thread));
}

u32 States::intern(std::span<const Thread> threads, bool first) {
  if (threads.empty()) return kNone;
  words_.resize(threads.size() * kThreadWords + 1);
  std::memcpy(words_.data(), threads.data(), threads.size_bytes());
  words_.back() = first;
  u32 state = table_.intern(words_);
  if (state == info_.size()) info_.emplace_back();
  return state;
}

u32 States::step(u32 state, u32 token) {
  const Vocabulary& vocabulary = engine_.vocabulary();
  load(state, threads_);
  bool is_special = vocabulary.role(token) == Vocabulary::Role::kSpecial;
  if (!is_special && vocabulary.role(token) != Vocabulary::Role::kText) return kNone;
  pushdown_.read_token(threads_, token, vocabulary.text(token), vocabulary.text(token, is_first(state)), is_special);
  return intern(threads_, false);
}

u32 States::after_token(u32 state, u32 token) {
  if (const u32* known = transitions_.find(pair_key(state, token))) return *known;
  u32 next = within_limit(step(state, token));
  if (next != kNone) transitions_.set(pair_key(state, token), next);
  return next;
}

u32 States::after_text(u32 state, std::string_view text) {
  if (text.empty()) return state;
  load(state, threads_);
  pushdown_.read(threads_, text, false);
  return within_limit(intern(threads_, false));
}

bool States::is_complete(u32 state) {
  if (info_[state].complete == Info::kUnknown) {
    load(state, threads_);
    info_[state].complete = pushdown_.expand(threads_, ready_) ? Info::kYes : Info::kNo;
  }
  return info_[state].complete == Info::kYes;
}

// The state with the same mask in which the counts that no token can take to their bound have not begun.
u32 States::far_from_bounds(u32 state) {
  load(state, threads_);
  bool changed = false;
  for (Thread& thread : threads_) {
    if (!pushdown_.is_lexeme(thread)) continue;
    const LexemeNode& node = program_->lexeme(thread.node);
    if (thread.count <= node.length.min) continue;
    if (!node.lexeme->relax(pushdown_.window(thread), engine_.vocabulary().longest_token_bytes()).is_free()) continue;
    thread.count = node.length.min;
    changed = true;
  }
  return changed ? intern(threads_, is_first(state)) : state;
}

Mask States::build(u32 state, bool thorough) {
  load(state, threads_);
  Mask mask = MaskBuilder::of_this_thread().build(engine_.indices(), pushdown_, threads_, is_first(state), thorough);
  if (!program_->compares_items()) return mask;
  mask.seal();
  risky_ = risky_tokens(pushdown_, threads_, engine_.vocabulary().trie(is_first(state)));
  std::erase_if(risky_, [&](u32 token) {
    if (mask.has(token) && step(state, token) == kNone) mask.forbid(token);
    return !mask.has(token);
  });
  return mask;
}

bool States::summarise(u32 state) {
  load(state, threads_);
  auto outcome = summaries_ ? summaries_->outcome_of(threads_, is_first(state)) : std::nullopt;
  if (!outcome) return false;
  if (budget_) info_[state].headroom = TokenBudget::tokens_for(outcome->ceiling);
  if (info_[state].mask) return true;
  const u32* known = masks_by_yield_.find(outcome->yield);
  info_[state].mask = known ? &masks_[*known] : &keep(summaries_->mask_of(outcome->yield));
  if (!known) masks_by_yield_.set(outcome->yield, u32(masks_.size() - 1));
  return true;
}

void States::set_headroom(u32 state) {
  u32 most = budget_->ceiling(MaskBuilder::of_this_thread().parts()),
      cap = saturating_add(most, TokenBudget::kSpareTokens);
  // The ceiling does not know that an item must be new.
  for (u32 token : risky_) {
    if (most == kUnbounded) break;
    u32 needed = budget_->tokens_needed(step(state, token), cap);
    most = needed > cap ? kUnbounded : std::max(most, saturating_add(needed, 1));
  }
  info_[state].headroom = most;
}

void States::build_mask(u32 state) {
  u32 twin = far_from_bounds(state);
  if (!info_[twin].mask && !summarise(twin)) {
    Mask& built = keep(build(twin));
    info_[twin].mask = &built;
    if (budget_) set_headroom(twin);
  }
  info_[state].mask = info_[twin].mask;
}

Mask& States::keep(Mask mask) {
  spend(1);
  mask_bytes_ += mask.bytes() + 32;
  // The index cache may evict a base that lives on here.
  if (mask.base && !bases_held_.find(mask.base->serial())) {
    bases_held_.set(mask.base->serial(), 0);
    mask_bytes_ += mask.base->bytes();
  }
  return masks_.emplace_back(std::move(mask));
}

TokenBudget& States::budget() {
  if (budget_) return *budget_;
  budget_ = std::make_unique<TokenBudget>(*this, engine_.vocabulary());
  if (summaries_) {
    summaries_ = std::make_unique<Summaries>(engine_.indices(), pushdown_, budget_->ceilings());
    masks_by_yield_ = {};
  }
  return *budget_;
}

u32 States::headroom(u32 state) {
  if (info_[state].headroom) return info_[state].headroom;
  budget();
  mask(state);
  u32 twin = far_from_bounds(state);
  if (!info_[twin].headroom && !summarise(twin)) {
    build(twin);
    set_headroom(twin);
  }
  return info_[state].headroom = info_[twin].headroom;
}

Mask& States::mask_within(u32 state, u32 tokens_left) {
  if (tokens_left >= headroom(state)) return mask(state);
  return budget_->mask(state, tokens_left);
}

void States::require_fit(u32 state, u32 tokens_left) {
  if (tokens_left >= headroom(state)) return;
  u32 cap = saturating_add(tokens_left, TokenBudget::kSpareTokens), needed = budget().tokens_needed(state, cap);
  if (needed == kUnbounded) {
    throw Error(Error::Kind::kGuide, "max_tokens needs a guide that can end, and no ending of this one is known");
  }
  if (needed > tokens_left) {
    throw Error(Error::Kind::kGuide,
                "max_tokens is " + std::to_string(tokens_left) + ", but the shortest known output takes " +
                    (needed > cap ? "over " : "") + std::to_string(std::min(needed, cap)) + " tokens, EOS included",
                {.tokens_needed = needed > cap ? cap + 1 : needed});
  }
}

// Two allowed tokens that start differently.
bool States::mask_shows_a_choice(u32 state) const {
  if (!info_[state].mask || is_first(state) || info_[state].mask->added.empty()) return false;
  auto first_byte = [&](u32 token) { return engine_.vocabulary().text(token).substr(0, 1); };
  const std::vector<u32>& tokens = info_[state].mask->added;
  return first_byte(tokens.front()) != first_byte(tokens.back());
}

std::string States::forced_text(u32 state, u32* after) {
  constexpr size_t kMostBytes = 4096;
  std::string text;
  if (info_[state].forces_nothing || mask_shows_a_choice(state)) return text;
  load(state, threads_);
  while (text.size() < kMostBytes && !pushdown_.expand(threads_, ready_)) {
    if (std::ranges::any_of(ready_, [&](const Thread& thread) { return program_->token_leaf(thread.node); })) break;
    ByteSet candidates;
    for (const Thread& thread : ready_) candidates |= pushdown_.next_bytes(thread);
    // A state is never a dead end, so a lone candidate needs no trial.
    bool is_lone = candidates.size() == 1;
    int found = 0;
    char forced = 0;
    candidates.for_each([&](char byte) {
      if (found > 1) return;
      if (!is_lone) pushdown_.read(ready_ = threads_, {&byte, 1}, false);
      if (!ready_.empty()) found++, forced = byte;
    });
    if (found != 1) break;
    text.push_back(forced);
    pushdown_.read(threads_, {&forced, 1}, false);
  }
  info_[state].forces_nothing = text.empty();
  if (after && !text.empty() && bytes_decide_ && !is_first(state)) *after = intern(threads_, false);
  return text;
}

u32 States::longest_token(u32 state, std::string_view text) const {
  return engine_.vocabulary().trie(is_first(state)).longest_prefix(text);
}

Mask* States::loop_tokens(u32 state) {
  if (info_[state].loop) return info_[state].loop;
  load(state, threads_);
  const Thread& thread = threads_[0];
  if (threads_.size() > 1 || is_first(state) || !pushdown_.is_lexeme(thread) || thread.guard ||
      thread.scan != ScanId::kOutside)
    return nullptr;
  const LexemeNode& node = program_->lexeme(thread.node);
  // Otherwise a token might also leave the lexeme on its way.
  if (!node.lexeme->is_json() && thread.context != Pushdown::kRootContext) return nullptr;
  if (!pushdown_.window(thread).is_free() || node.token_limit != kUnbounded || !thread.position.is_between())
    return nullptr;
  u32 here = thread.position.state;
  if (!std::ranges::count(node.lexeme->automaton().lengths().graph().successors(here), here)) return nullptr;
  return info_[state].loop = &keep(engine_.indices().returning(*node.lexeme, thread.position)->inside);
}

bool States::captures_freely(u32 state) {
  if (summaries_) return false;
  build(state);
  return std::ranges::any_of(MaskBuilder::of_this_thread().parts(),
                             [&](const MaskBuilder::Part& part) { return part.base && part.thread.guard; });
}

std::optional<std::vector<Transition>> States::transitions(u32 state) {
  if (program_->compares_items() || captures_freely(state)) return std::nullopt;
  std::vector<Transition> found;
  FlatMap by_state;
  for (auto [token, next] : Partitioner(*this, state).partition({}, true).listed) {
    const u32* known = by_state.find(next);
    u32 number = known ? *known : by_state.set(next, u32(found.size()));
    if (!known) found.push_back({{}, next});
    found[number].tokens.push_back(token);
  }
  return found;
}

ByteSet States::next_bytes(u32 state) {
  load(state, threads_);
  pushdown_.expand(threads_, ready_);
  ByteSet bytes;
  for (const Thread& thread : ready_) bytes |= pushdown_.next_bytes(thread);
  return bytes;
}

u32 States::after_byte(u32 state, u8 byte) {
  if (const u32* known = byte_steps_.find(pair_key(state, byte))) return *known;
  load(state, threads_);
  pushdown_.read(threads_, {reinterpret_cast<const char*>(&byte), 1}, false);
  return byte_steps_.set(pair_key(state, byte), intern(threads_, false));
}

u32 States::step_by_bytes(u32 state, u32 token) {
  const Vocabulary& vocabulary = engine_.vocabulary();
  if (!bytes_decide_ || is_first(state) || vocabulary.role(token) != Vocabulary::Role::kText) return step(state, token);
  spend(vocabulary.text(token).size() / 2);
  for (u8 byte : vocabulary.text(token)) {
    if ((state = after_byte(state, byte)) == kNone) break;
  }
  return state;
}

void States::write(u32 state, std::string& out) {
  size_t before = out.size();
  load(state, threads_);
  out.push_back(is_first(state));
  write_threads(pushdown_, threads_, out);
  engine_.limits().check_state(out.size() - before);
}

size_t States::written_bytes(u32 state) {
  load(state, threads_);
  return pushdown_.state_bytes(threads_);
}

u32 States::within_limit(u32 state) {
  if (state != kNone) engine_.limits().check_state(written_bytes(state));
  return state;
}

u32 States::read(std::string_view bytes) {
  engine_.limits().check_state(bytes.size());
  spend(10);
  Reader reader(bytes, "state");
  bool first = reader.varint_below(1 + engine_.vocabulary().drops_first_space());
  return intern(read_threads(pushdown_, reader), first);
}

}  // namespace maskwire
