#include "mask_service/engine/parser/left_recursion.h"

#include "native/meter.h"

namespace maskwire {

// Depth first along the children that a node may start with. Only those decide whether it can match no text.
void refuse_left_recursion(const Program& program) {
  enum Status : u8 { kNew, kOpen, kReads, kMayBeEmpty };
  struct Visit {
    u32 node;
    u32 next = 0;
    bool has_empty_child = false;
  };
  std::vector<Status> status(program.size(), kNew);
  auto may_be_empty = [&](const Visit& visit) {
    switch (program.kind(visit.node)) {
      case NodeKind::kLexeme: {
        const LexemeNode& leaf = program.lexeme(visit.node);
        return leaf.length.min == 0 && leaf.lexeme->accepts(leaf.start);
      }
      case NodeKind::kWords:
        return program.words(visit.node).items[0].empty();
      case NodeKind::kSequence:
        return status[program.children(visit.node).back()] == kMayBeEmpty && visit.has_empty_child;
      case NodeKind::kRepeat: {
        const RepeatNode& repeat = program.repeat(visit.node);
        return (repeat.count.min == 0 && repeat.accepting[0]) || (repeat.count.min <= 1 && visit.has_empty_child);
      }
      default:
        return visit.has_empty_child;
    }
  };
  // The next child that the node may start with, or kNone.
  auto next_child = [&](Visit& visit) {
    NodeKind kind = program.kind(visit.node);
    std::span<const u32> children = program.children(visit.node);
    if (kind == NodeKind::kRepeat) {
      const auto& edges = program.repeat(visit.node).edges[0];
      if (visit.next) visit.has_empty_child |= status[edges[visit.next - 1].child] == kMayBeEmpty;
      return visit.next < edges.size() ? edges[visit.next++].child : kNone;
    }
    if (kind == NodeKind::kObject) return kNone;
    bool after_empty = visit.next && status[children[visit.next - 1]] == kMayBeEmpty;
    visit.has_empty_child = after_empty || (kind != NodeKind::kSequence && visit.has_empty_child);
    if (kind == NodeKind::kSequence && visit.next && !after_empty) return kNone;
    return visit.next < children.size() ? children[visit.next++] : kNone;
  };

  std::vector<Visit> path;
  auto open = [&](u32 node) {
    check(status[node] != kOpen, "program: it is left-recursive");
    if (status[node] != kNew || !program.is_live(node)) return;
    status[node] = kOpen;
    path.push_back({node});
  };
  for (u32 node = 0; node < program.size(); node++) {
    for (open(node); !path.empty(); spend(2)) {
      if (u32 child = next_child(path.back()); child != kNone) {
        open(child);
      } else {
        status[path.back().node] = may_be_empty(path.back()) ? kMayBeEmpty : kReads;
        path.pop_back();
      }
    }
  }
}

}  // namespace maskwire
