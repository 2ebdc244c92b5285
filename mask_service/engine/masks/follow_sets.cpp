#include "mask_service/engine/masks/follow_sets.h"

#include "native/meter.h"

namespace maskwire {
namespace {

void add_leaf(FollowSet& follow_set, IndexCache& indices, const Pushdown& pushdown, const Trie& trie,
              const Config& config) {
  spend(5);
  if (pushdown.is_lexeme(config)) {
    indices.add_to_follow_set(follow_set, trie, pushdown.lexeme(config), config.position);
  } else if (!pushdown.program().token_leaf(config.node)) {
    indices.add_to_follow_set(follow_set, trie, pushdown.next_bytes(config));
  }
}

// Any state that reads a character beyond ASCII counts as being in free text.
bool is_free_text(const BoundAutomaton& automaton, u32 state) { return automaton.lead_bytes(state).words[3]; }

// Notes what the lexeme reads on its way from its start to free text.
void add_way_to_free_text(FollowSet& follow_set, const BoundAutomaton& automaton) {
  std::vector<bool> is_reached(automaton.size());
  is_reached[0] = true;
  for (std::vector<u32> pending{0}; !pending.empty();) {
    u32 state = pending.back();
    pending.pop_back();
    follow_set.outside_free_text |= automaton.lead_bytes(state);
    automaton.for_each_slot_range(state, [&](u32 slot, CharRange characters) {
      spend(1);
      u32 target = automaton.target(state, slot);
      if (is_free_text(automaton, target)) {
        for (u32 character = characters.first; character <= characters.last; character++)
          follow_set.free_text_openers.add(u8(character));
      } else if (!is_reached[target]) {
        is_reached[target] = true, pending.push_back(target);
      }
    });
  }
}

// Returns false if some free text may begin without a character that opens it.
bool find_free_text(FollowSet& follow_set, const Program& program) {
  auto starts_free = [&](u32 node) {
    if (!program.is_live(node) || program.kind(node) != NodeKind::kLexeme) return false;
    const Lexeme& lexeme = *program.lexeme(node).lexeme;
    return !lexeme.is_json() && (lexeme.decodes_json() || is_free_text(lexeme.automaton(), 0));
  };
  ByteSet &outside = follow_set.outside_free_text = {}, &openers = follow_set.free_text_openers = {};
  for (u32 node = 0; node <= program.root(); node++) {
    if (!program.is_live(node) || program.token_leaf(node) || starts_free(node)) continue;
    std::span<const u32> children = program.children(node);
    for (size_t i = 0; i < children.size(); i++) {
      if (!starts_free(children[i])) continue;
      // As in `"#" [^\n]*`, a word before the lexeme may open it.
      if (program.kind(node) != NodeKind::kSequence || i == 0 || program.kind(children[i - 1]) != NodeKind::kWords)
        return false;
      for (std::string_view word : program.words(children[i - 1]).items) {
        if (word.empty() || u8(word.back()) >= 128) return false;
        openers.add(word.back());
      }
    }
    if (program.kind(node) == NodeKind::kWords || program.kind(node) == NodeKind::kObject) {
      for (std::string_view word : program.words(node).items) {
        spend(1 + word.size() / 4);
        for (size_t at = 0; at < word.size(); at++) {
          if (u8(word[at]) >= 128 && at == 0) return false;
          u8(word[at]) < 128 ? outside.add(word[at]) : openers.add(word[at - 1]);
        }
      }
    } else if (program.kind(node) == NodeKind::kLexeme) {
      const Lexeme& lexeme = *program.lexeme(node).lexeme;
      lexeme.is_json() ? openers.add('"') : add_way_to_free_text(follow_set, lexeme.automaton());
    }
  }
  return true;
}

}  // namespace

FollowSet follow_set_after(IndexCache& indices, Pushdown& pushdown, const Trie& trie, u32 stack, u32 result) {
  FollowSet follow_set;
  Follow follow = pushdown.follow(stack, result);
  for (u32 i = follow.begin; i < follow.end; i++) add_leaf(follow_set, indices, pushdown, trie, pushdown.follower(i));
  return follow_set;
}

FollowSet follow_set_of_program(IndexCache& indices, const Pushdown& pushdown, const Trie& trie) {
  const Program& program = pushdown.program();
  FollowSet follow_set;
  if (!indices.fast_paths().has(FastPath::kDoomedTokens) || !find_free_text(follow_set, program)) follow_set = {};
  for (u32 node = 0; node <= program.root(); node++) {
    if (program.is_live(node) && (program.kind(node) <= NodeKind::kWords || program.kind(node) == NodeKind::kObject))
      add_leaf(follow_set, indices, pushdown, trie, pushdown.enter(node, {}, 0));
  }
  return follow_set;
}

}  // namespace maskwire
