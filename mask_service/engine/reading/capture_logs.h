// A capture log lists the marks that one reading has opened and closed, as a linked list from the last event back, so
// readings share their beginnings.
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

class CaptureLogs {
 public:
  static constexpr u32 kEmpty = kNone;

  u32 opened(u32 log, u32 node, u32 offset) { return add({Event::kOpen, log, node, offset}); }
  u32 closed(u32 log, u32 offset) { return add({Event::kClose, log, 0, offset}); }
  // `capture log`, and then what `other` has added since it was `base`.
  u32 joined(u32 log, u32 other, u32 base) {
    return other == base ? log : log == base ? other : add({Event::kJoin, log, other, base});
  }

  // In the order in which they opened.
  std::vector<Match> matches(u32 log) const;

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
