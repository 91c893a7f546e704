#pragma once

#include "backend/softgpu/exec/warp.h"

namespace fargpu::soft {

// The warps of one block with their shared memory and barriers. One object serves each block of a grid in turn.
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

  ThreadBlock(Launch& launch, Environment& environment);
  ThreadBlock(const ThreadBlock&) = delete;

  Outcome<> run(Extent position);

  const Launch& launch() const { return launch_; }
  Environment& environment() const { return environment_; }
  const Extent& position() const { return position_; }
  Region regionAt(std::uint64_t address);

  // `expectedThreads` is zero to wait for every thread that has not exited.
  void arrive(unsigned barrier, unsigned expectedThreads, const Arrival& arrival, unsigned votes);
  void noteExit();

  void fail(Failure failure);
  bool faulted() const { return fault_.has_value(); }

 private:
  struct Barrier {
    std::vector<Arrival> arrivals;
    std::array<LaneMask, kLanes> lanesOfWarp{};
    unsigned expectedThreads = 0;
    Tally tally;
  };

  void openIfComplete(Barrier& barrier);
  bool runRound();

  Launch& launch_;
  Environment& environment_;
  Extent position_;
  std::vector<std::byte> shared_;
  std::vector<Warp> warps_;
  std::array<Barrier, kBarriers> barriers_;
  std::optional<Failure> fault_;
};

}  // namespace fargpu::soft
