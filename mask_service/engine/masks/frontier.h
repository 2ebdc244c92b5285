// A frontier in the token trie: the nodes from which tokens go on, after a leaf has ended partway through them.
#pragma once

#include <memory>
#include <mutex>

#include "mask_service/engine/tokens/trie.h"
#include "native/lists.h"

namespace maskwire {

// Thread-safe.
struct Frontier : std::enable_shared_from_this<Frontier> {
  const Trie* trie = nullptr;
  std::vector<u32> nodes;  // Ascending.
  ByteSet next_bytes;
  u64 serial = 0;  // Never used twice by one engine.

  // Whether tokens start here, and have read nothing yet.
  bool is_root() const { return nodes[0] == Trie::kRoot; }

  // The children of `nodes` on one byte. They are grouped on first use.
  std::span<const u32> children(u8 byte) const {
    std::call_once(sorted_, [&] {
      children_ = Lists<u32>::grouped(256, [&](auto put) {
        for (u32 node : nodes) {
          for (u32 child = trie->first_child(node); child < trie->children_end(node); child++)
            put(trie->byte(child), child);
        }
      });
    });
    return children_[byte];
  }

 private:
  mutable std::once_flag sorted_;
  mutable Lists<u32> children_;
};

}  // namespace maskwire
