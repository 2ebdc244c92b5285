// Holds a step's sampled tokens, which a server hands over one request at a time, until they can go on together.
//
// A token is checked against the mask that its row was given, so taking it touches no matcher.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "native/python.h"

namespace nb = nanobind;

namespace maskwire {
namespace {

class TokenTray {
 public:
  void open(const nb::list& rows, nb::handle masks, const std::optional<std::vector<u32>>& places,
            std::vector<int64_t> ends) {
    slots_.clear();
    awaited_ = next_ = 0;
    masks_.emplace(masks, 2, 0);
    if (places && places->size() != rows.size()) throw nb::value_error("each row needs a place");
    for (nb::handle row : rows) {
      size_t place = places ? (*places)[slots_.size()] : slots_.size();
      masks_->expect_rows(place + 1);
      slots_.push_back({row.ptr(), masks_->row(place)});
    }
    awaited_ = slots_.size();
    ends_ = std::move(ends);
  }

  int64_t offer(nb::handle row, int64_t token) {
    Slot* slot = find(row);
    if (!slot || slot->state != State::kOpen || u64(token) / 32 >= slot->mask.size()) return -1;
    if (!(slot->mask[token / 32] >> token % 32 & 1) || std::ranges::count(ends_, token)) return -1;
    slot->token = token, slot->state = State::kServed;
    return int64_t(--awaited_);
  }

  std::optional<int64_t> withdraw(nb::handle row) {
    Slot* slot = find(row);
    if (!slot) return std::nullopt;
    if (slot->state == State::kOpen) slot->state = State::kWithdrawn;
    return std::exchange(slot->token, -1);
  }

  bool pass(nb::handle row) {
    Slot* slot = find(row);
    return slot && std::exchange(slot->state, State::kServed) != State::kServed && --awaited_ == 0;
  }

  std::vector<int64_t> take_all() {
    std::vector<int64_t> tokens;
    tokens.reserve(slots_.size());
    for (Slot& slot : slots_) tokens.push_back(std::exchange(slot.token, -1)), slot.state = State::kServed;
    awaited_ = 0;
    masks_.reset();
    return tokens;
  }

 private:
  enum class State { kOpen, kWithdrawn, kServed };
  struct Slot {
    const void* row;  // Only compared. The caller keeps it alive.
    std::span<const u32> mask;
    int64_t token = -1;
    State state = State::kOpen;
  };

  // Servers mostly keep the batch's order.
  Slot* find(nb::handle row) {
    if (next_ >= slots_.size() || slots_[next_].row != row.ptr()) {
      next_ = std::ranges::find(slots_, static_cast<const void*>(row.ptr()), &Slot::row) - slots_.begin();
    }
    return next_ < slots_.size() ? &slots_[next_++] : nullptr;
  }

  std::vector<Slot> slots_;
  std::optional<MaskRows> masks_;
  std::vector<int64_t> ends_;
  size_t awaited_ = 0, next_ = 0;
};

}  // namespace

void bind_tray(nb::module_& module) {
  nb::class_<TokenTray>(module, "TokenTray")
      .def(nb::init<>())
      .def("open", &TokenTray::open, nb::arg(), nb::arg(), nb::arg().none(), nb::arg())
      .def("offer", &TokenTray::offer)
      .def("withdraw", &TokenTray::withdraw)
      .def("skip", &TokenTray::pass)
      .def("take_all", &TokenTray::take_all);
}

}  // namespace maskwire
