#include <nanobind/nanobind.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "mask_service/wire/state_walk.h"
#include "mask_service/wire/step_session.h"
#include "mask_service/wire/worker.h"
#include "native/python.h"

namespace nb = nanobind;
using namespace maskwire;
using namespace maskwire::wire;

namespace {

// A worker's thread may outlive the Python object, and never takes the GIL, so it shares only what this holds.
template <class T>
struct Handle {
  std::shared_ptr<T> shared;
};

bool start(Worker& worker, Worker::Task task) {
  WithoutGil released;
  return worker.start(std::move(task));
}

void bind_worker(nb::module_& module) {
  nb::class_<Worker>(module, "Worker")
      .def("__init__",
           [](Worker* self, int descriptor, u32 ticket, u32 patience_microseconds) {
             new (self) Worker(descriptor, ticket, std::chrono::microseconds(patience_microseconds));
           })
      .def("answer",
           [](Worker& self, Handle<StepSession>& session) {
             return start(self, [session] { return session.shared->answer(); });
           })
      .def("walk_on",
           [](Worker& self, Handle<StateWalk>& walk) {
             return start(self, [walk]() -> Worker::Result {
               if (std::optional<std::string> response = walk.shared->next()) return std::move(*response);
               return {};
             });
           })
      .def("bind",
           [](Worker& self, Engine& engine, const nb::bytes& program) {
             return start(self,
                          [engine = engine.shared_from_this(), encoded = std::string(view_of(program))]() mutable {
                            return engine->bind(std::move(encoded));
                          });
           })
      .def("result",
           [](Worker& self) -> nb::object {
             Worker::Result result = self.result();
             if (auto* message = std::get_if<std::string>(&result)) return to_bytes(*message);
             if (auto* guide = std::get_if<std::shared_ptr<Guide>>(&result)) return nb::cast(*guide);
             return nb::none();
           })
      .def("close", &Worker::close)
      .def_prop_ro("thread_id", &Worker::thread_id);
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
                     Guide& guide) { self.add(std::string(view_of(id)), guide.shared_from_this()); })
      .def("touch", [](GuideTable& self, const Engine& engine,
                       const nb::bytes& id) { return self.find(engine, view_of(id)) != nullptr; })
      .def("drop", &GuideTable::drop)
      .def_prop_ro("size_bytes", &GuideTable::bytes);

  using SessionHandle = Handle<StepSession>;
  nb::class_<SessionHandle>(module, "StepSession")
      .def("__init__",
           [](SessionHandle* self, size_t max_rows, size_t max_response_bytes) {
             new (self) SessionHandle{std::make_shared<StepSession>(max_rows, max_response_bytes)};
           })
      .def("start", [](SessionHandle& self, const nb::bytes& request) { return self.shared->start(view_of(request)); })
      .def_prop_ro("vocabulary_id", [](const SessionHandle& self) { return to_bytes(self.shared->vocabulary_id()); })
      .def("find_guides",
           [](SessionHandle& self, GuideTable& table, const Engine& engine) {
             nb::list missing;
             for (std::string_view id : self.shared->find_guides(table, engine)) missing.append(to_bytes(id));
             return missing;
           })
      .def("answer_here",
           [](SessionHandle& self, CacheBudget& budget) {
             std::string response;
             {
               WithoutGil released;
               response = self.shared->answer();
               budget.tidy();
             }
             return to_bytes(response);
           })
      .def("failed_kinds", [](const SessionHandle& self) { return self.shared->failed_kinds(); });

  nb::class_<Handle<StateWalk>>(module, "StateWalk")
      .def("__init__", [](Handle<StateWalk>* self, GuideTable& table, const Engine& engine, const nb::bytes& id,
                          size_t max_states, bool full_bitsets, u64 id_key) {
        std::shared_ptr<Guide> guide = table.find(engine, view_of(id));
        if (!guide) throw nb::key_error("the table lacks the guide");
        std::string header = table.tag() + std::string(view_of(id));
        new (self) Handle<StateWalk>{
            std::make_shared<StateWalk>(std::move(guide), std::move(header), max_states, full_bitsets, id_key)};
      });
  bind_worker(module);
}
