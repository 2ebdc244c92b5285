#include "mask_service/wire/wire_state.h"

#include <random>

namespace maskwire::wire {
namespace {

// Up to here a state costs little more than a reference, and any replica can read it.
constexpr size_t kMaxPlainBytes = 256;
// The engine's own bytes start with 0 or 1.
constexpr char kReferenceMark = 2;

struct Reference {
  u64 table;
  u32 slot;
  u32 state;
  u64 signature;
};

u64 sign(const Reference& reference) {
  static const u64 secret = [] {
    std::random_device device;
    return pair_key(device(), device());
  }();
  return keyed_id(secret, {reference.table, pair_key(reference.slot, reference.state)});
}

}  // namespace

std::optional<Bookmark> find_reference(Guide& guide, std::string_view state) {
  state.remove_prefix(kHeaderBytes);
  if (!state.starts_with(kReferenceMark)) return std::nullopt;
  Reference reference;
  check(state.size() == 1 + sizeof reference, "state");
  std::memcpy(&reference, state.data() + 1, sizeof reference);
  if (reference.signature != sign(reference)) return Bookmark{};
  return Bookmark{guide.slot(reference.slot), reference.table, reference.state};
}

SequencePlace read_state(PoolGuard& pool_guard, std::string_view state) {
  state.remove_prefix(kHeaderBytes);
  return {pool_guard, state.empty() ? States::start() : pool_guard.read(state), {.finished = state.empty()}};
}

bool append_state(const SequencePlace& at, bool may_refer, std::string& out) {
  if (at.progress.finished) return false;
  if (!may_refer || at.states().written_bytes(at.state) <= kMaxPlainBytes) {
    at.states().write(at.state, out);
    return false;
  }
  Bookmark bookmark = at.pool_guard.bookmark(at.state);
  Reference reference{bookmark.table, bookmark.slot->number, bookmark.state};
  reference.signature = sign(reference);
  out += kReferenceMark;
  out.append(reinterpret_cast<const char*>(&reference), sizeof reference);
  return true;
}

}  // namespace maskwire::wire
