#include "backend/softgpu/isa/access.h"
#include "backend/softgpu/isa/mbarrier.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

// Other streams may touch the same bytes, as when a kernel spins on a flag, so every access is atomic.
template <typename T>
U64 loadOne(T& place) {
  return toBits(std::atomic_ref(place).load(std::memory_order_relaxed));
}

template <std::size_t kLength>
std::array<U64*, kLength> movedRows(Warp& warp, const Instruction& instruction) {
  std::array<U64*, kLength> rows;
  for (std::size_t at = 0; at < kLength; ++at) rows[at] = warp.row(instruction.rows[at + 1]).data();
  return rows;
}

template <typename T, std::size_t kLength>
void load(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  forEachAccess<T>(warp, instruction, lanes, kLength,
                   [rows = movedRows<kLength>(warp, instruction)](unsigned lane, T* data) {
#pragma GCC unroll 8
                     for (std::size_t at = 0; at < kLength; ++at) rows[at][lane] = loadOne(data[at]);
                   });
}

// For an address that all lanes share, such as a parameter's.
template <typename T>
void loadCommon(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const U64 address = addressOf(warp, {instruction.rows[0], instruction.argument, instruction.window}, 0);
  Region region = warp.regionAt(address);
  T* data = reinterpret_cast<T*>(warp.locate(region, firstLane(lanes), address, sizeof(T) * instruction.count));
  for (unsigned at = 0; data != nullptr && at < instruction.count; ++at) {
    setLanes(warp.row(instruction.rows[at + 1]), lanes, [value = loadOne(data[at])](unsigned) { return value; });
  }
}

template <typename T, std::size_t kLength>
void store(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  forEachAccess<T>(warp, instruction, lanes, kLength,
                   [rows = movedRows<kLength>(warp, instruction)](unsigned lane, T* data) {
#pragma GCC unroll 8
                     for (std::size_t at = 0; at < kLength; ++at) {
                       std::atomic_ref(data[at]).store(fromBits<T>(rows[at][lane]), std::memory_order_relaxed);
                     }
                   });
}

template <typename T>
Handler loader(unsigned length, bool common) {
  constexpr Handler kByLength[] = {vectorized<load<T, 1>>, vectorized<load<T, 2>>, vectorized<load<T, 4>>, load<T, 8>};
  return common ? vectorized<loadCommon<T>> : kByLength[std::countr_zero(length)];
}

template <typename T>
Handler storer(unsigned length) {
  constexpr Handler kByLength[] = {vectorized<store<T, 1>>, vectorized<store<T, 2>>, vectorized<store<T, 4>>,
                                   store<T, 8>};
  return kByLength[std::countr_zero(length)];
}

// The type and length of what an instruction moves. A .b128 is two .b64.
std::pair<Type, unsigned> takeMovedShape(Decoder& d) {
  if (d.take(".b128")) return {kB64, 2};
  return {d.takeType(), d.takeVectorLength()};
}

void decodeLoad(Decoder& d) {
  const auto [type, length] = takeMovedShape(d);
  constexpr std::array kUnsigned = {loader<U8>, loader<U16>, loader<U32>, loader<U64>};
  constexpr std::array kSigned = {loader<S8>, loader<S16>, loader<S32>, loader<U64>};
  const Address address = d.address(1, d.takeSpace());
  const bool common =
      address.row == kGlobalsRow || (address.row == kZeroRow && address.window != 0 && address.window != kLocalWindow);
  emitAccess(d, (type.isSigned() ? kSigned : kUnsigned)[std::countr_zero(type.bytes)](length, common), address,
             d.results(d.operand(0), length));
}

void decodeStore(Decoder& d) {
  const auto [type, length] = takeMovedShape(d);
  const bool signals = d.take(".async") && d.take(".mbarrier::complete_tx::bytes");
  const Space space = d.takeSpace();
  constexpr std::array kStorers = {storer<U8>, storer<U16>, storer<U32>, storer<U64>};
  emitAccess(d, kStorers[std::countr_zero(type.bytes)](length), d.address(0, space),
             d.sources(d.operand(1), type, length));
  if (signals) emitCompletion(d, d.address(2, space), U64{type.bytes} * length);
}

// The number of parts in an operand such as {a, b}, or in a vector register.
unsigned partsOf(Decoder& d, const Operand& operand) {
  if (operand.kind == Operand::kVector) return operand.items.size();
  if (operand.kind != Operand::kName || !operand.component.empty()) return 1;
  const std::optional<Binding> binding = d.routine().find(operand.name);
  return binding && binding->isRegister() ? binding->variable->vectorLength : 1;
}

