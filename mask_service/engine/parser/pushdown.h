// Reads bytes through a program, following all its alternatives at once.
//
// Under `T = anyOf [{"a": T}, {"a": T, "b": 1}]`, n levels of `{"a":` leave 2^n possible stacks. So this is a
// graph-structured stack, as in GLR and GLL parsers. A configuration is a place in one leaf together with a stack node:
// the set of all frames that wait for that leaf. Each frame has a stack node below it in turn. Frames and stack nodes
// are interned, so a state is a few words however deep it is. In Earley's terms, a frame is an item whose origin set
// is named by its content.
#pragma once

#include <tuple>

#include "mask_service/engine/fast_paths.h"
#include "mask_service/engine/parser/frames.h"
#include "mask_service/engine/parser/item_scanner.h"

namespace maskwire {

class ItemSearch;

// A configuration of the parser. Its leaf is a lexeme, a words node, or the keys of an object's members.
struct Config {
  u32 node;
  Position position;  // For words: the begin and end of a WordRange.
  u32 count = 0;      // A lexeme's clamped characters, or its tokens if it has a token limit. For words: the depth.
  Guard guard;
  TextId text = TextId::kEmpty;
  u32 stack = 0;
  ScanId scan = ScanId::kOutside;

  WordRange range() const { return {position.state, position.phase, count}; }
  void set_range(WordRange range) { position = {range.begin, range.end}, count = range.depth; }
  auto place() const { return std::tie(node, position.state, position.phase, count, guard, text, scan); }
};

// What may come once a leaf ends: the closure of its stack node.
struct Follow {
  u32 begin = 0;  // Configurations that can read a byte, for `Pushdown::follower`.
  u32 end = 0;
  bool can_end = false;  // The text is complete.
};

// The result of a leaf that ends an item which equals an earlier one. A junction takes it for no barrier.
constexpr u32 kRepeatedItem = kNone - 1;

// Raises kTooLarge for so many alternatives at once that the guide must be wildly ambiguous.
void limit_alternatives(size_t count);

class Pushdown {
 public:
  // The frame that waits for the whole guide, and the stack node of just that frame.
  static constexpr u32 kRootFrame = 0, kRootStack = 0;

  explicit Pushdown(const Program& program, FastPaths fast_paths = {});
  ~Pushdown();

  const Program& program() const { return program_; }
  Frames& frames() { return frames_; }
  // These two exist only if the program compares items.
  ItemScanner& items() { return *items_; }
  ItemSearch& item_search() { return *item_search_; }
  bool compares_items(const Frame& frame) const;
  bool is_in_compared_array(u32 stack);

  // The one configuration before any text.
  Config start();
  Config enter(u32 leaf, Guard guard, u32 stack) const;

  bool is_lexeme(const Config& config) const { return program_.kind(config.node) == NodeKind::kLexeme; }
  const Lexeme& lexeme(const Config& config) const { return *program_.lexeme(config.node).lexeme; }
  bool is_json_string(const Config& config) const { return is_lexeme(config) && lexeme(config).is_json(); }
  bool is_literal(const Config& config) const { return is_lexeme(config) && program_.lexeme(config.node).is_literal; }
  bool takes_special(const Config& config) const {
    return is_lexeme(config) && program_.lexeme(config.node).takes_special;
  }
  // The bounds on a lexeme's `count`, which is of characters or of tokens.
  Window count_bounds(const Config& config) const;
  // How many more characters a lexeme takes.
  Window window(const Config& config) const;
  ExclusionCursor cursor(const Config& config) const {
    return frames_.seen().cursor(config.guard, *program_.lexeme(config.node).lexeme, config.text);
  }
  // Whether a configuration in a list of words may still become one of those from `begin` up to `end`.
  bool allows(const Config& config, u32 begin, u32 end) const {
    return !config.guard || frames_.allows(config.guard.key_options(), begin, end);
  }
  bool can_continue(const Config& config) const;
  // Returns a superset of the bytes that the configuration itself can read.
  ByteSet next_bytes(const Config& config) const;
  // Whether the leaf may end here. If so, `result` is what its frames are told: a member, a value, a barrier or kNone.
  bool ends(const Config& config, u32& result);
  u32 result_of_word(const Config& config, u32 word) const {
    return config.guard ? program_.object(config.node).keys.member_of_spelling[word] : program_.barrier(config.node);
  }

