#include "backend/worker/reserves.h"

#include <thread>

namespace fargpu::worker {
namespace {

// For frees that are on their way through a stream. Waiting for the stream itself might never end.
constexpr std::chrono::milliseconds kPatienceWithFrees{200};

}  // namespace

std::shared_ptr<void> Reserves::beforeAllocating(CUmemoryPool pool, GpuUsage& usage, std::uint64_t bytes) {
  if (bytes > INT64_MAX / 4 || (quota_.available() < 0 && !makeRoom(0))) return nullptr;
  for (bool madeRoom = false;; madeRoom = true) {
    std::unique_lock lock(mutex_);
    std::shared_ptr<Reserve>& place = pools_[pool];
    if (!place) place = std::make_shared<Reserve>(quota_, usage);
    watching_ = true;
    if (place->counted.resize(std::max(place->counted.amount(), place->inUse + bytes))) {
      place->inUse += bytes;
      return {place.get(), [reserve = place, bytes](void*) { reserve->inUse -= bytes; }};
    }
    lock.unlock();
    if (madeRoom) return nullptr;
    makeRoom(bytes);  // Less may do, with what this pool has left.
  }
}

// What it had stays counted until its last block is freed.
CUresult Reserves::destroy(CUmemoryPool pool) {
  const std::lock_guard lock(mutex_);
  FARGPU_CHECK(driver_.cuMemPoolDestroy(pool));
  pools_.erase(pool);
  return CUDA_SUCCESS;
}

void Reserves::watchGraphs(CUdevice device, GpuUsage& usage) {
  const std::lock_guard lock(mutex_);
  graphs_.try_emplace(device, quota_, usage);
  watching_ = watchesGraphs_ = true;
}

bool Reserves::recount() {
  const std::lock_guard lock(mutex_);
  return countAll();
}

void Reserves::tryRecount() {
  if (!watching_) return;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) countAll();
}

// With `mutex_` held.
bool Reserves::countAll() {
  bool grew = false;
  const auto count = [&](Reserve& reserve, std::uint64_t reserved) {
    grew |= reserved > reserve.counted.amount();
    reserve.counted.owe(std::max(reserved, reserve.inUse.load()));
  };
  for (auto& [pool, reserve] : pools_) {
    cuuint64_t reserved = 0;
    driver_.cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
    count(*reserve, reserved);
  }
  for (auto& [device, reserve] : graphs_) {
    cuuint64_t reserved = 0;
    driver_.cuDeviceGetGraphMemAttribute(device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved);
    count(reserve, reserved);
  }
  return grew;
}

// Returns how much the pools still keep beyond what is in use.
std::uint64_t Reserves::trim() {
  const std::lock_guard lock(mutex_);
  for (const auto& [pool, reserve] : pools_) driver_.cuMemPoolTrimTo(pool, 0);
  for (const auto& [device, reserve] : graphs_) driver_.cuDeviceGraphMemTrim(device);
  countAll();
  std::uint64_t idle = 0;
  for (const auto& [pool, reserve] : pools_) idle += reserve->counted.amount() - reserve->inUse;
  return idle;
}

bool Reserves::makeRoom(std::uint64_t bytes) {
  if (!quota_.limited() || bytes > quota_.limit(kGpuMemory)) return false;
  for (const auto deadline = Clock::now() + kPatienceWithFrees;;) {
    const auto idle = static_cast<std::int64_t>(trim());
    const std::int64_t lacking = static_cast<std::int64_t>(bytes) - quota_.available();
    if (lacking <= 0) return true;
    if (lacking > idle || Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace fargpu::worker
