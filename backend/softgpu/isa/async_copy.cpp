// cp.async and its bulk and tensor forms. Every copy is finished when its instruction is, so waits have nothing to do.

#include <cstring>

#include "backend/softgpu/align.h"
#include "backend/softgpu/exec/tensor_map.h"
#include "backend/softgpu/isa/access.h"
#include "backend/softgpu/isa/mbarrier.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

constexpr U64 kBulkUnit = 16;

// Copies for one lane, in aligned pieces whose size is a power of two. Each copy returns false after a fault.
class Copier {
 public:
  Copier(Warp& warp, unsigned lane) : warp_(warp), lane_(lane) {}

  bool copy(U64 to, U64 from, U64 bytes) {
    std::array<std::byte, kBulkUnit> piece;
    return read(piece.data(), from, bytes) && write(to, piece.data(), bytes);
  }
  bool read(void* to, U64 from, U64 bytes) {
    const std::byte* source = warp_.locate(from_, lane_, from, bytes);
    if (source != nullptr) std::memcpy(to, source, bytes);
    return source != nullptr;
  }
  bool write(U64 to, const void* from, U64 bytes) {
    std::byte* destination = warp_.locate(to_, lane_, to, bytes);
    if (destination != nullptr) std::memcpy(destination, from, bytes);
    return destination != nullptr;
  }

 private:
  Warp& warp_;
  unsigned lane_;
  Region from_;
  Region to_;
};

// cp.async [shared], [global], bytes, bytes to read or a predicate to read none. The rest become zeros.
void decodeSmallCopy(Decoder& d) {
  d.takeAny({".ca", ".cg"});
  const Address to = d.address(0, d.takeSpace());
  const Address from = d.address(1, d.takeSpace());
  const U64 bytes = d.operand(2).literal.bits;
  if (bytes != 4 && bytes != 8 && bytes != kBulkUnit) return d.refuse();
  Row wanted = d.constant(bytes);
  if (d.operandCount() > (d.has(".L2::cache_hint") ? 4U : 3U)) {
    const std::optional<Binding> named = d.routine().find(d.operand(3).name);
    const bool isPredicate = named && named->isRegister() && named->variable->type == kPred;
    wanted = isPredicate ? d.compute(kSelect, {kZeroRow, wanted, d.source(3, kPred)}) : d.source(3, kB32);
  }
  takeCacheHints(d);
  d.emitClosure([=](Warp& warp, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) {
      Copier copier(warp, lane);
      const U64 count = fromBits<U32>(warp.row(wanted)[lane]);
      const U64 source = addressOf(warp, from, lane);
      std::array<std::byte, kBulkUnit> piece{};
      if (count >= bytes) {
        copier.read(piece.data(), source, bytes);
      } else {
        for (U64 at = 0; at < count; ++at) copier.read(&piece[at], source + at, 1);
      }
      copier.write(addressOf(warp, to, lane), piece.data(), bytes);
    });
  });
}

// Emits copy(warp, lane, address), which returns the bytes that it moved, for a bulk copy to or from `inShared`.
// Operands from `next` on say which mbarrier to tell, and to which blocks of the cluster the copy goes.
template <typename Copy>
void emitBulkCopy(Decoder& d, Address inShared, std::size_t next, Copy copy) {
  const bool signals = d.take(".mbarrier::complete_tx::bytes");
  if (!signals && !d.take(".bulk_group")) d.refuse();
  const Address barrier = signals ? d.address(next++, Space::kShared) : Address{};
  const bool multicasts = d.take(".multicast::cluster");
  const Row receivers = multicasts ? d.source(next, kB32) : d.constant(1);
  takeCacheHints(d);
  d.emitClosure([=](Warp& warp, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) {
      forEachLane(fromBits<U16>(warp.row(receivers)[lane]), [&](unsigned rank) {
        const auto inReceiver = [&](const Address& address) {
          return multicasts ? sharedAddressIn(rank, addressOf(warp, address, lane)) : addressOf(warp, address, lane);
        };
        const U64 bytes = copy(warp, lane, inReceiver(inShared));
        if (signals) completeTransaction(warp, lane, inReceiver(barrier), bytes);
      });
    });
  });
}

void decodeBulkCopy(Decoder& d) {
  const Address to = d.address(0, d.takeSpace());
  const Address from = d.address(1, d.takeSpace());
  const Row size = d.source(2, kB32);
  emitBulkCopy(d, to, 3, [=](Warp& warp, unsigned lane, U64 destination) {
    const U64 bytes = fromBits<U32>(warp.row(size)[lane]);
    const U64 source = addressOf(warp, from, lane);
    if (bytes % kBulkUnit != 0)
      warp.fault(lane, CUDA_ERROR_MISALIGNED_ADDRESS, "a bulk copy of no multiple of 16 bytes");
    Copier copier(warp, lane);
    for (U64 done = 0; done < bytes && copier.copy(destination + done, source + done, kBulkUnit);) done += kBulkUnit;
    return bytes;
  });
}

// Zero for a type that is not implemented.
U64 tensorElementBytes(CUtensorMapDataType type) {
  constexpr U8 kBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  return static_cast<std::size_t>(type) < std::size(kBytes) ? kBytes[type] : 0;
}

