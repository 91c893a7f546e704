#pragma once

#include <span>

#include "backend/softgpu/exec/warp.h"

namespace fargpu::soft {

class Cluster;

// The warps of one block with their shared memory and barriers.
class ThreadBlock {
 public:
  static constexpr unsigned kBarriers = 16;

  // What the threads that met at a barrier brought to it.
  struct Tally {
    unsigned threads = 0;
    unsigned votes = 0;
  };
  struct Arrival {
    Warp* warp;
    LaneMask lanes;
    const Instruction* instruction;
    // Called when the barrier opens. Null for lanes that go on without waiting.
    void (*release)(const Arrival&, Tally);
  };

  ThreadBlock(Cluster& cluster, unsigned rank);
  ThreadBlock(const ThreadBlock&) = delete;

  void start(Extent position);
  bool finished() const;

  Cluster& cluster() const { return cluster_; }
  unsigned rank() const { return rank_; }
  const Extent& position() const { return position_; }
  std::span<Warp> warps() { return warps_; }
  std::span<std::byte> sharedMemory() { return shared_; }
  Region sharedRegionAt(std::uint64_t address);

  // `expectedThreads` is zero to wait for every thread that has not exited.
  void arrive(unsigned barrier, unsigned expectedThreads, const Arrival& arrival, unsigned votes);
  void noteExit();

 private:
  struct Barrier {
    std::vector<Arrival> arrivals;
    std::array<LaneMask, kLanes> lanesOfWarp{};
    unsigned expectedThreads = 0;
    Tally tally;
  };

  void openIfComplete(Barrier& barrier);

  Cluster& cluster_;
  unsigned rank_;
  Extent position_;
  std::vector<std::byte> shared_;
  std::vector<Warp> warps_;
  std::array<Barrier, kBarriers> barriers_;
};

}  // namespace fargpu::soft
