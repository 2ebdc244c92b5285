// Numbers and joins the nodes that mask_service/compiler/program.py builds. That module gives the format.
#include <nanobind/nanobind.h>

#include "native/flat_map.h"
#include "native/python.h"

namespace nb = nanobind;

namespace maskwire {
namespace {

class NodeOrder {
 public:
  explicit NodeOrder(nb::handle root) {
    struct Visit {
      Entry entry;
      size_t next_child = 0;
    };
    std::vector<Visit> path;
    auto enter = [&](nb::handle node) {
      static nb::handle name = nb::str("children").release();
      numbers_.set(key_of(node), kNone);
      nb::object children = node.attr(name);
      path.push_back({{nb::borrow(node), nb::tuple(nb::handle(children))}});
    };
    for (enter(root); !path.empty();) {
      Visit& visit = path.back();
      if (visit.next_child < visit.entry.children.size()) {
        if (nb::handle child = visit.entry.children[visit.next_child++]; !numbers_.find(key_of(child))) enter(child);
        continue;
      }
      numbers_.set(key_of(visit.entry.node), u32(ordered_.size()));
      ordered_.push_back(std::move(visit.entry));
      path.pop_back();
    }
  }

  nb::list nodes() const {
    nb::list nodes;
    for (const Entry& entry : ordered_) nodes.append(entry.node);
    return nodes;
  }

  nb::bytes encoded() const {
    static nb::handle name = nb::str("head").release();
    std::vector<nb::bytes> heads;
    size_t size = 8;
    for (const Entry& entry : ordered_)
      size += heads.emplace_back(nb::cast<nb::bytes>(entry.node.attr(name))).size() + 4 + 4 * entry.children.size();
    nb::bytes program(static_cast<const char*>(nullptr), size);
    char* out = PyBytes_AS_STRING(program.ptr());
    auto write = [&](u32 word) { out = std::copy_n(reinterpret_cast<const char*>(&word), 4, out); };
    write(kFormatVersion), write(u32(ordered_.size()));
    for (size_t number = 0; number < ordered_.size(); number++) {
      out = std::copy_n(heads[number].c_str(), heads[number].size(), out);
      write(u32(ordered_[number].children.size()));
      for (nb::handle child : ordered_[number].children) write(*numbers_.find(key_of(child)));
    }
    return program;
  }

 private:
  struct Entry {
    nb::object node;
    nb::tuple children;
  };

  static u64 key_of(nb::handle node) { return reinterpret_cast<std::uintptr_t>(node.ptr()); }

  std::vector<Entry> ordered_;  // Children first.
  FlatMap numbers_;
};

}  // namespace
}  // namespace maskwire

void bind_graph(nb::module_& module) {
  module.def("nodes_in_order", [](nb::handle root) { return maskwire::NodeOrder(root).nodes(); });
  module.def("encode_nodes", [](nb::handle root) { return maskwire::NodeOrder(root).encoded(); });
}
