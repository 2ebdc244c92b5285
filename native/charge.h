// Memory is counted by its owners, for as long as they live.
#pragma once

#include <atomic>
#include <memory>

namespace maskwire {

// The sum of all live charges.
using Ledger = std::atomic<size_t>;

class Charge {
 public:
  explicit Charge(std::shared_ptr<Ledger> ledger, size_t bytes = 0) : ledger_(std::move(ledger)) { set(bytes); }
  Charge(const Charge&) = delete;
  ~Charge() { set(0); }

  size_t bytes() const { return bytes_; }
  void add(size_t bytes) { set(bytes_ + bytes); }
  void set(size_t bytes) {
    if (bytes != bytes_) ledger_->fetch_add(bytes - bytes_, std::memory_order_relaxed);
    bytes_ = bytes;
  }

 private:
  std::shared_ptr<Ledger> ledger_;
  size_t bytes_ = 0;
};

}  // namespace maskwire
