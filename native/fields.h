// The field numbers and fixed limits of mask_service.proto.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace maskwire::fields {

static_assert(std::endian::native == std::endian::little, "bitsets go on the wire as they lie in memory");

constexpr size_t kMaxRowTokens = 4096;
constexpr size_t kMaxDraftTokens = 64;

namespace step_request {
enum : uint32_t { kVocabularyId = 1, kRows, kFullBitsets, kLookAhead, kKnownBitsetIds };
}
namespace row {
enum : uint32_t { kState = 1, kGuideId, kPrefix, kTokens, kTokensLeft, kDraft };
}
// StepResponse and StreamMasksResponse start alike.
namespace response {
enum : uint32_t { kBitsets = 1, kMasks };
}
namespace step_response {
enum : uint32_t { kRows = 3 };
}
namespace stream_masks_response {
enum : uint32_t { kState = 3, kTransitions };
}
namespace row_result {
enum : uint32_t { kStates = 1, kError };
}
namespace state {
enum : uint32_t {
  kState = 1,
  kMaskId,
  kBitset,
  kComplete,
  kForcedText,
  kLoopMaskId,
  kToken,
  kHeadroom,
  kUnbudgetedMaskId,
};
}
namespace bitset {
enum : uint32_t { kId = 1, kBits, kLikeId, kFlips };
}
namespace mask {
enum : uint32_t { kId = 1, kBitsetId, kFlips };
}
namespace transition {
enum : uint32_t { kMaskId = 1, kTarget };
}
namespace error {
enum : uint32_t { kKind = 1, kReason };
}

enum class ErrorKind : uint32_t {
  kBadRequest = 1,
  kBadGuide = 2,
  kGuideTooLarge = 3,
  kTokenRejected = 6,
  kUnknownGuide = 8,
  kOtherVersion = 9,
  kRequestTooLarge = 10,
  kResponseFull = 11,
};

}  // namespace maskwire::fields
