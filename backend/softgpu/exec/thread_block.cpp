#include "backend/softgpu/exec/thread_block.h"

#include <algorithm>
#include <bit>

#include "backend/softgpu/align.h"
#include "backend/softgpu/exec/cluster.h"

namespace fargpu::soft {

ThreadBlock::ThreadBlock(Cluster& cluster, unsigned rank) : cluster_(cluster), rank_(rank) {
  const Launch& launch = cluster.grid().launch();
  shared_.resize(launch.code->dynamicSharedStart + launch.dynamicSharedBytes);
  const std::uint64_t count = alignUp(launch.block.volume(), kLanes) / kLanes;
  warps_.reserve(count);
  for (unsigned index = 0; index < count; ++index) warps_.emplace_back(cluster.grid(), *this, index);
}

void ThreadBlock::start(Extent position) {
  position_ = position;
  for (Warp& warp : warps_) warp.restart();
}

bool ThreadBlock::finished() const {
  return std::all_of(warps_.begin(), warps_.end(), [](const Warp& warp) { return warp.alive() == 0; });
}

Region ThreadBlock::sharedRegionAt(std::uint64_t address) {
  const std::uint64_t part = (address - kSharedWindow) / kSharedSpacing;
  const std::span<std::byte> bytes = part == 0 ? shared_ : cluster_.sharedMemory(part - 1);
  return {kSharedWindow + part * kSharedSpacing, bytes.size(), bytes.data()};
}

void ThreadBlock::arrive(unsigned barrier, unsigned expectedThreads, const Arrival& arrival, unsigned votes) {
  Barrier& state = barriers_[barrier % kBarriers];
  state.arrivals.push_back(arrival);
  state.lanesOfWarp[arrival.warp->index()] |= arrival.lanes;
  state.expectedThreads = expectedThreads;
  state.tally.threads += std::popcount(arrival.lanes);
  state.tally.votes += votes;
  if (arrival.release != nullptr) arrival.warp->suspend(arrival.lanes);
  openIfComplete(state);
}

void ThreadBlock::noteExit() {
  for (Barrier& barrier : barriers_) {
    if (!barrier.arrivals.empty()) openIfComplete(barrier);
  }
  cluster_.noteExit();
}

// A GPU counts whole warps, however few of their lanes are left.
void ThreadBlock::openIfComplete(Barrier& barrier) {
  unsigned arrivedThreads = 0;
  bool allArrived = true;
  for (const Warp& warp : warps_) {
    const LaneMask arrived = barrier.lanesOfWarp[warp.index()];
    if ((warp.alive() & ~arrived) != 0) {
      allArrived = false;
    } else if (arrived != 0) {
      arrivedThreads += kLanes;
    }
  }
  if (!allArrived && (barrier.expectedThreads == 0 || arrivedThreads < barrier.expectedThreads)) return;
  for (const Arrival& arrival : barrier.arrivals) {
    if (arrival.release == nullptr) continue;
    arrival.release(arrival, barrier.tally);
    arrival.warp->resume(arrival.lanes);
  }
  barrier.arrivals.clear();
  barrier.lanesOfWarp = {};
  barrier.tally = {};
}

}  // namespace fargpu::soft
