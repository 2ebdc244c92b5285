// The hand-written hash tables beside the standard one and tsl::robin_map, which nanobind ships.
//
// Like a guide's states, each table is new, takes some entries, is asked for each three more times, and is dropped.
#include <tsl/robin_map.h>

#include <chrono>
#include <cstdio>
#include <unordered_map>

#include "native/flat_map.h"
#include "native/lists.h"

using namespace maskwire;

namespace {

constexpr u32 kOperations = 4'000'000;

struct Hash {
  size_t operator()(u64 key) const { return mix(key); }
  size_t operator()(const std::vector<u32>& words) const { return hash_items<u32>(words); }
};

// `number(table, key)` gives the key's number, and numbers a new key. The result is the best of five runs.
template <class Table, class Key, class Number>
double nanoseconds(const std::vector<Key>& keys, Number number) {
  double best = 1e9;
  for (int run = 0; run < 5; run++) {
    [[maybe_unused]] static volatile u32 sink;
    auto started = std::chrono::steady_clock::now();
    for (size_t done = 0; done < kOperations; done += 4 * keys.size()) {
      Table table;
      for (int pass = 0; pass < 4; pass++) {
        for (const Key& key : keys) sink = number(table, key);
      }
    }
    std::chrono::duration<double, std::nano> spent = std::chrono::steady_clock::now() - started;
    best = std::min(best, spent.count() / kOperations);
  }
  return best;
}

template <class Ours, class Key, class Number>
void print_row(const char* name, const std::vector<Key>& keys, Number number) {
  auto emplace = [](auto& map, const Key& key) { return map.try_emplace(key, u32(map.size())).first->second; };
  std::printf("| `%s` | %zu | %.1f | %.1f | %.1f |\n", name, keys.size(), nanoseconds<Ours>(keys, number),
              nanoseconds<std::unordered_map<Key, u32, Hash>>(keys, emplace),
              nanoseconds<tsl::robin_map<Key, u32, Hash>>(keys, emplace));
}

}  // namespace

int main() {
  std::puts(
      "| Table | Entries | Ours, ns | `std::unordered_map` | `tsl::robin_map` |\n| --- | --- | --- | --- | --- |");
  for (u32 size : {100u, 10'000u}) {
    std::vector<u64> pairs;
    std::vector<std::vector<u32>> lists;
    for (u32 i = 0; i < size; i++) {
      pairs.push_back(pair_key(i / 2, u32(mix(i) % 131'072)));
      lists.push_back({i % 40, i % 7, 0, i, 0, i / 3});
    }
    print_row<FlatMap>("FlatMap", pairs, [](FlatMap& map, u64 key) {
      const u32* known = map.find(key);
      return known ? *known : map.set(key, u32(key));
    });
    print_row<Interner<u32>>("Interner", lists, [](auto& table, const auto& list) { return table.intern(list); });
  }
}
