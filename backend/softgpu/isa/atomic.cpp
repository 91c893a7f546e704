#include <algorithm>
#include <cmath>
#include <iterator>
#include <mutex>
#include <tuple>

#include "backend/softgpu/isa/access.h"
#include "backend/softgpu/isa/mbarrier.h"
#include "backend/softgpu/isa/opcodes.h"
#include "backend/softgpu/isa/small_float.h"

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

template <const SmallFloat& kFormat>
U64 addHalves(U64 old, U64 b, U64 /*c*/) {
  const auto sum = [&](unsigned shift) {
    return U64{kFormat.encode(kFormat.decode(old >> shift) + kFormat.decode(b >> shift))} << shift;
  };
  return sum(0) | sum(16);
}

Handler takeFloatingUpdate(Decoder& d, Type type, Space space) {
  if (!d.take(".add")) return nullptr;
  if (type == kF64) return update<U64, addDouble>;
  // PTX flushes subnormals in global memory, but not in shared memory.
  if (type == kF32) return space == Space::kShared ? update<U32, addSingle<false>> : update<U32, addSingle<true>>;
  if (!type.isHalf()) return nullptr;
  d.take(".noftz");
  return type.kind == Type::kBrainFloat ? updater<addHalves<kBrainHalf>>(type) : updater<addHalves<kHalf>>(type);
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

// Rows: the address, then two each for the result, the new value and, if kCompares, the value that it must replace.
template <bool kCompares>
void swapPair(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  forEachAccess<U64>(warp, instruction, lanes, 2, [&](unsigned lane, U64* data) {
    const auto cell = [&](int row) -> U64& { return warp.row(instruction.rows[row])[lane]; };
    const std::pair old(data[0], data[1]);
    if (!kCompares || old == std::pair(cell(5), cell(6))) std::tie(data[0], data[1]) = std::pair(cell(3), cell(4));
    std::tie(cell(1), cell(2)) = old;
  });
}

void decodeWideAtomic(Decoder& d) {
  const bool compares = d.take(".cas");
  if (!compares && !d.take(".exch")) return d.refuse();
  std::vector<Row> rows = d.results(d.operand(0), 2);
  for (std::size_t at = compares ? 3 : 2; at >= 2; --at)
    std::ranges::copy(d.sources(d.operand(at), kB64, 2), std::back_inserter(rows));
  emitAccess(d, compares ? swapPair<true> : swapPair<false>, d.address(1, d.takeSpace()), rows);
}

// `red` is `atom` without the result. The elements of a vector are updated one by one.
template <bool kHasResult>
void decodeAtomic(Decoder& d) {
  if (kHasResult && d.take(".b128")) return decodeWideAtomic(d);
  const Type type = d.takeType();
  const Space space = d.takeSpace();
  const unsigned length = d.takeVectorLength();
  std::size_t next = 0;
  const std::vector<Row> results = kHasResult ? d.results(d.operand(next++), length) : std::vector(length, kDiscardRow);
  Address address = d.address(next++, space);
  const std::vector<Row> b = d.sources(d.operand(next++), type, length);
  const Row c = d.has(".cas") ? d.source(next++, type) : kZeroRow;
  const Handler handler = type.isFloating() ? takeFloatingUpdate(d, type, space) : takeIntegerUpdate(d, type);
  for (unsigned at = 0; at < length; ++at, address.offset += type.bytes)
    emitAccess(d, handler, address, {results[at], b[at], c});
  if (d.take(".async") && d.take(".mbarrier::complete_tx::bytes"))
    emitCompletion(d, d.address(next, space), type.bytes);
}

// The strongest fence does for all of them.
void decodeFence(Decoder& d) {
  d.ignore();
  d.emit(fence);
}

constexpr Opcode kAtomicOpcodes[] = {
    {"atom", decodeAtomic<true>}, {"red", decodeAtomic<false>}, {"fence", decodeFence}, {"membar", decodeFence}};

}  // namespace

std::span<const Opcode> atomicOpcodes() { return kAtomicOpcodes; }

}  // namespace fargpu::soft
