#pragma once

#include "driver-shim/core/transfer.h"

// Decides how a copy or a fill is carried out, from the kinds of memory that it touches.
namespace fargpu::shim {

enum class Side : std::uint8_t { kHost, kDevice, kEither, kArray };

struct Place {
  std::uint64_t address = 0;
  Side side = Side::kEither;
  std::uint64_t pitch = 0;
  std::uint64_t slicePitch = 0;
  CUarray array = nullptr;
  std::array<std::size_t, 3> origin{};  // In the array: bytes, rows and slices.
  bool readInOrder = false;             // A pageable source that must be treated as a pinned one would.
};

struct Shape {
  std::uint64_t width = 0;
  std::uint64_t rows = 1;
  std::uint64_t slices = 1;
};

CUresult copy(Call& call, Place to, Place from, Shape shape, CUstream handle, Return when);

// `rows.width` is in bytes.
CUresult fill(Call& call, wire::Rows rows, std::uint32_t value, unsigned elementSize, CUstream handle, Return when);

// Whether the program can touch the memory.
CuResult<bool> isOnHost(Call& call, const Place& place);

// For a graph's copy node: points each side that is in host memory at its mirror. unmirror() undoes that.
CuResult<std::vector<Effect>> mirror(Call& call, CUDA_MEMCPY3D& box);
void unmirror(Call& call, CUDA_MEMCPY3D& box);

}  // namespace fargpu::shim
