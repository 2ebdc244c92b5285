// Written by `make stubs` from mask_service.proto. Do not edit.
// clang-format off
#pragma once

#include <cstdint>

namespace maskwire::fields {

namespace put_vocabulary_response {
enum : uint32_t {
  kVocabularyId = 1,
};
}

namespace compile_request {
enum : uint32_t {
  kVocabularyId = 1,
  kGuide = 2,
  kStart = 3,
};
}

namespace compile_response {
enum : uint32_t {
  kGuideId = 1,
  kStart = 2,
  kGuideRevision = 3,
  kWarnings = 4,
};
}

namespace step_request {
enum : uint32_t {
  kVocabularyId = 1,
  kRows = 2,
  kFullBitsets = 3,
  kLookAhead = 4,
  kKnownBitsetIds = 5,
  kRequestId = 6,
  kIdKey = 7,
  kReferences = 8,
};
}

namespace row {
enum : uint32_t {
  kState = 1,
  kGuideId = 2,
  kPrefix = 3,
  kTokens = 4,
  kTokensLeft = 5,
  kDraft = 6,
  kCheckpoint = 7,
};
}

namespace step_response {
enum : uint32_t {
  kBitsets = 1,
  kMasks = 2,
  kRows = 3,
  kRequestId = 4,
};
}

namespace row_result {
enum : uint32_t {
  kStates = 1,
  kError = 2,
};
}

namespace state {
enum : uint32_t {
  kState = 1,
  kMaskId = 2,
  kBitset = 3,
  kComplete = 4,
  kForcedText = 5,
  kLoopMaskId = 6,
  kToken = 7,
  kHeadroom = 8,
  kUnbudgetedMaskId = 9,
  kIsReference = 10,
};
}

namespace bitset {
enum : uint32_t {
  kId = 1,
  kBits = 2,
  kLikeId = 3,
  kFlips = 4,
};
}

namespace mask {
enum : uint32_t {
  kId = 1,
  kBitsetId = 2,
  kFlips = 3,
};
}

namespace stream_masks_request {
enum : uint32_t {
  kVocabularyId = 1,
  kGuideId = 2,
  kMaxStates = 3,
  kMaxBytes = 4,
  kFullBitsets = 5,
  kIdKey = 6,
};
}

namespace stream_masks_response {
enum : uint32_t {
  kBitsets = 1,
  kMasks = 2,
  kState = 3,
  kTransitions = 4,
};
}

namespace transition {
enum : uint32_t {
  kMaskId = 1,
  kTarget = 2,
};
}

namespace error {
enum : uint32_t {
  kKind = 1,
  kReason = 2,
  kPointer = 3,
  kMaxRows = 4,
  kTokensNeeded = 5,
  kTokenName = 6,
  kSuggestedStart = 7,
  kSuggestedRef = 8,
};
}

enum class ErrorKind : uint32_t {
  kKindUnspecified = 0,
  kBadRequest = 1,
  kBadGuide = 2,
  kGuideTooLarge = 3,
  kBadVocabulary = 4,
  kVocabularyTooLarge = 5,
  kTokenRejected = 6,
  kUnknownVocabulary = 7,
  kUnknownGuide = 8,
  kOtherVersion = 9,
  kRequestTooLarge = 10,
  kResponseFull = 11,
  kOverloaded = 12,
  kFault = 13,
  kStateForgotten = 14,
};

}  // namespace maskwire::fields
