// The reader's part of the Python module.
#include <nanobind/nanobind.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "mask_service/engine/reading/sequence_reader.h"
#include "native/python.h"

namespace nb = nanobind;
using namespace maskwire;

void bind_reading(nb::module_& module) {
  using Piece = SequenceReader::Piece;
  nb::class_<MarkedProgram>(module, "MarkedProgram")
      .def("__init__", [](MarkedProgram* self, nb::bytes program, std::vector<u32> marked, std::vector<u32> lazy) {
        new (self) MarkedProgram(std::string(view_of(program)), marked, lazy);
      });

  nb::class_<SequenceReader>(module, "SequenceReader")
      .def(nb::init<std::shared_ptr<const MarkedProgram>>())
      .def("after_text", [](SequenceReader& self, u32 state,
                            nb::bytes text) { return self.after(state, view_of(text), Piece::kText); })
      .def("after_token",
           [](SequenceReader& self, u32 state, nb::bytes text, bool is_special, u32 token) {
             return self.after(state, view_of(text), is_special ? Piece::kSpecialToken : Piece::kToken, token);
           })
      .def("can_end", &SequenceReader::can_end)
      .def("matches", [](SequenceReader& self, u32 state, bool is_cut) -> nb::object {
        std::optional<std::vector<Match>> matches = self.matches(state, is_cut);
        if (!matches) return nb::none();
        auto or_none = [](u32 number) { return number == kNone ? nb::none() : nb::cast(number); };
        nb::list result;
        for (auto [node, start, end, parent] : *matches)
          result.append(nb::make_tuple(node, start, or_none(end), or_none(parent)));
        return result;
      });
}
