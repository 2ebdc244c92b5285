#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "mask_service/wire/state_walk.h"
#include "mask_service/wire/step_session.h"
#include "native/python.h"

namespace nb = nanobind;
using namespace maskwire;
using namespace maskwire::wire;

namespace {

template <class Worker>
std::optional<nb::bytes> without_gil(Worker& worker, std::optional<std::string> (Worker::*work)()) {
  std::optional<std::string> message;
  {
    nb::gil_scoped_release released;
    message = (worker.*work)();
  }
  if (!message) return std::nullopt;
  return to_bytes(*message);
}

}  // namespace

void bind_wire(nb::module_& module) {
  nb::class_<GuideTable>(module, "GuideTable")
      .def("__init__",
           [](GuideTable* self, const nb::bytes& tag, size_t max_bytes, size_t max_count) {
             if (tag.size() != kTagBytes) throw nb::value_error("a tag has two bytes");
             new (self) GuideTable(std::string(view_of(tag)), max_bytes, max_count);
           })
      .def("add", [](GuideTable& self, const nb::bytes& id,
                     std::shared_ptr<maskwire::Guide> guide) { self.add(std::string(view_of(id)), std::move(guide)); })
      .def("touch", [](GuideTable& self, const nb::bytes& id) { return self.find(view_of(id)) != nullptr; })
      .def_prop_ro("size_bytes", &GuideTable::bytes);

  nb::class_<StepSession>(module, "StepSession")
      .def(nb::init<size_t, size_t>())
      .def("start", [](StepSession& self, const nb::bytes& request) { return self.start(view_of(request)); })
      .def_prop_ro("vocabulary_id", [](const StepSession& self) { return to_bytes(self.vocabulary_id()); })
      .def("find_guides",
           [](StepSession& self, GuideTable& table) {
             nb::list missing;
             for (std::string_view id : self.find_guides(table)) missing.append(to_bytes(id));
             return missing;
           })
      .def("resume", [](StepSession& self) { return without_gil(self, &StepSession::resume); })
      .def("failed_kinds", &StepSession::failed_kinds);

  nb::class_<StateWalk>(module, "StateWalk")
      .def("__init__",
           [](StateWalk* self, GuideTable& table, const nb::bytes& id, size_t max_states, bool full_bitsets) {
             std::shared_ptr<maskwire::Guide> guide = table.find(view_of(id));
             if (!guide) throw nb::key_error("the table lacks the guide");
             new (self) StateWalk(std::move(guide), table.tag() + std::string(view_of(id)), max_states, full_bitsets);
           })
      .def("next", [](StateWalk& self) { return without_gil(self, &StateWalk::next); });
}
