// What both ends of a Step stream rely on, beside the field numbers. mask_service.proto states these limits.
#pragma once

#include "native/common.h"
#include "native/fields.h"

namespace maskwire {

constexpr size_t kMaxRowTokens = 4096;
constexpr size_t kMaxDraftTokens = 64;

static_assert(u32(fields::step_response::kBitsets) == fields::stream_masks_response::kBitsets &&
                  u32(fields::step_response::kMasks) == fields::stream_masks_response::kMasks,
              "one piece of code writes, and one reads, the masks of both responses");

}  // namespace maskwire
