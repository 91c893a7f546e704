#pragma once

#include <map>

#include "backend/worker/driver.h"
#include "backend/worker/quota.h"

namespace fargpu::worker {

// Counts the memory that the driver keeps for pools and for graphs. It takes and returns that as it sees fit, so its
// own figures are used. As it would when the GPU is full, it must give up what is idle before anything is refused.
class Reserves {
 public:
  Reserves(const Driver& driver, Quota& quota) : driver_(driver), quota_(quota) {}

  // Counts a block that is about to be taken from `pool`, for as long as the result lives. Null if there is no room.
  std::shared_ptr<void> beforeAllocating(CUmemoryPool pool, GpuUsage& usage, std::uint64_t bytes);
  CUresult destroy(CUmemoryPool pool);

  void watchGraphs(CUdevice device, GpuUsage& usage);
  bool watchesGraphs() const { return watchesGraphs_; }

  // Returns whether the driver has taken more since the last count.
  bool recount();

  // The same, unless another thread is at it, or waiting for the driver.
  void tryRecount();

  // Whether the limit leaves `bytes`, if need be once idle memory has gone back.
  bool makeRoom(std::uint64_t bytes);

 private:
  struct Reserve {
    Reserve(Quota& quota, GpuUsage& usage) : counted(quota, kGpuMemory, &usage) {}
    Counted counted;
    std::atomic<std::uint64_t> inUse = 0;
  };

  bool countAll();
  std::uint64_t trim();

  const Driver& driver_;
  Quota& quota_;
  std::atomic<bool> watching_ = false, watchesGraphs_ = false;

  std::mutex mutex_;  // Guards the rest, and each Counted in it.
  std::map<CUmemoryPool, std::shared_ptr<Reserve>> pools_;
  std::map<CUdevice, Reserve> graphs_;
};

}  // namespace fargpu::worker
