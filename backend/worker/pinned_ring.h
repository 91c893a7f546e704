#pragma once

#include <mutex>

#include "backend/worker/driver.h"
#include "transport/wire/messages.h"

namespace fargpu::worker {

// A bulk ring that the device copies to or from directly, once the driver has pinned it. That is put off until the
// first large copy, and if the driver refuses, it copies through staging memory of its own.
class PinnedRing {
 public:
  PinnedRing(const Driver& driver, const Ring& ring)
      : driver_(driver), start_(ring.at(0)), size_(ring.capacity() + wire::kChunkBytes + wire::kWindowGranule) {}

  // Before a copy of `bytes`, in the current context, which is `context` or a share of it.
  void prepare(wire::Id context, std::size_t bytes) {
    constexpr std::size_t kWorthPinning = 4 * kMiB;
    const std::lock_guard lock(mutex_);
    if (bytes < kWorthPinning || triedIn_ != 0) return;
    triedIn_ = context;
    pinned_ = driver_.cuMemHostRegister_v2(start_, size_, CU_MEMHOSTREGISTER_PORTABLE) == CUDA_SUCCESS;
  }

  // Runs `copy`, which reads the ring, and returns once the driver has done with those bytes.
  template <typename Copy>
  CUresult read(CUstream stream, Copy copy) {
    const std::lock_guard lock(mutex_);
    const CUresult started = copy();
    const CUresult finished = pinned_ ? driver_.cuStreamSynchronize(stream) : CUDA_SUCCESS;
    return started != CUDA_SUCCESS ? started : finished;
  }

  // The same, for one that writes it.
  template <typename Copy>
  CUresult write(CUstream stream, Copy copy) {
    const std::lock_guard lock(mutex_);
    const CUresult started = copy(), finished = driver_.cuStreamSynchronize(stream);
    return started != CUDA_SUCCESS ? started : finished;
  }

  // The pinning goes with the context that made it.
  void closeContext(wire::Id context) {
    if (triedIn_ != context) return;
    const std::lock_guard lock(mutex_);
    if (std::exchange(pinned_, false)) driver_.cuMemHostUnregister(start_);
    triedIn_ = 0;
  }

 private:
  const Driver& driver_;
  std::byte* start_;
  std::size_t size_;  // With as much of the ring's second mapping as a chunk can reach.
  std::mutex mutex_;
  std::atomic<wire::Id> triedIn_ = 0;
  bool pinned_ = false;
};

}  // namespace fargpu::worker
