#include "mask_service/automata/native/expression.h"

namespace maskwire::automata {
namespace {

using Kind = Expression::Kind;

uint64_t times(uint64_t a, uint64_t b) { return a && b > kEndless / a ? kEndless : a * b; }

// Whether the ranges hold about an alphabet's worth of letters. Beyond ASCII, any long range is taken for letters.
bool is_wide(std::span<const Range> ranges) {
  constexpr int kAlphabet = 20;
  int ascii_letters = 0;
  for (const Range& range : ranges) {
    const auto shared = [&](int first, int last) {
      return std::max(0, std::min<int>(range.last, last) - std::max<int>(range.first, first) + 1);
    };
    ascii_letters += shared('a', 'z') + shared('A', 'Z');
    if (ascii_letters >= kAlphabet || shared(0x80, 0xFFFF) >= kAlphabet) return true;
  }
  return false;
}

std::shared_ptr<Expression> node(Kind kind, std::vector<ExpressionPtr> parts = {}) {
  auto result = std::make_shared<Expression>();
  result->kind = kind;
  for (const ExpressionPtr& part : parts) {
    result->depth = std::max(result->depth, part->depth + 1);
    result->largest_count = std::max(result->largest_count, part->largest_count);
    result->has_assertion |= part->has_assertion;
    result->written_size = std::min(kEndless, result->written_size + part->written_size);
    result->unrolled_size = std::min(kEndless, result->unrolled_size + part->unrolled_size);
  }
  if (result->depth > Expression::kMaxDepth)
    throw Error(Error::Kind::kTooLarge, "the pattern is nested too deeply; use fewer groups");
  result->parts = std::move(parts);
  return result;
}

}  // namespace

ExpressionPtr characters(std::vector<std::pair<uint32_t, uint32_t>> ranges, bool negated) {
  auto result = node(Kind::kCharacters);
  result->lengths = {1, 1};
  std::stable_sort(ranges.begin(), ranges.end());
  char32_t next = 0;  // Everything below is settled.
  for (const auto& [first, last] : ranges) {
    if (first > last || last > kLastCodePoint)
      throw Error(Error::Kind::kGuide, "a range of code points must ascend within Unicode");
    if (last < next) continue;
    if (!negated) append_characters(result->characters, {std::max<char32_t>(first, next), last, 0});
    if (negated && first > next) append_characters(result->characters, {next, first - 1, 0});
    next = last + 1;
  }
  if (negated && next <= kLastCodePoint) append_characters(result->characters, {next, kLastCodePoint, 0});
  result->unrolled_size = 1;
  result->starts_wide = result->ends_wide = is_wide(result->characters);
  return result;
}

ExpressionPtr text(std::u32string text) {
  for (char32_t c : text) {
    if (c >= kFirstSurrogate && c <= kLastSurrogate) return characters({}, false);
  }
  auto result = node(Kind::kText);
  result->lengths = {text.size(), text.size()};
  result->written_size = 1 + (result->unrolled_size = text.size());
  result->text = std::move(text);
  return result;
}

ExpressionPtr mark() {
  auto result = node(Kind::kText);
  result->text.push_back(kMark);
  return result;
}

ExpressionPtr embed(std::shared_ptr<const Automaton> automaton) {
  auto result = node(Kind::kAutomaton);
  result->lengths = length_range(*automaton);
  result->written_size = 1 + (result->unrolled_size = automaton->size());
  for (Id row = 0; row < automaton->rows.size(); ++row) result->ends_wide |= is_wide(automaton->rows[row]);
  result->starts_wide = automaton->size() && is_wide(automaton->row(0));
  result->automaton = std::move(automaton);
  return result;
}

ExpressionPtr sequence(std::vector<ExpressionPtr> parts) {
  if (parts.size() == 1) return parts[0];
  std::vector<ExpressionPtr> flat;
  for (ExpressionPtr& part : parts) {
    if (part->kind == Kind::kSequence) {
      flat.insert(flat.end(), part->parts.begin(), part->parts.end());
    } else {
      flat.push_back(std::move(part));
    }
  }
  auto result = node(Kind::kSequence, std::move(flat));
  for (const ExpressionPtr& part : result->parts) {
    result->starts_wide |= part->starts_wide && result->lengths.shortest == 0;
    result->ends_wide = part->ends_wide || (result->ends_wide && part->lengths.shortest == 0);
    result->lengths.shortest = std::min(kEndless, result->lengths.shortest + part->lengths.shortest);
    result->lengths.longest = std::min(kEndless, result->lengths.longest + part->lengths.longest);
  }
  return result;
}

ExpressionPtr choice(std::vector<ExpressionPtr> parts) {
  if (parts.empty()) return characters({}, false);
  if (parts.size() == 1) return parts[0];
  auto result = node(Kind::kChoice, std::move(parts));
  result->lengths = result->parts[0]->lengths;
  for (const ExpressionPtr& part : result->parts) {
    result->starts_wide |= part->starts_wide;
    result->ends_wide |= part->ends_wide;
    result->lengths.shortest = std::min(result->lengths.shortest, part->lengths.shortest);
    result->lengths.longest = std::max(result->lengths.longest, part->lengths.longest);
  }
  return result;
}

ExpressionPtr repeat(ExpressionPtr part, uint64_t min_count, uint64_t max_count, bool is_lazy) {
  if (min_count > max_count) throw Error(Error::Kind::kGuide, "a repeat's minimum must not exceed its maximum");
  if (part->lengths.longest == 0) {  // Matching nothing twice is matching it once.
    min_count = std::min<uint64_t>(min_count, 1);
    max_count = std::min<uint64_t>(max_count, 1);
  }
  if (max_count == 0) return sequence({});
  if (min_count == 1 && max_count == 1) return part;
  const LengthRange each = part->lengths;
  auto result = node(Kind::kRepeat, {std::move(part)});
  result->min_count = min_count;
  result->max_count = max_count;
  result->is_lazy = is_lazy;
  result->lengths = {times(each.shortest, min_count), times(each.longest, max_count)};
  const uint64_t copies = max_count == kEndless ? min_count : max_count;
  result->largest_count = std::max(result->largest_count, copies);
  result->unrolled_size = times(result->unrolled_size, std::max<uint64_t>(copies, 1));
  result->starts_wide = result->parts[0]->starts_wide;
  result->ends_wide = result->parts[0]->ends_wide;
  return result;
}

ExpressionPtr assertion(ExpressionPtr around, bool negated) {
  auto result = node(Kind::kAssertion, {std::move(around)});
  result->negated = negated;
  result->has_assertion = true;
  return result;
}

}  // namespace maskwire::automata
