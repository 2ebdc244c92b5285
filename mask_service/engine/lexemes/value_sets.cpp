#include "mask_service/engine/lexemes/value_sets.h"

#include "native/meter.h"

namespace maskwire {
namespace {

size_t shared_bytes(std::string_view first, std::string_view second) {
  return std::ranges::mismatch(first, second).in1 - first.begin();
}

}  // namespace

SetId ValueSets::make(std::string_view label, bool ends, std::span<const u32> children) {
  Header made{ends, 0, 0, u32(label.size()), ends};
  for (u32 child : children) {
    Header below = header(SetId(child));
    made.size += below.size;
    made.total_bytes = saturating_add(made.total_bytes, below.total_bytes);
    made.longest_bytes = std::max(made.longest_bytes, below.longest_bytes);
  }
  made.total_bytes = saturate(made.total_bytes + u64(made.size) * label.size());
  made.longest_bytes += u32(label.size());
  words_.assign(kHeaderWords + (label.size() + 3) / 4, 0);
  std::memcpy(words_.data(), &made, sizeof made);
  std::ranges::copy(label, reinterpret_cast<char*>(words_.data() + kHeaderWords));
  words_.insert(words_.end(), children.begin(), children.end());
  spend(15 + 2 * words_.size());
  return SetId(nodes_.intern(words_));
}

size_t ValueSets::slot_for(SetId set, u8 byte) const {
  std::span<const u32> all = children(set);
  return std::ranges::lower_bound(all, byte, {}, [&](u32 child) { return u8(label(SetId(child))[0]); }) - all.begin();
}

// Adds the child, or replaces the one whose label starts with the same byte.
SetId ValueSets::with_child(SetId parent, SetId child) {
  std::vector<u32> all(children(parent).begin(), children(parent).end());
  char first = label(child)[0];
  auto slot = all.begin() + slot_for(parent, u8(first));
  if (slot == all.end() || label(SetId(*slot))[0] != first) slot = all.insert(slot, 0);
  *slot = u32(child);
  return make(label(parent), header(parent).ends, all);
}

bool ValueSets::has(SetId set, std::string_view value) const {
  SetRange range{set};
  for (size_t at = 0; at < value.size() && !range.empty(); at++) spend(2), range = step(range, u8(value[at]));
  return ends_at(range);
}

SetId ValueSets::with(SetId set, std::string_view value) {
  if (has(set, value)) return set;
  std::vector<SetId> path;
  while (set != SetId::kEmpty) {
    size_t shared = shared_bytes(label(set), value);
    if (shared < label(set).size()) {
      SetId rest = make(label(set).substr(shared), header(set).ends, children(set));
      set = make(value.substr(0, shared), false, std::array{u32(rest)});
    }
    value.remove_prefix(shared);
    if (value.empty()) break;
    path.push_back(set);
    set = step({set, u32(shared)}, u8(value[0])).node;
  }
  set = set == SetId::kEmpty ? make(value, true, {}) : make(label(set), true, children(set));
  for (size_t i = path.size(); i--;) set = with_child(path[i], set);
  return set;
}

SetId ValueSets::union_of(SetId first, SetId second) {
  if (first == SetId::kEmpty) return second;
  std::vector<std::string> values;
  for_each({second}, [&](std::string_view value) { values.emplace_back(value); });
  for (const std::string& value : values) first = with(first, value);
  return first;
}

SetId ValueSets::intersection(SetId first, SetId second) {
  std::vector<std::string> shared;
  for_each({first}, [&](std::string_view value) {
    if (has(second, value)) shared.emplace_back(value);
  });
  return of(std::vector<std::string_view>(shared.begin(), shared.end()));
}

// It recurses only where values part, so k levels take k²/2 bytes of values.
SetId ValueSets::of(std::span<const std::string_view> values, size_t depth) {
  if (values.empty()) return SetId::kEmpty;
  std::string_view own = values.front().substr(depth);
  own = own.substr(0, shared_bytes(own, values.back().substr(depth)));
  depth += own.size();
  bool ends = values.front().size() == depth;
  std::vector<u32> below;
  for (values = values.subspan(ends); !values.empty();) {
    auto is_alike = [&](std::string_view value) { return value[depth] == values.front()[depth]; };
    size_t count = std::ranges::partition_point(values, is_alike) - values.begin();
    below.push_back(u32(of(values.first(count), depth)));
    values = values.subspan(count);
  }
  return make(own, ends, below);
}

SetRange ValueSets::step(SetRange range, u8 byte) const {
  if (range.depth == label(range.node).size()) {
    size_t slot = slot_for(range.node, byte);
    if (slot == children(range.node).size()) return {};
    range = {SetId(children(range.node)[slot]), 0};
  }
  return u8(label(range.node)[range.depth]) == byte ? SetRange{range.node, range.depth + 1} : SetRange{};
}

ByteSet ValueSets::next_bytes(SetRange range) const {
  ByteSet bytes;
  if (range.depth < label(range.node).size()) {
    bytes.add(label(range.node)[range.depth]);
  } else {
    for (u32 child : children(range.node)) bytes.add(label(SetId(child))[0]);
  }
  return bytes;
}

void ValueSets::for_each(SetRange range, const std::function<void(std::string_view)>& visit) const {
  std::string text;
  for (std::vector<std::pair<SetRange, size_t>> pending{{range, 0}}; !pending.empty();) {
    auto [at, before] = pending.back();
    pending.pop_back();
    text.resize(before);
    text += label(at.node).substr(at.depth);
    spend(3 + text.size() / 4);
    if (header(at.node).ends) visit(text);
    std::span<const u32> below = children(at.node);
    for (size_t i = below.size(); i--;) pending.emplace_back(SetRange{SetId(below[i])}, text.size());
  }
}

void ValueSets::write(SetId set, std::string& out) const {
  write_varint(out, size(set));
  for_each({set}, [&](std::string_view value) { write_sized(out, value); });
}

SetId ValueSets::read(Reader& reader) {
  std::vector<std::string_view> values(reader.varint_count());
  for (std::string_view& value : values) value = reader.take(reader.varint());
  reader.expect(std::ranges::adjacent_find(values, std::greater_equal{}) == values.end());
  return of(values);
}

}  // namespace maskwire
