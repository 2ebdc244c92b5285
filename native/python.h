// What the bindings share: bytes, errors and arrays of masks.
#pragma once

#include <nanobind/nanobind.h>

#include <cstring>
#include <span>
#include <string>

#include "native/common.h"

namespace maskwire {

inline std::string_view view_of(const nanobind::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
inline nanobind::bytes to_bytes(std::string_view text) { return nanobind::bytes(text.data(), text.size()); }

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
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    constexpr const char* kNames[] = {"MalformedData", "GuideError", "GuideTooLarge", "VocabularyError",
                                      "TokenRejected"};
    nanobind::object type = nanobind::module_::import_("maskwire_proto.errors").attr(kNames[int(error.kind)]);
    PyErr_SetString(type.ptr(), error.what());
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
