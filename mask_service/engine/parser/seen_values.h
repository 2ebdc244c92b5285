// What one table of states knows of unique items and unnamed keys: the sets so far, and the current text.
#pragma once

#include <deque>
#include <optional>
#include <string>

#include "mask_service/engine/lexemes/exclusion.h"
#include "mask_service/engine/parser/guard.h"
#include "mask_service/engine/parser/program.h"
#include "native/flat_map.h"

namespace maskwire {

// What a guarded lexeme has read, without quotes. Texts are interned a byte at a time.
enum class TextId : u32 { kEmpty };

class SeenValues {
 public:
  explicit SeenValues(const Program& program) : program_(program) {}

  ValueSets& sets() { return sets_; }
  const ValueSets& sets() const { return sets_; }

  // The guard for the next value of an object or a repeat that has seen these values.
  ExclusionId exclusion_for(u32 node, SetId seen);
  const Exclusion& exclusion(Guard guard) const { return exclusions_[u32(guard.exclusion())]; }

  TextId append(Guard guard, const Lexeme& lexeme, TextId text, std::string_view bytes);
  // A short text that no lexeme spells, and that runs along no excluded value.
  TextId placeholder();
  std::string spell(TextId text) const;
  u32 length(TextId text) const { return text == TextId::kEmpty ? 0 : at(text).length; }
  ExclusionCursor cursor(Guard guard, const Lexeme& lexeme, TextId text) const {
    return text == TextId::kEmpty ? exclusion(guard).start(lexeme) : at(text).cursor;
  }

  // What a guarded lexeme tells its frames as it ends, and the set with that value. Any other result adds nothing.
  static u32 result_of(TextId text, const Lexeme& lexeme) { return u32(text) << 1 | lexeme.is_json(); }
  SetId with_result(SetId seen, u32 result);

  // Memoises Exclusion::leaves_room for the lexeme of the node `leaf`.
  bool leaves_room(Guard guard, u32 leaf, Position position, Window window, ExclusionCursor cursor);

  size_t bytes() const;

 private:
  struct Text {
    TextId previous;
    u32 length;
    char byte;
    ExclusionCursor cursor;
  };

  const Text& at(TextId text) const { return texts_[u32(text) - 1]; }

  const Program& program_;
  ValueSets sets_;
  std::deque<Exclusion> exclusions_;
  FlatMap exclusion_numbers_;
  std::vector<Text> texts_;
  FlatMap text_numbers_;
  TextId placeholder_ = TextId::kEmpty;
  Interner<u32> places_;
  std::vector<std::optional<bool>> has_room_;  // By place.
};

}  // namespace maskwire
