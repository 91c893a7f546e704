#pragma once

#include <memory>
#include <mutex>

#include "backend/worker/setup.h"

namespace fargpu::worker {

// The worker's line to the listener's accounts. They are kept there since all of a client's processes share a limit.
class Quota {
 public:
  explicit Quota(const Limits& limits) : limits_(limits) {}

  // Costs a message only where there is a limit.
  bool charge(const Charge& charge);
  std::uint64_t limit(Resource resource) const { return limits_[resource]; }

  // These are about GPU memory.
  bool limited() const { return limits_[kGpuMemory] != 0; }
  std::int64_t available();
  std::uint64_t capTotal(std::uint64_t total) const { return limited() ? std::min(total, limit(kGpuMemory)) : total; }
  std::uint64_t capFree(std::uint64_t free) { return std::min<std::uint64_t>(free, std::max(available(), 0L)); }
  std::vector<ClientProcess> processes(unsigned gpu);

 private:
  template <typename Answer>
  Answer ask(const Charge& question);

  const Limits limits_;
  std::mutex mutex_;
};

// An amount that is counted against its limit for as long as this lives. If it is `shown`, NVML lists it there.
class Counted {
 public:
  Counted(Quota& quota, Resource resource, GpuUsage* shown) : quota_(quota), resource_(resource), shown_(shown) {}
  Counted(const Counted&) = delete;
  ~Counted();

  // Both are null if the limit does not allow it. A Claim with no key is counted anew.
  static std::shared_ptr<Counted> take(Quota& quota, Resource resource, std::uint64_t amount,
                                       GpuUsage* shown = nullptr);
  static std::shared_ptr<Counted> join(Quota& quota, Claim claim);

  // Not thread-safe, and not for what has been published. The limit cannot refuse owe().
  bool resize(std::uint64_t amount) { return change(Charge::Kind::kTake, amount); }
  void owe(std::uint64_t amount) { change(Charge::Kind::kOwe, amount); }
  std::uint64_t amount() const { return amount_; }

  // For another process to join, which may keep the memory after this one has let it go.
  Claim publish();

 private:
  bool change(Charge::Kind kind, std::uint64_t amount);

  Quota& quota_;
  const Resource resource_;
  GpuUsage* const shown_;
  std::int64_t amount_ = 0;
  std::uint64_t key_ = 0;
  std::once_flag published_;
};

}  // namespace fargpu::worker
