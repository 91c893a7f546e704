#include "backend/softgpu/isa/texture_sampler.h"

#include <cstring>

#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/small_float.h"

namespace fargpu::soft {
namespace {

// Positions and levels are fixed-point numbers, since a GPU keeps eight bits of a filter's weight.
constexpr int kWeightBits = 8;
constexpr S64 kWholeWeight = 1 << kWeightBits;
constexpr unsigned kCubeFaces = 6;

float weightOf(S64 fixed) { return static_cast<float>(fixed & (kWholeWeight - 1)) / kWholeWeight; }

// With `blends`, the nearest fixed-point number; otherwise the next one down.
S64 toFixed(double value, bool blends) {
  const double scaled = std::isnan(value) ? 0 : std::clamp(value, -0x1p40, 0x1p40) * kWholeWeight + (blends ? 0.5 : 0);
  const auto truncated = static_cast<S64>(scaled);
  return static_cast<double>(truncated) > scaled ? truncated - 1 : truncated;
}

Texel blend(Texel a, const Texel& b, float weight) {
  for (std::size_t at = 0; at < a.size(); ++at) {
    a[at] = toBits((1 - weight) * fromBits<float>(a[at]) + weight * fromBits<float>(b[at]));
  }
  return a;
}

TexelIndex sizesOf(const TexelGrid& level) { return {level.width, level.height, level.depth}; }

}  // namespace

unsigned bytesPerChannel(CUarray_format format) {
  if (format == CU_AD_FORMAT_UNSIGNED_INT8 || format == CU_AD_FORMAT_SIGNED_INT8) return 1;
  return format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 || format == CU_AD_FORMAT_HALF
             ? 2
             : 4;
}

Sampler::Sampler(const Texture& texture, unsigned dimensions, U32 layer, const TexelIndex& offset)
    : texture_(texture), dimensions_(dimensions), offset_(offset), normalized_(has(CU_TRSF_NORMALIZED_COORDINATES)) {
  const Surface& texels = texture.texels;
  const U64 slicesEach = texels.cubemap ? kCubeFaces : 1;
  slice_ = std::min(layer * slicesEach, texels.levels.front().depth - slicesEach);
  givesFloats_ = texels.format == CU_AD_FORMAT_FLOAT || texels.format == CU_AD_FORMAT_HALF ||
                 (bytesPerChannel(texels.format) < 4 && !has(CU_TRSF_READ_AS_INTEGER));
}

Point Sampler::faceToward(const Point& direction) {
  const auto [x, y, z] = direction;
  const bool alongX = std::abs(x) > std::abs(y) && std::abs(x) > std::abs(z);
  const unsigned axis = alongX ? 0 : std::abs(y) > std::abs(z) ? 1 : 2;
  const unsigned face = 2 * axis + (direction[axis] < 0 ? 1 : 0);
  const float onFace[kCubeFaces][2] = {{-z, -y}, {z, -y}, {x, z}, {x, -z}, {x, -y}, {-x, -y}};
  const float major = std::abs(direction[axis]);
  slice_ += face;
  normalized_ = true;
  gradientScale_ = 0.5F / major;
  return {(onFace[face][0] / major + 1) / 2, (onFace[face][1] / major + 1) / 2, 0};
}

float Sampler::detailFor(const Point& alongX, const Point& alongY) const {
  const TexelGrid& level = texture_.texels.levels.front();
  const auto inTexels = [&](const Point& step) {
    const auto along = [&](unsigned axis) {
      const S64 size = texture_.texels.cubemap ? level.width : sizesOf(level)[axis];
      return step[axis] * gradientScale_ * (normalized_ ? static_cast<float>(size) : 1);
    };
    return std::hypot(along(0), along(1), along(2));
  };
  return std::log2(std::max(inTexels(alongX), inTexels(alongY)));
}

S64 Sampler::fixedLevel(float detail, bool blends) const {
  const auto last = static_cast<S64>(texture_.texels.levels.size() - 1);
  if (last == 0) return 0;
  const CUDA_TEXTURE_DESC& sampling = texture_.sampling;
  detail =
      std::min(std::max(detail + sampling.mipmapLevelBias, sampling.minMipmapLevelClamp), sampling.maxMipmapLevelClamp);
  const S64 fixed = blends ? toFixed(detail, true) : toFixed(detail + 0.5, false) & -kWholeWeight;
  return std::clamp<S64>(fixed, 0, last * kWholeWeight);
}

// A texel's centre lies half a texel past its index.
TexelIndex Sampler::fixedPosition(const TexelGrid& level, const Point& point, bool blends) const {
  TexelIndex fixed{};
#pragma GCC unroll 3
  for (unsigned axis = 0; axis < 3; ++axis) {
    if (axis == dimensions_) break;
    const float position = normalized_ ? point[axis] * static_cast<float>(sizesOf(level)[axis]) : point[axis];
    fixed[axis] = toFixed(position - (blends ? 0.5 : 0), blends);
  }
  return fixed;
}

[[gnu::flatten]] Texel Sampler::at(const TexelIndex& index, float detail) const {
  return fetch(texture_.texels.levels[fixedLevel(detail, false) >> kWeightBits], index);
}

[[gnu::flatten]] Texel Sampler::sample(const Point& point, float detail) const {
  const S64 fixed = fixedLevel(detail, givesFloats_ && texture_.sampling.mipmapFilterMode == CU_TR_FILTER_MODE_LINEAR);
  const TexelGrid* level = &texture_.texels.levels[fixed >> kWeightBits];
  const Texel finer = sampleLevel(*level, point);
  return weightOf(fixed) == 0 ? finer : blend(finer, sampleLevel(level[1], point), weightOf(fixed));
}

Texel Sampler::sampleLevel(const TexelGrid& level, const Point& point) const {
  const bool blends =
      givesFloats_ && !texture_.linearMemory && texture_.sampling.filterMode == CU_TR_FILTER_MODE_LINEAR;
  const TexelIndex fixed = fixedPosition(level, point, blends);

  std::array<float, 4> sum{};
  for (unsigned corner = 0; corner < (blends ? 1U << dimensions_ : 1); ++corner) {
    TexelIndex index{};
    float weight = 1;
#pragma GCC unroll 3
    for (unsigned axis = 0; axis < index.size(); ++axis) {
      const bool far = (corner >> axis & 1) != 0;
      index[axis] = (fixed[axis] >> kWeightBits) + (far ? 1 : 0);
      weight *= far ? weightOf(fixed[axis]) : 1 - weightOf(fixed[axis]);
    }
    if (blends && weight == 0) continue;
    const Texel texel = fetch(level, index);
    if (!blends || weight == 1) return texel;
    for (std::size_t at = 0; at < sum.size(); ++at) sum[at] += weight * fromBits<float>(texel[at]);
  }
  return std::bit_cast<Texel>(sum);
}

Texel Sampler::gather(const Point& point, unsigned channel) const {
  const TexelGrid& level = texture_.texels.levels.front();
  const TexelIndex fixed = fixedPosition(level, point, true);
  const auto corner = [&](S64 right, S64 up) {
    return fetch(level, {(fixed[0] >> kWeightBits) + right, (fixed[1] >> kWeightBits) + up, 0})[channel];
  };
  return {corner(0, 1), corner(1, 1), corner(1, 0), corner(0, 0)};
}

// Where an index outside the texture leads, or -1 for the border.
S64 Sampler::fold(S64 index, S64 size, unsigned axis) const {
  if (texture_.linearMemory) return -1;
  const CUaddress_mode mode =
      has(CU_TRSF_SEAMLESS_CUBEMAP) ? CU_TR_ADDRESS_MODE_CLAMP : texture_.sampling.addressMode[axis];
  if (mode == CU_TR_ADDRESS_MODE_BORDER) return -1;
  if (mode == CU_TR_ADDRESS_MODE_CLAMP || !normalized_) return index < 0 ? 0 : size - 1;
  const S64 period = mode == CU_TR_ADDRESS_MODE_MIRROR ? 2 * size : size;
  const S64 phase = (index % period + period) % period;
  return phase < size ? phase : period - 1 - phase;
}

Texel Sampler::fetch(const TexelGrid& level, TexelIndex index) const {
  const TexelIndex sizes = sizesOf(level);
#pragma GCC unroll 3
  for (unsigned axis = 0; axis < 3; ++axis) {
    if (axis == dimensions_) break;
    index[axis] += offset_[axis];
    if (index[axis] >= 0 && index[axis] < sizes[axis]) continue;
    index[axis] = fold(index[axis], sizes[axis], axis);
    if (index[axis] < 0) return texture_.linearMemory ? Texel{} : std::bit_cast<Texel>(texture_.sampling.borderColor);
  }
  const Surface& texels = texture_.texels;
  const U64 slice = dimensions_ == 3 ? index[2] : std::min<U64>(slice_, level.depth - 1);
  const std::byte* bytes = level.data.get() + slice * level.slicePitch + index[1] * level.rowPitch +
                           index[0] * texels.channels * bytesPerChannel(texels.format);
  Texel texel{0, 0, 0, givesFloats_ ? std::bit_cast<U32>(1.0F) : 1};
#pragma GCC unroll 4
  for (unsigned channel = 0; channel < texel.size(); ++channel) {
    if (channel < texels.channels) texel[channel] = readChannel(bytes, channel);
  }
  return texel;
}

U32 Sampler::readChannel(const std::byte* texel, unsigned channel) const {
  const auto read = [&]<typename T>(T value) {
    std::memcpy(&value, texel + channel * sizeof value, sizeof value);
    return value;
  };
  const auto promote = [&]<typename T>(T value) -> U32 {
    if (!givesFloats_) return toBits(value);
    const float unit = std::max(static_cast<float>(value) / std::numeric_limits<T>::max(), -1.0F);
    if (!std::is_same_v<T, U8> || !has(CU_TRSF_SRGB) || channel == 3) return toBits(unit);
    return toBits(unit <= 0.04045F ? unit / 12.92F : std::pow((unit + 0.055F) / 1.055F, 2.4F));
  };
  switch (texture_.texels.format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
      return promote(read(U8{}));
    case CU_AD_FORMAT_SIGNED_INT8:
      return promote(read(S8{}));
    case CU_AD_FORMAT_UNSIGNED_INT16:
      return promote(read(U16{}));
    case CU_AD_FORMAT_SIGNED_INT16:
      return promote(read(S16{}));
    case CU_AD_FORMAT_HALF:
      return toBits(static_cast<float>(kHalf.decode(read(U16{}))));
    default:
      return read(U32{});
  }
}

}  // namespace fargpu::soft
