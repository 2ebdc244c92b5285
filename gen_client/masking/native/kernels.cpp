// The client's two per-step loops over whole rows: masking logits, and finding what changed in input_ids.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

#include "native/python.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define MASKWIRE_X86 1
#include <immintrin.h>
#endif

namespace nb = nanobind;

namespace {

constexpr float kMasked = -std::numeric_limits<float>::infinity();
// Some processors ban with the lowest finite float, so that counts as banned too.
constexpr float kBanned = std::numeric_limits<float>::lowest();

bool Allows(const uint32_t* mask, size_t token) { return mask[token / 32] >> (token % 32) & 1; }

// Masks 32 scores for each word. The vector versions read no score of a word that allows nothing.
using WordKernel = void (*)(const float* scores, const uint32_t* mask, size_t words, float* out);

void MaskPortable(const float* scores, const uint32_t* mask, size_t words, float* out) {
  for (size_t word = 0; word < words; ++word, scores += 32, out += 32) {
    const uint32_t bits = mask[word];
    if (bits == 0) {
      std::fill_n(out, 32, kMasked);
    } else if (bits == ~0u) {
      if (out != scores) std::copy_n(scores, 32, out);
    } else {
      for (int bit = 0; bit < 32; ++bit) out[bit] = bits >> bit & 1 ? scores[bit] : kMasked;
    }
  }
}

#ifdef MASKWIRE_X86
__attribute__((target("avx2"))) void MaskAvx2(const float* scores, const uint32_t* mask, size_t words, float* out) {
  const __m256 masked = _mm256_set1_ps(kMasked);
  // A blend reads each lane's sign, so lane i shifts bit i there.
  const __m256i to_sign = _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24);
  for (size_t word = 0; word < words; ++word, scores += 32, out += 32) {
    const uint32_t bits = mask[word];
    for (int at = 0; at < 32; at += 8) {
      const __m256 keep = _mm256_castsi256_ps(_mm256_sllv_epi32(_mm256_set1_epi32(bits >> at), to_sign));
      _mm256_storeu_ps(out + at, bits == 0 ? masked : _mm256_blendv_ps(masked, _mm256_loadu_ps(scores + at), keep));
    }
  }
}

__attribute__((target("avx512f"))) void MaskAvx512(const float* scores, const uint32_t* mask, size_t words,
                                                   float* out) {
  const __m512 masked = _mm512_set1_ps(kMasked);
  for (size_t word = 0; word < words; ++word, scores += 32, out += 32) {
    const uint32_t bits = mask[word];
    _mm512_storeu_ps(out, bits == 0 ? masked : _mm512_mask_loadu_ps(masked, bits & 0xFFFF, scores));
    _mm512_storeu_ps(out + 16, bits == 0 ? masked : _mm512_mask_loadu_ps(masked, bits >> 16, scores + 16));
  }
}
#endif

struct Kernels {
  std::vector<std::string> names;
  std::vector<WordKernel> functions;

  void Add(const char* name, WordKernel function) {
    names.push_back(name);
    functions.push_back(function);
  }
};

// The kernels that this processor can run, the fastest first.
Kernels SupportedKernels() {
  Kernels kernels;
#ifdef MASKWIRE_X86
  if (__builtin_cpu_supports("avx512f")) kernels.Add("avx512", MaskAvx512);
  if (__builtin_cpu_supports("avx2")) kernels.Add("avx2", MaskAvx2);
#endif
  kernels.Add("portable", MaskPortable);
  return kernels;
}

// Nearly always settled by the first allowed token.
bool HasUsableToken(const float* scores, const uint32_t* mask, size_t width) {
  for (size_t first = 0; first < width; first += 32) {
    if (mask[first / 32] == 0) continue;
    for (size_t token = first; token < std::min(first + 32, width); ++token) {
      if (Allows(mask, token) && !(scores[token] <= kBanned)) return true;
    }
  }
  return false;
}

void MaskRow(WordKernel kernel, const float* scores, const uint32_t* mask, size_t width, float* out) {
  if (!HasUsableToken(scores, mask, width)) {
    for (size_t token = 0; token < width; ++token) out[token] = Allows(mask, token) ? 0.0f : kMasked;
    return;
  }
  kernel(scores, mask, width / 32, out);
  for (size_t token = width / 32 * 32; token < width; ++token) {
    out[token] = Allows(mask, token) ? scores[token] : kMasked;
  }
}

template <typename T>
using Matrix = nb::ndarray<T, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
using TokenRows = nb::ndarray<const int64_t, nb::ndim<2>, nb::device::cpu>;

std::vector<size_t> CommonLengths(TokenRows left, TokenRows right) {
  if (left.shape(0) != right.shape(0)) throw std::invalid_argument("the numbers of rows differ");
  const size_t length = std::min(left.shape(1), right.shape(1));
  if (length > 1 && (left.stride(1) != 1 || right.stride(1) != 1)) {
    throw std::invalid_argument("each row must be contiguous");
  }
  std::vector<size_t> lengths(left.shape(0), length);
  for (size_t row = 0; length > 0 && row < lengths.size(); ++row) {
    const int64_t* a = left.data() + static_cast<int64_t>(row) * left.stride(0);
    const int64_t* b = right.data() + static_cast<int64_t>(row) * right.stride(0);
    if (std::memcmp(a, b, length * sizeof(int64_t)) != 0) lengths[row] = std::mismatch(a, a + length, b).first - a;
  }
  return lengths;
}

}  // namespace

namespace maskwire {
void bind_tray(nb::module_& module);
}

NB_MODULE(_kernels, module) {
  static const Kernels kernels = SupportedKernels();
  module.attr("INSTRUCTION_SETS") = kernels.names;
  module.def(
      "apply_masks",
      [](Matrix<const float> scores, Matrix<const int32_t> masks, Matrix<float> out, size_t instruction_set) {
        const size_t rows = scores.shape(0), width = scores.shape(1), words = masks.shape(1);
        if (out.shape(0) != rows || out.shape(1) != width || masks.shape(0) != rows || words * 32 < width) {
          throw std::invalid_argument("the shapes of the scores, the masks and the output disagree");
        }
        const WordKernel kernel = kernels.functions.at(instruction_set);
        const auto* bits = reinterpret_cast<const uint32_t*>(masks.data());
        maskwire::WithoutGil released;
        for (size_t row = 0; row < rows; ++row) {
          MaskRow(kernel, scores.data() + row * width, bits + row * words, width, out.data() + row * width);
        }
      },
      nb::arg("scores"), nb::arg("masks"), nb::arg("out").noconvert(), nb::arg("instruction_set") = 0);
  module.def("common_lengths", CommonLengths);
  maskwire::bind_tray(module);
}
