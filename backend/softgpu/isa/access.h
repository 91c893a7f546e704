#pragma once

// What loads, stores and atomics have in common.

#include <atomic>

#include "backend/softgpu/decode/decoder.h"
#include "backend/softgpu/isa/lanewise.h"

namespace fargpu::soft {

inline U64 addressOf(Warp& warp, const Address& address, unsigned lane) {
  return address.from(warp.row(address.row)[lane]);
}

// Calls visit(lane, T* data) for each lane's address, and stops at the first fault.
template <typename T, typename Visit>
void forEachAccess(Warp& warp, const Instruction& instruction, LaneMask lanes, std::uint64_t count, Visit visit) {
  const Warp::Lanes& base = warp.row(instruction.rows[0]);
  const Address operand{.offset = instruction.argument, .window = instruction.window};
  const U64 bytes = sizeof(T) * count;
  const auto addressAt = [&](U64 lane) { return operand.from(base[lane]); };
  Region region = warp.regionAt(addressAt(firstLane(lanes)));

  // Usually all lanes stay within one region, which a loop without branches can prove.
  Warp::Lanes offsets;
  U64 negativeIfOutside = 0;
  U64 addressBits = 0;
  for (U64 lane = 0; lane < kLanes; ++lane) {
    const U64 address = addressAt(lane);
    const U64 offset = address - region.start;
    const U64 counts = -(U64{lanes} >> lane & 1);
    offsets[lane] = offset;
    negativeIfOutside |= (offset | (region.bytes - bytes - offset)) & counts;
    addressBits |= address & counts;
  }
  if (static_cast<S64>(negativeIfOutside) >= 0 && (addressBits & (bytes - 1)) == 0) {
    const auto visitLane = [&, data = region.data, stride = region.laneStride](unsigned lane) {
      visit(lane, reinterpret_cast<T*>(data + lane * stride + offsets[lane]));
    };
    if (lanes != kAllLanes) return forEachLane(lanes, visitLane);
#pragma GCC unroll 4
    for (unsigned lane = 0; lane < kLanes; ++lane) visitLane(lane);
    return;
  }
  for (; lanes != 0; lanes &= lanes - 1) {
    const unsigned lane = firstLane(lanes);
    std::byte* data = warp.locate(region, lane, addressAt(lane), bytes);
    if (data == nullptr) return;
    visit(lane, reinterpret_cast<T*>(data));
  }
}

inline void fence(Warp& /*warp*/, const Instruction& /*instruction*/, LaneMask /*lanes*/) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

// What waits for another block usually polls with an acquiring access.
inline void fenceAfterPoll(Warp& warp, const Instruction& /*instruction*/, LaneMask /*lanes*/) {
  std::atomic_thread_fence(std::memory_order_acquire);
  warp.expectToSpin();
}

inline void takeScope(Decoder& d) { d.takeAny({".cta", ".cluster", ".gpu", ".sys", ".gl"}); }

// Cache hints mean nothing here. A cache policy is the last operand.
inline void takeCacheHints(Decoder& d) {
  if (d.has(".L2::cache_hint") && d.operandCount() > 0) d.operand(d.operandCount() - 1);
  d.takeStartingWith(".L1::");
  d.takeStartingWith(".L2::");
}

// Emits an access to `address` with `rows` after it, between whatever fences its ordering needs.
inline void emitAccess(Decoder& d, Handler handler, const Address& address, const std::vector<Row>& rows) {
  takeCacheHints(d);
  d.takeAny({".ca", ".cg", ".cs", ".lu", ".cv", ".wb", ".wt", ".nc", ".weak", ".volatile", ".relaxed", ".mmio"});
  takeScope(d);
  const bool both = d.take(".acq_rel");
  if (d.take(".release") || both) d.emit(fence);
  Instruction& instruction = d.emit(handler, {address.row});
  std::copy(rows.begin(), rows.end(), instruction.rows.begin() + 1);
  instruction.count = rows.size();
  instruction.argument = address.offset;
  instruction.window = address.window;
  if (d.take(".acquire") || both) d.emit(fenceAfterPoll);
}

}  // namespace fargpu::soft
