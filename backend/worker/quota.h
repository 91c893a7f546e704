#pragma once

#include <memory>
#include <mutex>

#include "backend/worker/setup.h"
#include "transport/base/local_socket.h"

namespace fargpu::worker {

// The worker's line to the listener's accounts. They are kept there since all of a client's processes share a limit.
class Quota {
 public:
  explicit Quota(std::uint64_t limit) : limit_(limit) {}

  bool take(std::uint64_t bytes) {
    return limit_ == 0 || (bytes <= limit_ && charge(static_cast<std::int64_t>(bytes)).granted);
  }
  void giveBack(std::uint64_t bytes) {
    if (limit_ != 0 && bytes != 0) charge(-static_cast<std::int64_t>(bytes));
  }

  bool limited() const { return limit_ != 0; }
  std::uint64_t capTotal(std::uint64_t total) const { return limit_ == 0 ? total : std::min(total, limit_); }
  std::uint64_t capFree(std::uint64_t free) { return limit_ == 0 ? free : std::min(free, charge(0).available); }

  std::vector<ClientProcess> processes(unsigned gpu) {
    const auto answer = ask<ClientProcesses>({.listGpu = gpu});
    return {answer.list.begin(), answer.list.begin() + std::min(answer.count, answer.list.size())};
  }

 private:
  Balance charge(std::int64_t bytes) { return ask<Balance>({bytes}); }

  template <typename Answer>
  Answer ask(const Charge& question) {
    const std::lock_guard lock(mutex_);
    Answer answer;
    const bool answered =
        sendPacket(kLedgerFd, bytesOf(question)) && receivePacket(kLedgerFd, mutableBytesOf(answer), kForever);
    return answered ? answer : Answer{};
  }

  std::uint64_t limit_;
  std::mutex mutex_;
};

// Device memory that is counted, against the limit and for NVML, for as long as this lives.
class Counted {
 public:
  // Null if the limit does not allow it.
  static std::shared_ptr<Counted> take(Quota& quota, GpuUsage& usage, std::uint64_t bytes) {
    return quota.take(bytes) ? std::shared_ptr<Counted>(new Counted(quota, usage, bytes)) : nullptr;
  }
  Counted(const Counted&) = delete;
  ~Counted() {
    usage_.bytes -= bytes_;
    quota_.giveBack(bytes_);
  }

  bool grow(std::uint64_t more) {
    if (more == 0) return true;
    if (!quota_.take(more)) return false;
    usage_.bytes += more;
    bytes_ += more;
    return true;
  }

 private:
  Counted(Quota& quota, GpuUsage& usage, std::uint64_t bytes) : quota_(quota), usage_(usage), bytes_(bytes) {
    usage.bytes += bytes;
  }

  Quota& quota_;
  GpuUsage& usage_;
  std::uint64_t bytes_;
};

}  // namespace fargpu::worker