void moveVector(Decoder& d, Type type, unsigned length) {
  std::vector<Row> values = d.sources(d.operand(1), type, length);
  for (Row& value : values) value = d.compute(kOr, {value, kZeroRow});  // The two sides may overlap.
  const std::vector<Row> results = d.results(d.operand(0), length);
  for (unsigned at = 0; at < length; ++at) d.copy(results[at], values[at]);
}

void decodeMove(Decoder& d) {
  const auto [type, length] = takeMovedShape(d);
  if (length > 1) return moveVector(d, type, length);
  const unsigned resultParts = partsOf(d, d.operand(0));
  const unsigned sourceParts = partsOf(d, d.operand(1));
  const unsigned parts = resultParts * sourceParts;
  if (parts == 1) return d.assign(d.source(1, type));
  if (parts == 0 || parts > type.bytes) return d.refuse();

  const Type part{Type::kBits, static_cast<U8>(type.bytes / parts)};
  if (resultParts > 1) {
    const Row whole = d.source(1, type);
    const std::vector<Row> results = d.results(d.operand(0), parts);
    for (U64 at = 0; at < parts; ++at) d.emit(kShiftDown, {results[at], whole, d.constant(at * part.bits())});
    return;
  }
  const std::vector<Row> values = d.sources(d.operand(1), part, parts);
  Row whole = values[0];
  for (U64 at = 1; at < parts; ++at) whole = d.compute(kJoin, {whole, values[at], d.constant(at * part.bits())});
  d.assign(whole);
}

void decodeConvertAddress(Decoder& d) {
  if (d.takeType().bytes != 8) d.refuse();
  const U64 window = d.windowOf(d.takeSpace());
  const U64 shift = d.take(".to") ? -window : window;
  const Row address = d.source(1, kB64);
  d.assign(shift == 0 ? address : d.compute(kAdd, {address, d.constant(shift)}));
}

Row ownRank(Decoder& d) { return d.compute(findSpecialRegister("%cluster_ctarank", {}), {}); }

// The rank in its cluster of the block whose shared memory `address` lies in.
Row rankAt(Decoder& d, Row address) {
  const Handler rank = lanewise([](U32 a, U32 own) { return a < kSharedSpacing ? own : a / kSharedSpacing - 1; });
  return d.compute(rank, {address, ownRank(d)});
}

void decodeRankAt(Decoder& d) {
  d.takeSpace();
  d.assign(rankAt(d, d.source(1, d.takeType())));
}

void decodeMapAddress(Decoder& d) {
  d.takeSpace();
  d.apply(lanewise([](U64 address, U32 rank) { return sharedAddressIn(rank, address); }), {d.takeType(), kB32});
}

void decodeIsInSpace(Decoder& d) {
  const bool wholeCluster = d.has(".shared::cluster");
  const Space space = d.takeSpace();
  if (space == Space::kConst) return d.refuse();  // Constants lie among the globals here.
  const U64 window = space == Space::kParam ? kParamWindow : d.windowOf(space);
  const Row address = d.source(1, kB64);
  const Row inside = d.compute(lanewise([](U64 a, U64 start, U64 bytes) { return a - start < bytes; }),
                               {address, d.constant(window), d.constant(window == 0 ? kSharedWindow : kWindowBytes)});
  if (space != Space::kShared || wholeCluster) return d.assign(inside);
  d.assign(d.compute(lanewise([](bool shared, U32 rank, U32 own) { return shared && rank == own; }),
                     {inside, rankAt(d, address), ownRank(d)}));
}

void decodeCachePolicy(Decoder& d) {
  d.assign(kZeroRow);
  d.ignore();
}

void decodeHint(Decoder& d) { d.ignore(); }

constexpr Opcode kMovementOpcodes[] = {
    {"mov", decodeMove},
    {"ld", decodeLoad},
    {"ldu", decodeLoad},
    {"st", decodeStore},
    {"cvta", decodeConvertAddress},
    {"isspacep", decodeIsInSpace},
    {"mapa", decodeMapAddress},
    {"getctarank", decodeRankAt},
    {"createpolicy", decodeCachePolicy},
    {"prefetch", decodeHint},
    {"prefetchu", decodeHint},
    {"applypriority", decodeHint},
    {"discard", decodeHint},
    {"setmaxnreg", decodeHint},
    {"pmevent", decodeHint},
    {"griddepcontrol", decodeHint},  // A grid starts only once the one before it has ended.
};

}  // namespace

std::span<const Opcode> movementOpcodes() { return kMovementOpcodes; }

}  // namespace fargpu::soft
