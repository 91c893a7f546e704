#include "backend/softgpu/exec/thread_block.h"

#include <algorithm>
#include <bit>
#include <thread>

#include "backend/softgpu/align.h"

namespace fargpu::soft {

ThreadBlock::ThreadBlock(Launch& launch, Environment& environment)
    : launch_(launch), environment_(environment), shared_(launch.code->dynamicSharedStart + launch.dynamicSharedBytes) {
  const std::uint64_t count = alignUp(launch.block.volume(), kLanes) / kLanes;
  warps_.reserve(count);
  for (unsigned index = 0; index < count; ++index) warps_.emplace_back(*this, index);
}

Outcome<> ThreadBlock::run(Extent position) {
  position_ = position;
  for (Warp& warp : warps_) warp.restart();
  while (runRound()) {
    if (fault_) return *fault_;
    if (environment_.cancelled()) return Failure{CUDA_ERROR_LAUNCH_FAILED};
  }
  if (std::any_of(warps_.begin(), warps_.end(), [](const Warp& warp) { return warp.alive() != 0; })) {
    return Failure{CUDA_ERROR_LAUNCH_FAILED,
                   "kernel " + launch_.code->name + ": deadlock, as every thread of a block waits for another"};
  }
  return Ok{};
}

// Gives each warp a turn. False if none is able to run, now or after a sleep.
bool ThreadBlock::runRound() {
  constexpr auto kNever = Warp::Clock::time_point::max();
  auto firstWake = kNever;
  bool ran = false;
  for (Warp& warp : warps_) {
    if (warp.runnable() == 0) continue;
    if (warp.wakeTime() != Warp::Clock::time_point{} && warp.wakeTime() > Warp::Clock::now()) {
      firstWake = std::min(firstWake, warp.wakeTime());
    } else {
      warp.runSlice();
      ran = true;
    }
  }
  if (!ran && firstWake != kNever) std::this_thread::sleep_until(firstWake);
  return ran || firstWake != kNever;
}

Region ThreadBlock::regionAt(std::uint64_t address) {
  if (address < kSharedWindow) return environment_.regionAt(address);
  if (address < kParamWindow) return {kSharedWindow, shared_.size(), shared_.data()};
  return {kParamWindow, launch_.parameters.size(), launch_.parameters.data()};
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

void ThreadBlock::fail(Failure failure) {
  if (!fault_) fault_ = std::move(failure);
}

Outcome<> runGrid(Launch& launch, Environment& environment) {
  ThreadBlock block(launch, environment);
  for (std::uint64_t index = 0; index < launch.grid.volume(); ++index) {
    FARGPU_TRY(block.run(launch.grid.positionOf(index)));
  }
  return Ok{};
}

}  // namespace fargpu::soft
