// An embedded batch, for Python.
#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "mask_service/engine/python_calls.h"
#include "mask_service/engine/scout.h"

namespace nb = nanobind;

namespace maskwire {
namespace {

// The matchers of a batch, and a scout for them.
class MatcherRows {
 public:
  void hold(nb::handle matchers) {
    wait();
    owners_ = nb::tuple(matchers);
    matchers_.clear();
    for (nb::handle owner : owners_) {
      Matcher* matcher = nullptr;
      if (!nb::try_cast(owner, matcher) || !matcher ||
          (!matchers_.empty() && &matcher->engine() != &matchers_[0]->engine())) {
        matchers_.clear();
        throw nb::value_error("a batch takes only the matchers of its own client");
      }
      matchers_.push_back(matcher);
    }
  }

  void run_ahead(const std::vector<int64_t>& token_ids) {
    if (is_ahead_ || token_ids.size() != matchers_.size()) throw nb::value_error("each row takes one token a step");
    std::vector<u32> tokens(token_ids.size());
    std::ranges::transform(token_ids, tokens.begin(), token_of);
    errands_ = {};
    is_ahead_ = true;
    scout_.send(matchers_, tokens);
  }

  nb::dict wait() {
    nb::dict failures;
    if (!is_ahead_) return failures;
    {
      GilRelease release;
      errands_ = scout_.finish();
    }
    is_ahead_ = false;
    for (size_t row = 0; row < errands_.size(); row++) {
      if (errands_[row].token != kNone) *matchers_[row] = errands_[row].matcher;
      if (errands_[row].failure) failures[nb::int_(row)] = python_exception(errands_[row].failure);
    }
    return failures;
  }

  void fill(nb::handle out) {
    if (matchers_.empty()) return;
    MaskRows rows(out, 2, mask_words(*matchers_[0]));
    rows.expect_rows(matchers_.size());
    Engine& engine = matchers_[0]->engine();
    in_engine(engine, [&] {
      auto next = errands_.begin();
      for (size_t row = 0; row < matchers_.size(); row++) {
        Matcher& matcher = *matchers_[row];
        // Rows leave and join, but those that stay mostly keep their order.
        auto is_its = [&](const Scout::Errand& errand) { return matcher.is_level_with(errand.matcher); };
        auto found = std::find_if(next, errands_.end(), is_its);
        if (found == errands_.end() && (found = std::find_if(errands_.begin(), next, is_its)) == next)
          found = errands_.end();
        if (found == errands_.end() || found->failure) {
          maskwire::fill(matcher, rows.row(row));
        } else {
          found->mask.fill(rows.row(row));
          next = found + 1;
        }
      }
    });
  }

 private:
  static nb::object python_exception(const std::exception_ptr& thrown) {
    try {
      nb::cpp_function([&] { std::rethrow_exception(thrown); })();
    } catch (nb::python_error& error) {
      return nb::borrow(error.value());
    }
    return nb::none();
  }

  nb::tuple owners_;
  std::vector<Matcher*> matchers_;
  Scout scout_;
  bool is_ahead_ = false;
  std::span<const Scout::Errand> errands_;
};

}  // namespace
}  // namespace maskwire

void bind_rows(nb::module_& module) {
  using maskwire::MatcherRows;
  nb::class_<MatcherRows>(module, "MatcherRows")
      .def(nb::init<>())
      .def("hold", &MatcherRows::hold)
      .def("run_ahead", &MatcherRows::run_ahead)
      .def("wait", &MatcherRows::wait)
      .def("fill", &MatcherRows::fill);
}
