#include <algorithm>
#include <cmath>

#include "backend/softgpu/isa/access.h"
#include "backend/softgpu/isa/half.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

// The new value of a word, from its old value and the instruction's operands. Values arrive extended to 64 bits.
using Update = U64 (*)(U64 old, U64 b, U64 c);

// Rows: the address, the result, two operands.
template <typename T, Update kUpdate>
void update(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  forEachAccess<T>(warp, instruction, lanes, 1, [&](unsigned lane, T* data) {
    const U64 b = toBits(fromBits<T>(warp.row(instruction.rows[2])[lane]));
    const U64 c = toBits(fromBits<T>(warp.row(instruction.rows[3])[lane]));
    const std::atomic_ref word(*data);
    T old = word.load();
    while (!word.compare_exchange_weak(old, fromBits<T>(kUpdate(toBits(old), b, c)))) {
    }
    warp.row(instruction.rows[1])[lane] = toBits(old);
  });
}

template <Update kUpdate>
Handler updater(Type type) {
  if (type.bytes == 8) return update<U64, kUpdate>;
  if (type.bytes == 4) return type.isSigned() ? update<S32, kUpdate> : update<U32, kUpdate>;
  return type.bytes == 2 ? update<U16, kUpdate> : nullptr;
}

U64 add(U64 old, U64 b, U64 /*c*/) { return old + b; }
U64 bitAnd(U64 old, U64 b, U64 /*c*/) { return old & b; }
U64 bitOr(U64 old, U64 b, U64 /*c*/) { return old | b; }
U64 bitXor(U64 old, U64 b, U64 /*c*/) { return old ^ b; }
U64 exchange(U64 /*old*/, U64 b, U64 /*c*/) { return b; }
U64 compareAndSwap(U64 old, U64 b, U64 c) { return old == b ? c : old; }
U64 increment(U64 old, U64 b, U64 /*c*/) { return old >= b ? 0 : old + 1; }
U64 decrement(U64 old, U64 b, U64 /*c*/) { return old == 0 || old > b ? b : old - 1; }
U64 addDouble(U64 old, U64 b, U64 /*c*/) { return toBits(fromBits<double>(old) + fromBits<double>(b)); }

template <typename T, bool kGreatest>
U64 extreme(U64 old, U64 b, U64 /*c*/) {
  return (fromBits<T>(old) < fromBits<T>(b)) == kGreatest ? b : old;
}

template <bool kFlushes>
U64 addSingle(U64 old, U64 b, U64 /*c*/) {
  const auto flush = [](float a) {
    return kFlushes && std::fpclassify(a) == FP_SUBNORMAL ? std::copysign(0.0F, a) : a;
  };
  return toBits(flush(flush(fromBits<float>(old)) + flush(fromBits<float>(b))));
}

template <bool kBrain>
U64 addHalves(U64 old, U64 b, U64 /*c*/) {
  const auto sum = [&](unsigned shift) {
    return U64{toHalf(fromHalf(old >> shift, kBrain) + fromHalf(b >> shift, kBrain), kBrain, Rounding::kNearest)}
           << shift;
  };
  return sum(0) | sum(16);
}

Handler takeFloatingUpdate(Decoder& d, Type type, Space space) {
  if (!d.take(".add")) return nullptr;
  if (type == kF64) return update<U64, addDouble>;
  // PTX flushes subnormals in global memory, but not in shared memory.
  if (type == kF32) return space == Space::kShared ? update<U32, addSingle<false>> : update<U32, addSingle<true>>;
  d.take(".noftz");
  return type.kind == Type::kBrainFloat ? updater<addHalves<true>>(type) : updater<addHalves<false>>(type);
}

Handler takeIntegerUpdate(Decoder& d, Type type) {
  const std::pair<std::string_view, Handler (*)(Type)> updates[] = {
      {".add", updater<add>},
      {".and", updater<bitAnd>},
      {".or", updater<bitOr>},
      {".xor", updater<bitXor>},
      {".exch", updater<exchange>},
      {".cas", updater<compareAndSwap>},
      {".inc", updater<increment>},
      {".dec", updater<decrement>},
      {".min", type.isSigned() ? updater<extreme<S64, false>> : updater<extreme<U64, false>>},
      {".max", type.isSigned() ? updater<extreme<S64, true>> : updater<extreme<U64, true>>}};
  for (const auto& [name, choose] : updates) {
    if (d.take(name)) return choose(type);
  }
  return nullptr;
}

// `red` is `atom` without the result.
template <bool kHasResult>
void decodeAtomic(Decoder& d) {
  const Type type = d.takeType();
  const Space space = d.takeSpace();
  std::size_t next = 0;
  const Row result = kHasResult ? d.result(d.operand(next++)) : kDiscardRow;
  const Binding address = d.address(next++, space);
  const Row b = d.source(next++, type);
  const Row c = d.has(".cas") ? d.source(next++, type) : kZeroRow;
  const Handler handler = type.isFloating() ? takeFloatingUpdate(d, type, space) : takeIntegerUpdate(d, type);
  emitAccess(d, handler, address, {result, b, c}, next);
}

void decodeFence(Decoder& d) {
  takeScope(d);
  d.takeAny({".sc", ".acq_rel", ".acquire", ".release"});
  d.emit(fence);
}

constexpr Opcode kAtomicOpcodes[] = {
    {"atom", decodeAtomic<true>}, {"red", decodeAtomic<false>}, {"fence", decodeFence}, {"membar", decodeFence}};

}  // namespace

std::span<const Opcode> atomicOpcodes() { return kAtomicOpcodes; }

}  // namespace fargpu::soft
