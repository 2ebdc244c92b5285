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
struct CursorHandle {
  CursorPtr cursor;

  Cursor& known() const {
    if (!cursor->known()) throw nb::value_error("the cursor is not known yet");
    return *cursor;
  }
};

std::vector<CursorPtr> unwrap(const nb::list& handles) {
  std::vector<CursorPtr> cursors;
  cursors.reserve(handles.size());
  for (nb::handle handle : handles)
    cursors.push_back(handle.is_none() ? nullptr : nb::cast<const CursorHandle&>(handle).cursor);
  return cursors;
}

uint32_t word_count(const Cursor& cursor) { return uint32_t(cursor.origin->graph->cache()->word_count()); }

// Returns false, and writes nothing, if the cursor is not known.
bool fill(Cursor& cursor, std::span<uint32_t> words) {
  if (!cursor.known()) return false;
  cursor.mask->fill(words);
  return true;
}

// A Python matcher keeps its place in this attribute.
nb::handle cursor_attribute() {
  static nb::handle name = PyUnicode_InternFromString("cursor");
  return name;
}

bool fill_rows(const nb::list& sources, nb::handle out) {
  std::optional<MaskRows> rows;
  nb::handle cursor_type = nb::type<CursorHandle>();
  for (size_t row = 0; row < sources.size(); row++) {
    nb::object handle = sources[row];
    if (!handle.type().is(cursor_type)) handle = nb::getattr(handle, cursor_attribute());
    Cursor& cursor = *nb::cast<const CursorHandle&>(handle).cursor;
    if (!rows) rows.emplace(out, 2, word_count(cursor)).expect_rows(sources.size());
    if (!fill(cursor, rows->row(row))) return false;
  }
  return true;
}

nb::list advance_rows(const nb::list& matchers, nb::list tokens) {
  nb::list handles;
  for (size_t row = 0; row < matchers.size(); row++) {
    nb::object matcher = matchers[row], handle = nb::getattr(matcher, cursor_attribute());
    int64_t token = -1;
    if (row < tokens.size() && !nb::try_cast(tokens[row], token)) tokens[row] = nb::none();
    if (token >= 0) {
      const CursorPtr& cursor = nb::cast<const CursorHandle&>(handle).cursor;
      CursorPtr next = cursor->known() ? after(cursor, token) : nullptr;
      tokens[row] = next ? nb::object(nb::int_(-1)) : nb::object(nb::none());
      if (next) nb::setattr(matcher, cursor_attribute(), handle = nb::cast(CursorHandle{std::move(next)}));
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
            auto cursor = std::make_shared<Cursor>();
            cursor->origin = std::make_shared<Origin>(Origin{self.graph, std::string(view_of(prefix))});
            cursor->progress = Progress::within(max_tokens);
            return CursorHandle{cursor};
          },
          "prefix"_a, "max_tokens"_a.none());
}

void bind_cursor(nb::module_& module) {
  using Self = const CursorHandle&;
  nb::class_<CursorHandle>(module, "Cursor")
      .def("known", [](Self self) { return self.cursor->known(); })
      .def("after",
           [](Self self, int64_t token) -> std::optional<CursorHandle> {
             CursorPtr next = self.cursor->known() ? after(self.cursor, token) : nullptr;
             if (!next) return std::nullopt;
             return CursorHandle{std::move(next)};
           })
      .def(
          "within",
          [](Self self, std::optional<u64> max_tokens) {
            auto limited = std::make_shared<Cursor>(*self.cursor);
            limited->progress.tokens_left = Progress::within(max_tokens).tokens_left;
            limited->mask = nullptr;
            return CursorHandle{std::move(limited)};
          },
          "max_tokens"_a.none())
      .def("before",
           [](Self self, uint32_t count) {
             const CursorPtr* cursor = &self.cursor;
             for (; count > 0 && (*cursor)->parent; --count) cursor = &(*cursor)->parent;
             return CursorHandle{*cursor};
           })
      .def(
          "fill",
          [](Self self, nb::handle out) {
            return fill(*self.cursor, MaskRows(out, 1, word_count(*self.cursor)).row(0));
          },
          "out"_a)
      .def("allows_any",
           [](Self self, const nb::bytes& token_ids) {
             const Cursor& known = self.known();
             u32 count = known.origin->graph->cache()->token_count;
             return any_word(view_of(token_ids),
                             [&](u32 token) { return token < count && known.mask->contains(token); });
           })
      .def("last_tokens", [](Self self, size_t count) { return self.cursor->last_tokens(count); })
      .def_prop_ro("token_count", [](Self self) { return self.cursor->count; })
      .def_prop_ro("finished", [](Self self) { return self.cursor->progress.finished; })
      .def_prop_ro("mask_id", [](Self self) { return self.known().mask->id; })
      .def_prop_ro("complete", [](Self self) { return self.known().node->complete; })
      .def_prop_ro("forced_text", [](Self self) { return to_bytes(self.known().node->forced_text); })
      .def_prop_ro("budget_binds", [](Self self) { return self.known().mask->id != self.known().node->mask->id; });
  module.def("advance_rows", advance_rows);
  module.def("are_known", [](const nb::list& handles) {
    for (nb::handle handle : handles) {
      if (!nb::cast<Self>(handle).cursor->known()) return false;
    }
    return true;
  });
  module.def("fill_rows", fill_rows, "sources"_a, "out"_a);
}

void bind_session(nb::module_& module) {
  nb::class_<StepRequest>(module, "StepRequest")
      .def_prop_ro("message", [](const StepRequest& self) { return to_bytes(self.message); })
      .def_prop_ro("size", [](const StepRequest& self) { return self.message.size(); })
      .def_prop_ro("row_count", [](const StepRequest& self) { return self.rows.size(); });

  module.def("step_request",
             [](const nb::list& cursors, const std::vector<std::vector<uint32_t>>& drafts, size_t max_rows,
                uint32_t look_ahead) -> std::optional<StepRequest> {
               StepRequest request = step_request(unwrap(cursors), drafts, max_rows, look_ahead);
               if (request.rows.empty()) return std::nullopt;
               return request;
             });

  nb::class_<Session>(module, "Session")
      .def("__init__", [](Session* self, const CacheHandle& cache) { new (self) Session(cache.cache); })
      .def("inherit", &Session::inherit)
      .def("read_step",
           [](Session& self, const StepRequest& request, const nb::bytes& response) {
             nb::dict failures;
             for (const auto& [index, error] : self.read_step(request, view_of(response))) {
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
  maskwire::remote::bind_cursor(module);
  maskwire::remote::bind_session(module);
}
