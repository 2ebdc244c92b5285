// An embedded batch, for Python.
#include <nanobind/nanobind.h>
#include <nanobind/stl/vector.h>

#include "mask_service/engine/prefetcher.h"
#include "mask_service/engine/python_calls.h"

namespace nb = nanobind;

namespace maskwire {
namespace {

// The matchers of a batch, and a prefetcher for them.
class MatcherRows {
 public:
  void hold(nb::handle matchers) {
    wait();
    Claim claim(in_use_);
    failures_ = nb::dict();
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
    Claim claim(in_use_);
    if (is_ahead_ || token_ids.size() != matchers_.size()) throw nb::value_error("each row takes one token a step");
    std::vector<u32> tokens(token_ids.size());
    std::ranges::transform(token_ids, tokens.begin(), token_of);
    tasks_ = {};
    // The prefetcher copies the matchers under the GIL, so one that is free now stays free until it is copied.
    for (Matcher* matcher : matchers_) claimed(*matcher, [] {});
    failures_ = nb::dict();
    is_ahead_ = true;
    prefetcher_.send(matchers_, tokens);
  }

  nb::dict wait() {
    {
      GilRelease release;
      Claim claim(in_use_);
      if (!is_ahead_) return failures_;
      tasks_ = prefetcher_.finish();
    }
    Claim claim(in_use_);
    if (!std::exchange(is_ahead_, false)) return failures_;
    std::vector<std::pair<size_t, std::exception_ptr>> thrown;
    for (size_t row = 0; row < tasks_.size(); row++) {
      try {
        take_result(*matchers_[row], tasks_[row]);
      } catch (...) {
        thrown.emplace_back(row, std::current_exception());
      }
    }
    for (const auto& [row, failure] : thrown) failures_[nb::int_(row)] = python_exception(failure);
    return failures_;
  }

  void fill(nb::handle out) {
    if (matchers_.empty()) return;
    MaskRows rows(out, 2, mask_words(*matchers_[0]));
    rows.expect_rows(matchers_.size());
    Engine& engine = matchers_[0]->engine();
    in_engine(engine, [&] {
      Claim claim(in_use_);
      auto next = tasks_.begin();
      for (size_t row = 0; row < matchers_.size(); row++) {
        Matcher& matcher = *matchers_[row];
        Claim row_claim(matcher.in_use);
        // Rows leave and join, but those that stay mostly keep their order.
        auto is_its = [&](const Prefetcher::Task& task) { return matcher.is_level_with(task.matcher); };
        auto found = std::find_if(next, tasks_.end(), is_its);
        if (found == tasks_.end() && (found = std::find_if(tasks_.begin(), next, is_its)) == next) found = tasks_.end();
        if (found == tasks_.end() || found->failure) {
          maskwire::fill(matcher, rows.row(row));
        } else {
          found->mask.fill(rows.row(row));
          next = found + 1;
        }
      }
    });
  }

 private:
  static void take_result(Matcher& matcher, const Prefetcher::Task& task) {
    if (task.token != kNone) {
      Claim claim(matcher.in_use);
      if (matcher.is_one_token_behind(task.matcher)) {
        matcher = task.matcher;
      } else if (!task.failure) {
        throw used_by_two_threads();
      }
    }
    if (task.failure) std::rethrow_exception(task.failure);
  }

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
  Prefetcher prefetcher_;
  bool is_ahead_ = false;
  nb::dict failures_;  // By row, of the last tokens. They are kept, since those rows have no mask.
  InUse in_use_;
  std::span<const Prefetcher::Task> tasks_;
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
