// What a client remembers of a guide: the states that it has seen, their masks, and the transitions between them.
//
// The GIL guards everything in this module. No call is long enough to be worth releasing it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "native/charge.h"
#include "native/common.h"

namespace maskwire::remote {

// About what a map's entry or a shared_ptr's block costs beside its contents.
constexpr size_t kEntryBytes = 64;

// What all the guides of one client share.
struct Cache {
  uint32_t token_count;
  std::vector<uint32_t> eos_ids;
  std::shared_ptr<Ledger> ledger = std::make_shared<Ledger>();

  size_t word_count() const { return words_for(token_count); }
};

struct KnownBitset {
  KnownBitset(const std::shared_ptr<Cache>& cache)
      : words(cache->word_count()), charge(cache->ledger, kEntryBytes + 4 * cache->word_count()) {}

  std::vector<uint32_t> words;
  Charge charge;
};

struct KnownMask {
  KnownMask(const std::shared_ptr<Cache>& cache, uint64_t id, std::shared_ptr<const KnownBitset> base,
            std::vector<uint32_t> flipped)
      : id(id),
        base(std::move(base)),
        flips(std::move(flipped)),
        charge(cache->ledger, sizeof(KnownMask) + kEntryBytes + 4 * flips.capacity()) {}

  // The token must be in the vocabulary.
  bool contains(uint32_t token) const {
    bool in_base = base && (base->words[token / 32] >> (token % 32) & 1);
    return in_base != std::binary_search(flips.begin(), flips.end(), token);
  }

  // `out` must hold the vocabulary. Words past it become zero.
  void fill(std::span<uint32_t> out) const {
    auto rest = base ? std::copy(base->words.begin(), base->words.end(), out.begin()) : out.begin();
    std::fill(rest, out.end(), 0);
    for (uint32_t token : flips) out[token / 32] ^= 1u << (token % 32);
  }

  uint64_t id;
  std::shared_ptr<const KnownBitset> base;  // Null for no tokens.
  std::vector<uint32_t> flips;              // Ascending, and all in the vocabulary.
  Charge charge;
};
using MaskPtr = std::shared_ptr<const KnownMask>;

// A state. The graph and the cursors at it own it; transitions do not, so cycles leak nothing.
struct KnownState {
  KnownState(const std::shared_ptr<Cache>& cache, std::string_view state, uint32_t epoch)
      : state(state), epoch(epoch), charge(cache->ledger, sizeof(KnownState) + 2 * kEntryBytes + state.size()) {}

  std::string state;
  uint32_t epoch;
  MaskPtr mask;
  bool is_reference = false;
  bool complete = false;
  std::string forced_text;

  std::optional<uint32_t> headroom;
  std::map<uint32_t, MaskPtr> budgeted_masks;  // By tokens left, which are below the headroom.

  MaskPtr loop;
  std::map<uint32_t, std::weak_ptr<KnownState>> by_token;
  std::vector<std::pair<MaskPtr, std::weak_ptr<KnownState>>> by_group;
  Charge charge;
};
using StatePtr = std::shared_ptr<KnownState>;

// Where an allowed token leads, or null if that is not known.
inline StatePtr follow(const StatePtr& node, uint32_t token) {
  if (node->loop && node->loop->contains(token)) return node;
  if (auto edge = node->by_token.find(token); edge != node->by_token.end()) {
    if (StatePtr target = edge->second.lock()) return target;
  }
  for (const auto& [tokens, target] : node->by_group) {
    if (tokens->contains(token)) return target.lock();
  }
  return nullptr;
}

// The states of one compiled guide.
class Graph {
 public:
  Graph(std::shared_ptr<Cache> cache, std::string guide_id)
      : cache_(cache), guide_id_(std::move(guide_id)), starts_charge_(cache->ledger) {}

  const std::shared_ptr<Cache>& cache() const { return cache_; }
  const std::string& guide_id() const { return guide_id_; }
  // Counts the changes of id. The service understands only the states of the current epoch.
  uint32_t epoch() const { return epoch_; }

  void set_guide_id(std::string guide_id) {
    if (guide_id == guide_id_) return;
    guide_id_ = std::move(guide_id);
    ++epoch_;
    clear();
  }

  // Cursors keep the nodes that they are at, so this changes no answer.
  void clear() {
    nodes_ = Nodes();
    starts_.clear();
    starts_charge_.set(0);
  }

  StatePtr find(std::string_view state) const {
    auto found = nodes_.find(state);
    return found == nodes_.end() ? nullptr : found->second;
  }
  void add(const StatePtr& node) { nodes_.emplace(node->state, node); }

  StatePtr start(const std::string& prefix) const {
    auto found = starts_.find(prefix);
    return found == starts_.end() ? nullptr : found->second;
  }
  void set_start(const std::string& prefix, const StatePtr& node) {
    if (starts_.insert_or_assign(prefix, node).second) starts_charge_.add(kEntryBytes + prefix.size());
  }

 private:
  using Nodes = std::unordered_map<std::string_view, StatePtr>;  // Each key points into its node.

  std::shared_ptr<Cache> cache_;
  std::string guide_id_;
  uint32_t epoch_ = 0;
  Nodes nodes_;
  std::map<std::string, StatePtr> starts_;  // By prefix.
  Charge starts_charge_;
};

}  // namespace maskwire::remote
