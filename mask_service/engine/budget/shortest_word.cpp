#include "mask_service/engine/budget/shortest_word.h"

#include <cstdio>

namespace maskwire {
namespace {

// An escaped surrogate pair.
constexpr u32 kMaxCharacterBytes = 12;
// Excluded values are followed this far; past it, no completion is known.
constexpr u32 kMaxDetour = 1024;

// Characters that take one byte and tokenise well come first.
constexpr CharRange kPreferred[] = {{'a', 'z'},  {'0', '9'}, {'A', 'Z'},         {'#', '['},
                                    {']', 0x7F}, {' ', '!'}, {0, kLastCodePoint}};

u32 rank_of(u32 character) {
  return u32(std::ranges::find_if(kPreferred, [&](CharRange range) { return range.has(character); }) - kPreferred);
}

struct WordPlace {
  u32 state;
  Window window;
  WordRange excluded;
};

// The next character of an ending.
struct Pick {
  u32 length = kUnbounded;  // Of the ending, in characters.
  u32 character = kNone;    // kNone if it is empty.
  WordPlace next{};
};

class Search {
 public:
  Search(const Lexeme& lexeme, const Exclusion* exclusion) : automaton_(lexeme.automaton()), exclusion_(exclusion) {}

  Pick pick(WordPlace place, u32 depth = 0) const {
    bool is_excluded = !place.excluded.empty() && exclusion_->values.ends_at(place.excluded);
    if (automaton_.accepts(place.state) && place.window.min == 0 && !is_excluded) return {0};
    Pick best;
    if (place.window.max == 0 || depth > kMaxDetour) return best;
    place.window = place.window.after(1);
    automaton_.any_edge(place.state, {0, kLastCodePoint}, [&](u32 target, CharRange characters) {
      consider({target, place.window, place.excluded}, characters, depth, best);
      return false;
    });
    return best;
  }

  // Improves `best` with the characters, all of which lead to `next` but for its `excluded`.
  void consider(WordPlace next, CharRange characters, u32 depth, Pick& best) const {
    u32 least = saturating_add(automaton_.lengths().least(next.state, next.window), 1);
    if (least == kUnbounded) return;
    for (u32 rank = 0; rank < std::size(kPreferred); rank++) {
      u32 last = std::min(characters.last, kPreferred[rank].last);
      for (u32 character = std::max(characters.first, kPreferred[rank].first); character <= last; character++) {
        if (rank_of(character) != rank) continue;
        if (!beats(least, character, best)) return;
        WordPlace after{next.state, next.window, step(next.excluded, character)};
        u32 length = after.excluded.empty() ? least : saturating_add(pick(after, depth + 1).length, 1);
        if (length != kUnbounded && beats(length, character, best)) best = {length, character, after};
      }
    }
  }

 private:
  static bool beats(u32 length, u32 character, const Pick& best) {
    if (length != best.length) return length < best.length;
    return std::pair(rank_of(character), character) < std::pair(rank_of(best.character), best.character);
  }

  WordRange step(WordRange range, u32 character) const {
    if (range.empty()) return range;
    std::string spelled;
    append_utf8(spelled, character);
    return exclusion_->values.step(range, spelled);
  }

  const BoundAutomaton& automaton_;
  const Exclusion* exclusion_;
};

void append_escaped(std::string& out, u32 character) {
  if (size_t at = std::string_view("\"\\\b\f\n\r\t").find(char(character));
      character < 128 && at != std::string_view::npos) {
    out += {'\\', "\"\\bfnrt"[at]};
  } else if (character > 0xFFFF) {
    append_escaped(out, 0xD800 + ((character - 0x10000) >> 10));
    append_escaped(out, 0xDC00 + (character & 0x3FF));
  } else {
    char escape[7];
    std::snprintf(escape, sizeof escape, "\\u%04x", character);
    out += escape;
  }
}

// Appends the bytes that make `character` of what is pending, if any do.
bool append_rest(std::string& out, Decoder decoder, bool json, u32 character) {
  // A short escape comes before "u".
  for (u8 byte : std::string_view("\"\\/bfnrt")) {
    if (Decoder trial = decoder; trial.feed(byte, json) == character) return out.push_back(char(byte)), true;
  }
  for (u8 byte = 0xBF; byte >= '0'; byte--) {
    Decoder trial = decoder;
    u32 result = trial.feed(byte, json);
    if (result == character) return out.push_back(char(byte)), true;
    if (result != Decoder::kPending || !trial.any_pending([&](CharRange range) { return range.has(character); }))
      continue;
    out.push_back(char(byte));
    return append_rest(out, trial, json, character);
  }
  return false;
}

}  // namespace

std::optional<std::string> shortest_word(const Lexeme& lexeme, const Alphabet& alphabet, Position at, Window window,
                                         const Exclusion* exclusion, ExclusionCursor cursor) {
  std::string word;
  if (at.phase == Position::kAfterQuote) return word;
  Search search(lexeme, exclusion);
  WordPlace place{at.state, window, cursor.range};
  if (at.phase == Position::kBeforeQuote) {
    word = '"';
  } else if (at.is_tail() && cursor.has_diverged()) {
    Decoder tail(at.phase);
    word.assign(tail.left(), tail.kind() == Position::kHexTail ? '0' : '\x80');
  } else if (!at.is_between()) {
    Decoder decoder = at.is_tail() ? cursor.decoder : Decoder(at.phase);
    Pick best;
    auto consider = [&](u32 target, CharRange characters) {
      search.consider({target, window, cursor.range}, characters, 0, best);
      return false;
    };
    if (decoder.is_between()) return std::nullopt;
    lexeme.any_pending(decoder, [&](CharRange range) {
      return at.is_tail() ? consider(at.state, range) : lexeme.automaton().any_edge(at.state, range, consider);
    });
    if (best.length == kUnbounded || !append_rest(word, decoder, lexeme.is_json(), best.character)) return std::nullopt;
    place = best.next;
  }
  for (Pick pick; (pick = search.pick(place)).length > 0; place = pick.next) {
    if (pick.length > kMaxCompletionBytes) return std::nullopt;
    u32 character = pick.character;
    bool is_escaped = character < 0x20 || character == '"' || character == '\\' || !alphabet.has(character);
    lexeme.is_json() && is_escaped ? append_escaped(word, character) : append_utf8(word, character);
  }
  if (lexeme.is_json()) word.push_back('"');
  return word;
}

u32 longest_shortest_word(const Lexeme& lexeme, Window window, const Words* excluded) {
  const BoundAutomaton& automaton = lexeme.automaton();
  u64 characters = window.min ? u64(window.min) + automaton.size() : automaton.lengths().farthest();
  u64 bytes = characters * (lexeme.is_plain() ? 1 : kMaxCharacterBytes) + kMaxCharacterBytes + 2;
  if (!excluded) return saturate(bytes);
  // One character leaves all the excluded values if there are enough to choose from. Otherwise one may be run to its
  // end.
  size_t detour = 0;
  if (automaton.size() > 1 || automaton.count_words(0, {1, 1}, kLastCodePoint) <= excluded->items.size()) {
    for (std::string_view value : excluded->items) detour = std::max(detour, value.size());
  }
  return saturate(bytes + (detour + 1) * kMaxCharacterBytes);
}

}  // namespace maskwire