std::optional<TensorMap> readTensorMap(Warp& warp, unsigned lane, U64 address, std::size_t rank) {
  std::array<std::byte, alignUp(sizeof(TensorMap), kBulkUnit)> bytes{};
  Copier copier(warp, lane);
  for (U64 at = 0; at < bytes.size(); at += kBulkUnit) copier.read(&bytes[at], address + at, kBulkUnit);
  TensorMap map;
  std::memcpy(static_cast<void*>(&map), bytes.data(), sizeof map);
  if (map.kind != TensorMap::kTiled || map.rank != rank) {
    warp.fault(lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a tensor copy without a tensor map of its rank");
  } else if (tensorElementBytes(map.type) == 0 || map.interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
             static_cast<unsigned>(map.swizzle) > CU_TENSOR_MAP_SWIZZLE_128B) {
    warp.fault(lane, CUDA_ERROR_NOT_SUPPORTED,
               "this tensor map's packed type, interleaving or swizzle is not implemented");
  }
  return warp.grid().faulted() ? std::nullopt : std::optional(map);
}

// Moves the box whose first element is at `corner` to or from shared memory, where it lies densely but for the swizzle.
U64 copyBox(Copier copier, const TensorMap& map, std::span<const S64> corner, U64 shared, bool loads) {
  const U64 elementBytes = tensorElementBytes(map.type);
  std::array<U64, TensorMap::kMostDimensions> steps{};
  std::array<U64, TensorMap::kMostDimensions> counts{};
  U64 elements = 1;
  for (std::size_t axis = 0; axis < corner.size(); ++axis) {
    steps[axis] = axis == 0 ? 1 : std::max<U64>(map.elementStrides[axis], 1);
    counts[axis] = (map.box[axis] + steps[axis] - 1) / steps[axis];
    elements *= counts[axis];
  }
  const U64 filler = map.fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE ? 0 : lowBits(elementBytes * 8 - 1);
  for (U64 element = 0; element < std::min(elements, kSharedSpacing); ++element) {
    U64 global = map.address;
    bool inside = true;
    for (U64 axis = 0, rest = element; axis < corner.size(); rest /= counts[axis++]) {
      const U64 position = corner[axis] + rest % counts[axis] * steps[axis];
      inside = inside && position < map.sizes[axis];
      global += position * (axis == 0 ? elementBytes : map.strides[axis - 1]);
    }
    // A swizzle permutes the 16-byte pieces of each 128-byte row by the row's number.
    U64 place = shared + element * elementBytes;
    place ^= (place >> 7 & lowBits(map.swizzle)) << 4;
    const bool copied = inside ? copier.copy(loads ? place : global, loads ? global : place, elementBytes)
                               : !loads || copier.write(place, &filler, elementBytes);
    if (!copied) break;
  }
  return elements * elementBytes;
}

void decodeTensorCopy(Decoder& d) {
  const int dimensions = d.takeOneOf({".1d", ".2d", ".3d", ".4d", ".5d"}) + 1;
  d.takeAny({".tile", ".cta_group::1"});
  const bool loads = d.takeSpace() == Space::kShared;
  d.takeSpace();
  const auto operand = d.objectAndCoordinates(loads ? 1 : 0, kS32);
  if (dimensions == 0 || operand.second.size() != static_cast<std::size_t>(dimensions)) return d.refuse();
  const Address mapAddress = d.addressIn(operand.first, Space::kGeneric);
  emitBulkCopy(d, d.address(loads ? 0 : 1, Space::kShared), 2,
               [=, rows = operand.second](Warp& warp, unsigned lane, U64 shared) {
                 std::vector<S64> corner(rows.size());
                 for (std::size_t axis = 0; axis < rows.size(); ++axis)
                   corner[axis] = fromBits<S32>(warp.row(rows[axis])[lane]);
                 const std::optional<TensorMap> map =
                     readTensorMap(warp, lane, addressOf(warp, mapAddress, lane), rows.size());
                 return map ? copyBox(Copier(warp, lane), *map, corner, shared, loads) : 0;
               });
}

// Without .noinc, the arrival only makes up for one that it adds.
void decodeArrivalAfterCopies(Decoder& d) {
  d.take(".arrive");
  d.takeType();
  const Address barrier = d.address(0, d.takeSpace());
  if (!d.take(".noinc")) return;
  d.emitClosure([=](Warp& warp, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) { arriveAtMbarrier(warp, lane, addressOf(warp, barrier, lane)); });
  });
}

void decodeAsyncCopy(Decoder& d) {
  if (!d.take(".async") || d.has(".reduce")) return d.refuse();
  if (d.takeAny({".commit_group", ".wait_group", ".wait_all", ".prefetch"})) return d.ignore();
  if (d.take(".mbarrier")) return decodeArrivalAfterCopies(d);
  if (!d.take(".bulk")) return decodeSmallCopy(d);
  if (d.take(".tensor")) return decodeTensorCopy(d);
  decodeBulkCopy(d);
}

constexpr Opcode kAsyncCopyOpcodes[] = {{"cp", decodeAsyncCopy}};

}  // namespace

std::span<const Opcode> asyncCopyOpcodes() { return kAsyncCopyOpcodes; }

}  // namespace fargpu::soft
