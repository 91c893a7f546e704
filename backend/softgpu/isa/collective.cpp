#include <algorithm>

#include "backend/softgpu/exec/cluster.h"
#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

// The rows of an instruction at which the lanes of a warp meet.
enum MeetingRow : std::uint8_t { kResult, kSecondResult, kMembers, kOffer, kLaneOperand, kClampOperand };

void meet(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  warp.meet(instruction, lanes, warp.row(instruction.rows[kMembers]), warp.row(instruction.rows[kOffer]));
}

Row activeLanes(Decoder& d) {
  const Handler read = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) { warp.row(instruction.rows[0])[lane] = lanes; });
  };
  return d.compute(read, {});
}

// Without .sync, the lanes that happen to be together take part.
Instruction& emitMeeting(Decoder& d, Handler complete, int mode, Row offer, std::size_t membersAt) {
  const auto [result, secondResult] = d.resultPair(0);
  const Row members = d.take(".sync") ? d.source(membersAt, kB32) : activeLanes(d);
  if (mode == Decoder::kNone) d.refuse();
  Instruction& instruction = d.emit(meet, {result, secondResult, members, offer});
  instruction.inner = complete;
  instruction.mode = mode;
  return instruction;
}

void setResults(Warp& warp, const Instruction& instruction, LaneMask lanes, U64 result, bool second = false) {
  setLanes(warp.row(instruction.rows[kSecondResult]), lanes, [=](unsigned) { return toBits(second); });
  setLanes(warp.row(instruction.rows[kResult]), lanes, [=](unsigned) { return result; });
}

enum ShuffleMode : std::uint8_t { kUp, kDown, kButterfly, kIndexed };

template <ShuffleMode kMode>
void completeShuffle(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Warp::Lanes& operands = warp.row(instruction.rows[kLaneOperand]);
  const Warp::Lanes& clamps = warp.row(instruction.rows[kClampOperand]);
  std::array<S32, kLanes> sources;  // Negative for a lane that keeps its own value.
  setLanes(sources, kAllLanes, [&](unsigned lane) {
    const auto self = static_cast<S32>(lane);
    const S32 operand = fromBits<S32>(operands[lane]) & 31;
    const S32 segment = fromBits<S32>(clamps[lane]) >> 8 & 31;
    const S32 limit = (self & segment) | (fromBits<S32>(clamps[lane]) & 31 & ~segment);
    const S32 from = kMode == kUp          ? self - operand
                     : kMode == kDown      ? self + operand
                     : kMode == kButterfly ? self ^ operand
                                           : (self & segment) | (operand & ~segment);
    return (kMode == kUp ? from >= limit : from <= limit) ? from : -1;
  });
  setLanes(warp.row(instruction.rows[kSecondResult]), lanes, [&](unsigned lane) { return toBits(sources[lane] >= 0); });
  setLanes(warp.row(instruction.rows[kResult]), lanes, [&, &offered = warp.offered()](unsigned lane) {
    return offered[sources[lane] >= 0 ? sources[lane] : lane];
  });
}

void decodeShuffle(Decoder& d) {
  const Row offer = d.source(1, d.takeType());
  const Row lane = d.source(2, kB32);
  const Row clamp = d.source(3, kB32);
  constexpr Handler kByMode[] = {vectorized<completeShuffle<kUp>>, vectorized<completeShuffle<kDown>>,
                                 vectorized<completeShuffle<kButterfly>>, vectorized<completeShuffle<kIndexed>>};
  const int mode = d.takeOneOf({".up", ".down", ".bfly", ".idx"});
  Instruction& instruction = emitMeeting(d, kByMode[std::max(mode, 0)], mode, offer, 4);
  instruction.rows[kLaneOperand] = lane;
  instruction.rows[kClampOperand] = clamp;
}

void completeVote(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const LaneMask ayes =
      lanesWhere(warp.participants(), [&](unsigned lane) { return fromBits<bool>(warp.offered()[lane]); });
  const bool all = ayes == warp.participants();
  const U64 byMode[] = {toBits(all), toBits(ayes != 0), toBits(all || ayes == 0), ayes};
  setResults(warp, instruction, lanes, byMode[instruction.mode]);
}

void decodeVote(Decoder& d) {
  d.takeType();
  emitMeeting(d, completeVote, d.takeOneOf({".all", ".any", ".uni", ".ballot"}), d.source(1, kPred), 2);
}

void completeMatch(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  forEachLane(lanes, [&](unsigned lane) {
    const LaneMask same =
        lanesWhere(warp.participants(), [&](unsigned other) { return warp.offered()[other] == warp.offered()[lane]; });
    const bool all = same == warp.participants();
    setResults(warp, instruction, laneBit(lane), instruction.mode == 0 || all ? same : 0, all);
  });
}

void decodeMatch(Decoder& d) {
  const Type type = d.takeType();
  const Row offer = d.compute(kAnd, {d.source(1, type), d.constant(lowBits(type.bits()))});
  emitMeeting(d, completeMatch, d.takeOneOf({".any", ".all"}), offer, 2);
}

