#include "mask_service/engine/lexemes/automaton.h"

#include <map>
#include <utility>

#include "native/bytes.h"
#include "native/flat_map.h"
#include "native/meter.h"

namespace maskwire {

const Alphabet& Alphabet::everything() {
  // Never freed, since threads may outlive statics.
  static const Alphabet& all = *new Alphabet{{{0, 0xD7FF}, {0xE000, kLastCodePoint}}};
  return all;
}

bool Alphabet::has(u32 character) const {
  auto range = std::ranges::lower_bound(ranges, character, {}, &CharRange::last);
  return range != ranges.end() && range->first <= character;
}

bool Alphabet::spells(std::string_view text) const {
  return all_characters(text, [&](u32 character) { return has(character); });
}

void Alphabet::append(u32 first, u32 last) {
  if (!ranges.empty() && ranges.back().last + 1 == first) {
    ranges.back().last = last;
  } else {
    ranges.push_back({first, last});
  }
}

void BoundAutomaton::Row::add(u32 first, u32 last, u32 slot) {
  ranges.push_back({first, last, slot});
  slot_count = std::max(slot_count, slot + 1);
}

void BoundAutomaton::Row::tabulate() {
  ascii_slots.fill(kNoSlot);
  for (const Edge& edge : ranges) {
    // Slots are numbered by first appearance, so those of ASCII are below 128.
    for (u32 c = edge.first; c <= std::min(edge.last, 127u); c++) ascii_slots[c] = u8(edge.slot), lead_bytes.add(u8(c));
    if (edge.last < 128) continue;
    for (u32 byte = lead_byte(std::max(edge.first, 128u)), last = lead_byte(edge.last); byte <= last; byte++) {
      lead_bytes.add(u8(byte));
    }
  }
}

BoundAutomaton::BoundAutomaton(std::string_view bytes, const Alphabet& alphabet) {
  spend(bytes.size() / 4);
  Reader reader(bytes, "automaton");
  rows_.resize(reader.count(4));
  for (Row& row : rows_) {
    for (u32 left = reader.count(12); left; left--) {
      u32 first = reader.word(), last = reader.word_below(kLastCodePoint + 1);
      reader.expect(first <= last && (last < 0xD800 || first > 0xDFFF));
      reader.expect(row.ranges.empty() || row.ranges.back().last < first);
      row.add(first, last, reader.word_below(row.slot_count + 1));
    }
  }
  LengthGraph graph;
  u32 state_count = reader.count(12);
  reader.expect(state_count > 0);
  for (u32 state = 0; state < state_count; state++) {
    bool accepting = reader.word_below(2);
    row_of_.push_back(reader.word_below(rows_.size()));
    reader.expect(reader.word() == row(state).slot_count);
    for (u32 slot = 0; slot < row(state).slot_count; slot++) graph.targets.push_back(reader.word_below(state_count));
    graph.end_state(accepting);
  }
  reader.expect(reader.at_end());
  lengths_ = Lengths(std::move(graph));
  for (u32 state = 0; state < state_count; state++) reader.expect(lengths_.is_live(state));
  if (!alphabet.is_everything()) restrict_to(alphabet);
  for (Row& row : rows_) row.tabulate();
  for (u32 number : row_of_) rows_[number].state_count++;
  find_sure_lengths();
}

void BoundAutomaton::find_sure_lengths() {
  std::vector<bool> is_full;
  for (const Row& row : rows_) {
    u32 characters = 0;
    for (const Edge& edge : row.ranges) characters += edge.last - edge.first + 1;
    is_full.push_back(characters == kLastCodePoint + 1 - 0x800);
  }
  if (std::ranges::count(is_full, true) == 0) return;
  LengthGraph to_gaps = lengths_.graph();
  for (u32 state = 0; state < size(); state++) to_gaps.accepting[state] = !is_full[row_of_[state]];
  Lengths ways(std::move(to_gaps));
  for (u32 state = 0; state < size(); state++) sure_lengths_.push_back(ways.least(state, {}));
}

u32 BoundAutomaton::agreement(u32 first, u32 second, u32 enough) const {
  constexpr size_t kMostPairs = 512;
  if (accepts(first) != accepts(second)) return 0;
  std::vector<std::pair<u32, u32>> pairs{{first, second}};
  FlatMap seen;
  for (u32 depth = 0, begin = 0; depth < enough && begin < pairs.size(); depth++) {
    for (u32 end = u32(pairs.size()); begin < end; begin++) {
      auto [one, other] = pairs[begin];
      if (row_of_[one] != row_of_[other] || pairs.size() > kMostPairs) return depth;
      spend(1 + row(one).slot_count);
      for (u32 slot = 0; slot < row(one).slot_count; slot++) {
        u32 a = target(one, slot), b = target(other, slot);
        if (a == b || seen.find(pair_key(a, b))) continue;
        if (accepts(a) != accepts(b)) return depth;
        seen.set(pair_key(a, b), 0), pairs.emplace_back(a, b);
      }
    }
  }
  return enough;
}

// Rebuilds the rows with only the slots that `keep(state)` marks. The states keep their numbers.
template <class KeepSlots>
void BoundAutomaton::rebuild(KeepSlots keep) {
  std::map<std::pair<u32, std::vector<bool>>, u32> built;
  std::vector<Row> rows;
  std::vector<std::vector<u32>> old_slots;  // For each new row and slot.
  LengthGraph graph;
  for (u32 state = 0; state < size(); state++) {
    auto [entry, is_new] = built.try_emplace({row_of_[state], keep(state)}, u32(rows.size()));
    if (is_new) {
      Row& fresh = rows.emplace_back();
      std::vector<u32>& slots = old_slots.emplace_back();
      std::vector<u32> renamed(row(state).slot_count, kNone);
      for (const Edge& edge : row(state).ranges) {
        if (!entry->first.second[edge.slot]) continue;
        if (renamed[edge.slot] == kNone) renamed[edge.slot] = u32(slots.size()), slots.push_back(edge.slot);
        fresh.add(edge.first, edge.last, renamed[edge.slot]);
      }
    }
    for (u32 slot : old_slots[entry->second]) graph.targets.push_back(target(state, slot));
    graph.end_state(accepts(state));
    row_of_[state] = entry->second;
  }
  rows_ = std::move(rows);
  lengths_ = Lengths(std::move(graph));
}

void BoundAutomaton::restrict_to(const Alphabet& alphabet) {
  for (Row& row : rows_) {
    for (const Edge& edge : std::exchange(row.ranges, {})) {
      auto range = std::ranges::lower_bound(alphabet.ranges, edge.first, {}, &CharRange::last);
      for (; range != alphabet.ranges.end() && range->first <= edge.last; ++range) {
        row.add(std::max(edge.first, range->first), std::min(edge.last, range->last), edge.slot);
      }
    }
  }
  // The first pass drops the slots that lost their characters, which shows the dead states to the second.
  for (int pass = 0; pass < 2; pass++) {
    rebuild([&](u32 state) {
      std::vector<bool> slots(row(state).slot_count);
      for (u32 slot = 0; slot < slots.size(); slot++) slots[slot] = lengths_.is_live(target(state, slot));
      return slots;
    });
  }
}

bool BoundAutomaton::is_driven_by(const ByteSet& ascii) const {
  return std::ranges::all_of(rows_, [&](const Row& row) {
    ByteSet slots;
    for (u8 character = 0; character < 128; character++) {
      if (ascii.has(character) && row.ascii_slots[character] != kNoSlot) slots.add(row.ascii_slots[character]);
    }
    return u32(slots.size()) == row.slot_count;
  });
}

std::optional<std::string> BoundAutomaton::repeated() const {
  spend(size() + lengths_.graph().targets.size());
  std::string bytes;
  write_word(bytes, u32(rows_.size()));
  for (const Row& row : rows_) {
    write_word(bytes, u32(row.ranges.size()));
    for (const Edge& edge : row.ranges) {
      for (u32 word : {edge.first, edge.last, edge.slot}) write_word(bytes, word);
    }
  }
  write_word(bytes, size());
  for (u32 state = 0; state < size(); state++) {
    if (accepts(state) ? has_edges(state) : !lengths_.is_live(state)) return std::nullopt;
    u32 like = accepts(state) ? 0 : state;
    for (u32 word : {u32(accepts(state)), row_of_[like], row(like).slot_count}) write_word(bytes, word);
    for (u32 next : lengths_.graph().successors(like)) {
      if (next == 0) return std::nullopt;
      write_word(bytes, next);
    }
  }
  return bytes;
}

bool BoundAutomaton::is_ascii() const {
  return std::ranges::all_of(rows_, [](const Row& row) { return row.ranges.empty() || row.ranges.back().last < 128; });
}

u32 BoundAutomaton::count_words(u32 state, Window window, u32 cap) const {
  if (!lengths_.fits(state, window)) return 0;
  if (lengths_.is_endless(state) && window.max == kUnbounded) return cap;
  std::map<u32, u64> prefixes{{state, 1}};  // Of one length, by where they lead. Each has a word of its own.
  u64 total = 0;
  for (u32 length = 0; !prefixes.empty(); length++) {
    std::map<u32, u64> longer;
    u64 promised = 0;
    for (const auto& prefix : prefixes) {
      spend(10 + 2 * row(prefix.first).ranges.size());
      if (accepts(prefix.first) && length >= window.min) total += prefix.second;
      if (length == window.max) continue;
      any_edge(prefix.first, {0, kLastCodePoint}, [&](u32 next, CharRange characters) {
        if (!lengths_.fits(next, window.after(length + 1))) return false;
        longer[next] += prefix.second * characters.size();
        promised += prefix.second * characters.size();
        return false;
      });
    }
    if (total + promised >= cap) return cap;
    // A count that grows this slowly is cut short, which only narrows the guide.
    if (length > (1u << 20)) return u32(total + promised);
    prefixes = std::move(longer);
  }
  return u32(total);
}

size_t BoundAutomaton::bytes() const {
  size_t total = bytes_of(rows_) + bytes_of(row_of_) + lengths_.bytes() + bytes_of(sure_lengths_);
  for (const Row& row : rows_) total += bytes_of(row.ranges);
  return total;
}

}  // namespace maskwire
