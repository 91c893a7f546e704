#pragma once

// What loads, stores and atomics have in common.

#include <atomic>

#include "backend/softgpu/decode/decoder.h"
#include "backend/softgpu/isa/lanewise.h"

namespace fargpu::soft {

// Calls visit(lane, T* data) for each lane's address, and stops at the first fault.
template <typename T, typename Visit>
void forEachAccess(Warp& warp, const Instruction& instruction, LaneMask lanes, std::uint64_t count, Visit visit) {
  const Warp::Lanes& base = warp.row(instruction.rows[0]);
  const U64 offset = instruction.argument;
  const U64 window = instruction.window;
  const U64 mask = window == 0 ? ~U64{0} : kWindowBytes - 1;
  const U64 bytes = sizeof(T) * count;
  const auto addressOf = [&](unsigned lane) { return window + ((base[lane] + offset) & mask); };
  Region region = warp.regionAt(addressOf(firstLane(lanes)));

  // Usually a whole warp stays within one region, which a loop without branches can prove.
  if (lanes == kAllLanes) {
    Warp::Lanes offsets;
    U64 negativeIfOutside = 0;
    U64 addressBits = 0;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const U64 address = addressOf(lane);
      offsets[lane] = address - region.start;
      negativeIfOutside |= offsets[lane] | (region.bytes - bytes - offsets[lane]);
      addressBits |= address;
    }
    if (static_cast<S64>(negativeIfOutside) >= 0 && (addressBits & (bytes - 1)) == 0) {
      std::byte* data = region.data;
      const U64 stride = region.laneStride;
      for (unsigned lane = 0; lane < kLanes; ++lane, data += stride)
        visit(lane, reinterpret_cast<T*>(data + offsets[lane]));
      return;
    }
  }
  for (; lanes != 0; lanes &= lanes - 1) {
    const unsigned lane = firstLane(lanes);
    std::byte* data = warp.locate(region, lane, addressOf(lane), bytes);
    if (data == nullptr) return;
    visit(lane, reinterpret_cast<T*>(data));
  }
}

inline void fence(Warp& /*warp*/, const Instruction& /*instruction*/, LaneMask /*lanes*/) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

inline void takeScope(Decoder& d) { d.takeAny({".cta", ".cluster", ".gpu", ".sys", ".gl"}); }

// Emits an access to `address` with `rows` after it, between whatever fences its ordering needs. Cache hints mean
// nothing here; a cache policy is the operand at `policyAt`.
inline void emitAccess(Decoder& d, Handler handler, const Binding& address, const std::vector<Row>& rows,
                       std::size_t policyAt) {
  if (d.has(".L2::cache_hint")) d.operand(policyAt);
  d.takeStartingWith(".L1::");
  d.takeStartingWith(".L2::");
  d.takeAny({".ca", ".cg", ".cs", ".lu", ".cv", ".wb", ".wt", ".nc", ".weak", ".volatile", ".relaxed", ".mmio"});
  takeScope(d);
  const bool both = d.take(".acq_rel");
  if (d.take(".release") || both) d.emit(fence);
  Instruction& instruction = d.emit(handler, {address.row});
  std::copy(rows.begin(), rows.end(), instruction.rows.begin() + 1);
  instruction.count = rows.size();
  instruction.argument = address.offset;
  instruction.window = address.window;
  if (d.take(".acquire") || both) d.emit(fence);
}

}  // namespace fargpu::soft
