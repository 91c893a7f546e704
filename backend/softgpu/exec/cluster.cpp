#include "backend/softgpu/exec/cluster.h"

#include <algorithm>

namespace fargpu::soft {

Cluster::Cluster(Grid& grid) : grid_(grid) {
  for (unsigned rank = 0; rank < grid.clusterSize().volume(); ++rank) blocks_.emplace_back(*this, rank);
}

void Cluster::start(Extent position) {
  position_ = position;
  barrier_.clear();
  const Extent& size = grid_.clusterSize();
  for (ThreadBlock& block : blocks_) {
    const Extent inside = size.positionOf(block.rank());
    block.start({position.x * size.x + inside.x, position.y * size.y + inside.y, position.z * size.z + inside.z});
  }
}

Warp::Clock::time_point Cluster::runTurn() {
  constexpr int kMostRounds = 4096;  // Even an endless loop of barriers must let the grid see a cancellation.
  for (int round = 0; round < kMostRounds; ++round) {
    bool gaveWay = false;
    for (ThreadBlock& block : blocks_) {
      for (Warp& warp : block.warps()) gaveWay |= warp.runnable() != 0 && !warp.runSlice();
    }
    auto due = Warp::kNever;
    for (ThreadBlock& block : blocks_) {
      for (const Warp& warp : block.warps()) due = std::min(due, warp.wakeTime());
    }
    if (gaveWay || due == Warp::kNever) return due;
  }
  return Warp::kAwake;
}

bool Cluster::finished() const {
  return std::all_of(blocks_.begin(), blocks_.end(), [](const ThreadBlock& block) { return block.finished(); });
}

std::span<std::byte> Cluster::sharedMemory(std::uint64_t rank) {
  return rank < blocks_.size() ? blocks_[rank].sharedMemory() : std::span<std::byte>{};
}

void Cluster::arrive(Warp& warp, LaneMask lanes) {
  barrier_[&warp].arrived |= lanes;
  openIfComplete();
}

void Cluster::wait(Warp& warp, LaneMask lanes) {
  const auto presence = barrier_.find(&warp);
  if (presence == barrier_.end()) return;
  presence->second.waiting |= lanes & presence->second.arrived;
  warp.suspend(lanes & presence->second.arrived);
}

void Cluster::noteExit() {
  if (!barrier_.empty()) openIfComplete();
}

void Cluster::openIfComplete() {
  for (ThreadBlock& block : blocks_) {
    for (const Warp& warp : block.warps()) {
      if ((warp.alive() & ~barrier_[&warp].arrived) != 0) return;
    }
  }
  for (ThreadBlock& block : blocks_) {
    for (Warp& warp : block.warps()) warp.resume(barrier_[&warp].waiting);
  }
  barrier_.clear();
}

}  // namespace fargpu::soft
