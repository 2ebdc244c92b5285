// What tests use to check the engine against its own definition: a token is allowed if the parser can read it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "mask_service/engine/python_calls.h"

namespace nb = nanobind;

namespace maskwire {
namespace {

// The tokens are read in a new table, so nothing that the matcher's own table remembers can sway them.
std::vector<u32> audit(Matcher& matcher) {
  const Vocabulary& vocabulary = matcher.engine().vocabulary();
  Bitset mask(vocabulary.mask_words());
  std::string saved;
  Progress progress = matcher.visit([&](const SequencePlace& at) {
    at.mask().fill(mask.words());
    at.states().write(at.state, saved);
    return at.progress;
  });
  std::unique_ptr<States> states = matcher.guide().new_table();
  u32 state = states->read(saved);
  std::vector<u32> wrong;
  for (u32 token = 0; token < vocabulary.size(); token++) {
    bool is_allowed = vocabulary.role(token) == Vocabulary::Role::kEos
                          ? progress.finished || states->may_end_with(state, token)
                          : !progress.finished && states->fits_after(state, token, progress.tokens_left);
    if (is_allowed != mask.has(token)) wrong.push_back(token);
  }
  return wrong;
}

}  // namespace
}  // namespace maskwire

void bind_audit(nb::module_& module) {
  using namespace maskwire;
  nb::list names;
  for (std::string_view name : kFastPathNames) names.append(nb::str(name.data(), name.size()));
  module.attr("FAST_PATHS") = nb::tuple(nb::handle(names));
  module.def("audit", [](Matcher& matcher) { return in_engine(matcher, [&] { return audit(matcher); }); });
  module.def("work_spent", [] { return thread_meter.spent; });
}
