#pragma once

// Reads a texture as the "Texture Fetching" chapter of CUDA's programming guide describes.

#include <array>

#include "backend/softgpu/exec/texture.h"

namespace fargpu::soft {

// The bits of four channels, each a float or a 32-bit integer.
using Texel = std::array<std::uint32_t, 4>;
using Point = std::array<float, 3>;
using TexelIndex = std::array<std::int64_t, 3>;

unsigned bytesPerChannel(CUarray_format format);

// One thread's access to one layer of a texture.
class Sampler {
 public:
  // `offset`, in texels, is added to every position.
  Sampler(const Texture& texture, unsigned dimensions, std::uint32_t layer, const TexelIndex& offset);

  // Picks the face of a cubemap, and returns the point on it.
  Point faceToward(const Point& direction);
  // The level of detail for a point that moves by this much from one pixel to the next.
  float detailFor(const Point& alongX, const Point& alongY) const;

  Texel at(const TexelIndex& index, float detail) const;
  Texel sample(const Point& point, float detail) const;
  // One channel of the four texels that linear filtering would blend.
  Texel gather(const Point& point, unsigned channel) const;

 private:
  bool has(unsigned flag) const { return (texture_.sampling.flags & flag) != 0; }
  std::int64_t fixedLevel(float detail, bool blends) const;
  TexelIndex fixedPosition(const TexelGrid& level, const Point& point, bool blends) const;
  Texel sampleLevel(const TexelGrid& level, const Point& point) const;
  std::int64_t fold(std::int64_t index, std::int64_t size, unsigned axis) const;
  Texel fetch(const TexelGrid& level, TexelIndex index) const;
  std::uint32_t readChannel(const std::byte* texel, unsigned channel) const;

  const Texture& texture_;
  unsigned dimensions_;
  std::uint64_t slice_;
  TexelIndex offset_;
  bool normalized_;
  bool givesFloats_;
  float gradientScale_ = 1;
};

}  // namespace fargpu::soft
