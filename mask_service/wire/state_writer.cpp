#include "mask_service/wire/state_writer.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "native/protocol.h"

namespace maskwire::wire {
namespace {

// Bounds a stream's memory. Forgetting what was sent only means sending it again.
constexpr size_t kMaxRemembered = 16384;
constexpr size_t kMaxRecentBitsets = 64;

std::string_view as_bytes(std::span<const u32> words) {
  return {reinterpret_cast<const char*>(words.data()), words.size_bytes()};
}

// The number of tokens that are in just one of them, or any number from `enough` up.
size_t distance(std::span<const u32> first, std::span<const u32> second, size_t enough) {
  size_t count = 0;
  for (size_t i = 0; i < first.size() && count < enough; i++) {
    if (first[i] != second[i]) count += std::popcount(first[i] ^ second[i]);
  }
  return count;
}

}  // namespace

bool StateWriter::is_new(std::unordered_set<u64>& sent, u64 id) {
  if (sent.size() == kMaxRemembered) sent.clear();
  return sent.insert(id).second;
}

// Over MaskBench's schemas, half of a stream's bitsets are within 100 tokens of an earlier one.
void StateWriter::define(const std::shared_ptr<const Bitset>& bitset) {
  std::span<const u32> words = bitset->words();
  std::shared_ptr<const Bitset> nearest;
  size_t least = words.size();  // A flip takes up to three bytes, and a word four.
  for (const auto& recent : recent_bitsets_) {
    std::shared_ptr<const Bitset> earlier = recent.lock();
    if (!earlier) continue;
    if (size_t flips = distance(words, earlier->words(), least); flips < least) least = flips, nearest = earlier;
  }
  definitions_.message(fields::step_response::kBitsets, [&] {
    definitions_.fixed64(fields::bitset::kId, id_of(*bitset));
    if (!nearest) return definitions_.bytes(fields::bitset::kBits, as_bytes(words));
    words_.clear();
    for (u32 i = 0; i < words.size(); i++) {
      for (u32 bits = words[i] ^ nearest->words()[i]; bits; bits &= bits - 1) {
        words_.push_back(32 * i + u32(std::countr_zero(bits)));
      }
    }
    definitions_.fixed64(fields::bitset::kLikeId, id_of(*nearest));
    definitions_.packed(fields::bitset::kFlips, words_);
  });
  recent_bitsets_.push_front(bitset);
  if (recent_bitsets_.size() > kMaxRecentBitsets) recent_bitsets_.pop_back();
}

u64 StateWriter::name(Engine& engine, Mask& mask) {
  u64 id = id_of(engine, mask);
  if (!is_new(sent_masks_, id)) return id;
  u64 base_id = mask.base ? id_of(*mask.base) : 0;
  if (mask.base && is_new(sent_bitsets_, base_id)) define(mask.base);
  words_.clear();
  std::ranges::merge(mask.removed, mask.added, std::back_inserter(words_));
  definitions_.message(fields::step_response::kMasks, [&] {
    definitions_.fixed64(fields::mask::kId, id);
    if (mask.base) definitions_.fixed64(fields::mask::kBitsetId, base_id);
    definitions_.packed(fields::mask::kFlips, words_);
  });
  return id;
}

std::string StateWriter::describe(protobuf::FieldWriter& out, const SequencePlace& at, bool full_bitset) {
  Engine& engine = at.states().engine();
  Mask& mask = at.mask();
  out.fixed64(fields::state::kMaskId, full_bitset ? id_of(engine, mask) : name(engine, mask));
  if (full_bitset) {
    words_.resize(engine.vocabulary().mask_words());
    mask.fill(words_);
    out.bytes(fields::state::kBitset, as_bytes(words_));
  }
  if (at.is_complete()) out.varint(fields::state::kComplete, 1);
  if (at.progress.finished) {
    if (!full_bitset) out.fixed64(fields::state::kLoopMaskId, name(engine, mask));
    return {};
  }

  std::string forced_text = at.states().forced_text(at.state);
  if (!forced_text.empty()) out.bytes(fields::state::kForcedText, forced_text);
  if (at.progress.is_budgeted()) {
    u32 headroom = at.states().headroom(at.state);
    out.varint(fields::state::kHeadroom, headroom);
    if (at.progress.tokens_left < headroom && !full_bitset) {
      out.fixed64(fields::state::kUnbudgetedMaskId, name(engine, at.states().mask(at.state)));
    }
  }
  if (Mask* loop = full_bitset ? nullptr : at.states().loop_tokens(at.state)) {
    out.fixed64(fields::state::kLoopMaskId, name(engine, *loop));
  }
  return forced_text;
}

}  // namespace maskwire::wire
