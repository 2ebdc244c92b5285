#include "mask_service/engine/parser/object_keys.h"

#include "mask_service/engine/lexemes/exclusion.h"
#include "native/flat_map.h"
#include "native/lists.h"

namespace maskwire {

ObjectKeys::ObjectKeys(Reader& reader) {
  count = {reader.word(), reader.word()};
  ordered = reader.word();
  gated = reader.word();
  all_marks = (1u << reader.word_below(kMaxMarks + 1)) - 1;
  members.resize(reader.count(4));
  for (u32 i = 0; i < members.size(); i++) {
    u32 code = reader.word_below(u32(Role::kValueClass) + i);
    members[i].role = Role(std::min(code, u32(Role::kValueClass)));
    if (members[i].role != Role::kValueClass) continue;
    Member& owner = members[code - u32(Role::kValueClass)];
    if (!owner.class_count) owner.first_class = i;
    reader.expect(owner.first_class + owner.class_count++ == i && i >= ordered);
  }
  reader.expect(count.min <= count.max && ordered <= members.size() && gated <= members.size());
  others.resize(reader.count(4));
  for (Other& other : others) other.marks = reader.word_below(all_marks + 1);
  formula.resize(reader.count(12));
  for (u32 i = 0; i < formula.size(); i++) {
    formula[i] = {reader.word_below(members.size()), reader.word_below(i + 2), reader.word_below(i + 2)};
    reader.expect(members[formula[i].member].role >= Role::kInFormula);
  }

  std::vector<std::pair<std::string_view, u32>> spelled(reader.count(4));
  for (auto& [text, member] : spelled) member = reader.word_below(members.size());
  std::vector<std::string_view> texts = reader.list(spelled.size());
  for (size_t i = 0; i < texts.size(); i++) spelled[i].first = texts[i];
  std::ranges::sort(spelled);
  for (auto [text, member] : spelled) {
    reader.expect(!text.empty() && (spellings.items.empty() || spellings.items.back() < text));
    spellings.items.push_back(text);
    member_of_spelling.push_back(member);
    if (others.empty()) continue;
    text.remove_suffix(1);
    bool is_plain = text.find('\\') == std::string_view::npos;
    names.items.push_back(is_plain ? text : name_storage.emplace_back(value_of(text, true)));
  }
  sort_unique(names.items);
}

KeyProgress ObjectKeys::start() const {
  KeyProgress progress;
  if (ordered < members.size() || !formula.empty()) progress.seen.resize(words_for(u32(members.size())));
  return progress;
}

void ObjectKeys::add_member(KeyProgress& progress, u32 member) const {
  progress.cursor = std::min(member + 1, ordered);
  progress.count = count.clamp(saturating_add(progress.count, 1));
  if (progress.count >= count.min) progress.unnamed = 0;
  bool is_tracked = member >= ordered || members[member].role == Role::kInFormula;
  if (is_tracked && !progress.seen.empty()) set_bit(progress.seen.data(), member);
}

void ObjectKeys::add_other(KeyProgress& progress, u32 other) const {
  progress.cursor = ordered;
  progress.marks |= others[other].marks;
  progress.count = count.clamp(saturating_add(progress.count, 1));
  progress.unnamed = progress.count < count.min ? progress.unnamed + 1 : 0;
}

template <class T, class Open>
T ObjectKeys::fold(const KeyProgress& progress, T if_false, T if_true, Open open) const {
  if (formula.empty()) return if_true;
  std::vector<T> values{if_false, if_true};
  for (const Branch& branch : formula) {
    T absent = values[branch.absent], present = values[branch.present];
    values.push_back(has_seen(progress, branch.member)  ? present
                     : is_open(progress, branch.member) ? open(absent, present, branch.member)
                                                        : absent);
  }
  return values.back();
}

// Bit n is set if exactly n more of its members can make the formula true. Without bounds, n is always 0.
u64 ObjectKeys::formula_counts(const KeyProgress& progress) const {
  return fold<u64>(progress, 0, 1, [&](u64 absent, u64 present, u32 member) {
    return absent | present << (!count.is_free() && members[member].role != Role::kValueClass);
  });
}

u32 ObjectKeys::formula_cost(const KeyProgress& progress, std::span<const u32> member_costs) const {
  return fold<u32>(progress, kUnbounded, 0, [&](u32 absent, u32 present, u32 member) {
    return std::min(absent, saturating_add(present, member_costs[member]));
  });
}

// Whether the number of keys can end within its bounds, if `key_count` keys are certain, up to `spare` more are free to
// come, and the formula adds one of the numbers in the bit set `formula_counts`.
bool ObjectKeys::fits(u64 key_count, u64 spare, u64 formula_counts) const {
  for (; formula_counts; formula_counts &= formula_counts - 1) {
    u64 total = key_count + std::countr_zero(formula_counts);
    if (total <= count.max && total + spare >= count.min) return true;
  }
  return false;
}

void ObjectKeys::choose(const KeyProgress& progress, KeyChoices& choices) const {
  choices.can_close = false;
  choices.members.clear();
  choices.others.clear();

  u32 earnable = progress.marks;
  for (const Other& other : others) earnable |= other.usable ? other.marks : 0;
  if (earnable != all_marks) return;
  // Each missing mark is given a key of its own, though one key might earn several.
  u32 missing_marks = std::popcount(all_marks & ~progress.marks);
  u64 needed = missing_marks, spare = unnamed_supply - std::min(unnamed_supply, progress.unnamed);
  for (u32 member = progress.cursor; member < members.size(); member++) {
    if (is_missing(progress, member)) {
      if (!members[member].usable) return;
      needed++;
    }
    spare += members[member].role == Role::kOptional && is_open(progress, member);
  }
  choices.can_close =
      needed == 0 && progress.count >= count.min && fold(progress, 0, 1, [](int absent, int, u32) { return absent; });

  // `later` is the progress if every ordered member before the current one is skipped.
  KeyProgress later = formula.empty() ? KeyProgress{} : progress;
  u64 counts = formula_counts(later), certain = progress.count + needed;
  for (u32 member = progress.cursor; member < members.size(); member++) {
    Role role = members[member].role;
    if (!is_open(progress, member) || role == Role::kValueClass) continue;
    u64 counts_with = counts;
    if (role == Role::kInFormula && !formula.empty()) {
      set_bit(later.seen.data(), member);
      counts_with = formula_counts(later);
      clear_bit(later.seen.data(), member);
    }
    if (fits(certain + (role != Role::kRequired), spare - (role == Role::kOptional), counts_with)) {
      choices.members.push_back(member);
    }
    // A gate only delays keys: the required ones can always come first, so the same sets of keys stay in reach.
    if (role == Role::kRequired && member < std::max(ordered, gated)) return;
    if (member >= ordered) continue;
    spare -= role == Role::kOptional;
    later.cursor = member + 1;
    if (role == Role::kInFormula) counts = formula_counts(later);
  }
  for (u32 other = 0; other < others.size(); other++) {
    u32 earned = std::popcount(others[other].marks & ~progress.marks);
    if (others[other].usable && fits(certain + 1 - earned, spare - (spare > 0), counts))
      choices.others.push_back(other);
  }
}

size_t ObjectKeys::bytes() const {
  return sizeof(ObjectKeys) + bytes_of(members) + bytes_of(others) + bytes_of(formula) + bytes_of(spellings.items) +
         bytes_of(member_of_spelling) + bytes_of(names.items);
}

}  // namespace maskwire