template <typename T>
void completeReduction(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  std::optional<S64> total;
  forEachLane(warp.participants(), [&](unsigned lane) {
    const S64 a = total.value_or(0);
    const S64 b = fromBits<T>(warp.offered()[lane]);
    const S64 byMode[] = {a + b, std::min(a, b), std::max(a, b), a & b, a | b, a ^ b};
    total = total ? byMode[instruction.mode] : b;
  });
  setResults(warp, instruction, lanes, total.value_or(0));
}

void decodeReduction(Decoder& d) {
  const Type type = d.takeType();
  if (type.isFloating()) return d.refuse();
  emitMeeting(d, type.isSigned() ? completeReduction<S32> : completeReduction<U32>,
              d.takeOneOf({".add", ".min", ".max", ".and", ".or", ".xor"}), d.source(1, type), 2);
}

void decodeElect(Decoder& d) {
  const Handler complete = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    const unsigned leader = firstLane(warp.participants() != 0 ? warp.participants() : lanes);
    forEachLane(lanes, [&](unsigned lane) { setResults(warp, instruction, laneBit(lane), leader, lane == leader); });
  };
  emitMeeting(d, complete, 0, kZeroRow, 1);
}

void decodeActiveMask(Decoder& d) {
  d.takeType();
  d.assign(activeLanes(d));
}

enum BarrierMode : std::uint8_t { kCount, kAll, kAny, kWait, kArriveOnly };

void leaveBarrier(const ThreadBlock::Arrival& arrival, ThreadBlock::Tally tally) {
  const Instruction& instruction = *arrival.instruction;
  if (instruction.mode == kWait) return;
  const U64 byMode[] = {tally.votes, toBits(tally.votes == tally.threads), toBits(tally.votes != 0)};
  forEachLane(arrival.lanes,
              [&](unsigned lane) { arrival.warp->row(instruction.rows[0])[lane] = byMode[instruction.mode]; });
}

// Rows: the result, the barrier, the number of threads, the vote.
void enterBarrier(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const auto read = [&](int row) { return fromBits<U32>(warp.row(instruction.rows[row])[firstLane(lanes)]); };
  const Warp::Lanes& votes = warp.row(instruction.rows[3]);
  const LaneMask ayes =
      lanesWhere(instruction.mode < kWait ? lanes : 0, [&](unsigned lane) { return fromBits<bool>(votes[lane]); });
  warp.block().arrive(read(1), read(2),
                      {&warp, lanes, &instruction, instruction.mode == kArriveOnly ? nullptr : leaveBarrier},
                      std::popcount(ayes));
}

void decodeClusterBarrier(Decoder& d) {
  d.takeAny({".release", ".relaxed", ".acquire"});
  if (d.take(".arrive")) {
    d.emit([](Warp& warp, const Instruction&, LaneMask lanes) { warp.block().cluster().arrive(warp, lanes); });
  } else if (d.take(".wait")) {
    d.emit([](Warp& warp, const Instruction&, LaneMask lanes) { warp.block().cluster().wait(warp, lanes); });
  } else {
    d.refuse();
  }
}

void decodeBarrier(Decoder& d) {
  d.takeAny({".cta", ".aligned"});
  if (d.take(".warp") && d.take(".sync")) return emitWarpBarrier(d, d.source(0, kB32));
  if (d.take(".cluster")) return decodeClusterBarrier(d);
  const int mode = d.takeOneOf({".popc", ".and", ".or", ".sync", ".arrive"});
  if (mode == Decoder::kNone) return d.refuse();
  const bool reduces = mode < kWait && d.take(".red");
  if (reduces) d.takeType();
  std::size_t next = 0;
  const Row result = reduces ? d.result(d.operand(next++)) : kDiscardRow;
  const Row barrier = d.source(next++, kB32);
  const Row threads = d.operandCount() > next + (reduces ? 1 : 0) ? d.source(next++, kB32) : kZeroRow;
  d.emit(enterBarrier, {result, barrier, threads, reduces ? d.source(next, kPred) : kZeroRow}).mode = mode;
}

constexpr Opcode kCollectiveOpcodes[] = {
    {"bar", decodeBarrier}, {"barrier", decodeBarrier}, {"shfl", decodeShuffle}, {"vote", decodeVote},
    {"match", decodeMatch}, {"redux", decodeReduction}, {"elect", decodeElect},  {"activemask", decodeActiveMask},
};

}  // namespace

void emitWarpBarrier(Decoder& d, Row members) {
  const Handler waitUnlessTogether = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    if (lanes != warp.alive()) meet(warp, instruction, lanes);
  };
  d.emit(waitUnlessTogether, {kDiscardRow, kDiscardRow, members}).inner = [](Warp&, const Instruction&, LaneMask) {};
}

std::span<const Opcode> collectiveOpcodes() { return kCollectiveOpcodes; }

}  // namespace fargpu::soft
