#pragma once

#include "backend/softgpu/device/memory.h"

namespace fargpu::soft {

// What one element of an array, or of a texture over linear memory, holds.
struct ElementFormat {
  CUarray_format plain;  // Of a channel: an integer, HALF or FLOAT.
  unsigned channels;
  bool normalized = false;  // The integers always stand for fractions.

  static Outcome<ElementFormat> of(CUarray_format format, unsigned channels);
  unsigned channelBytes() const;
  unsigned bytes() const { return channels * channelBytes(); }
};

// Elements in rows and slices with no gaps. Layers and the faces of cubemaps count as slices.
struct Array {
  CUDA_ARRAY3D_DESCRIPTOR descriptor;
  ElementFormat format;
  SharedBytes data;
  Charge charge;
  bool isLevel = false;  // Of a mipmapped array, which owns it.

  static Outcome<std::shared_ptr<Array>> create(const CUDA_ARRAY3D_DESCRIPTOR& descriptor, Memory& memory, int device);
  std::size_t rowBytes() const { return descriptor.Width * format.bytes(); }
  std::size_t rows() const { return std::max<std::size_t>(descriptor.Height, 1); }
  std::size_t slices() const { return std::max<std::size_t>(descriptor.Depth, 1); }
  std::size_t bytes() const { return rowBytes() * rows() * slices(); }
};

struct MipmappedArray {
  std::vector<CUarray> levels;
};

}  // namespace fargpu::soft
