#pragma once

#include <cuda.h>

#include <array>
#include <cstdint>

namespace fargpu::soft {

// The bytes of a CUtensorMap: the arguments of cuTensorMapEncodeTiled. Kernels receive it by value and may copy it,
// so it holds no host pointer. Every array starts with the innermost dimension.
struct TensorMap {
  static constexpr std::uint32_t kTiled = 0x454C4954;
  static constexpr unsigned kMostDimensions = 5;

  std::uint64_t address = 0;
  std::array<std::uint64_t, kMostDimensions> sizes{};        // In elements.
  std::array<std::uint64_t, kMostDimensions - 1> strides{};  // In bytes, from the second dimension on.
  std::array<std::uint16_t, kMostDimensions> box{};
  std::array<std::uint8_t, kMostDimensions> elementStrides{};
  std::uint8_t rank = 0;
  std::uint32_t kind = kTiled;  // A kernel that uses a map with any other value faults.
  CUtensorMapDataType type{};
  CUtensorMapInterleave interleave{};
  CUtensorMapSwizzle swizzle{};
  CUtensorMapFloatOOBfill fill{};
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

}  // namespace fargpu::soft
