#include "backend/softgpu/exec/cluster.h"
#include "backend/softgpu/hardware.h"
#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

template <U64 (*kRead)(const Warp&, unsigned lane)>
void perLane(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  Warp::Lanes& output = warp.row(instruction.rows[0]);
  setLanes(output, lanes, [&](unsigned lane) { return kRead(warp, lane); });
}

// For a value that all lanes of a warp share.
template <U64 (*kRead)(const Warp&)>
void perWarp(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  Warp::Lanes& output = warp.row(instruction.rows[0]);
  setLanes(output, lanes, [value = kRead(warp)](unsigned) { return value; });
}

// Warps that wait for time to pass must do so together, or their waits would add up.
template <typename Clock, unsigned kShift>
void readClock(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const U64 now = std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
  setLanes(warp.row(instruction.rows[0]), lanes, [=](unsigned) { return now >> kShift; });
  warp.expectToSpin();
}

template <U32 Extent::* kAxis>
struct Along {
  static U64 threads(const Warp& warp) { return warp.grid().launch().block.*kAxis; }
  static U64 block(const Warp& warp) { return warp.block().position().*kAxis; }
  static U64 blocks(const Warp& warp) { return warp.grid().launch().grid.*kAxis; }
  static U64 cluster(const Warp& warp) { return warp.block().cluster().position().*kAxis; }
  static U64 clusters(const Warp& warp) { return warp.grid().clusterCount().*kAxis; }
  static U64 clusterSize(const Warp& warp) { return warp.grid().clusterSize().*kAxis; }
  static U64 blockInCluster(const Warp& warp) { return block(warp) % clusterSize(warp); }

  static Handler find(std::string_view name) {
    if (name == "%ntid") return perWarp<threads>;
    if (name == "%ctaid") return perWarp<block>;
    if (name == "%nctaid") return perWarp<blocks>;
    if (name == "%clusterid") return perWarp<cluster>;
    if (name == "%nclusterid") return perWarp<clusters>;
    if (name == "%cluster_ctaid") return perWarp<blockInCluster>;
    return name == "%cluster_nctaid" ? perWarp<clusterSize> : nullptr;
  }
};

template <bool kBelow, bool kSelf, bool kAbove>
U64 laneMask(const Warp& /*warp*/, unsigned lane) {
  return (kBelow ? lowBits(lane) : 0) | (kSelf ? laneBit(lane) : 0) | (kAbove ? ~lowBits(lane + 1) : 0);
}

U64 laneIndex(const Warp& /*warp*/, unsigned lane) { return lane; }
U64 warpIndex(const Warp& warp) { return warp.index(); }
U64 dynamicShared(const Warp& warp) { return warp.grid().launch().dynamicSharedBytes; }
U64 aggregateShared(const Warp& warp) { return warp.code().dynamicSharedStart + dynamicShared(warp); }
U64 totalShared(const Warp& warp) { return aggregateShared(warp) - hardware::kReservedSharedBytes; }
U64 rankInCluster(const Warp& warp) { return warp.block().rank(); }
U64 blocksInCluster(const Warp& warp) { return warp.grid().clusterSize().volume(); }
U64 hasClusters(const Warp& warp) { return toBits(warp.grid().launch().cluster.has_value()); }

template <unsigned kShift>
U64 gridWorkspace(const Warp& warp) {
  return warp.grid().launch().cooperative ? Grid::kWorkspace >> kShift : 0;
}

static_assert(hardware::kClockKilohertz == 1'000'000, "%clock counts nanoseconds");

constexpr std::pair<std::string_view, Handler> kScalars[] = {
    {"%laneid", perLane<laneIndex>},
    {"%warpid", perWarp<warpIndex>},
    {"%lanemask_eq", perLane<laneMask<false, true, false>>},
    {"%lanemask_lt", perLane<laneMask<true, false, false>>},
    {"%lanemask_le", perLane<laneMask<true, true, false>>},
    {"%lanemask_gt", perLane<laneMask<false, false, true>>},
    {"%lanemask_ge", perLane<laneMask<false, true, true>>},
    {"%dynamic_smem_size", perWarp<dynamicShared>},
    {"%total_smem_size", perWarp<totalShared>},
    {"%aggr_smem_size", perWarp<aggregateShared>},
    {"%cluster_ctarank", perWarp<rankInCluster>},
    {"%cluster_nctarank", perWarp<blocksInCluster>},
    {"%is_explicit_cluster", perWarp<hasClusters>},
    {"%envreg1", perWarp<gridWorkspace<32>>},
    {"%envreg2", perWarp<gridWorkspace<0>>},
    {"%clock", readClock<std::chrono::steady_clock, 0>},
    {"%clock64", readClock<std::chrono::steady_clock, 0>},
    {"%clock_hi", readClock<std::chrono::steady_clock, 32>},
    {"%globaltimer", readClock<std::chrono::system_clock, 0>},
    {"%globaltimer_lo", readClock<std::chrono::system_clock, 0>},
    {"%globaltimer_hi", readClock<std::chrono::system_clock, 32>},
};

constexpr std::pair<std::string_view, U64> kSpecialConstants[] = {
    {"%nwarpid", hardware::kThreadsPerMultiprocessor / kLanes},
    {"%smid", 0},
    {"%nsmid", hardware::kMultiprocessors},
    {"%envreg0", 0},
    {"%reserved_smem_offset_begin", 0},
    {"%reserved_smem_offset_0", 0},
    {"%reserved_smem_offset_1", 0},
    {"%reserved_smem_offset_end", hardware::kReservedSharedBytes},
    {"%reserved_smem_offset_cap", hardware::kReservedSharedBytes},
};

}  // namespace

std::optional<U64> findSpecialConstant(std::string_view name) {
  for (const auto& [known, value] : kSpecialConstants) {
    if (known == name) return value;
  }
  return std::nullopt;
}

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
