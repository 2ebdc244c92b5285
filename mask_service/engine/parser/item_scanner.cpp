#include "mask_service/engine/parser/item_scanner.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "native/digest.h"
#include "native/meter.h"

namespace maskwire {
namespace {

template <class Value>
std::string raw_bytes(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(Value)};
}

// The result is never zero, which stands for no value.
std::array<u32, 2> hash_of(std::string_view bytes) {
  spend(10 + bytes.size() / 8);
  return std::bit_cast<std::array<u32, 2>>(digest_of(std::as_bytes(std::span(bytes)), 0)[0] | 1);
}

// As Python reads numbers: an integer exactly, and any other as a double.
std::string bare_atom(std::string text) {
  if (text[0] > '9') return text;
  spend(20);
  constexpr size_t kExactDigits = 15;
  bool is_long_integer = text.size() - (text[0] == '-') > kExactDigits && text.find_first_of(".eE") == text.npos;
  if (is_long_integer) return text;
  size_t mark = std::min(text.find_first_of("eE"), text.size());
  long long exponent = mark < text.size() ? std::strtoll(text.c_str() + mark + 1, nullptr, 10) : 0;
  exponent = std::clamp(exponent, -(1LL << 40), 1LL << 40);
  text.resize(mark);
  // The locale may have another decimal point.
  if (size_t point = text.find('.'); point != text.npos) exponent -= text.erase(point, 1).size() - point;
  double value = std::strtod((text + "e" + std::to_string(exponent)).c_str(), nullptr);
  char digits[320];
  if (std::abs(value) >= 1e15) return {digits, size_t(std::snprintf(digits, sizeof(digits), "%.0f", value))};
  return raw_bytes('#') + raw_bytes(value == 0 ? 0.0 : value);
}

}  // namespace

ItemScanner::ItemScanner() {
  links_.intern_value(Link{});
  levels_.intern_value(Level{});
  intern({});
}

ScanId ItemScanner::step(ScanId id, u8 byte) {
  spend(12);
  Scan scan = at(id);
  if (scan.mode == kString) return step_in_string(scan, byte), intern(scan);
  bool is_space = byte <= ' ', is_mark = std::string_view("\"{}[],:").find(char(byte)) != std::string_view::npos;
  if (is_space || is_mark) scan = settled(scan);
  if (is_space) return intern(scan);
  bool after_repeat = std::exchange(scan.repeats, false);
  Level open = innermost(scan);
  if (byte == '{' || byte == '[') {
    scan.level = levels_.intern_value(Level{scan.level, open.depth + 1, byte == '{'});
    scan.is_safe |= open.depth >= scan.deepest;
    scan.deepest = std::max(scan.deepest, open.depth + 1);
  } else if ((byte == '}' || byte == ']') && scan.level != kNone) {
    scan.level = open.outer;
    end_value(scan, hash_of(raw_bytes(byte) + raw_bytes(open.content)));
  } else if (byte == ',') {
    if (!open.is_object) next_item(scan, after_repeat);
  } else if (byte == '"' || !is_mark) {
    scan.mode = is_mark ? kString : kBare;
    if (is_mark) scan.along = {scan.atoms};
    append(scan, byte);
  }
  return intern(scan);
}

void ItemScanner::next_item(Scan& scan, bool after_repeat) {
  Level open = innermost(scan);
  open.has_repeats |= after_repeat && scan.level != kNone;
  SetId before = open.items;
  Hash last = std::exchange(open.pending, {});
  open.items = open.has_repeats ? SetId::kEmpty : sets_.with(before, raw_bytes(last));
  if (scan.level == kNone && open.items != before) grown_from_.set(u32(open.items), u32(before));
  set_innermost(scan, open);
  scan.is_safe &= open.has_repeats;
}

bool ItemScanner::has_grown_from(SetId later, SetId earlier) {
  lineage_.resize(sets_.size(later) + 1);
  for (SetId set = later; std::exchange(lineage_[sets_.size(set)], set) != set;) {
    spend(3);
    const u32* before = grown_from_.find(u32(set));
    // A set that was read from a state's bytes has no known history.
    if (!before) std::fill_n(lineage_.begin(), sets_.size(set), SetId::kEmpty);
    if (before) set = SetId(*before);
  }
  return sets_.size(earlier) < lineage_.size() && lineage_[sets_.size(earlier)] == earlier;
}

ScanId ItemScanner::within_item(ScanId id) {
  Scan scan = at(id);
  return intern(
      {.level = scan.level, .text = scan.text, .decoder = scan.decoder, .mode = scan.mode, .repeats = scan.repeats});
}

ScanId ItemScanner::without_long_string(ScanId id, u32 length) {
  if (id == ScanId::kOutside) return id;
  Scan scan = at(id);
  if (scan.mode != kString || !scan.along.empty() || link(scan.text).length < length) return id;
  scan.text = 0;
  for (u8 byte : std::string_view("\"\xFF")) append(scan, byte);
  return intern(scan);
}

bool ItemScanner::is_same_number(ScanId first, ScanId second) const {
  auto is_bare = [&](ScanId id) { return id != ScanId::kOutside && at(id).mode == kBare; };
  return is_bare(first) && is_bare(second) && bare_atom(spell(at(first).text)) == bare_atom(spell(at(second).text));
}

bool ItemScanner::turns_safe(ScanId id, u8 byte) const {
  Scan scan = at(id);
  return scan.mode == kString && scan.decoder.is_between() && byte != '"' && byte != '\\' && !scan.along.empty() &&
         sets_.step(scan.along, byte).empty();
}