  u32 follow_number(u32 stack, u32 result);
  Follow follow_at(u32 number) const { return follows_[number]; }
  Follow follow(u32 stack, u32 result) { return follow_at(follow_number(stack, result)); }
  Config follower(u32 index) const { return followers_[index]; }

  // Sets `ready` to every configuration that can read the next byte, and says whether the text is complete.
  bool expand(std::span<const Config> configs, std::vector<Config>& ready);

  // Moves one configuration past a byte of its own leaf, if it can read it.
  bool step(Config& config, u8 byte);
  // Ends a token, or other text, and says whether the configuration's leaf can still end.
  bool settle(Config& config, bool is_token);
  // Moves `configs` past the bytes and keeps those that can still end. `is_token` counts towards token limits.
  void read(std::vector<Config>& configs, std::string_view bytes, bool is_token);
  // The same for a special token, which must lie inside one lexeme that takes such tokens.
  void read_special(std::vector<Config>& configs, std::string_view bytes, bool is_eos = false);

  // Moves the configuration past a whole token, if it stands before a token leaf that holds it.
  bool step_token(Config& config, u32 token, std::string_view text) const;
  // `read` or `read_special`, for a token that a token leaf may read as well. `text` is the whole token, and `bytes`
  // is that without any dropped space.
  void read_token(std::vector<Config>& configs, u32 token, std::string_view text, std::string_view bytes,
                  bool is_special);

  // Sorts the configurations, and merges those that differ only in their stack node.
  void merge(std::vector<Config>& configs);

  Frame frame(u32 id) const { return frame_table_.value<Frame>(id); }
  u32 intern_frame(const Frame& frame) { return frame_table_.intern_value(frame); }
  // Valid until the next stack node is interned. A stack node's number is higher than those of its frames' parents.
  std::span<const u32> top_frames(u32 id) const { return stacks_[id]; }
  u32 stack_count() const { return stacks_.size(); }
  // The stack node with these frames on top. It sorts `frames` and drops those that others subsume.
  u32 intern_stack(std::vector<u32>& frames);

  // About how many bytes the state takes to write. It is incremental, so a step pays only for what it added.
  size_t state_bytes(std::span<const Config> configs);

  size_t bytes() const;

 private:
  struct Call {
    u32 node;
    Guard guard;
    u32 frame;
    auto operator<=>(const Call&) const = default;
  };

  bool step_in_lexeme(Config& config, u8 byte);
  void drop_subsumed_configs(std::vector<Config>& configs) const;
  void drop_subsumed_frames(std::vector<u32>& frames) const;

  Follow close(u32 stack, u32 result);
  void wake(u32 frame);
  void run(const Frame& frame, u32 result);
  void call(u32 node, Guard guard, u32 stack);

  const Program& program_;
  Frames frames_;
  std::unique_ptr<ItemScanner> items_;
  std::unique_ptr<ItemSearch> item_search_;
  std::vector<bool> in_compared_array_;  // By stack node.
  Interner<u32> frame_table_;
  Interner<u32> stacks_;
  std::vector<Follow> follows_;
  std::vector<Config> followers_;
  std::vector<u32> follow_by_stack_;  // For the result kNone.
  FlatMap follow_by_result_;
  std::vector<u32> stack_bytes_;  // By stack node: its own, plus the most of any node below it.

  // Scratch space of `close`.
  u32 closure_number_ = 0;
  u32 barrier_ = kNone;  // No byte is read inside a closure, so its first result stays in force.
  bool reached_root_ = false;
  std::vector<u32> woken_in_;  // By frame: the last closure that resumed it.
  std::vector<u32> woken_;
  std::vector<Move> moves_;
  std::vector<Call> calls_;
  std::vector<Call> round_;
  std::vector<Config> entered_;
  // Scratch space of the others.
  std::vector<u32> frame_set_;
  std::vector<Config> ready_;
  std::vector<std::pair<u32, ScanId>> expanded_;
};

}  // namespace maskwire
