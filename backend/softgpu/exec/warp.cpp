#include "backend/softgpu/exec/warp.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "backend/softgpu/align.h"
#include "backend/softgpu/exec/thread_block.h"

namespace fargpu::soft {
namespace {

constexpr int kLoopTurnsPerSlice = 1024;
constexpr std::uint32_t kNowhere = std::numeric_limits<std::uint32_t>::max();
// Frames here also hold the arguments of calls, which a GPU passes in registers.
constexpr std::uint64_t kStackAllowance = 4;

std::uint64_t localBytesPerThread(const Launch& launch) {
  std::uint64_t bytes =
      launch.code->routines.size() > 1 || launch.code->growsStack ? kStackAllowance * launch.stackBytes : 0;
  for (const Routine& routine : launch.code->routines) bytes += routine.frameBytes + routine.frameAlignment;
  return alignUp(bytes, alignof(std::max_align_t));
}

LaneMask lanesSet(const Warp::Lanes& predicate) {
  LaneMask set = 0;
  for (unsigned lane = kLanes; lane-- > 0;) set = set * 2 + static_cast<LaneMask>(predicate[lane] & 1);
  return set;
}

}  // namespace

Warp::Warp(Grid& grid, ThreadBlock& block, unsigned index)
    : grid_(grid), block_(block), code_(*grid.launch().code), index_(index), registers_(code_.rowCount) {
  const Launch& launch = grid.launch();
  const std::uint64_t first = std::uint64_t{index} * kLanes;
  const std::uint64_t threads = std::min<std::uint64_t>(kLanes, launch.block.volume() - first);
  present_ = kAllLanes >> (kLanes - threads);
  forEachLane(present_, [&](unsigned lane) { threadIndex_[lane] = launch.block.positionOf(first + lane); });

  for (const auto& [constant, value] : code_.constants) row(constant).fill(value);
  row(kGlobalsRow).fill(launch.globalsAddress);
  row(kManagedRow).fill(launch.managedAddress);
  row(kDynamicSharedRow).fill(code_.dynamicSharedStart);

  const std::uint64_t perThread = localBytesPerThread(launch);
  localBytes_.resize(perThread * threads);
  local_ = {kLocalWindow, perThread, localBytes_.data(), perThread};
}

void Warp::restart() {
  alive_ = present_;
  waiting_ = deferred_ = meeting_ = 0;
  counter_.fill(0);
  row(kLastErrorRow) = row(code_.routines.front().growthRow()) = {};
  if (code_.routines.size() > 1) callStacks_.fill({});
}

bool Warp::runSlice() {
  if (wakeTime_ != kAwake && wakeTime_ > Clock::now()) return false;
  wakeTime_ = kAwake;
  turnsLeft_ = kLoopTurnsPerSlice;
  while (runnable() != 0 && turnsLeft_ > 0 && !grid_.faulted()) {
    chooseGroup();
    runGroup();
    if (turnsLeft_ <= 0) deferred_ |= group_;
    leaveGroup(group_, next_);
  }
  return runnable() == 0;
}

void Warp::chooseGroup() {
  if ((runnable() & ~deferred_) == 0) deferred_ = 0;
  // A lane that is deeper in calls is further behind, wherever its function lies.
  const auto progress = [&](unsigned lane) {
    return (std::uint64_t{kNowhere - callStacks_[lane].depth()} << 32) | counter_[lane];
  };
  std::uint64_t least = std::numeric_limits<std::uint64_t>::max();
  forEachLane(runnable() & ~deferred_, [&](unsigned lane) { least = std::min(least, progress(lane)); });
  group_ = lanesWhere(runnable(), [&](unsigned lane) { return progress(lane) == least; });
  next_ = static_cast<std::uint32_t>(least);
  regroupAt_ = kNowhere;
  forEachLane(runnable() & ~group_, [&](unsigned lane) {
    if (counter_[lane] > next_) regroupAt_ = std::min(regroupAt_, counter_[lane]);
  });
}

void Warp::runGroup() {
  const Instruction* instructions = code_.instructions.data();
  while (next_ < regroupAt_) {
    const Instruction& instruction = instructions[next_++];
    LaneMask lanes = group_;
    if (instruction.guard != kZeroRow) lanes &= lanesSet(row(instruction.guard)) ^ (instruction.skipIf ? kAllLanes : 0);
    if (lanes != 0) instruction.run(*this, instruction, lanes);
  }
}

void Warp::leaveGroup(LaneMask lanes, std::uint32_t target) {
  forEachLane(lanes, [&](unsigned lane) { counter_[lane] = target; });
  group_ &= ~lanes;
  regroupAt_ = 0;
}

void Warp::jump(LaneMask lanes, std::uint32_t target) {
  if (target < next_ && --turnsLeft_ <= 0) {
    deferred_ |= lanes;
    leaveGroup(lanes, target);
  } else if (lanes == group_) {
    next_ = target;
  } else {
    leaveGroup(lanes, target);
  }
}

void Warp::exit(LaneMask lanes) {
  alive_ &= ~lanes;
  leaveGroup(lanes, kNowhere);
  completeMeetings();
  block_.noteExit();
}

void Warp::sleep(std::chrono::nanoseconds duration) {
  wakeTime_ = Clock::now() + duration;
  turnsLeft_ = 0;
  regroupAt_ = 0;
}

void Warp::suspend(LaneMask lanes) {
  if (lanes == 0) return;
  waiting_ |= lanes;
  leaveGroup(lanes, next_);
}

void Warp::resume(LaneMask lanes) {
  if ((waiting_ & lanes) == 0) return;
  waiting_ &= ~lanes;
  deferred_ &= ~lanes;
  regroupAt_ = 0;
}

void Warp::meet(const Instruction& instruction, LaneMask lanes, const Lanes& members, const Lanes& values) {
  forEachLane(lanes, [&](unsigned lane) {
    members_[lane] = static_cast<LaneMask>(members[lane]);
    offered_[lane] = values[lane];
    meetingAt_[lane] = &instruction;
  });
  meeting_ |= lanes;
  completeMeetings();
  suspend(lanes & meeting_);
}

void Warp::completeMeetings() {
  for (LaneMask unchecked = meeting_; unchecked != 0;) {
    const LaneMask members = members_[firstLane(unchecked)];
    const LaneMask arrived = lanesWhere(unchecked, [&](unsigned lane) { return members_[lane] == members; });
    unchecked &= ~arrived;
    if ((members & alive_ & ~arrived) != 0) continue;
    participants_ = members & arrived;
    for (LaneMask rest = arrived; rest != 0;) {
      const Instruction* instruction = meetingAt_[firstLane(rest)];
      const LaneMask lanes = lanesWhere(rest, [&](unsigned lane) { return meetingAt_[lane] == instruction; });
      instruction->inner(*this, *instruction, lanes);
      rest &= ~lanes;
    }
    meeting_ &= ~arrived;
    resume(arrived);
  }
}

Region Warp::regionAt(std::uint64_t address) {
  if (address - kSharedWindow < kWindowBytes) return block_.sharedRegionAt(address);
  return address - kLocalWindow < kWindowBytes ? local_ : grid_.regionAt(address);
}

Region Warp::checkedRegion(unsigned lane, std::uint64_t address, std::uint64_t bytes) {
  if (grid_.faulted()) return {};
  const bool aligned = address % bytes == 0;
  const Region region = regionAt(address);
  if (aligned && region.holds(address, bytes)) return region;

  std::string place = fmt::format("address {:#x}", address);
  for (const auto& [window, space] :
       {std::pair(kSharedWindow, "shared"), std::pair(kLocalWindow, "local"), std::pair(kParamWindow, "parameter")}) {
    if (address - window < kWindowBytes) place = fmt::format("{} address {:#x}", space, address - window);
  }
  fault(lane, aligned ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_MISALIGNED_ADDRESS,
        fmt::format("{} {}-byte access at {}", aligned ? "out-of-bounds" : "misaligned", bytes, place));
  return {};
}

void Warp::fault(unsigned lane, CUresult code, std::string_view what) {
  const Extent& block = block_.position();
  const Extent& thread = threadIndex_[lane];
  fault({code, fmt::format("kernel {}, block [{},{},{}], thread [{},{},{}]: {}", code_.name, block.x, block.y, block.z,
                           thread.x, thread.y, thread.z, what)});
}

void Warp::fault(Failure failure) {
  grid_.fail(std::move(failure));
  regroupAt_ = 0;
}

}  // namespace fargpu::soft
