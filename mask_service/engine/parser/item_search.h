// Keeps an item of a unique array out of places from which it could only repeat an earlier item.
//
// Take items `{"on": boolean}`, after `[{"on": true}, {"on": `. The parser alone would allow `t`, but every way on from
// there ends in a repeat. So a configuration that is at risk of repeating stays alive only if a depth-first search
// finds bytes after which it is safe, here `false`.
//
// The search tries one spelling of each value, so it fails only once for each earlier item, and it never has to give
// up. Its failures stay true as the array grows, so they are remembered from one item to the next.
#pragma once

#include <optional>

#include "mask_service/engine/parser/pushdown.h"
#include "mask_service/engine/tokens/trie.h"

namespace maskwire {

class ItemSearch {
 public:
  ItemSearch(Pushdown& pushdown, bool remembers_dead_ends)
      : pushdown_(pushdown), items_(pushdown.items()), remembers_dead_ends_(remembers_dead_ends) {}

  // False if the shortest way to end the configuration's leaf is known to keep the items distinct.
  bool is_at_risk(const Config& config);
  bool can_be_new(const Config& config) { return !is_at_risk(config) || places_[search(config)].is_alive(); }
  // For a configuration at risk: bytes after which it is safe. They do not depend on what has been searched before.
  std::optional<std::string> way_to_safety(const Config& config);

  // A mask is first built as if items could repeat. These are the tokens, in ascending order, that must then be read
  // one by one, because they may repeat an item or end at risk.
  std::vector<u32> risky_tokens(std::span<const Config> configs, const Trie& trie);

  size_t bytes() const;

 private:
  static constexpr u32 kUnknown = kNone, kDead = kNone - 1, kSafe = kNone - 2;

  // A configuration at risk, and the first step of its way to safety.
  struct Place {
    u32 next = kUnknown;  // Another place, or one of the constants above.
    u8 byte = 0;

    bool is_alive() const { return next != kUnknown && next != kDead; }
  };
  struct Step {
    Config config;
    u8 byte;
  };

  u32 place_of(const Config& config);
  u32 search(const Config& start);
  // Appends the steps that may lead to distinct values. Returns true, and stops, at the first one that is safe.
  bool list_steps(const Config& config, std::vector<Step>& steps);
  ByteSet bytes_to_try(const Config& config) const;
  bool is_needless_space(const Config& before, const Config& after) const;
  // The earlier items that made the configuration a dead end, if any did. Null between items.
  std::optional<SetId>* dead_end_entry(Config config);
  u32 stack_within_item(u32 stack);

  bool may_meet_risk(const Config& config, const Trie& trie, u32 node) const;
  void find_risky(const Trie& trie, u32 node, std::span<const Config> configs, std::vector<u32>& found);

  Pushdown& pushdown_;
  ItemScanner& items_;
  const bool remembers_dead_ends_;

  Interner<u32> place_numbers_;
  std::vector<Place> places_;
  Interner<u32> dead_end_numbers_;  // Configurations without anything that lies outside the current item.
  std::vector<std::optional<SetId>> dead_ends_;
  Interner<u32> item_stacks_;
  std::vector<u32> item_stack_numbers_;  // By stack node.
  std::vector<Config> ready_;
};

}  // namespace maskwire
