#pragma once

// What texture and surface objects look like to a running kernel. The device fills these in when an object is created.

#include <cuda.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace fargpu::soft {

// One level of a mipmap, or the whole of any other resource. Texel (x, y, z) starts at
// data + z * slicePitch + y * rowPitch + x * (bytes of a texel).
struct TexelGrid {
  std::shared_ptr<std::byte> data;  // Shares the storage, so that freeing it under a kernel cannot crash the process.
  std::uint32_t width = 1;          // In texels. None of the three is zero.
  std::uint32_t height = 1;
  std::uint32_t depth = 1;  // Slices, layers, or six for each cubemap: faces in the order +x -x +y -y +z -z.
  std::uint64_t rowPitch = 0;
  std::uint64_t slicePitch = 0;
};

// The texels behind either kind of object.
struct Surface {
  // One of the eight plain formats, UNSIGNED_INT8 to FLOAT. Describe UNORM and SNORM formats as the integers that they
  // hold, without CU_TRSF_READ_AS_INTEGER.
  CUarray_format format = CU_AD_FORMAT_FLOAT;
  unsigned channels = 1;
  bool layered = false;
  bool cubemap = false;
  std::vector<TexelGrid> levels;  // At least one, the most detailed first. Surface instructions use only the first.
};

struct Texture {
  Surface texels;
  bool linearMemory = false;     // CU_RESOURCE_TYPE_LINEAR: never filtered, and zero outside its bounds.
  CUDA_TEXTURE_DESC sampling{};  // As the program gave it: address modes, filters, flags and border colour.
};

}  // namespace fargpu::soft
