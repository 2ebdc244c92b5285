#include "mask_service/engine/budget/shortest_word.h"

#include "native/meter.h"

namespace maskwire {
namespace {

// An escaped surrogate pair.
constexpr u32 kMaxCharacterBytes = 12;
// Excluded values are followed this far; past it, no completion is known.
constexpr u32 kMaxDetour = 1024;

// Characters that take one byte and tokenise well come first.
constexpr CharRange kPreferred[] = {{'a', 'z'},  {'0', '9'}, {'A', 'Z'},     {'#', '['},
                                    {']', 0x7F}, {' ', '!'}, {0xA1, 0xD7FF}, {0, kLastCodePoint}};

u32 rank_of(u32 character) {
  return u32(std::ranges::find_if(kPreferred, [&](CharRange range) { return range.has(character); }) - kPreferred);
}

std::pair<u32, u32> order_of(u32 character) { return {rank_of(character), character}; }

// The preferred character of a range.
u32 best_of(CharRange characters) {
  auto meets = [&](CharRange range) { return range.first <= characters.last && characters.first <= range.last; };
  return std::max(characters.first, std::ranges::find_if(kPreferred, meets)->first);
}

u32 widest_character(const Lexeme& lexeme) {
  return !lexeme.decodes_json() && lexeme.automaton().is_ascii() ? 1 : kMaxCharacterBytes;
}

void append_hex(std::string& out, u32 character) {
  if (character > 0xFFFF) {
    append_hex(out, 0xD800 + ((character - 0x10000) >> 10));
    return append_hex(out, 0xDC00 + (character & 0x3FF));
  }
  out += "\\u";
  for (int shift = 12; shift >= 0; shift -= 4) out.push_back("0123456789abcdef"[character >> shift & 15]);
}

void append_escaped(std::string& out, u32 character) {
  size_t at = std::string_view("\"\\\b\f\n\r\t").find(char(character));
  if (character >= 128 || at == std::string_view::npos) return append_hex(out, character);
  out += {'\\', "\"\\bfnrt"[at]};
}

// Appends the bytes that make `character` of what is pending, if any do.
bool append_rest(std::string& out, Decoder decoder, bool json, u32 character) {
  // A short escape comes before "u".
  for (u8 byte : std::string_view("\"\\/bfnrt")) {
    if (Decoder trial = decoder; trial.feed(byte, json) == character) return out.push_back(char(byte)), true;
  }
  std::string plain, escaped;
  append_utf8(plain, character);
  if (json) append_hex(escaped, character);
  for (std::string_view whole : {std::string_view(plain), std::string_view(escaped)}) {
    for (size_t at = whole.size(); at-- > 1;) {
      Decoder trial = decoder;
      u32 result = Decoder::kPending;
      size_t fed = at;
      while (result == Decoder::kPending && fed < whole.size()) result = trial.feed(whole[fed++], json);
      if (result == character && fed == whole.size()) return out += whole.substr(at), true;
    }
  }
  return false;
}

}  // namespace

u32 WordFinder::number(GuardedPlace place) {
  if (place.cursor.has_diverged()) place.owner = kNone, place.cursor = {};
  place.position.phase = 0;
  place.cursor.decoder = {};
  u32 id = places_.intern_value(place);
  picks_.resize(places_.size());
  return id;
}

// For each target, its preferred character. The most preferred is first.
const std::vector<WordFinder::BestEdge>& WordFinder::best_edges(const GuardedPlace& place) {
  const Lexeme& lexeme = lexeme_of(place);
  std::pair key(lexeme.serial(), place.position.state);
  if (auto known = edges_.find(key); known != edges_.end()) return known->second;
  std::vector<BestEdge> edges;
  lexeme.automaton().any_edge(place.position.state, {0, kLastCodePoint}, [&](u32 target, CharRange characters) {
    spend(2 + edges.size());
    u32 best = best_of(characters);
    auto same = std::ranges::find(edges, target, &BestEdge::target);
    if (same == edges.end()) {
      edges.push_back({best, target});
    } else if (order_of(best) < order_of(same->character)) {
      same->character = best;
    }
    return false;
  });
  std::ranges::sort(edges, {}, [](BestEdge edge) { return order_of(edge.character); });
  edge_bytes_ += 96 + bytes_of(edges);
  return edges_[key] = std::move(edges);
}

// `place` has the window that is left after the character.
WordFinder::Pick WordFinder::pick_freely(GuardedPlace place) {
  const Lengths& lengths = lexeme_of(place).automaton().lengths();
  BestEdge best{};
  u32 least = kUnbounded;
  for (BestEdge edge : best_edges(place)) {
    spend(2);
    if (u32 length = lengths.least(edge.target, place.window); length < least) least = length, best = edge;
    if (least == place.window.min) break;
  }
  if (least == kUnbounded) return {};
  place.position.state = best.target;
  return {least + 1, best.character, number(place)};
}

// Improves `best` with the characters, all of which lead to `next` but for its cursor.
void WordFinder::consider(GuardedPlace next, CharRange characters, u32 depth, Pick& best) {
  auto beats = [&](u32 length, u32 character) {
    return length != best.length ? length < best.length : order_of(character) < order_of(best.character);
  };
  spend(3);
  u32 least = saturating_add(lexeme_of(next).automaton().lengths().least(next.position.state, next.window), 1);
  if (least == kUnbounded) return;
  for (u32 rank = 0; rank < std::size(kPreferred); rank++) {
    u32 last = std::min(characters.last, kPreferred[rank].last);
    for (u32 character = std::max(characters.first, kPreferred[rank].first); character <= last; character++) {
      if (rank_of(character) != rank) continue;
      if (!beats(least, character)) return;
      spend(10);
      GuardedPlace after = next;
      if (!next.cursor.has_diverged()) after.cursor = exclusion_->after(next.cursor, character);
      u32 place = number(after);
      u32 length = after.cursor.has_diverged() ? least : saturating_add(pick(place, depth + 1).length, 1);
      if (length != kUnbounded && beats(length, character)) best = {length, character, place};
    }
  }
}

WordFinder::Pick WordFinder::pick(u32 id, u32 depth) {
  if (picks_[id]) return *picks_[id];
  if (depth > kMaxDetour) return {};
  spend(10);
  auto place = places_.value<GuardedPlace>(id);
  const BoundAutomaton& automaton = lexeme_of(place).automaton();
  bool is_free = place.cursor.has_diverged();
  Pick best;
  if (automaton.accepts(place.position.state) && place.window.min == 0 &&
      (is_free || !exclusion_->is_excluded(place.cursor))) {
    best = {.length = 0, .bytes = 0};
  } else if (place.window.max > 0) {
    place.window = place.window.after(1);
    if (is_free) {
      best = pick_freely(place);
    } else {
      automaton.any_edge(place.position.state, {0, kLastCodePoint}, [&](u32 target, CharRange characters) {
        GuardedPlace next = place;
        next.position.state = target;
        consider(next, characters, depth, best);
        return false;
      });
    }
  }
  return *(picks_[id] = best);
}

void WordFinder::spell(std::string& out, const Lexeme& lexeme, u32 character) const {
  bool is_escaped = character < 0x20 || character == '"' || character == '\\' || !alphabet_.has(character);
  lexeme.decodes_json() && is_escaped ? append_escaped(out, character) : append_utf8(out, character);
}

u32 WordFinder::ending_bytes(u32 place, const Lexeme& lexeme) {
  if (pick(place).length > kMaxCompletionBytes) return kUnbounded;
  std::vector<u32> path;
  for (; pick(place).bytes == kNone; place = picks_[place]->next) {
    if (picks_[place]->next == kNone) return kUnbounded;
    path.push_back(place);
  }
  u32 bytes = picks_[place]->bytes;
  for (size_t i = path.size(); i--;) {
    std::string spelled;
    spell(spelled, lexeme, picks_[path[i]]->character);
    picks_[path[i]]->bytes = bytes += u32(spelled.size());
  }
  return bytes;
}

std::optional<Word> WordFinder::shortest(GuardedPlace place, const Exclusion* exclusion, size_t wanted_bytes) {
  exclusion_ = exclusion;
  const Lexeme& lexeme = lexeme_of(place);
  Position at = place.position;
  if (at.phase == Position::kAfterQuote) return Word{};
  std::string text;
  u32 id = kNone;
  if (at.phase == Position::kBeforeQuote) {
    text = '"';
  } else if (at.is_tail() && place.cursor.has_diverged()) {
    Decoder tail(at.phase);
    text.assign(tail.left(), tail.kind() == Position::kHexTail ? '0' : '\x80');
  } else if (!at.is_between()) {
    Decoder decoder = at.is_tail() ? place.cursor.decoder : Decoder(at.phase);
    if (decoder.is_between()) return std::nullopt;
    Pick best;
    auto consider_edge = [&](u32 target, CharRange characters) {
      place.position.state = target;
      consider(place, characters, 0, best);
      return false;
    };
    lexeme.any_pending(decoder, [&](CharRange range) {
      return at.is_tail() ? consider_edge(at.state, range)
                          : lexeme.automaton().any_edge(at.state, range, consider_edge);
    });
    if (decoder.kind() == Decoder::kEscape) {
      // A short escape saves four bytes.
      Pick any = std::exchange(best, {});
      for (u32 character : std::string_view("\n\t\r\b\f\"\\/"))
        lexeme.automaton().any_edge(at.state, {character, character}, consider_edge);
      if (best.length > any.length) best = any;
    }
    if (best.length == kUnbounded || !append_rest(text, decoder, lexeme.decodes_json(), best.character))
      return std::nullopt;
    id = best.next;
  }
  if (id == kNone) id = number(place);
  u32 rest = ending_bytes(id, lexeme), bytes = u32(text.size()) + rest + lexeme.is_json();
  if (rest == kUnbounded) return std::nullopt;
  for (; picks_[id]->length > 0 && text.size() < wanted_bytes; id = picks_[id]->next)
    spell(text, lexeme, picks_[id]->character);
  if (lexeme.is_json() && picks_[id]->length == 0) text.push_back('"');
  spend(5 + text.size());
  return Word{std::move(text), bytes};
}

u32 longest_shortest_word(const Lexeme& lexeme, Window window, u32 excluded_count,
                          const std::function<size_t()>& longest_excluded) {
  const BoundAutomaton& automaton = lexeme.automaton();
  u64 characters = window.min ? u64(window.min) + automaton.size() : automaton.lengths().farthest();
  if (!excluded_count)
    return saturate(characters * (lexeme.is_plain() ? 1 : kMaxCharacterBytes) + kMaxCharacterBytes + 2);
  // One character leaves all the excluded values if there are enough to choose from. Otherwise one may be run to its
  // end.
  bool is_wide = automaton.size() == 1 && automaton.count_words(0, {1, 1}, kLastCodePoint) > excluded_count;
  u64 detour = 2 + (is_wide ? 0 : longest_excluded());
  return saturate(characters * (lexeme.is_plain() ? 1 : kMaxCharacterBytes) + detour * widest_character(lexeme) + 2);
}

u32 longest_fresh_word(const LexemeNode& node, u32 excluded_count) {
  const BoundAutomaton& automaton = node.lexeme->automaton();
  u32 most = std::min(node.length.max, automaton.lengths().longest(0));
  u64 least = automaton.lengths().least(0, node.length), length = least;
  while (length < std::min(most, kMaxCompletionBytes) &&
         automaton.count_words(0, {node.length.min, u32(length)}, excluded_count + 1) <= excluded_count) {
    length += std::max<u64>(1, length - least);
  }
  return saturate(std::min<u64>(length, most) * widest_character(*node.lexeme) + 2);
}

}  // namespace maskwire
