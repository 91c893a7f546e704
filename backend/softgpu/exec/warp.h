#pragma once

#include <algorithm>
#include <chrono>

#include "backend/softgpu/exec/call_stack.h"
#include "backend/softgpu/exec/grid.h"

namespace fargpu::soft {

class ThreadBlock;

// 32 threads, each with its own program counter. The lanes that stand at one instruction run together as a group.
// The group that is furthest behind goes first, which makes lanes meet again after a branch; one that loops for long
// gives way to the others, which it may be waiting for.
class Warp {
 public:
  using Clock = std::chrono::steady_clock;
  struct alignas(64) Lanes : std::array<std::uint64_t, kLanes> {};

  static constexpr Clock::time_point kAwake{};
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  Warp(Grid& grid, ThreadBlock& block, unsigned index);

  void restart();
  // Runs until every lane waits or has exited. False if it gives way before that.
  bool runSlice();

  Grid& grid() const { return grid_; }
  ThreadBlock& block() const { return block_; }
  const Code& code() const { return code_; }
  unsigned index() const { return index_; }
  Extent threadIndex(unsigned lane) const;
  LaneMask alive() const { return alive_; }
  LaneMask runnable() const { return alive_ & ~waiting_; }
  Clock::time_point wakeTime() const { return runnable() == 0 ? kNever : wakeTime_; }
  Lanes& row(Row index) { return registers_[index]; }
  CallStack& callStack(unsigned lane) { return callStacks_[lane]; }
  const Region& localMemory() const { return local_; }

  // Control flow, for lanes of the running group.
  std::uint32_t nextInstruction() const { return next_; }
  void jump(LaneMask lanes, std::uint32_t target);
  // As jump, where the depth of the lane's call stack has changed or its neighbours may go elsewhere.
  void transfer(unsigned lane, std::uint32_t target);
  void exit(LaneMask lanes);
  void sleep(std::chrono::nanoseconds duration);
  // For lanes that are probably waiting in a loop: they give way when they next go round it.
  void expectToSpin() { turnsLeft_ = std::min(turnsLeft_, 1); }
  void suspend(LaneMask lanes);
  void resume(LaneMask lanes);

  // Offers each lane's `values` to the lanes in its `members`, and waits for them. They may arrive at another copy of
  // the instruction. Once all have, `instruction.inner` runs, and can read what was offered and by whom.
  void meet(const Instruction& instruction, LaneMask lanes, const Lanes& members, const Lanes& values);
  const Lanes& offered() const { return offered_; }
  LaneMask participants() const { return participants_; }

  Region regionAt(std::uint64_t address) { return shared_.holds(address, 1) ? shared_ : otherRegionAt(address); }
  // The bytes at a generic address, or null after raising a fault. `region` is the caller's cache.
  std::byte* locate(Region& region, unsigned lane, std::uint64_t address, std::uint64_t bytes) {
    if ((address & (bytes - 1)) != 0 || !region.holds(address, bytes)) [[unlikely]] {
      region = checkedRegion(lane, address, bytes);
      if (region.data == nullptr) return nullptr;
    }
    return region.data + (address - region.start) + lane * region.laneStride;
  }

  void fault(unsigned lane, CUresult code, std::string_view what);
  void fault(Failure failure);

 private:
  static void runGroups(Warp& warp);
  void chooseGroup();
  void runGroup();
  void leaveGroup(LaneMask lanes, std::uint32_t target);
  void completeMeetings();
  Region otherRegionAt(std::uint64_t address);
  Region checkedRegion(unsigned lane, std::uint64_t address, std::uint64_t bytes);

  Grid& grid_;
  ThreadBlock& block_;
  const Code& code_;
  unsigned index_;
  LaneMask present_ = 0;
  std::vector<Lanes> registers_;
  std::vector<std::byte> localBytes_;
  Region local_;
  Region shared_;
  std::array<CallStack, kLanes> callStacks_;

  LaneMask alive_ = 0;
  LaneMask waiting_ = 0;
  LaneMask deferred_ = 0;                        // Lanes that have had their turn.
  std::array<std::uint32_t, kLanes> counter_;    // Out of date for the lanes in group_, whose counter is next_.
  std::array<std::uint32_t, kLanes> callsLeft_;  // Counts down with the depth of the call stack.
  LaneMask group_ = 0;
  std::uint32_t next_ = 0;
  std::uint32_t regroupAt_ = 0;  // The group runs while next_ is below this.
  int turnsLeft_ = 0;
  Clock::time_point wakeTime_;

  LaneMask meeting_ = 0;
  LaneMask participants_ = 0;
  std::array<LaneMask, kLanes> members_;
  std::array<const Instruction*, kLanes> meetingAt_;
  Lanes offered_{};
};

}  // namespace fargpu::soft
