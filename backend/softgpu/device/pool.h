#pragma once

#include <set>

#include "backend/softgpu/device/context.h"
#include "backend/softgpu/device/handles.h"
#include "backend/softgpu/device/shareable.h"

namespace fargpu::soft {

class Pool;

// A stream-ordered allocation. It keeps its address for as long as its pool, queued work or a graph refers to it.
struct PoolBlock {
  PoolBlock(Memory& itsMemory, std::shared_ptr<Pool> itsPool, std::shared_ptr<Allocation> itsAllocation)
      : memory(itsMemory), pool(std::move(itsPool)), allocation(std::move(itsAllocation)) {}
  PoolBlock(const PoolBlock&) = delete;
  ~PoolBlock() { memory.free(*allocation); }

  // The block that starts at `address`, or null.
  static std::shared_ptr<PoolBlock> at(const Memory& memory, CUdeviceptr address);
  // Lets kernels use the block, or stops them.
  static Work setPresent(std::shared_ptr<PoolBlock> block, bool present);

  Memory& memory;
  const std::shared_ptr<Pool> pool;
  const std::shared_ptr<Allocation> allocation;
};

// Reserves a device's capacity in large steps, and counts what is used of that in the order of the calls.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  using Block = std::shared_ptr<PoolBlock>;

  Pool(Memory& memory, const CUmemPoolProps& itsProperties);

  Outcome<CUdeviceptr> allocate(std::uint64_t bytes, const Stream& stream);
  Outcome<> free(const Block& block, const Stream& stream);

  // A graph makes its blocks once, and claims and releases them at each launch. Doing either twice is an error.
  Outcome<Block> makeBlock(std::uint64_t bytes, std::shared_ptr<Permissions> access);
  Outcome<> claim(const Block& block);
  Outcome<> release(const Block& block);
  bool hasClaimed(const Block& block);
  // Enough for `bytes` beyond what is in use.
  Outcome<> reserveMore(std::uint64_t bytes);

  void trimTo(std::uint64_t bytes);
  Outcome<std::uint64_t> attribute(CUmemPool_attribute which);
  Outcome<> setAttribute(CUmemPool_attribute which, std::uint64_t value);

  const CUmemPoolProps properties;
  const std::shared_ptr<Permissions> permissions = std::make_shared<Permissions>();
  // These are set before the pool is published.
  CUmemoryPool handle = nullptr;  // Null for the pool of a device's graphs.
  ShareableFile shared;
  bool imported = false;

 private:
  struct PendingFree {
    std::weak_ptr<PoolBlock> block;
    std::uint64_t bytes;
    Marker done;
  };

  Block takePending(std::uint64_t bytes, const Stream& stream);
  Marker firstPending();
  std::uint64_t& figure(CUmemPool_attribute which) { return figures_[which]; }
  std::uint64_t neededWith(std::uint64_t more);
  Outcome<> reserve(std::uint64_t bytes);

  Memory& memory_;
  std::mutex mutex_;  // Guards everything below.
  Charge reserved_;
  std::set<Block> claimed_;
  std::vector<PendingFree> pending_;
  std::array<std::uint64_t, CU_MEMPOOL_ATTR_USED_MEM_HIGH + 1> figures_{0, 1, 1, 1};  // By attribute.
};

// All pools, and those that each device has a use for.
class Pools {
 public:
  struct OfDevice {
    std::shared_ptr<Pool> standard;
    std::shared_ptr<Pool> graphs;
    std::atomic<CUmemoryPool> current;
  };

  Pools(Memory& memory, Handles& handles, std::size_t devices);

  OfDevice& of(CUdevice device) { return devices_[device]; }
  std::shared_ptr<Pool> current(CUdevice device);
  CUmemoryPool publish(const std::shared_ptr<Pool>& pool);
  // What a synchronisation does.
  void trimToThresholds();

  // If `attempt` runs out of memory, gives back what the pools do not use and tries once more.
  template <typename Attempt>
  auto reclaimingIfNeeded(const Attempt& attempt) {
    if (auto outcome = attempt(); outcome || outcome.error().code != CUDA_ERROR_OUT_OF_MEMORY) return outcome;
    for (const std::shared_ptr<Pool>& pool : all()) pool->trimTo(0);
    return attempt();
  }

 private:
  std::vector<std::shared_ptr<Pool>> all();

  Handles& handles_;
  std::vector<OfDevice> devices_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Pool>> all_;  // Guarded by mutex_.
};

}  // namespace fargpu::soft
