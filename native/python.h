// What the bindings share: the GIL, bytes, errors and arrays of masks.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <cstring>
#include <span>
#include <string>

#include "native/common.h"
#include "native/fork.h"

namespace maskwire {

// Once the interpreter is exiting, Python before 3.14 ends a daemon thread that asks for the GIL with `pthread_exit`.
// That unwinds the stack, which aborts the process at the first C++ frame that may not throw. So the thread sleeps
// until the process ends, as it does in later versions.
[[noreturn]] inline void sleep_until_exit() {
  for (;;) pause();
}

// Calls into Python's C API where that may wait for the GIL. It is never inlined, since a compiler may drop the
// clean-up of a function that cannot throw, such as a destructor.
template <class Call>
[[gnu::noinline]] void call_or_sleep_until_exit(Call call) {
  struct Unwinding {
    bool has_returned = false;
    ~Unwinding() {
      if (!has_returned) sleep_until_exit();
    }
  } unwinding;
  call();
  unwinding.has_returned = true;
}

// Releases the GIL for as long as it lives. Unlike nanobind's own guard, it is safe beside `fork` and at exit.
class WithoutGil {
 public:
  WithoutGil() {
    count(&ForkGate::enter);
    state_ = PyEval_SaveThread();
  }
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    count(&ForkGate::leave);
    call_or_sleep_until_exit([&] { PyEval_RestoreThread(state_); });
  }

 private:
  static void count(void (ForkGate::*change)()) {
    ForkGate& gate = ForkGate::get();
    std::lock_guard lock(gate.mutex);
    (gate.*change)();
  }

  PyThreadState* state_;
};

inline std::string_view view_of(const nanobind::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nanobind::bytes to_bytes(std::string_view text) { return nanobind::bytes(text.data(), text.size()); }
inline nanobind::object to_text(std::string_view utf8) {
  return nanobind::steal(PyUnicode_DecodeUTF8(utf8.data(), Py_ssize_t(utf8.size()), "backslashreplace"));
}

// Bytes pass from Python far quicker than an array does.
template <class Holds>
bool any_word(std::string_view words, Holds holds) {
  for (size_t at = 0; at + 4 <= words.size(); at += 4) {
    u32 word;
    std::memcpy(&word, words.data() + at, 4);
    if (holds(word)) return true;
  }
  return false;
}

// An exception translator.
inline void raise_in_python(const std::exception_ptr& thrown, void*) {
  // Unwinding by `pthread_exit` has no exception. It gets here when a binding runs Python code, such as a generator.
  if (!thrown) sleep_until_exit();
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    constexpr const char* kNames[] = {"MalformedData", "GuideError", "GuideTooLarge", "VocabularyError",
                                      "TokenRejected"};
    nanobind::object type = nanobind::module_::import_("maskwire_proto.errors").attr(kNames[int(error.kind)]);
    nanobind::dict details;
    if (error.details.tokens_needed) details["tokens_needed"] = error.details.tokens_needed;
    if (!error.details.token_name.empty()) details["token_name"] = to_text(error.details.token_name);
    nanobind::tuple arguments = nanobind::make_tuple(to_text(error.what()));
    PyObject* raised = nullptr;
    call_or_sleep_until_exit([&] { raised = PyObject_Call(type.ptr(), arguments.ptr(), details.ptr()); });
    if (raised) PyErr_SetObject(type.ptr(), nanobind::steal(raised).ptr());
  }
}

// A writable int32 array whose rows are masks. The buffer protocol is several times quicker than nb::ndarray.
class MaskRows {
 public:
  MaskRows(nanobind::handle array, int dimensions, uint32_t words) {
    if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_WRITABLE | PyBUF_FORMAT | PyBUF_STRIDES) != 0)
      throw nanobind::python_error();
    std::string_view format = view_.format;
    if (view_.ndim == dimensions && view_.itemsize == 4 && format.find_first_of("iIlL") != format.npos &&
        format[0] != '>' && view_.shape[dimensions - 1] >= words &&
        (view_.strides[dimensions - 1] == 4 || view_.shape[dimensions - 1] == 1)) {
      return;
    }
    PyBuffer_Release(&view_);
    throw nanobind::value_error(("out must be a " + std::to_string(dimensions) +
                                 "-D int32 array whose rows are contiguous and have at least " + std::to_string(words) +
                                 " words")
                                    .c_str());
  }
  MaskRows(const MaskRows&) = delete;
  ~MaskRows() { PyBuffer_Release(&view_); }

  void expect_rows(size_t count) const {
    if (size_t(view_.shape[0]) < count)
      throw nanobind::value_error(("out needs " + std::to_string(count) + " rows").c_str());
  }
  std::span<uint32_t> row(size_t index) const {
    return {reinterpret_cast<uint32_t*>(static_cast<char*>(view_.buf) + index * view_.strides[0]),
            size_t(view_.shape[view_.ndim - 1])};
  }

 private:
  Py_buffer view_;
};

}  // namespace maskwire
