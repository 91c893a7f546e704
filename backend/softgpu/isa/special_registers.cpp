#include "backend/softgpu/exec/thread_block.h"
#include "backend/softgpu/hardware.h"
#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

template <U64 (*kRead)(const Warp&, unsigned lane)>
void perLane(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  Warp::Lanes& output = warp.row(instruction.rows[0]);
  forEachLane(lanes, [&](unsigned lane) { output[lane] = kRead(warp, lane); });
}

template <typename Clock, unsigned kShift>
void readClock(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const U64 now = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  forEachLane(lanes, [&](unsigned lane) { warp.row(instruction.rows[0])[lane] = now >> kShift; });
}

template <U32 Extent::* kAxis>
struct Along {
  static U64 thread(const Warp& warp, unsigned lane) { return warp.threadIndex(lane).*kAxis; }
  static U64 threads(const Warp& warp, unsigned /*lane*/) { return warp.block().launch().block.*kAxis; }
  static U64 block(const Warp& warp, unsigned /*lane*/) { return warp.block().position().*kAxis; }
  static U64 blocks(const Warp& warp, unsigned /*lane*/) { return warp.block().launch().grid.*kAxis; }

  static Handler find(std::string_view name) {
    if (name == "%tid") return perLane<thread>;
    if (name == "%ntid") return perLane<threads>;
    if (name == "%ctaid") return perLane<block>;
    return name == "%nctaid" ? perLane<blocks> : nullptr;
  }
};

template <U64 kValue>
U64 fixed(const Warp& /*warp*/, unsigned /*lane*/) {
  return kValue;
}

template <bool kBelow, bool kSelf, bool kAbove>
U64 laneMask(const Warp& /*warp*/, unsigned lane) {
  return (kBelow ? lowBits(lane) : 0) | (kSelf ? laneBit(lane) : 0) | (kAbove ? ~lowBits(lane + 1) : 0);
}

U64 laneIndex(const Warp& /*warp*/, unsigned lane) { return lane; }
U64 warpIndex(const Warp& warp, unsigned /*lane*/) { return warp.index(); }
U64 dynamicShared(const Warp& warp, unsigned /*lane*/) { return warp.block().launch().dynamicSharedBytes; }
U64 totalShared(const Warp& warp, unsigned lane) { return warp.code().dynamicSharedStart + dynamicShared(warp, lane); }

static_assert(hardware::kClockKilohertz == 1'000'000, "%clock counts nanoseconds");

constexpr std::pair<std::string_view, Handler> kScalars[] = {
    {"%laneid", perLane<laneIndex>},
    {"%warpid", perLane<warpIndex>},
    {"%nwarpid", perLane<fixed<hardware::kThreadsPerMultiprocessor / kLanes>>},
    {"%smid", perLane<fixed<0>>},
    {"%nsmid", perLane<fixed<hardware::kMultiprocessors>>},
    {"%lanemask_eq", perLane<laneMask<false, true, false>>},
    {"%lanemask_lt", perLane<laneMask<true, false, false>>},
    {"%lanemask_le", perLane<laneMask<true, true, false>>},
    {"%lanemask_gt", perLane<laneMask<false, false, true>>},
    {"%lanemask_ge", perLane<laneMask<false, true, true>>},
    {"%dynamic_smem_size", perLane<dynamicShared>},
    {"%total_smem_size", perLane<totalShared>},
    {"%clock", readClock<std::chrono::steady_clock, 0>},
    {"%clock64", readClock<std::chrono::steady_clock, 0>},
    {"%clock_hi", readClock<std::chrono::steady_clock, 32>},
    {"%globaltimer", readClock<std::chrono::system_clock, 0>},
    {"%globaltimer_lo", readClock<std::chrono::system_clock, 0>},
    {"%globaltimer_hi", readClock<std::chrono::system_clock, 32>},
};

}  // namespace

Handler findSpecialRegister(std::string_view name, std::string_view component) {
  if (component == ".x") return Along<&Extent::x>::find(name);
  if (component == ".y") return Along<&Extent::y>::find(name);
  if (component == ".z") return Along<&Extent::z>::find(name);
  for (const auto& [known, handler] : kScalars) {
    if (known == name && component.empty()) return handler;
  }
  return nullptr;
}

}  // namespace fargpu::soft
