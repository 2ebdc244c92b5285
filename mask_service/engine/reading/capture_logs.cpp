#include "mask_service/engine/reading/capture_logs.h"

namespace maskwire {

std::vector<Match> CaptureLogs::matches(u32 log) const {
  std::vector<const Event*> backwards;
  // Stretches of capture logs, each from its last event back to its base.
  for (std::vector<std::pair<u32, u32>> stretches{{log, kEmpty}}; !stretches.empty();) {
    auto& [last, base] = stretches.back();
    if (last == base) {
      stretches.pop_back();
      continue;
    }
    const Event& event = events_[last];
    last = event.previous;
    if (event.kind == Event::kJoin) {
      stretches.emplace_back(event.node_or_other, event.offset_or_base);
    } else {
      backwards.push_back(&event);
    }
  }

  std::vector<Match> found;
  u32 innermost = kNone;
  for (size_t i = backwards.size(); i-- > 0;) {
    const Event& event = *backwards[i];
    if (event.kind == Event::kOpen) {
      found.push_back({event.node_or_other, event.offset_or_base, kNone, innermost});
      innermost = u32(found.size() - 1);
    } else {
      found[innermost].end = event.offset_or_base;
      innermost = found[innermost].parent;
    }
  }
  return found;
}

}  // namespace maskwire
