#include "mask_service/automata/native/rows.h"

namespace maskwire::automata {

void append_characters(std::vector<Range>& row, Range range) {
  if (range.first < kFirstSurrogate) {
    append(row, {range.first, std::min<char32_t>(range.last, kFirstSurrogate - 1), range.slot});
  }
  if (range.last > kLastSurrogate) {
    append(row, {std::max<char32_t>(range.first, kLastSurrogate + 1), range.last, range.slot});
  }
}

Id slot_of(Row row, char32_t code_point) {
  const auto range = std::partition_point(row.begin(), row.end(), [&](const Range& r) { return r.last < code_point; });
  return range != row.end() && range->first <= code_point ? range->slot : kNone;
}

Overlay overlay(std::span<const Row> layers, Allowance& allowance) {
  // Piece i runs from cuts[i] up to cuts[i + 1], and no range begins or ends inside it.
  std::vector<char32_t> cuts;
  for (Row layer : layers) {
    allowance.spend(10 + 6 * layer.size());
    for (const Range& range : layer) cuts.insert(cuts.end(), {range.first, range.last + 1});
  }
  std::stable_sort(cuts.begin(), cuts.end());
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());

  // Pieces with the same members share a label. A label is its parent's members and one more; label 0 has none.
  struct Label {
    Id parent;
    Overlay::Member member;
    Id newest_child = kNone, slot = kNone;
  };
  std::vector<Label> labels = {{kNone, {kNone, kNone}}};
  std::vector<Id> label_of(cuts.size(), 0);
  std::vector<Range> by_slot;
  for (Id layer = 0; layer < layers.size(); ++layer) {
    by_slot.assign(layers[layer].begin(), layers[layer].end());
    std::sort(by_slot.begin(), by_slot.end(), [](const Range& a, const Range& b) { return a.slot < b.slot; });
    for (const Range& range : by_slot) {
      const size_t first = std::lower_bound(cuts.begin(), cuts.end(), range.first) - cuts.begin();
      size_t piece = first;
      for (; cuts[piece] <= range.last; ++piece) {
        const Id parent = label_of[piece];
        Id child = labels[parent].newest_child;
        if (child == kNone || labels[child].member.layer != layer || labels[child].member.slot != range.slot) {
          child = labels[parent].newest_child = labels.size();
          labels.push_back({parent, {layer, range.slot}});
          allowance.spend(8);
        }
        label_of[piece] = child;
      }
      allowance.spend(piece - first);
    }
  }

  Overlay result;
  std::vector<Overlay::Member> members;
  for (size_t piece = 0; piece + 1 < cuts.size(); ++piece) {
    if (label_of[piece] == 0) continue;
    Label& label = labels[label_of[piece]];
    if (label.slot == kNone) {
      members.clear();
      for (Id at = label_of[piece]; at != 0; at = labels[at].parent) members.push_back(labels[at].member);
      allowance.spend(2 * members.size());
      label.slot = result.members.add(members);
    }
    append(result.row, {cuts[piece], cuts[piece + 1] - 1, label.slot});
  }
  return result;
}

}  // namespace maskwire::automata
