#include "backend/softgpu/exec/call_stack.h"

#include <algorithm>
#include <cstring>

#include "backend/softgpu/align.h"
#include "backend/softgpu/exec/warp.h"

namespace fargpu::soft {
namespace {

std::size_t wordsOf(const Slot& slot) { return alignUp(slot.bytes, sizeof(std::uint64_t)) / sizeof(std::uint64_t); }

std::size_t wordsOf(const std::vector<Slot>& slots) {
  std::size_t words = 0;
  for (const Slot& slot : slots) words += wordsOf(slot);
  return words;
}

// Calls visit(storage, offset in the packed words, length) for each piece of each slot.
template <typename Visit>
void forEachPiece(Warp& warp, unsigned lane, const Routine& owner, const std::vector<Slot>& slots, Visit visit) {
  const Region& local = warp.localMemory();
  std::size_t offset = 0;
  for (const Slot& slot : slots) {
    if (slot.inFrame) {
      visit(local.data + lane * local.laneStride + warp.row(owner.frameRow)[lane] + slot.place, offset, slot.bytes);
    } else {
      for (std::uint32_t done = 0; done < slot.bytes; done += slot.bytesPerRow) {
        visit(&warp.row(slot.place + done / slot.bytesPerRow)[lane], offset + done, slot.bytesPerRow);
      }
    }
    offset += wordsOf(slot) * sizeof(std::uint64_t);
  }
}

}  // namespace

Words readSlots(Warp& warp, unsigned lane, const Routine& owner, const std::vector<Slot>& slots) {
  Words words(wordsOf(slots));
  forEachPiece(warp, lane, owner, slots, [&](const void* storage, std::size_t offset, std::size_t bytes) {
    std::memcpy(reinterpret_cast<std::byte*>(words.data()) + offset, storage, bytes);
  });
  return words;
}

bool writeSlots(Warp& warp, unsigned lane, const Routine& owner, const std::vector<Slot>& slots, const Words& words) {
  if (words.size() != wordsOf(slots)) return false;
  forEachPiece(warp, lane, owner, slots, [&](void* storage, std::size_t offset, std::size_t bytes) {
    std::memcpy(storage, reinterpret_cast<const std::byte*>(words.data()) + offset, bytes);
  });
  return true;
}

std::uint64_t reserveStack(Warp& warp, unsigned lane, const Routine& owner, std::uint64_t bytes,
                           std::uint64_t alignment) {
  const std::uint64_t top = warp.row(owner.frameRow)[lane] + owner.frameBytes + warp.row(owner.growthRow())[lane];
  const std::uint64_t address = alignUp(top, alignment);
  if (!warp.localMemory().holds(kLocalWindow + address, bytes)) {
    warp.fault(lane, CUDA_ERROR_ILLEGAL_ADDRESS, "stack overflow; raise CU_LIMIT_STACK_SIZE");
  }
  return address;
}

void CallStack::call(Warp& warp, unsigned lane, const CallSite& site, const Routine& callee) {
  if (callee.refusal) return warp.fault(*callee.refusal);
  const Routine& caller = warp.code().routines[site.caller];
  const std::uint64_t frameAddress = reserveStack(warp, lane, caller, callee.frameBytes, callee.frameAlignment);
  if (warp.grid().faulted()) return;
  const Words arguments = readSlots(warp, lane, caller, site.signature.parameters);

  Frame frame{&site, &callee, warp.nextInstruction()};
  if (std::any_of(frames_.rbegin(), frames_.rend(), [&](const Frame& outer) { return outer.callee == &callee; })) {
    for (Row row = callee.frameRow; row < callee.endRow; ++row) frame.savedRegisters.push_back(warp.row(row)[lane]);
  }
  frames_.push_back(std::move(frame));

  warp.row(callee.frameRow)[lane] = frameAddress;
  warp.row(callee.growthRow())[lane] = 0;
  if (!writeSlots(warp, lane, callee, callee.signature.parameters, arguments)) {
    return warp.fault(lane, CUDA_ERROR_LAUNCH_FAILED, "a call's arguments do not match the function's parameters");
  }
  warp.transfer(lane, callee.entry);
}

void CallStack::returnToCaller(Warp& warp, unsigned lane) {
  const Frame frame = std::move(frames_.back());
  frames_.pop_back();
  const Words results = readSlots(warp, lane, *frame.callee, frame.callee->signature.results);
  Row row = frame.callee->frameRow;
  for (const std::uint64_t saved : frame.savedRegisters) warp.row(row++)[lane] = saved;

  const std::vector<Slot>& wanted = frame.site->signature.results;
  if (!wanted.empty() && !writeSlots(warp, lane, warp.code().routines[frame.site->caller], wanted, results)) {
    return warp.fault(lane, CUDA_ERROR_LAUNCH_FAILED, "a function's results do not match its call");
  }
  warp.transfer(lane, frame.returnTo);
}

}  // namespace fargpu::soft
