#include "mask_service/engine/budget/word_finder.h"

#include "native/meter.h"

namespace maskwire {
namespace {

// The search recurses along an excluded value. Past this depth it unwinds, and solves the deep place first.
constexpr u32 kDeepest = 256;

struct TooDeep {
  u32 place;
};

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

WordFinder::WordFinder(const Program& program, TokenCounter& counter, const Alphabet& alphabet)
    : program_(program), counter_(counter), alphabet_(alphabet), may_be_guarded_(program.size()) {
  for (u32 node = 0; node < program.size(); node++) {
    for (u32 leaf : program.value_leaves(node)) may_be_guarded_[leaf] = true;
  }
}

u32 WordFinder::number(GuardedPlace place) {
  if (place.cursor.has_diverged()) place.owner = kNone, place.cursor = {};
  place.position.phase = 0;
  place.cursor.decoder = {};
  u32 id = places_.intern_value(place);
  picks_.resize(places_.size());
  return id;
}

const std::vector<PreferredEdge>& WordFinder::edges_of(const GuardedPlace& place) {
  const BoundAutomaton& automaton = lexeme_of(place).automaton();
  std::pair key(lexeme_of(place).serial(), automaton.row_of(place.position.state));
  if (auto known = edges_.find(key); known != edges_.end()) return known->second;
  std::vector<PreferredEdge> edges = preferred_edges(automaton, place.position.state);
  edge_bytes_ += 96 + bytes_of(edges);
  return edges_[key] = std::move(edges);
}

// `place` has the window that is left after the character.
WordFinder::Pick WordFinder::pick_freely(GuardedPlace place) {
  const BoundAutomaton& automaton = lexeme_of(place).automaton();
  PreferredEdge best{};
  u32 least = kUnbounded;
  for (PreferredEdge edge : edges_of(place)) {
    spend(2);
    u32 length = automaton.lengths().least(automaton.target(place.position.state, edge.slot), place.window);
    if (length < least) least = length, best = edge;
    if (least == place.window.min) break;
  }
  if (least == kUnbounded) return {};
  place.position.state = automaton.target(place.position.state, best.slot);
  return {least + 1, best.character, number(place)};
}

// Replaces `best` if one of the characters starts a better ending. They all lead to `next`, apart from its cursor.
void WordFinder::consider(GuardedPlace next, CharRange characters, u32 depth, Pick& best) {
  auto beats = [&](u32 length, u32 character) {
    return length != best.length ? length < best.length : preference_of(character) < preference_of(best.character);
  };
  spend(3);
  u32 least = saturating_add(lexeme_of(next).automaton().lengths().least(next.position.state, next.window), 1);
  if (least == kUnbounded) return;
  for (u32 rank = 0; rank < std::size(kPreferredCharacters); rank++) {
    u32 last = std::min(characters.last, kPreferredCharacters[rank].last);
    for (u32 character = std::max(characters.first, kPreferredCharacters[rank].first); character <= last; character++) {
      if (preference_of(character).first != rank) continue;
      if (!beats(least, character)) return;
      spend(20);
      GuardedPlace after = next;
      if (!next.cursor.has_diverged()) after.cursor = exclusion_->after(next.cursor, character);
      u32 place = number(after);
      u32 length = after.cursor.has_diverged() ? least : saturating_add(pick(place, depth).length, 1);
      if (length != kUnbounded && beats(length, character)) best = {length, character, place};
    }
  }
}

WordFinder::Pick WordFinder::pick(u32 id, u32 depth) {
  if (picks_[id]) return *picks_[id];
  if (depth > kDeepest) throw TooDeep{id};
  if (depth > 0) return search(id, depth);
  for (std::vector<u32> pending{id}; !pending.empty();) {
    try {
      search(pending.back(), 0);
      pending.pop_back();
    } catch (TooDeep deeper) {
      pending.push_back(deeper.place);
    }
  }
  return *picks_[id];
}

WordFinder::Pick WordFinder::search(u32 id, u32 depth) {
  spend(20);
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
        consider(next, characters, depth + 1, best);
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

std::optional<Word> WordFinder::cheapest(const GuardedPlace& place, const Exclusion* exclusion, size_t wanted_bytes) {
  std::optional<Word> word = shortest(place, exclusion, wanted_bytes);
  const Lexeme& lexeme = lexeme_of(place);
  bool opens = place.position.phase == Position::kBeforeQuote;
  u32 quotes = opens + lexeme.is_json();
  // The token graph knows nothing of guards, counts or unfinished characters, and cannot improve on a single byte.
  // A leaf must end alike with and without its guard, since the budget drops a guard that can no longer matter.
  if (!word || word->cost <= quotes + 1 || exclusion || may_be_guarded_[place.lexeme] || !place.window.is_free() ||
      program_.lexeme(place.lexeme).token_limit != kUnbounded || !(opens || place.position.is_between()))
    return word;
  u32 cost = saturating_add(counter_.tokens_to_end(lexeme, place.position.state), quotes);
  if (cost > word->cost) return word;
  std::string text(opens, '"');
  if (counter_.append_way_to_end(lexeme, place.position.state, wanted_bytes, text)) text.append(lexeme.is_json(), '"');
  return Word{std::move(text), cost};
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

}  // namespace maskwire
