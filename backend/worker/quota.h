#pragma once

#include <mutex>

#include "backend/worker/setup.h"
#include "transport/base/local_socket.h"

namespace fargpu::worker {

// A memory limit. The listener keeps the accounts, since all of a client's processes share one.
class Quota {
 public:
  explicit Quota(std::uint64_t limit) : limit_(limit) {}

  bool take(std::uint64_t bytes) {
    return limit_ == 0 || (bytes <= limit_ && charge(static_cast<std::int64_t>(bytes)).granted);
  }
  void giveBack(std::uint64_t bytes) {
    if (limit_ != 0 && bytes != 0) charge(-static_cast<std::int64_t>(bytes));
  }

  std::uint64_t capTotal(std::uint64_t total) const { return limit_ == 0 ? total : std::min(total, limit_); }
  std::uint64_t capFree(std::uint64_t free) { return limit_ == 0 ? free : std::min(free, charge(0).available); }

 private:
  Balance charge(std::int64_t bytes) {
    const std::lock_guard lock(mutex_);
    Balance balance;
    const bool answered =
        sendPacket(kLedgerFd, bytesOf(Charge{bytes})) && receivePacket(kLedgerFd, mutableBytesOf(balance), kForever);
    return answered ? balance : Balance{};
  }

  std::uint64_t limit_;
  std::mutex mutex_;
};

}  // namespace fargpu::worker
