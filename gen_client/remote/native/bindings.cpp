#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "gen_client/remote/native/session.h"
#include "native/python.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace maskwire::remote {
namespace {

// Python objects hold these handles by value. A shared_ptr that nanobind made would keep its Python object alive.
struct CacheHandle {
  std::shared_ptr<Cache> cache;
};
struct GraphHandle {
  std::shared_ptr<Graph> graph;
};
struct WaypointHandle {
  WaypointPtr waypoint;

  Waypoint& known() const {
    if (!waypoint->known()) throw nb::value_error("the waypoint is not known yet");
    return *waypoint;
  }
};

std::vector<WaypointPtr> unwrap(const nb::list& handles) {
  std::vector<WaypointPtr> waypoints;
  waypoints.reserve(handles.size());
  for (nb::handle handle : handles) waypoints.push_back(nb::cast<const WaypointHandle&>(handle).waypoint);
  return waypoints;
}

uint32_t word_count(const Waypoint& waypoint) { return uint32_t(waypoint.origin->graph->cache()->word_count()); }

// Returns false, and writes nothing, if the waypoint is not known.
bool fill(Waypoint& waypoint, std::span<uint32_t> words) {
  if (!waypoint.known()) return false;
  waypoint.mask->fill(words);
  return true;
}

bool fill_rows(const nb::list& handles, nb::handle out) {
  if (handles.size() == 0) return true;
  MaskRows rows(out, 2, word_count(*nb::cast<const WaypointHandle&>(handles[0]).waypoint));
  rows.expect_rows(handles.size());
  size_t row = 0;
  for (nb::handle handle : handles) {
    if (!fill(*nb::cast<const WaypointHandle&>(handle).waypoint, rows.row(row++))) return false;
  }
  return true;
}

nb::list advance_rows(const nb::sequence& matchers, const std::vector<int64_t>& tokens) {
  if (nb::len(matchers) != tokens.size()) throw nb::value_error("each row takes one token a step");
  nb::object name = nb::steal(PyUnicode_InternFromString("waypoint"));
  nb::list handles;
  for (size_t row = 0; row < tokens.size(); row++) {
    nb::object matcher = matchers[row], handle = nb::getattr(matcher, name);
    if (tokens[row] >= 0) {
      const WaypointPtr& waypoint = nb::cast<const WaypointHandle&>(handle).waypoint;
      WaypointPtr next = waypoint->known() ? after(waypoint, tokens[row]) : nullptr;
      if (!next) throw nb::value_error("a row's mask does not allow its token");
      nb::setattr(matcher, name, handle = nb::cast(WaypointHandle{std::move(next)}));
    }
    handles.append(handle);
  }
  return handles;
}

void bind_graph(nb::module_& module) {
  nb::class_<CacheHandle>(module, "Cache")
      .def("__init__",
           [](CacheHandle* self, uint32_t token_count, std::vector<uint32_t> eos_ids) {
             new (self) CacheHandle{std::make_shared<Cache>(Cache{token_count, std::move(eos_ids)})};
           })
      .def_prop_ro("bytes", [](const CacheHandle& self) { return self.cache->ledger->load(); });

  nb::class_<GraphHandle>(module, "Graph")
      .def("__init__",
           [](GraphHandle* self, const CacheHandle& cache, const nb::bytes& guide_id) {
             new (self) GraphHandle{std::make_shared<Graph>(cache.cache, std::string(view_of(guide_id)))};
           })
      .def("set_guide_id", [](GraphHandle& self,
                              const nb::bytes& guide_id) { self.graph->set_guide_id(std::string(view_of(guide_id))); })
      .def("clear", [](GraphHandle& self) { self.graph->clear(); })
      .def(
          "start",
          [](GraphHandle& self, const nb::bytes& prefix, std::optional<u64> max_tokens) {
            auto waypoint = std::make_shared<Waypoint>();
            waypoint->origin = std::make_shared<Origin>(Origin{self.graph, std::string(view_of(prefix))});
            waypoint->progress = Progress::within(max_tokens);
            return WaypointHandle{waypoint};
          },
          "prefix"_a, "max_tokens"_a.none());
}

void bind_waypoint(nb::module_& module) {
  using Self = const WaypointHandle&;
  nb::class_<WaypointHandle>(module, "Waypoint")
      .def("known", [](Self self) { return self.waypoint->known(); })
      .def("after",
           [](Self self, int64_t token) -> std::optional<WaypointHandle> {
             WaypointPtr next = self.waypoint->known() ? after(self.waypoint, token) : nullptr;
             if (!next) return std::nullopt;
             return WaypointHandle{std::move(next)};
           })
      .def(
          "within",
          [](Self self, std::optional<u64> max_tokens) {
            auto limited = std::make_shared<Waypoint>(*self.waypoint);
            limited->progress.tokens_left = Progress::within(max_tokens).tokens_left;
            limited->mask = nullptr;
            return WaypointHandle{std::move(limited)};
          },
          "max_tokens"_a.none())
      .def("before",
           [](Self self, uint32_t count) {
             const WaypointPtr* waypoint = &self.waypoint;
             for (; count > 0 && (*waypoint)->parent; --count) waypoint = &(*waypoint)->parent;
             return WaypointHandle{*waypoint};
           })
      .def(
          "fill",
          [](Self self, nb::handle out) {
            return fill(*self.waypoint, MaskRows(out, 1, word_count(*self.waypoint)).row(0));
          },
          "out"_a)
      .def("allows_any",
           [](Self self, const nb::bytes& token_ids) {
             const Waypoint& known = self.known();
             u32 count = known.origin->graph->cache()->token_count;
             return any_word(view_of(token_ids),
                             [&](u32 token) { return token < count && known.mask->contains(token); });
           })
      .def("last_tokens", [](Self self, size_t count) { return self.waypoint->last_tokens(count); })
      .def_prop_ro("token_count", [](Self self) { return self.waypoint->count; })
      .def_prop_ro("finished", [](Self self) { return self.waypoint->progress.finished; })
      .def_prop_ro("mask_id", [](Self self) { return self.known().mask->id; })
      .def_prop_ro("complete", [](Self self) { return self.known().node->complete; })
      .def_prop_ro("forced_text", [](Self self) { return to_bytes(self.known().node->forced_text); })
      .def_prop_ro("budget_binds", [](Self self) { return self.known().mask->id != self.known().node->mask->id; });
  module.def("advance_rows", advance_rows);
  module.def("are_known", [](const nb::list& handles) {
    for (nb::handle handle : handles) {
      if (!nb::cast<Self>(handle).waypoint->known()) return false;
    }
    return true;
  });
  module.def("fill_rows", fill_rows, "waypoints"_a, "out"_a);
}

void bind_session(nb::module_& module) {
  nb::class_<Question>(module, "Question")
      .def_prop_ro("message", [](const Question& self) { return to_bytes(self.message); })
      .def_prop_ro("row_count", [](const Question& self) { return self.rows.size(); });

  module.def("ask",
             [](const nb::list& waypoints, const std::vector<std::vector<uint32_t>>& drafts, size_t max_rows,
                uint32_t look_ahead) -> std::optional<Question> {
               Question question = ask(unwrap(waypoints), drafts, max_rows, look_ahead);
               if (question.rows.empty()) return std::nullopt;
               return question;
             });

  nb::class_<Session>(module, "Session")
      .def("__init__", [](Session* self, const CacheHandle& cache) { new (self) Session(cache.cache); })
      .def("inherit", &Session::inherit)
      .def("read_step",
           [](Session& self, const Question& question, const nb::bytes& response) {
             nb::dict failures;
             for (const auto& [index, error] : self.read_step(question, view_of(response))) {
               failures[nb::int_(index)] = to_bytes(error);
             }
             return failures;
           })
      .def("read_states",
           [](Session& self, GraphHandle& graph, const std::vector<nb::bytes>& responses) {
             std::vector<std::string_view> views;
             for (const nb::bytes& response : responses) views.push_back(view_of(response));
             self.read_states(*graph.graph, views);
           })
      .def_prop_ro("bytes", &Session::bytes);
}

}  // namespace
}  // namespace maskwire::remote

NB_MODULE(_remote, module) {
  // A stream's reader is a daemon thread, and may still hold objects when the interpreter exits.
  nb::set_leak_warnings(false);
  maskwire::remote::bind_graph(module);
  maskwire::remote::bind_waypoint(module);
  maskwire::remote::bind_session(module);
}
