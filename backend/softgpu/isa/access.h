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
  Region region;
  for (; lanes != 0; lanes &= lanes - 1) {
    const unsigned lane = firstLane(lanes);
    std::byte* data = warp.locate(region, lane, window + ((base[lane] + offset) & mask), sizeof(T) * count);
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
