// The states of one guide that have been reached, with their masks and transitions.
//
// A state is a number that means something only in this table. Only one thread at a time may use the table, and the
// references that it returns last as long as it does.
#pragma once

#include <optional>

#include "mask_service/engine/masks/mask_builder.h"

namespace maskwire {

class TokenBudget;
class Engine;

// Allowed tokens that all lead to one state.
struct Transition {
  std::vector<u32> tokens;
  u32 next;
};

class States {
 public:
  States(Engine& engine, std::shared_ptr<const Program> program);
  ~States();

  Engine& engine() const { return engine_; }

  static u32 start() { return 0; }
  // The next state, or kNone if the token is not allowed. EOS leads to no state: see `may_end_with`.
  u32 after_token(u32 state, u32 token);
  // The same for text that was not sampled. Both raise kTooLarge past `max_state_bytes`.
  u32 after_text(u32 state, std::string_view text);
  bool is_complete(u32 state);
  // Any EOS token may end a complete text. In a structural tag, one may also spell the last of it, as `<|call|>` does.
  bool may_end_with(u32 state, u32 eos);

  // The allowed tokens, EOS included.
  Mask& mask(u32 state) {
    if (!info_[state].mask) build_mask(state);
    return *info_[state].mask;
  }

  // With at least this many tokens left, EOS included, `mask_within` is `mask`. It may fall as more is learned.
  u32 headroom(u32 state);
  // The tokens after which a completion is known to fit. It is the same object as `mask(state)` unless the budget
  // binds.
  Mask& mask_within(u32 state, u32 tokens_left);
  // Raises kGuide unless a completion is known to fit.
  void require_fit(u32 state, u32 tokens_left);
  // Whether a completion after the token is known to fit, by reading just that token. For audits.
  bool fits_after(u32 state, u32 token, u32 tokens_left);

  // The bytes with which every completion starts, or their first few thousand. If there are any, and it makes no
  // difference how tokens split them, `after` gets the state that they lead to.
  std::string forced_text(u32 state, u32* after = nullptr);
  // The longest ordinary token that starts `text` in this state, or kNone.
  u32 longest_token(u32 state, std::string_view text) const;
  // Some tokens that lead back to the state, or null.
  Mask* loop_tokens(u32 state);
  // Groups every allowed token but EOS by the state that it leads to. It takes about a millisecond in free text.
  // Nothing if the state remembers its text, as an item of a unique array does, so that each token leads to a state of
  // its own.
  std::optional<std::vector<Transition>> transitions(u32 state);

  // Appends bytes that mean the same on every replica with this program, vocabulary and format version. Raises
  // kTooLarge past the engine's `max_state_bytes`.
  void write(u32 state, std::string& out);
  // Raises kMalformed for bytes that no state writes.
  u32 read(std::string_view bytes);

  // About how many bytes `write` takes, without the cost of writing them.
  size_t written_bytes(u32 state);

  // A number that no other table in this process has or will have.
  u64 serial() const { return serial_; }
  size_t bytes() const;

 private:
  friend class Overhangs;
  friend class Partitioner;
  friend class TokenBudget;

  struct Info {
    Mask* mask = nullptr;
    Mask* loop = nullptr;
    u32 headroom = 0;  // 0 until it is known.
    enum : u8 { kUnknown, kYes, kNo } complete = kUnknown;
    bool forces_nothing = false;
  };

  // A state's words are its configurations and then this flag: the next token loses its leading space.
  bool is_first(u32 state) const { return table_[state].back(); }
  bool uses(FastPath path) const;
  // Returns `configs_`, filled with the state's configurations.
  std::vector<Config>& load(u32 state);
  u32 intern(std::span<const Config> configs, bool first);
  u32 step(u32 state, u32 token);
  u32 same_mask_state(u32 state);
  void build_mask(u32 state);
  void analyse(u32 state);
  MaskLayout layout_of(u32 state, bool is_exhaustive);
  // See ItemSearch::risky_tokens. There are none unless the program compares items.
  std::vector<u32> risky_tokens(u32 state);
  // A superset of the bytes that can come next.
  ByteSet next_bytes(u32 state);
  u32 after_byte(u32 state, u8 byte);
  // As `step`. It is quicker for many tokens that pass through the same states.
  u32 step_by_bytes(u32 state, u32 token);
  bool captures_freely(u32 state);
  TokenBudget& budget();

  u32 within_limit(u32 state);
  bool mask_shows_a_choice(u32 state) const;

  Engine& engine_;
  u64 serial_;
  std::shared_ptr<const Program> program_;
  Pushdown pushdown_;
  Interner<u32> table_;
  std::vector<Info> info_;
  FlatMap transitions_;
  FlatMap byte_steps_;
  MaskBuilder masks_;
  std::unique_ptr<TokenBudget> budget_;
  const bool bytes_decide_;   // Where tokens end makes no difference, and no byte needs a search.
  u32 long_value_bytes_ = 0;  // See `same_mask_state`. 0 until it is known.

  // Scratch space.
  std::vector<Config> configs_;
  std::vector<Config> ready_;
  std::vector<u32> words_;
};

}  // namespace maskwire
