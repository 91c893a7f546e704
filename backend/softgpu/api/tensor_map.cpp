#include "backend/softgpu/exec/tensor_map.h"

#include <algorithm>
#include <cstring>

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

bool isPaddedType(CUtensorMapDataType type) { return type >= CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN16B; }

std::uint64_t alignmentOfTensor(const TensorMap& map) {
  return map.interleave == CU_TENSOR_MAP_INTERLEAVE_32B || isPaddedType(map.type) ? 32 : 16;
}

bool hasValidModes(const TensorMap& map) {
  const bool interleaved = map.interleave != CU_TENSOR_MAP_INTERLEAVE_NONE;
  const bool sixBits = map.type == CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B;
  const bool floating = map.type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16 && map.type <= CU_TENSOR_MAP_DATA_TYPE_TFLOAT32_FTZ;
  const bool swizzleSuitsPadding = map.swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ||
                                   map.swizzle == CU_TENSOR_MAP_SWIZZLE_128B ||
                                   map.swizzle == CU_TENSOR_MAP_SWIZZLE_128B_ATOM_32B ||
                                   (sixBits && map.swizzle == CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B);
  return map.type <= CU_TENSOR_MAP_DATA_TYPE_16U6_ALIGN16B && map.interleave <= CU_TENSOR_MAP_INTERLEAVE_32B &&
         map.swizzle <= CU_TENSOR_MAP_SWIZZLE_128B_ATOM_64B && map.fill <= (floating ? 1U : 0U) &&
         (!interleaved || (map.rank >= 3 && !sixBits)) && (!isPaddedType(map.type) || swizzleSuitsPadding) &&
         (map.interleave != CU_TENSOR_MAP_INTERLEAVE_32B || map.swizzle == CU_TENSOR_MAP_SWIZZLE_32B);
}

bool hasValidRows(const TensorMap& map) {
  constexpr unsigned kBitsInShared[] = {8, 16, 32, 32, 64, 64, 16, 32, 64, 16, 32, 32, 32, 4, 8, 8};  // By type.
  if (isPaddedType(map.type) && (map.sizes[0] % 128 != 0 || map.box[0] != 128)) return false;
  if (map.type == CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B && map.sizes[0] % 2 != 0) return false;
  if (map.interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) return true;
  const unsigned bits = map.box[0] * kBitsInShared[map.type];
  const unsigned swizzleBits = 128U << std::min(map.swizzle, CU_TENSOR_MAP_SWIZZLE_128B);
  return bits % 128 == 0 && (map.swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || bits <= swizzleBits);
}

// `make` returns an Outcome of the map, which gets `address`.
template <typename Make>
CUresult writeTensorMap(CUtensorMap* out, void* address, const Make& make) {
  return inContext([&](Driver& driver, Context&) -> Outcome<> {
    FARGPU_TRY(
        require(driver.settings().capability >= hardware::kFirstCapabilityWithClusters, CUDA_ERROR_NOT_SUPPORTED));
    void* bytes = out;  // Programs give the 64 bytes of alignment that the manual asks for, not the type's 128.
    FARGPU_TRY(require(bytes != nullptr && reinterpret_cast<std::uintptr_t>(bytes) % 64 == 0));
    FARGPU_LET(map, make(bytes));
    map.address = reinterpret_cast<std::uint64_t>(address);
    FARGPU_TRY(require(map.address % alignmentOfTensor(map) == 0));
    std::memset(bytes, 0, sizeof(CUtensorMap));
    std::memcpy(bytes, &map, sizeof map);
    return Ok{};
  });
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* sizes, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* elementStrides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  if (sizes == nullptr || (strides == nullptr && rank > 1) || box == nullptr || elementStrides == nullptr)
    return CUDA_ERROR_INVALID_VALUE;
  return writeTensorMap(out, address, [&](const void*) -> Outcome<TensorMap> {
    TensorMap map{.rank = static_cast<std::uint8_t>(rank),
                  .type = type,
                  .interleave = interleave,
                  .swizzle = swizzle,
                  .fill = fill};
    FARGPU_TRY(require(rank - 1 < TensorMap::kMostDimensions && hasValidModes(map) &&
                       promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B));
    for (unsigned at = 0; at < rank; ++at) {
      const unsigned step = at == 0 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE ? 1 : elementStrides[at];
      FARGPU_TRY(require(sizes[at] - 1 <= UINT32_MAX && box[at] - 1 < 256 && step - 1 < 8));
      map.sizes[at] = sizes[at];
      map.box[at] = box[at];
      map.elementStrides[at] = step;
      if (at == 0) continue;
      map.strides[at - 1] = strides[at - 1];
      FARGPU_TRY(require(strides[at - 1] % alignmentOfTensor(map) == 0 && strides[at - 1] < std::uint64_t{1} << 40));
    }
    FARGPU_TRY(require(hasValidRows(map)));
    return map;
  });
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* out, void* address) {
  return writeTensorMap(out, address, [](const void* bytes) -> Outcome<TensorMap> {
    TensorMap map;
    std::memcpy(&map, bytes, sizeof map);
    FARGPU_TRY(require(map.kind == TensorMap::kTiled));
    return map;
  });
}
