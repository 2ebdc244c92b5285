// A trail lists the marks that one reading has opened and closed, the last first. Readings share their beginnings.
#pragma once

#include <vector>

#include "native/common.h"

namespace maskwire {

// A marked node matched the bytes from `start` to `end`, which is kNone while it is open.
struct Match {
  u32 node;
  u32 start;
  u32 end;
  u32 parent;  // The match around it, or kNone.
};

class Trails {
 public:
  static constexpr u32 kEmpty = kNone;

  u32 opened(u32 trail, u32 node, u32 offset) { return add({Event::kOpen, trail, node, offset}); }
  u32 closed(u32 trail, u32 offset) { return add({Event::kClose, trail, 0, offset}); }
  // `trail`, and then what `other` has added since it was `base`.
  u32 joined(u32 trail, u32 other, u32 base) {
    return other == base ? trail : trail == base ? other : add({Event::kJoin, trail, other, base});
  }

  // In the order in which they opened.
  std::vector<Match> matches(u32 trail) const;

 private:
  struct Event {
    enum Kind : u32 { kOpen, kClose, kJoin } kind;
    u32 previous;
    u32 node_or_other;
    u32 offset_or_base;
  };

  u32 add(Event event) {
    events_.push_back(event);
    return u32(events_.size() - 1);
  }

  std::vector<Event> events_;
};

}  // namespace maskwire
