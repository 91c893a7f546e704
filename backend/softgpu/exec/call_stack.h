#pragma once

#include "backend/softgpu/exec/code.h"

namespace fargpu::soft {

// The calls that one lane is inside. Each routine has registers of its own, so only recursion needs to save any.
class CallStack {
 public:
  std::uint32_t depth() const { return frames_.size(); }

  // Both move the lane on, or raise a fault.
  void call(Warp& warp, unsigned lane, const CallSite& site, const Routine& callee);
  void returnToCaller(Warp& warp, unsigned lane);

 private:
  struct Frame {
    const CallSite* site;
    const Routine* callee;
    std::uint32_t returnTo;
    std::vector<std::uint64_t> savedRegisters;
  };

  std::vector<Frame> frames_;
};

// The local address of `bytes` just above what `owner` has on the stack. Raises a fault if they do not fit.
std::uint64_t reserveStack(Warp& warp, unsigned lane, const Routine& owner, std::uint64_t bytes,
                           std::uint64_t alignment);

// The bytes of one lane's arguments or results, each padded to a multiple of eight bytes.
using Words = std::vector<std::uint64_t>;
Words readSlots(Warp& warp, unsigned lane, const Routine& owner, const std::vector<Slot>& slots);
// Returns false, and writes nothing, if `words` has the wrong length.
bool writeSlots(Warp& warp, unsigned lane, const Routine& owner, const std::vector<Slot>& slots, const Words& words);

}  // namespace fargpu::soft