// A string's atom keeps its opening quote, which tells it from the others.
void ItemScanner::step_in_string(Scan& scan, u8 byte) {
  if (byte >= 128) return append(scan, byte);
  u32 character = scan.decoder.feed(byte, true);
  if (character == Decoder::kQuote) return end_atom(scan, spell(scan.text));
  if (character > kLastCodePoint) return;
  std::string spelled;
  append_utf8(spelled, character);
  for (u8 part : spelled) append(scan, part);
}

void ItemScanner::append(Scan& scan, u8 byte) {
  scan.text = links_.intern_value(Link{scan.text, byte, link(scan.text).length + 1});
  if (scan.mode != kString) return;
  if (!scan.along.empty()) scan.along = sets_.step(scan.along, byte);
  scan.is_safe |= scan.along.empty();
}

std::string ItemScanner::spell(u32 text) const {
  std::string bytes(link(text).length, 0);
  spend(bytes.size() / 2);
  for (size_t i = bytes.size(); i--; text = link(text).previous) bytes[i] = char(link(text).byte);
  return bytes;
}

ItemScanner::Scan ItemScanner::settled(Scan scan) {
  if (scan.mode == kBare) end_atom(scan, bare_atom(spell(scan.text)));
  return scan;
}

void ItemScanner::end_atom(Scan& scan, const std::string& atom) {
  SetId atoms = sets_.with(scan.atoms, atom);
  scan = {.outermost = scan.outermost,
          .level = scan.level,
          .deepest = scan.deepest,
          .longest = scan.longest,
          .atoms = atoms,
          .is_safe = scan.is_safe || atoms != scan.atoms};
  end_value(scan, hash_of(atom));
}

void ItemScanner::end_value(Scan& scan, Hash value) {
  Level open = innermost(scan);
  if (!open.is_object) {
    scan.repeats = sets_.has(open.items, raw_bytes(open.pending = value));
    if (scan.level == kNone) {
      scan.is_safe = !scan.repeats;
    } else {
      open.content = hash_of(raw_bytes(open.content) + raw_bytes(value));
      scan.is_safe |= ++open.count > scan.longest && !scan.repeats;
      scan.longest = std::max(scan.longest, open.count);
    }
  } else if (open.pending == Hash{}) {
    open.pending = value;
  } else {
    Hash member = hash_of(raw_bytes(std::exchange(open.pending, {})) + raw_bytes(value));
    open.content = std::bit_cast<Hash>(std::bit_cast<u64>(open.content) + std::bit_cast<u64>(member));
  }
  set_innermost(scan, open);
}

// Writes the number of levels, each level from the outermost, the atoms, and the current atom.
void ItemScanner::write(ScanId id, std::string& out) const {
  if (id == ScanId::kOutside) return write_varint(out, 0);
  Scan scan = at(id);
  std::vector<Level> levels;
  for (u32 next = scan.level; next != kNone; next = levels.back().outer) levels.push_back(level(next));
  levels.push_back(level(scan.outermost));
  write_varint(out, u32(levels.size()));
  for (; !levels.empty(); levels.pop_back()) {
    const Level& open = levels.back();
    for (u32 word : {open.is_object, open.has_repeats, open.count, open.content[0], open.content[1], open.pending[0],
                     open.pending[1]})
      write_varint(out, word);
    sets_.write(open.items, out);
  }
  sets_.write(scan.atoms, out);
  for (u32 word :
       std::array<u32, 6>{scan.deepest, scan.longest, scan.mode, scan.is_safe, scan.repeats, scan.decoder.bits()})
    write_varint(out, word);
  write_sized(out, spell(scan.text));
}

ScanId ItemScanner::read(Reader& reader) {
  Scan scan;
  u32 level_count = reader.varint_count();
  if (!level_count) return ScanId::kOutside;
  for (u32 depth = 0; depth < level_count; depth++) {
    Level open{scan.level,
               depth,
               reader.varint_below(depth ? 2 : 1),
               reader.varint_below(2),
               reader.varint(),
               {reader.varint(), reader.varint()},
               {reader.varint(), reader.varint()},
               sets_.read(reader)};
    (depth ? scan.level : scan.outermost) = levels_.intern_value(open);
  }
  scan.atoms = sets_.read(reader);
  scan.deepest = reader.varint(), scan.longest = reader.varint();
  scan.mode = Mode(reader.varint_below(kBare + 1));
  scan.is_safe = u8(reader.varint_below(2));
  scan.repeats = u16(reader.varint_below(2));
  scan.decoder = Decoder(reader.varint());
  std::string_view text = reader.take(reader.varint());
  reader.expect(scan.decoder.is_valid() && text.empty() == (scan.mode == kBetween));
  if (scan.mode == kString) scan.along = {scan.atoms};
  spend(4 * text.size());
  for (u8 byte : text) append(scan, byte);
  return intern(scan);
}

size_t ItemScanner::written_bytes(ScanId id) const {
  if (id == ScanId::kOutside) return 0;
  Scan scan = at(id);
  size_t total = sets_.written_bytes(scan.atoms) + sets_.written_bytes(earlier_items(id)) + link(scan.text).length;
  for (u32 next = scan.level; next != kNone; next = level(next).outer)
    total += sizeof(Level) + sets_.written_bytes(level(next).items);
  return total;
}

}  // namespace maskwire
