#include "mask_service/engine/states.h"

#include <utility>

#include "mask_service/engine/budget/token_budget.h"
#include "mask_service/engine/guide.h"
#include "mask_service/engine/parser/item_search.h"
#include "mask_service/engine/parser/state_codec.h"
#include "mask_service/engine/partition.h"
#include "native/meter.h"

namespace maskwire {
namespace {

constexpr size_t kConfigWords = sizeof(Config) / 4;

}  // namespace

States::States(Engine& engine, std::shared_ptr<const Program> program)
    : engine_(engine),
      program_(std::move(program)),
      pushdown_(*program_, engine.indices().fast_paths()),
      masks_(engine.indices(), pushdown_),
      bytes_decide_(!program_->counts_tokens() && !program_->compares_items()) {
  static std::atomic<u64> count{0};
  serial_ = ++count;
  info_.reserve(64);

  intern(std::array{pushdown_.start()}, engine.vocabulary().drops_first_space());
}

States::~States() = default;

size_t States::bytes() const {
  return sizeof(States) + pushdown_.bytes() + table_.bytes() + bytes_of(info_) + transitions_.bytes() +
         byte_steps_.bytes() + masks_.bytes() + (budget_ ? budget_->bytes() : 0) + bytes_of(configs_) +
         bytes_of(ready_) + bytes_of(words_);
}

bool States::uses(FastPath path) const { return engine_.indices().fast_paths().has(path); }

std::vector<Config>& States::load(u32 state) {
  configs_.resize(table_[state].size() / kConfigWords);
  std::memcpy(static_cast<void*>(configs_.data()), table_[state].data(), configs_.size() * sizeof(Config));
  return configs_;
}

u32 States::intern(std::span<const Config> configs, bool first) {
  if (configs.empty()) return kNone;
  spend(20 + 2 * configs.size());
  words_.resize(configs.size() * kConfigWords + 1);
  std::memcpy(words_.data(), configs.data(), configs.size_bytes());
  words_.back() = first;
  u32 state = table_.intern(words_);
  if (state == info_.size()) info_.emplace_back();
  return state;
}

u32 States::step(u32 state, u32 token) {
  const Vocabulary& vocabulary = engine_.vocabulary();
  load(state);
  bool is_special = vocabulary.role(token) == Vocabulary::Role::kSpecial;
  if (!is_special && vocabulary.role(token) != Vocabulary::Role::kText) return kNone;
  pushdown_.read_token(configs_, token, vocabulary.text(token), vocabulary.text(token, is_first(state)), is_special);
  return intern(configs_, false);
}

u32 States::after_token(u32 state, u32 token) {
  if (const u32* known = transitions_.find(pair_key(state, token))) return *known;
  u32 next = within_limit(step(state, token));
  if (next != kNone) transitions_.set(pair_key(state, token), next);
  return next;
}

u32 States::after_text(u32 state, std::string_view text) {
  if (text.empty()) return state;
  load(state);
  pushdown_.read(configs_, text, false);
  return within_limit(intern(configs_, false));
}

bool States::is_complete(u32 state) {
  if (info_[state].complete == Info::kUnknown) {
    load(state);
    info_[state].complete = pushdown_.expand(configs_, ready_) ? Info::kYes : Info::kNo;
  }
  return info_[state].complete == Info::kYes;
}

bool States::may_end_with(u32 state, u32 eos) {
  std::string_view text = engine_.vocabulary().text(eos);
  if (is_complete(state)) return true;
  if (!program_->takes_eos() || text.empty()) return false;
  pushdown_.read_special(load(state), text, true);
  return pushdown_.expand(configs_, ready_);
}

// A simpler state with the same mask, so that the steps through a long string share one.
//
// A count that no token can take to its bound is reset. So is the text of a value that must be unique, once it is new
// and long: no later value can equal it within one token, and excluding it takes no start of a value away, since it
// passes through a loop of whichever leaf would spell it again.
u32 States::same_mask_state(u32 state) {
  if (!uses(FastPath::kSharedMasks)) return state;
  u32 reach = engine_.vocabulary().longest_token_bytes();
  SeenValues& seen = pushdown_.frames().seen();
  auto long_value_bytes = [&] {
    if (!long_value_bytes_)
      long_value_bytes_ = saturate((u64(reach) + program_->longest_loopless_value()) * kMaxCharacterBytes);
    return long_value_bytes_;
  };
  bool changed = false;
  for (Config& config : load(state)) {
    if (!pushdown_.is_lexeme(config)) continue;
    Config before = config;
    const LexemeNode& node = program_->lexeme(config.node);
    if (config.count > node.length.min && node.lexeme->relax(pushdown_.window(config), reach).is_free())
      config.count = node.length.min;
    u32 length = seen.length(config.text);
    if (length > reach && length >= long_value_bytes() && pushdown_.cursor(config).has_diverged())
      config.text = seen.placeholder();
    if (config.scan != ScanId::kOutside)
      config.scan = pushdown_.items().without_long_string(config.scan, long_value_bytes());
    changed |= config.place() != before.place();
  }
  return changed ? intern(configs_, is_first(state)) : state;
}

std::vector<u32> States::risky_tokens(u32 state) {
  if (!program_->compares_items()) return {};
  return pushdown_.item_search().risky_tokens(load(state), engine_.vocabulary().trie(is_first(state)));
}

MaskLayout States::layout_of(u32 state, bool is_exhaustive) {
  MaskLayout layout{is_exhaustive};
  masks_.lay_out(load(state), is_first(state), layout);
  return layout;
}

// Finds the state's mask, if it has none yet, and its headroom, if a budget is in use.
void States::analyse(u32 state) {
  MaskLayout layout;
  Mask* mask = info_[state].mask;
  mask ? void(layout = layout_of(state, false))
       : void(mask = &masks_.build(load(state), is_first(state), budget_ ? &layout : nullptr));
  std::vector<u32> risky = risky_tokens(state), repeating;
  if (!risky.empty()) mask->seal();
  std::erase_if(risky, [&](u32 token) {
    if (!mask->has(token)) return true;
    return step(state, token) == kNone && (repeating.push_back(token), true);
  });
  if (!repeating.empty()) mask = &masks_.keep(mask->without(repeating));
  if (program_->takes_eos() && !info_[state].mask && !is_complete(state)) {
    std::vector<u32> last;
    std::ranges::copy_if(engine_.vocabulary().eos_ids(), std::back_inserter(last),
                         [&](u32 eos) { return may_end_with(state, eos); });
    if (!last.empty()) mask = &masks_.keep(mask->with(last));
  }
  info_[state].mask = mask;
  if (!budget_) return;
  u32 headroom = budget_->headroom(state, layout, risky);
  info_[state].headroom = headroom;
}

void States::build_mask(u32 state) {
  u32 simple = same_mask_state(state);
  if (!info_[simple].mask) analyse(simple);
  info_[state].mask = info_[simple].mask;
}

TokenBudget& States::budget() {
  if (!budget_) budget_ = std::make_unique<TokenBudget>(*this);
  return *budget_;
}

u32 States::headroom(u32 state) {
  if (info_[state].headroom) return info_[state].headroom;
  budget();
  u32 simple = same_mask_state(state);
  if (!info_[simple].headroom) analyse(simple);
  info_[state].mask = info_[simple].mask;
  return info_[state].headroom = info_[simple].headroom;
}

Mask& States::mask_within(u32 state, u32 tokens_left) {
  if (tokens_left >= headroom(state)) return mask(state);
  return budget_->mask(state, tokens_left);
}

bool States::fits_after(u32 state, u32 token, u32 tokens_left) {
  u32 next = step(state, token);
  return next != kNone && (tokens_left == kUnbounded || budget().tokens_needed(next, tokens_left) < tokens_left);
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

// Whether the mask, if it is built, plainly holds two tokens that start differently.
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
  load(state);
  while (text.size() < kMostBytes && !pushdown_.expand(configs_, ready_)) {
    if (std::ranges::any_of(ready_, [&](const Config& config) { return program_->token_leaf(config.node); })) break;
    ByteSet candidates;
    for (const Config& config : ready_) candidates |= pushdown_.next_bytes(config);
    // A state is never a dead end, so a lone candidate needs no trial.
    bool is_lone = candidates.size() == 1;
    int found = 0;
    char forced = 0;
    candidates.for_each([&](char byte) {
      if (found > 1) return;
      if (!is_lone) pushdown_.read(ready_ = configs_, {&byte, 1}, false);
      if (!ready_.empty()) found++, forced = byte;
    });
    if (found != 1) break;
    text.push_back(forced);
    pushdown_.read(configs_, {&forced, 1}, false);
  }
  info_[state].forces_nothing = text.empty();
  if (after && !text.empty() && bytes_decide_ && !is_first(state)) *after = intern(configs_, false);
  return text;
}

u32 States::longest_token(u32 state, std::string_view text) const {
  return engine_.vocabulary().trie(is_first(state)).longest_prefix(text);
}

Mask* States::loop_tokens(u32 state) {
  if (info_[state].loop) return info_[state].loop;
  load(state);
  const Config& config = configs_[0];
  if (configs_.size() > 1 || is_first(state) || !pushdown_.is_lexeme(config) || config.guard ||
      config.scan != ScanId::kOutside)
    return nullptr;
  const LexemeNode& node = program_->lexeme(config.node);
  // Otherwise a token might also leave the lexeme on its way.
  if (!node.lexeme->is_json() && config.stack != Pushdown::kRootStack) return nullptr;
  if (!pushdown_.window(config).is_free() || node.token_limit != kUnbounded || !config.position.is_between())
    return nullptr;
  u32 here = config.position.state;
  if (!std::ranges::count(node.lexeme->automaton().lengths().graph().successors(here), here)) return nullptr;
  return info_[state].loop = &masks_.keep(engine_.indices().returning(*node.lexeme, config.position)->inside);
}

bool States::captures_freely(u32 state) {
  auto remembers_text = [](const MaskLayout::Part& part) { return part.base && part.config.guard; };
  return std::ranges::any_of(layout_of(state, false).parts, remembers_text);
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
  load(state);
  pushdown_.expand(configs_, ready_);
  ByteSet bytes;
  for (const Config& config : ready_) bytes |= pushdown_.next_bytes(config);
  return bytes;
}

u32 States::after_byte(u32 state, u8 byte) {
  if (const u32* known = byte_steps_.find(pair_key(state, byte))) return *known;
  load(state);
  pushdown_.read(configs_, {reinterpret_cast<const char*>(&byte), 1}, false);
  return byte_steps_.set(pair_key(state, byte), intern(configs_, false));
}

u32 States::step_by_bytes(u32 state, u32 token) {
  const Vocabulary& vocabulary = engine_.vocabulary();
  if (!bytes_decide_ || is_first(state) || vocabulary.role(token) != Vocabulary::Role::kText) return step(state, token);
  spend(3 * vocabulary.text(token).size());
  for (u8 byte : vocabulary.text(token)) {
    if ((state = after_byte(state, byte)) == kNone) break;
  }
  return state;
}

void States::write(u32 state, std::string& out) {
  size_t before = out.size();
  load(state);
  out.push_back(is_first(state));
  write_configs(pushdown_, configs_, out);
  engine_.limits().check_state(out.size() - before);
}

size_t States::written_bytes(u32 state) {
  load(state);
  return pushdown_.state_bytes(configs_);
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
  return intern(read_configs(pushdown_, reader), first);
}

}  // namespace maskwire
