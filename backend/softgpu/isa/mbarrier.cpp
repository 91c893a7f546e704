#include "backend/softgpu/isa/mbarrier.h"

#include <cstring>

#include "backend/softgpu/isa/access.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

// The opaque word in shared memory. The state that an arrival returns is this word as it was before.
struct Mbarrier {
  U64 phase : 1;
  U64 expected : 20;
  U64 pending : 20;
  U64 bytesToCome : 23;  // Wraps below zero when bytes come before they are expected.

  void advanceIfComplete() {
    if (pending != 0 || bytesToCome != 0) return;
    phase = ~phase;
    pending = expected;
  }
  void expectBytes(U64 bytes) {
    bytesToCome += bytes;
    advanceIfComplete();
  }
  void arrive(U64 count) {
    pending -= count;
    advanceIfComplete();
  }
};
static_assert(sizeof(Mbarrier) == sizeof(U64));

Mbarrier mbarrierFrom(U64 bits) { return std::bit_cast<Mbarrier>(bits); }

// A whole cluster runs on one CPU thread, so a change needs no atomic instruction.
template <typename Change>
void changeMbarrier(Warp& warp, unsigned lane, U64 address, Change change) {
  if (address - kSharedWindow >= kWindowBytes) {
    return warp.fault(lane, CUDA_ERROR_ILLEGAL_ADDRESS, "an mbarrier that is not in shared memory");
  }
  Region region;
  std::byte* bytes = warp.locate(region, lane, address, sizeof(Mbarrier));
  if (bytes == nullptr) return;
  Mbarrier barrier{};
  std::memcpy(&barrier, bytes, sizeof barrier);
  change(barrier);
  std::memcpy(bytes, &barrier, sizeof barrier);
}

// Emits `result = operate(warp, barrier, operand)` for each lane.
template <typename Operate>
void emitOnMbarrier(Decoder& d, Row result, Address address, Row operand, Operate operate) {
  d.emitClosure([=](Warp& warp, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) {
      changeMbarrier(warp, lane, addressOf(warp, address, lane), [&](Mbarrier& barrier) {
        warp.row(result)[lane] = operate(warp, barrier, warp.row(operand)[lane]);
      });
    });
  });
}

void decodeMbarrierArrival(Decoder& d, Space space, bool drops) {
  d.take(".noComplete");
  const bool expects = d.take(".expect_tx");
  const Row operand = d.operandCount() > 2 ? d.source(2, kB32) : d.constant(1);
  emitOnMbarrier(d, d.result(d.operand(0)), d.address(1, space), operand, [=](Warp&, Mbarrier& barrier, U64 amount) {
    const Mbarrier before = barrier;
    const U64 count = expects ? 1 : amount;
    if (expects) barrier.bytesToCome += amount;
    if (drops) barrier.expected -= count;
    barrier.arrive(count);
    return std::bit_cast<U64>(before);
  });
}

void decodeMbarrierWait(Decoder& d, Space space) {
  const bool byParity = d.take(".parity");
  if (d.operandCount() > 3) d.operand(3);  // How long it may sleep.
  emitOnMbarrier(d, d.result(d.operand(0)), d.address(1, space), d.source(2, kB64),
                 [=](Warp& warp, Mbarrier& barrier, U64 state) {
                   const bool complete = barrier.phase != (byParity ? state & 1 : mbarrierFrom(state).phase);
                   if (!complete) warp.expectToSpin();
                   return toBits(complete);
                 });
}

void decodeMbarrier(Decoder& d) {
  d.takeType();
  d.takeAny({".acquire", ".release", ".relaxed"});
  takeScope(d);
  const Space space = d.takeSpace();
  if (d.take(".pending_count"))
    return d.apply(lanewise([](U64 state) -> U64 { return mbarrierFrom(state).pending; }), {kB64});
  if (d.takeAny({".test_wait", ".try_wait"})) return decodeMbarrierWait(d, space);
  if (const int arrival = d.takeOneOf({".arrive", ".arrive_drop"}); arrival != Decoder::kNone) {
    return decodeMbarrierArrival(d, space, arrival == 1);
  }
  const Address address = d.address(0, space);
  if (d.take(".inval")) return;
  if (d.take(".init")) {
    return emitOnMbarrier(d, kDiscardRow, address, d.source(1, kB32), [](Warp&, Mbarrier& barrier, U64 count) {
      barrier = {.expected = count, .pending = count};
      return 0;
    });
  }
  const int change = d.takeOneOf({".expect_tx", ".complete_tx"});
  if (change == Decoder::kNone) return d.refuse();
  emitOnMbarrier(d, kDiscardRow, address, d.source(1, kB32), [=](Warp&, Mbarrier& barrier, U64 bytes) {
    barrier.expectBytes(change == 0 ? bytes : -bytes);
    return 0;
  });
}

constexpr Opcode kMbarrierOpcodes[] = {{"mbarrier", decodeMbarrier}};

}  // namespace

void arriveAtMbarrier(Warp& warp, unsigned lane, U64 address) {
  changeMbarrier(warp, lane, address, [](Mbarrier& barrier) { barrier.arrive(1); });
}

void completeTransaction(Warp& warp, unsigned lane, U64 address, U64 bytes) {
  changeMbarrier(warp, lane, address, [&](Mbarrier& barrier) { barrier.expectBytes(-bytes); });
}

void emitCompletion(Decoder& d, const Address& barrier, U64 bytes) {
  d.emitClosure([=](Warp& warp, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) { completeTransaction(warp, lane, addressOf(warp, barrier, lane), bytes); });
  });
}

std::span<const Opcode> mbarrierOpcodes() { return kMbarrierOpcodes; }

}  // namespace fargpu::soft
