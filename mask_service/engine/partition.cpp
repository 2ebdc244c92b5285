#include "mask_service/engine/partition.h"

#include "mask_service/engine/guide.h"
#include "native/meter.h"

namespace maskwire {

Partitioner::Partitioner(States& states, u32 state)
    : states_(states),
      state_(state),
      vocabulary_(states.engine().vocabulary()),
      root_(states.engine().indices().root(states.is_first(state))),
      allowed_(states.mask(state)),
      goes_by_bytes_(states.bytes_decide_ && !allowed_.base) {
  if (!allowed_.base || !states.uses(FastPath::kTokenGroups)) return;
  if (states.bytes_decide_) {
    find_wide_parts(false);
    if ((goes_by_bytes_ = is_tangled())) return;
  }
  find_wide_parts(true);
}

void Partitioner::find_wide_parts(bool is_exhaustive) {
  layout_ = states_.layout_of(state_, is_exhaustive);
  wide_parts_.clear();
  std::ranges::copy_if(layout_.parts, std::back_inserter(wide_parts_), &MaskLayout::Part::base);
}

// Whether so many tokens pass from leaf to leaf that a walk of the whole trie is quicker than groups.
bool Partitioner::is_tangled() const {
  constexpr int kFewBytes = 16;
  const Pushdown& pushdown = states_.pushdown_;
  bool is_tangled = wide_parts_.empty();
  for (const MaskLayout::Part& part : wide_parts_) {
    const Config &config = part.config, &first = wide_parts_[0].config;
    // Each token of a remembered value leads to a state of its own, so a walk would share nothing.
    if (!pushdown.is_lexeme(config) || states_.program_->lexeme(config.node).lexeme->is_json() || config.guard)
      return false;
    is_tangled |= part.is_repeated || part.frontier != &root_ || config.node != first.node ||
                  config.position != first.position || pushdown.window(config) != pushdown.window(first) ||
                  (part.follow_set != &IndexCache::any_follow_set() && part.follow_set->bytes.size() > kFewBytes);
  }
  return is_tangled;
}

Partition Partitioner::partition(std::vector<u32> apart, bool lists_all) {
  if (goes_by_bytes_) return by_bytes(), std::move(result_);
  allowed_.seal();
  if (!layout_.is_exhaustive) {
    for (u32 token : allowed_.tokens(vocabulary_.mask_words())) read(token);
  } else {
    std::ranges::copy(layout_.listed, std::back_inserter(apart));
    std::ranges::copy(states_.risky_tokens(state_), std::back_inserter(apart));
    sort_unique(apart);
    !lists_all&& has_one_profile() ? by_groups(wide_parts_[0], apart) : by_classes(apart);
  }
  return std::move(result_);
}

bool Partitioner::has_one_profile() const {
  const Pushdown& pushdown = states_.pushdown_;
  return !wide_parts_.empty() && std::ranges::all_of(wide_parts_, [&](const MaskLayout::Part& part) {
    const MaskLayout::Part& first = wide_parts_[0];
    return part.frontier == &root_ && pushdown.is_lexeme(part.config) &&
           (&part == &first || profile_of(part) == profile_of(first)) &&
           pushdown.window(part.config) == pushdown.window(first.config);
  });
}

void Partitioner::read(u32 token) {
  if (u32 next = states_.step_by_bytes(state_, token); next != kNone) result_.listed.push_back({token, next});
}

std::shared_ptr<const Profile> Partitioner::profile_of(const MaskLayout::Part& part) const {
  const Lexeme& lexeme = *states_.program_->lexeme(part.config.node).lexeme;
  return states_.engine().indices().profile(root_, lexeme, part.config.position, *part.follow_set);
}

// Walks the whole trie, so that tokens that start alike share the work.
void Partitioner::by_bytes() {
  constexpr u32 kFewChildren = 2;
  result_.listed.reserve(allowed_.added.size());
  std::vector<std::pair<u32, u32>> pending;
  for (const Trie* trie : {root_.trie, &vocabulary_.special_trie()}) {
    for (pending = {{Trie::kRoot, state_}}; !pending.empty();) {
      auto [node, at] = pending.back();
      pending.pop_back();
      // Special tokens, and a dropped space, are more than their bytes.
      bool is_plain = node != Trie::kRoot && trie == root_.trie;
      for (u32 token : trie->tokens_at(node)) is_plain ? result_.listed.push_back({token, at}) : read(token);
      u32 begin = trie->first_child(node), end = trie->children_end(node);
      spend(2 + (end - begin) / 4);
      auto descend = [&](u32 child) {
        if (u32 next = states_.after_byte(at, trie->byte(child)); next != kNone) pending.emplace_back(child, next);
      };
      ByteSet readable = end - begin > kFewChildren ? states_.next_bytes(at) : ByteSet::all();
      if (end - begin == 256) {
        readable.for_each([&](u8 byte) { descend(begin + byte); });
        continue;
      }
      for (u32 child = begin; child < end; child++) {
        if (readable.has(trie->byte(child))) descend(child);
      }
    }
  }
}

void Partitioner::by_groups(const MaskLayout::Part& part, std::span<const u32> apart) {
  for (u32 token : apart) {
    if (allowed_.has(token)) read(token);
  }
  const Profile& profile = *(result_.profile = profile_of(part));
  const Lexeme& lexeme = *states_.program_->lexeme(part.config.node).lexeme;
  const InvertedIndex& inverted_index = vocabulary_.inverted_index(*root_.trie);
  Window window = states_.pushdown_.window(part.config);
  auto is_typical = [&](u32 token) { return allowed_.has(token) && !std::ranges::binary_search(apart, token); };

  spend(2 * profile.groups.size());
  result_.next_by_group.assign(profile.groups.size(), kNone);
  Interner<u32> endings;
  std::vector<u32> next_by_ending;
  for (u32 number = 0; number < profile.groups.size(); number++) {
    const Profile::Group& group = profile.groups[number];
    if (!window.is_free() && !group.fits(lexeme, window)) continue;
    // Past its least length, a JSON string ends in the same way whatever its count.
    bool counts = !window.is_free() && !(lexeme.is_json() && group.characters >= window.min);
    u32 ending =
        endings.intern(std::array{group.position.state, group.position.phase, counts ? group.characters : kNone});
    next_by_ending.resize(endings.size(), kNone);
    if (next_by_ending[ending] == kNone) {
      u32 token = profile.find_token(group, inverted_index, is_typical);
      if (token != kNone) next_by_ending[ending] = states_.step(state_, token);
    }
    result_.next_by_group[number] = next_by_ending[ending];
  }
}

// Tokens of one class end alike in every leaf. Class 0 is that of the tokens that are read one by one.
void Partitioner::by_classes(std::span<const u32> apart) {
  spend(vocabulary_.size() / 2);
  std::vector<u32> classes(vocabulary_.size());
  Interner<u32> class_table;
  class_table.intern({});
  for (u32 part_number = 0; part_number < wide_parts_.size(); part_number++) {
    const MaskLayout::Part& part = wide_parts_[part_number];
    if (part.frontier != &root_) continue;
    if (states_.program_->token_leaf(part.config.node)) {
      part.base->for_each([&](u32 id) { classes[id] = class_table.intern(std::array{classes[id], part_number}); });
      continue;
    }
    auto held = profile_of(part);
    const Profile& profile = *held;
    spend(profile.tokens.size() / 4);
    // By group: the class that its last token was in, and the one that this made it.
    std::vector<std::pair<u32, u32>> last(profile.groups.size(), {kNone, 0});
    auto refine = [&](u32 token, u32 group) {
      auto& [before, after] = last[group];
      if (classes[token] != before) after = class_table.intern(std::array{before = classes[token], part_number, group});
      classes[token] = after;
    };
    for (u32 group = 0; group < profile.groups.size(); group++) {
      const Profile::Group& own = profile.groups[group];
      for (u32 token : profile.tokens_of(own)) refine(token, group);
      if (own.slice == kNone || own.characters > 1) continue;
      const InvertedIndex& inverted_index = vocabulary_.inverted_index(*root_.trie);
      for_each_bit(profile.slices[own.slice].tokens,
                   [&](u32 token) { refine(token, group + inverted_index.length(token) - 1); });
    }
  }
  for (const MaskLayout::Part& part : wide_parts_) {
    if (part.frontier != &root_) part.base->for_each([&](u32 token) { classes[token] = 0; });
  }
  for (u32 token : apart) classes[token] = 0;

  std::vector<u32> next_by_class(class_table.size(), kNone);
  for (u32 token : allowed_.tokens(vocabulary_.mask_words())) {
    u32& next = next_by_class[classes[token]];
    if (!classes[token] || next == kNone) next = states_.step(state_, token);
    if (next != kNone) result_.listed.push_back({token, next});
  }
}

}  // namespace maskwire
