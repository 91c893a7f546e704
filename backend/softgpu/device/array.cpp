#include "backend/softgpu/device/array.h"

#include <algorithm>

#include "backend/softgpu/hardware.h"

namespace fargpu::soft {
namespace {

Outcome<> checkArrayShape(const CUDA_ARRAY3D_DESCRIPTOR& shape) {
  constexpr unsigned kSupported =
      CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_CUBEMAP | CUDA_ARRAY3D_TEXTURE_GATHER;
  FARGPU_TRY(
      require((shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) == 0, CUDA_ERROR_NOT_SUPPORTED));
  FARGPU_TRY(require((shape.Flags & ~kSupported) == 0 && shape.Width > 0 &&
                     std::max({shape.Width, shape.Height, shape.Depth}) <= hardware::kImageExtent));
  const bool layered = (shape.Flags & CUDA_ARRAY3D_LAYERED) != 0;
  FARGPU_TRY(require(layered ? shape.Depth > 0 : shape.Height > 0 || shape.Depth == 0));
  if ((shape.Flags & CUDA_ARRAY3D_CUBEMAP) != 0) {
    FARGPU_TRY(require(shape.Width == shape.Height && (layered ? shape.Depth % 6 == 0 : shape.Depth == 6)));
  }
  return require((shape.Flags & CUDA_ARRAY3D_TEXTURE_GATHER) == 0 || (shape.Height > 0 && shape.Depth == 0));
}

}  // namespace

Outcome<ElementFormat> ElementFormat::of(CUarray_format format, unsigned channels) {
  if (format >= CU_AD_FORMAT_UNORM_INT8X1 && format <= CU_AD_FORMAT_SNORM_INT16X4) {
    // These come in threes, with one, two and four channels.
    constexpr CUarray_format kHeld[] = {CU_AD_FORMAT_UNSIGNED_INT8, CU_AD_FORMAT_UNSIGNED_INT16,
                                        CU_AD_FORMAT_SIGNED_INT8, CU_AD_FORMAT_SIGNED_INT16};
    const unsigned index = format - CU_AD_FORMAT_UNORM_INT8X1;
    FARGPU_TRY(require(channels == 1U << index % 3));
    return ElementFormat{kHeld[index / 3], channels, true};
  }
  if (format > CU_AD_FORMAT_FLOAT && format < CU_AD_FORMAT_UNORM_INT8X1) {
    return Failure{CUDA_ERROR_NOT_SUPPORTED, "packed, compressed and video formats are not implemented"};
  }
  const ElementFormat element{format, channels};
  FARGPU_TRY(require(element.channelBytes() != 0 && (channels == 1 || channels == 2 || channels == 4)));
  return element;
}

unsigned ElementFormat::channelBytes() const {
  switch (plain) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
      return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
      return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
      return 4;
    default:
      return 0;
  }
}

Outcome<std::shared_ptr<Array>> Array::create(const CUDA_ARRAY3D_DESCRIPTOR& descriptor, Memory& memory, int device) {
  FARGPU_TRY(checkArrayShape(descriptor));
  FARGPU_LET(format, ElementFormat::of(descriptor.Format, descriptor.NumChannels));
  const std::size_t bytes = Array{descriptor, format}.bytes();
  FARGPU_LET(charge, memory.charge(device, bytes));
  FARGPU_LET(data, memory.arena().take(bytes));
  return std::make_shared<Array>(Array{descriptor, format, data, std::move(charge)});
}

}  // namespace fargpu::soft
