#include "mask_service/engine/parser/item_risks.h"

#include "native/meter.h"

namespace maskwire {
namespace {

// A search that meets this many places without a new value gives up, which can only narrow a mask.
constexpr size_t kMaxPlaces = 1 << 13;
// Further digits change no double.
constexpr u32 kLongNumber = 24;

// What ends a value comes first, and what can go on for ever last.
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

bool can_end(Pushdown& pushdown, const Thread& thread) {
  u32 result;
  return pushdown.ends(thread, result);
}

struct RiskWalk {
  Pushdown& pushdown;
  const Trie& trie;
  std::vector<u32> found;

  // A safe thread comes to a risk only by a comma between items.
  bool may_meet_risk(const Thread& thread, u32 node) const {
    if (!pushdown.items().is_safe(thread.scan) && !pushdown.items().turns_safe(thread.scan, trie.byte(node)))
      return true;
    auto has = [&](u8 byte) { return trie.byte(node) == byte || trie.below(node).has(byte); };
    bool is_in_string = pushdown.is_lexeme(thread) && pushdown.program().lexeme(thread.node).lexeme->is_json();
    return has(',') && (!is_in_string || has('"')) &&
           (!pushdown.items().is_in_object(thread.scan) || has('}') || has('['));
  }

  void walk(u32 node, std::span<const Thread> threads) {
    std::vector<Thread> ready, moved;
    pushdown.expand(threads, ready);
    spend(ready.size() * (trie.children_end(node) - trie.first_child(node)));
    for (u32 child = trie.first_child(node); child < trie.children_end(node); child++) {
      moved.clear();
      for (Thread thread : ready) {
        if (may_meet_risk(thread, child) && pushdown.step(thread, trie.byte(child))) moved.push_back(thread);
      }
      if (moved.empty()) continue;
      pushdown.merge(moved);
      bool repeats = std::ranges::any_of(moved, [&](auto& thread) { return pushdown.items().repeats(thread.scan); });
      if (repeats || std::ranges::any_of(moved, [&](auto& thread) { return is_at_risk(pushdown, thread); }))
        std::ranges::copy(trie.tokens_at(child), std::back_inserter(found));
      if (repeats) {
        std::ranges::copy(trie.tokens_below(child), std::back_inserter(found));
      } else if (trie.has_children(child)) {
        walk(child, moved);
      }
    }
  }
};

}  // namespace

bool is_at_risk(Pushdown& pushdown, const Thread& thread) {
  ItemScanner& items = pushdown.items();
  return !items.is_safe(thread.scan) && !(items.would_be_safe(thread.scan) && can_end(pushdown, thread));
}

std::optional<std::string> way_to_safety(Pushdown& pushdown, const Thread& thread) {
  struct Arrival {
    u32 from;
    char byte;
  };
  Interner<u32> places;
  std::vector<Arrival> arrivals{{places.intern_value(thread), 0}};
  std::vector<Thread> ready;
  std::vector<ByteSet> next_bytes;
  for (std::vector<u32> pending{0}; !pending.empty() && places.size() < kMaxPlaces;) {
    u32 place = pending.back();
    pending.pop_back();
    size_t older = pending.size();
    pushdown.expand(std::array{places.value<Thread>(place)}, ready);
    next_bytes.clear();
    for (const Thread& next : ready) next_bytes.push_back(pushdown.next_bytes(next));
    spend(20 * ready.size());
    for (u8 byte : kSearchOrder) {
      for (size_t i = 0; i < ready.size(); i++) {
        if (!next_bytes[i].has(byte)) continue;
        Thread next = ready[i];
        if (!pushdown.step(next, byte) || !pushdown.settle(next, false)) continue;
        if (!is_at_risk(pushdown, next)) {
          std::string text(1, char(byte));
          for (; place; place = arrivals[place].from) text.push_back(arrivals[place].byte);
          return std::string(text.rbegin(), text.rend());
        }
        if (pushdown.items().bare_bytes(next.scan) > kLongNumber && can_end(pushdown, next)) continue;
        if (places.intern_value(next) < arrivals.size()) continue;
        pending.push_back(u32(arrivals.size()));
        arrivals.push_back({place, char(byte)});
      }
    }
    std::reverse(pending.begin() + older, pending.end());
  }
  return std::nullopt;
}

std::vector<u32> risky_tokens(Pushdown& pushdown, std::span<const Thread> threads, const Trie& trie) {
  RiskWalk risks{pushdown, trie, {}};
  risks.walk(Trie::kRoot, threads);
  sort_unique(risks.found);
  return std::move(risks.found);
}

}  // namespace maskwire
