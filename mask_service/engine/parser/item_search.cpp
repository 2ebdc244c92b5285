#include "mask_service/engine/parser/item_search.h"

#include "native/meter.h"

namespace maskwire {
namespace {

// Bytes that end a value are tried first, and those that can go on for ever last, so that ways to safety are short.
constexpr auto kSearchOrder = [] {
  constexpr std::string_view first = "\"}]123456789abcdefghijklmnopqrstuvwxyz", last = ",[{\\ \n\t\r";
  std::array<u8, 256> order{};
  auto next = std::ranges::copy(first, order.begin()).out;
  for (int byte = 0; byte < 256; byte++) {
    if (first.find(char(byte)) == first.npos && last.find(char(byte)) == last.npos) *next++ = u8(byte);
  }
  std::ranges::copy(last, next);
  return order;
}();

}  // namespace

size_t ItemSearch::bytes() const {
  return place_numbers_.bytes() + bytes_of(places_) + dead_end_numbers_.bytes() + bytes_of(dead_ends_) +
         item_stacks_.bytes() + bytes_of(item_stack_numbers_) + bytes_of(ready_);
}

bool ItemSearch::is_at_risk(const Config& config) {
  u32 result;
  return !items_.is_safe(config.scan) && !(items_.would_be_safe(config.scan) && pushdown_.ends(config, result));
}

// The order of keys makes no new value. So where it is free, a required key that may come next is as good as any.
ByteSet ItemSearch::bytes_to_try(const Config& config) const {
  const Program& program = pushdown_.program();
  if (program.kind(config.node) == NodeKind::kObject && !program.object(config.node).keys.ordered) {
    const ObjectKeys& keys = program.object(config.node).keys;
    WordRange range = keys.spellings.longer(config.range());
    spend(range.end - range.begin);
    for (u32 i = range.begin; i < range.end; i++) {
      if (keys.members[keys.member_of_spelling[i]].role != ObjectKeys::Role::kRequired ||
          !pushdown_.allows(config, i, i + 1))
        continue;
      ByteSet only;
      only.add(keys.spellings.items[i][range.depth]);
      return only;
    }
  }
  return pushdown_.next_bytes(config);
}

// Outside strings, whitespace belongs to punctuation, for which the shortest spelling is as good as any.
bool ItemSearch::is_needless_space(const Config& before, const Config& after) const {
  if (!pushdown_.is_lexeme(before) || items_.is_in_string(before.scan)) return false;
  const Lengths& lengths = pushdown_.lexeme(before).automaton().lengths();
  return lengths.least(after.position.state, {}) >= lengths.least(before.position.state, {});
}

bool ItemSearch::list_steps(const Config& config, std::vector<Step>& steps) {
  size_t first = steps.size();
  pushdown_.expand(std::array{config}, ready_);
  for (const Config& before : ready_) {
    ByteSet readable = bytes_to_try(before);
    spend(30);
    // A digit that leaves a number's value as it is, such as a trailing zero, matters only if it reaches a new state.
    std::vector<Position> reached{before.position};
    for (u8 byte : kSearchOrder) {
      if (!readable.has(byte)) continue;
      Config after = before;
      if (!pushdown_.step(after, byte) || !pushdown_.settle(after, false)) continue;
      if (byte <= ' ' && is_needless_space(before, after)) continue;
      if (pushdown_.is_lexeme(before) && items_.is_same_number(before.scan, after.scan)) {
        if (std::ranges::count(reached, after.position)) continue;
        reached.push_back(after.position);
      }
      steps.push_back({after, byte});
      if (!is_at_risk(after)) return true;
    }
  }
  std::ranges::stable_sort(steps.begin() + first, steps.end(), {},
                           [](const Step& step) { return std::ranges::find(kSearchOrder, step.byte); });
  return false;
}

// Names the part of a stack that lies inside the current item, so that the name does not change with the item's index.
u32 ItemSearch::stack_within_item(u32 asked) {
  std::vector<u32> words;
  for (u32 stack = u32(item_stack_numbers_.size()); stack <= asked; stack++) {
    words.clear();
    for (u32 id : pushdown_.top_frames(stack)) {
      spend(8);
      Frame frame = pushdown_.frame(id);
      if (pushdown_.is_in_compared_array(frame.parent)) {
        words.insert(words.end(),
                     {frame.node, frame.step, frame.progress, u32(frame.seen), item_stack_numbers_[frame.parent]});
      } else {
        words.insert(words.end(), {kNone, pushdown_.compares_items(frame) ? Pushdown::kRootFrame : id + 1});
      }
    }
    item_stack_numbers_.push_back(item_stacks_.intern(words));
  }
  return item_stack_numbers_[asked];
}

std::optional<SetId>* ItemSearch::dead_end_entry(Config config) {
  if (!remembers_dead_ends_ || !items_.is_in_container_item(config.scan)) return nullptr;
  config.scan = items_.within_item(config.scan);
  config.stack = stack_within_item(config.stack);
  u32 number = dead_end_numbers_.intern_value(config);
  dead_ends_.resize(dead_end_numbers_.size());
  return &dead_ends_[number];
}

u32 ItemSearch::place_of(const Config& config) {
  spend(20);
  u32 place = place_numbers_.intern_value(config);
  places_.resize(place_numbers_.size());
  if (places_[place].next != kUnknown) return place;
  std::optional<SetId>* blamed = dead_end_entry(config);
  if (blamed && *blamed && items_.has_grown_from(items_.earlier_items(config.scan), **blamed))
    places_[place].next = kDead;
  return place;
}

// No step leads back to an earlier place, so a place is a dead end as soon as all its steps are. No path goes on for
// ever, since an item that outgrows the earlier ones is safe.
u32 ItemSearch::search(const Config& start) {
  struct Visit {
    u32 place;
    size_t first_step, next_step;
  };
  std::vector<Visit> path;
  std::vector<Step> steps;
  auto enter = [&](u32 place) {
    size_t first = steps.size();
    path.push_back({place, first, first});
    if (list_steps(place_numbers_.value<Config>(place), steps)) places_[place] = {kSafe, steps.back().byte};
  };
  u32 root = place_of(start);
  if (places_[root].next == kUnknown) enter(root);
  while (!path.empty()) {
    auto [place, first_step, next_step] = path.back();
    if (places_[place].next != kUnknown) {
      steps.resize(first_step), path.pop_back();
    } else if (next_step == steps.size()) {
      places_[place].next = kDead;
      auto config = place_numbers_.value<Config>(place);
      if (std::optional<SetId>* blamed = dead_end_entry(config)) *blamed = items_.earlier_items(config.scan);
    } else if (u32 next = place_of(steps[next_step].config); places_[next].next == kUnknown) {
      enter(next);
    } else if (places_[next].is_alive()) {
      places_[place] = {next, steps[next_step].byte};
    } else {
      path.back().next_step++;
    }
  }
  return root;
}

std::optional<std::string> ItemSearch::way_to_safety(const Config& config) {
  u32 place = search(config);
  if (!places_[place].is_alive()) return std::nullopt;
  std::string text;
  for (; place != kSafe; place = places_[place].next) text.push_back(char(places_[place].byte));
  return text;
}

// A safe configuration comes to be at risk only by a comma between items.
bool ItemSearch::may_meet_risk(const Config& config, const Trie& trie, u32 node) const {
  if (!items_.is_safe(config.scan) && !items_.turns_safe(config.scan, trie.byte(node))) return true;
  auto has = [&](u8 byte) { return trie.byte(node) == byte || trie.below(node).has(byte); };
  return has(',') && (!pushdown_.is_json_string(config) || has('"')) &&
         (!items_.is_in_object(config.scan) || has('}') || has('['));
}

void ItemSearch::find_risky(const Trie& trie, u32 node, std::span<const Config> configs, std::vector<u32>& found) {
  std::vector<Config> ready, moved;
  pushdown_.expand(configs, ready);
  ByteSet readable;
  for (const Config& config : ready) readable |= pushdown_.next_bytes(config);
  spend(10 + ready.size() * (trie.children_end(node) - trie.first_child(node)));
  for (u32 child = trie.first_child(node); child < trie.children_end(node); child++) {
    if (!readable.has(trie.byte(child))) continue;
    moved.clear();
    for (Config config : ready) {
      if (may_meet_risk(config, trie, child) && pushdown_.step(config, trie.byte(child))) moved.push_back(config);
    }
    if (moved.empty()) continue;
    pushdown_.merge(moved);
    bool repeats = std::ranges::any_of(moved, [&](const Config& config) { return items_.repeats(config.scan); });
    if (repeats || std::ranges::any_of(moved, [&](const Config& config) { return is_at_risk(config); }))
      std::ranges::copy(trie.tokens_at(child), std::back_inserter(found));
    if (repeats) {
      std::ranges::copy(trie.tokens_below(child), std::back_inserter(found));
    } else if (trie.has_children(child)) {
      find_risky(trie, child, moved, found);
    }
  }
}

std::vector<u32> ItemSearch::risky_tokens(std::span<const Config> configs, const Trie& trie) {
  std::vector<u32> found;
  find_risky(trie, Trie::kRoot, configs, found);
  sort_unique(found);
  return found;
}

}  // namespace maskwire
