#pragma once

#include <deque>

#include "backend/softgpu/exec/thread_block.h"

namespace fargpu::soft {

// Blocks that run together, reach one another's shared memory and have a barrier. Without a cluster size, each block
// is a cluster of its own. One object serves many positions of a grid in turn.
class Cluster {
 public:
  explicit Cluster(Grid& grid);
  Cluster(const Cluster&) = delete;

  void start(Extent position);
  // Runs until a warp gives way or none can go on. Returns when the next turn is due, or Warp::kNever.
  Warp::Clock::time_point runTurn();
  bool finished() const;

  Grid& grid() const { return grid_; }
  const Extent& position() const { return position_; }
  // The shared memory of the block with this rank, or no bytes.
  std::span<std::byte> sharedMemory(std::uint64_t rank);

  // The two halves of the barrier.
  void arrive(Warp& warp, LaneMask lanes);
  void wait(Warp& warp, LaneMask lanes);
  void noteExit();

 private:
  // Lanes that have arrived since the barrier last opened, and those of them that wait.
  struct Presence {
    LaneMask arrived = 0;
    LaneMask waiting = 0;
  };

  void openIfComplete();

  Grid& grid_;
  Extent position_;
  std::deque<ThreadBlock> blocks_;
  std::unordered_map<const Warp*, Presence> barrier_;
};

}  // namespace fargpu::soft
