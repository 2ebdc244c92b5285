#include "mask_service/engine/reading/marked_program.h"

#include <unordered_map>

namespace maskwire {
namespace {

// A vocabulary only trims texts away, so a text that the masks allowed has the same readings under every character.
Program::LexemeSource lexemes_of_every_character() {
  return [known = std::unordered_map<std::string_view, std::shared_ptr<const Lexeme>>()](std::string_view key) mutable {
    auto& lexeme = known[key];
    if (!lexeme) lexeme = std::make_shared<const Lexeme>(key, Alphabet::everything(), known.size());
    return lexeme;
  };
}

}  // namespace

MarkedProgram::MarkedProgram(std::string encoded, std::span<const u32> marked, std::span<const u32> lazy)
    : program_(std::move(encoded), Alphabet::everything(), lexemes_of_every_character(), true),
      flags_(program_.size()) {
  flag(marked, kMarked);
  flag(lazy, kLazy);
  for (u32 node = 0; node < program_.size(); node++) {
    for (const u32& child : program_.children(node)) {
      // A choice is no frame, so a recursion through one is caught at its options.
      if (child < node) continue;
      for (u32 option : program_.alternatives(child)) flags_[option] |= kReentrant;
    }
  }
}

void MarkedProgram::flag(std::span<const u32> nodes, Flag flag) {
  for (u32 node : nodes) {
    check(node <= program_.root() && program_.kind(node) == NodeKind::kSequence, "mark");
    flags_[node] |= flag;
  }
}

}  // namespace maskwire
