#include "backend/softgpu/exec/warp.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "backend/softgpu/align.h"
#include "backend/softgpu/exec/thread_block.h"
#include "backend/softgpu/exec/vectorized.h"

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

// The least of `values` among some lanes, or kNowhere.
std::uint32_t leastOf(const std::array<std::uint32_t, kLanes>& values, LaneMask lanes) {
  std::uint32_t least = kNowhere;
  for (unsigned lane = 0; lane < kLanes; ++lane) least = std::min(least, values[lane] | ((lanes >> lane & 1) - 1));
  return least;
}

}  // namespace

Warp::Warp(Grid& grid, ThreadBlock& block, unsigned index)
    : grid_(grid), block_(block), code_(*grid.launch().code), index_(index), registers_(code_.rowCount) {
  const Launch& launch = grid.launch();
  const std::uint64_t first = std::uint64_t{index} * kLanes;
  const std::uint64_t threads = std::min<std::uint64_t>(kLanes, launch.block.volume() - first);
  present_ = kAllLanes >> (kLanes - threads);
  forEachLane(present_, [&](unsigned lane) {
    const Extent thread = launch.block.positionOf(first + lane);
    row(kThreadIndexRows)[lane] = thread.x;
    row(kThreadIndexRows + 1)[lane] = thread.y;
    row(kThreadIndexRows + 2)[lane] = thread.z;
  });

  for (const auto& [constant, value] : code_.constants) row(constant).fill(value);
  row(kGlobalsRow).fill(launch.globalsAddress);
  row(kManagedRow).fill(launch.managedAddress);
  row(kDynamicSharedRow).fill(code_.dynamicSharedStart);

  const std::uint64_t perThread = localBytesPerThread(launch);
  localBytes_.resize(perThread * threads);
  local_ = {kLocalWindow, perThread, localBytes_.data(), perThread};
  shared_ = block.sharedRegionAt(kSharedWindow);
}

Extent Warp::threadIndex(unsigned lane) const { return grid_.launch().block.positionOf(index_ * kLanes + lane); }

void Warp::restart() {
  alive_ = present_;
  waiting_ = deferred_ = meeting_ = 0;
  counter_.fill(0);
  callsLeft_.fill(kNowhere);
  row(kLastErrorRow).fill(0);
  if (code_.growsStack) row(code_.routines.front().growthRow()).fill(0);
}

bool Warp::runSlice() {
  if (wakeTime_ != kAwake && wakeTime_ > Clock::now()) return false;
  wakeTime_ = kAwake;
  turnsLeft_ = kLoopTurnsPerSlice;
  vectorized<runGroups>(*this);
  return runnable() == 0;
}

void Warp::runGroups(Warp& warp) {
  while (warp.runnable() != 0 && warp.turnsLeft_ > 0 && !warp.grid_.faulted()) {
    warp.chooseGroup();
    warp.runGroup();
    if (warp.turnsLeft_ <= 0) warp.deferred_ |= warp.group_;
    warp.leaveGroup(warp.group_, warp.next_);
  }
}

void Warp::chooseGroup() {
  if ((runnable() & ~deferred_) == 0) deferred_ = 0;
  // A lane that is deeper in calls is further behind, wherever its function lies.
  const std::uint32_t deepest = leastOf(callsLeft_, runnable() & ~deferred_);
  const LaneMask deep = runnable() & allLanesWhere([&](unsigned lane) { return callsLeft_[lane] == deepest; });
  const std::uint32_t first = leastOf(counter_, deep & ~deferred_);
  group_ = deep & allLanesWhere([&](unsigned lane) { return counter_[lane] == first; });
  next_ = first;
  regroupAt_ = group_ == runnable() ? kNowhere : leastOf(counter_, runnable() & allLanesWhere([&](unsigned lane) {
                                                                     return counter_[lane] > first;
                                                                   }));
}

void Warp::runGroup() {
  const Instruction* instructions = code_.instructions.data();
  while (next_ < regroupAt_) {
    const Instruction& instruction = instructions[next_++];
    LaneMask lanes = group_;
    if (instruction.guard != kZeroRow) {
      const Lanes& guard = row(instruction.guard);
      lanes &= allLanesWhere([&](unsigned lane) { return guard[lane] & 1; }) ^ (instruction.skipIf ? kAllLanes : 0);
    }
    if (lanes != 0) instruction.run(*this, instruction, lanes);
  }
}

void Warp::leaveGroup(LaneMask lanes, std::uint32_t target) {
  setLanes(counter_, lanes, [=](unsigned) { return target; });
  group_ &= ~lanes;
  regroupAt_ = 0;
}

void Warp::transfer(unsigned lane, std::uint32_t target) {
  callsLeft_[lane] = kNowhere - callStacks_[lane].depth();
  leaveGroup(laneBit(lane), target);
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
  if (callsLeft_[firstLane(lanes)] != kNowhere) forEachLane(lanes, [&](unsigned lane) { callStacks_[lane] = {}; });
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
  const auto common = static_cast<LaneMask>(members[firstLane(lanes)]);
  const LaneMask agreeing =
      allLanesWhere([&](unsigned lane) { return static_cast<LaneMask>(members[lane]) == common; });
  if (lanes == alive_ && (lanes & ~agreeing) == 0) {  // The usual case, in which nobody has to wait.
    offered_ = values;
    participants_ = common & lanes;
    return instruction.inner(*this, instruction, lanes);
  }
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

Region Warp::otherRegionAt(std::uint64_t address) {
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
  const Extent thread = threadIndex(lane);
  fault({code, fmt::format("kernel {}, block [{},{},{}], thread [{},{},{}]: {}", code_.name, block.x, block.y, block.z,
                           thread.x, thread.y, thread.z, what)});
}

void Warp::fault(Failure failure) {
  grid_.fail(std::move(failure));
  regroupAt_ = 0;
}

}  // namespace fargpu::soft
