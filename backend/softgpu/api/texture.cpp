#include <algorithm>

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/device/array.h"
#include "backend/softgpu/device/texture_object.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// What a resource description names.
struct TextureSource {
  ElementFormat format;
  std::vector<TexelGrid> levels;
  CUDA_ARRAY3D_DESCRIPTOR shape{};  // Of the first level of an array.

  bool has(unsigned flag) const { return (shape.Flags & flag) != 0; }
  Surface surface() const {
    return {format.plain, format.channels, has(CUDA_ARRAY3D_LAYERED), has(CUDA_ARRAY3D_CUBEMAP), levels};
  }
};

Outcome<TextureSource> sourceInArrays(Driver& driver, const std::vector<CUarray>& handles) {
  TextureSource source{};
  for (CUarray handle : handles) {
    FARGPU_LET(array, driver.handles().find<Array>(handle));
    if (source.levels.empty()) source = {array->format, {}, array->descriptor};
    source.levels.push_back({array->data, static_cast<std::uint32_t>(array->descriptor.Width),
                             static_cast<std::uint32_t>(array->rows()), static_cast<std::uint32_t>(array->slices()),
                             array->rowBytes(), array->rowBytes() * array->rows()});
  }
  return source;
}

// The sizes have been checked against the device's limits.
Outcome<TextureSource> sourceInMemory(Driver& driver, CUdeviceptr address, ElementFormat format, size_t width,
                                      size_t height, size_t pitch) {
  FARGPU_TRY(require(address % hardware::kAllocationAlignment == 0 && width > 0 && height > 0));
  const size_t bytes = pitch * (height - 1) + width * format.bytes();
  FARGPU_LET(view, driver.memory().view(address, bytes, CU_MEM_ACCESS_FLAGS_PROT_READ));
  SharedBytes data = view.contiguous();
  if (data == nullptr) return Failure{CUDA_ERROR_NOT_SUPPORTED, "a texture cannot span several mappings"};
  return TextureSource{
      format, {{std::move(data), static_cast<std::uint32_t>(width), static_cast<std::uint32_t>(height), 1, pitch}}};
}

Outcome<TextureSource> sourceOf(Driver& driver, const CUDA_RESOURCE_DESC& resource) {
  FARGPU_TRY(require(resource.flags == 0));
  switch (resource.resType) {
    case CU_RESOURCE_TYPE_ARRAY:
      return sourceInArrays(driver, {resource.res.array.hArray});
    case CU_RESOURCE_TYPE_MIPMAPPED_ARRAY: {
      FARGPU_LET(mipmap, driver.handles().find<MipmappedArray>(resource.res.mipmap.hMipmappedArray));
      return sourceInArrays(driver, mipmap->levels);
    }
    case CU_RESOURCE_TYPE_LINEAR: {
      const auto& linear = resource.res.linear;
      FARGPU_LET(format, ElementFormat::of(linear.format, linear.numChannels));
      FARGPU_TRY(require(linear.sizeInBytes / format.bytes() <= hardware::kLinearTextureWidth));
      // NVIDIA's own samples claim more than they have allocated, and never read it.
      size_t bytes = linear.sizeInBytes;
      CUdeviceptr base = 0;
      if (!driver.memory().view(linear.devPtr, bytes, CU_MEM_ACCESS_FLAGS_PROT_READ) &&
          cuMemGetAddressRange(&base, &bytes, linear.devPtr) == CUDA_SUCCESS) {
        bytes = std::min<size_t>(bytes - (linear.devPtr - base), linear.sizeInBytes);
      }
      return sourceInMemory(driver, linear.devPtr, format, bytes / format.bytes(), 1, 0);
    }
    case CU_RESOURCE_TYPE_PITCH2D: {
      const auto& plane = resource.res.pitch2D;
      FARGPU_LET(format, ElementFormat::of(plane.format, plane.numChannels));
      FARGPU_TRY(require(std::max(plane.width, plane.height) <= hardware::kImageExtent &&
                         plane.pitchInBytes % hardware::kPitchAlignment == 0 &&
                         plane.pitchInBytes <= hardware::kLinearTexturePitch &&
                         plane.pitchInBytes >= plane.width * format.bytes()));
      return sourceInMemory(driver, plane.devPtr, format, plane.width, plane.height, plane.pitchInBytes);
    }
  }
  return Failure{CUDA_ERROR_INVALID_VALUE};
}

Outcome<ElementFormat> formatOfView(CUresourceViewFormat format, const ElementFormat& own) {
  if (format == CU_RES_VIEW_FORMAT_NONE) return own;
  if (format > CU_RES_VIEW_FORMAT_FLOAT_4X32)
    return Failure{CUDA_ERROR_NOT_SUPPORTED, "compressed textures are not implemented"};
  // These come in threes, with one, two and four channels.
  constexpr CUarray_format kPlain[] = {
      CU_AD_FORMAT_UNSIGNED_INT8,  CU_AD_FORMAT_SIGNED_INT8,  CU_AD_FORMAT_UNSIGNED_INT16, CU_AD_FORMAT_SIGNED_INT16,
      CU_AD_FORMAT_UNSIGNED_INT32, CU_AD_FORMAT_SIGNED_INT32, CU_AD_FORMAT_HALF,           CU_AD_FORMAT_FLOAT};
  const unsigned index = format - CU_RES_VIEW_FORMAT_UINT_1X8;
  const ElementFormat viewed{kPlain[index / 3], 1U << index % 3};
  FARGPU_TRY(require(viewed.bytes() == own.bytes()));
  return viewed;
}

Outcome<> narrowToView(TextureSource& source, const CUDA_RESOURCE_VIEW_DESC& view) {
  FARGPU_LET(format, formatOfView(view.format, source.format));
  const CUDA_ARRAY3D_DESCRIPTOR& shape = source.shape;
  const size_t slicesPerLayer = source.has(CUDA_ARRAY3D_CUBEMAP) ? 6 : 1;
  const size_t layers = source.has(CUDA_ARRAY3D_LAYERED) ? shape.Depth / slicesPerLayer : 1;
  FARGPU_TRY(require(shape.Width != 0 && view.width == shape.Width && view.height == shape.Height &&
                     view.depth == shape.Depth && view.firstMipmapLevel <= view.lastMipmapLevel &&
                     view.lastMipmapLevel < source.levels.size() && view.firstLayer <= view.lastLayer &&
                     view.lastLayer < layers));
  source.format = format;
  source.levels = {source.levels.begin() + view.firstMipmapLevel, source.levels.begin() + view.lastMipmapLevel + 1};
  if (!source.has(CUDA_ARRAY3D_LAYERED)) return Ok{};
  for (TexelGrid& level : source.levels) {
    level.data = SharedBytes(level.data, level.data.get() + view.firstLayer * slicesPerLayer * level.slicePitch);
    level.depth = static_cast<std::uint32_t>((view.lastLayer - view.firstLayer + 1) * slicesPerLayer);
  }
  return Ok{};
}

Outcome<> checkSampling(const CUDA_TEXTURE_DESC& sampling, const TextureSource& source, CUresourcetype type) {
  for (const CUaddress_mode mode : sampling.addressMode)
    FARGPU_TRY(require(static_cast<unsigned>(mode) <= CU_TR_ADDRESS_MODE_BORDER));
  for (const CUfilter_mode mode : {sampling.filterMode, sampling.mipmapFilterMode}) {
    FARGPU_TRY(require(static_cast<unsigned>(mode) <= CU_TR_FILTER_MODE_LINEAR));
  }
  return require(((sampling.flags & CU_TRSF_SEAMLESS_CUBEMAP) == 0 || source.has(CUDA_ARRAY3D_CUBEMAP)) &&
                 ((sampling.flags & CU_TRSF_NORMALIZED_COORDINATES) != 0 || type != CU_RESOURCE_TYPE_MIPMAPPED_ARRAY));
}

template <typename T, typename Body>
CUresult onTexelObject(unsigned long long handle, const Body& body) {
  return onObject<T, CUDA_ERROR_INVALID_VALUE>(reinterpret_cast<Handles::Handle>(handle), body);
}

// A kernel looks an object up when it first uses it, so the handle stays known to kernels until earlier work is done.
template <typename T>
CUresult destroyTexelObject(unsigned long long handle) {
  return onTexelObject<T>(handle, [&](Driver& driver, T& object) -> Outcome<> {
    FARGPU_TRY(require(!object.destroyed.exchange(true)));
    const auto remove = [&driver, handle] {
      static_cast<void>(driver.handles().remove<T>(reinterpret_cast<Handles::Handle>(handle)));
    };
    const Outcome<std::shared_ptr<Context>> context = driver.context(object.context);
    std::vector<Marker> earlier = context ? (*context)->unfinished(false) : std::vector<Marker>();
    if (earlier.empty()) {
      remove();
    } else {
      std::make_shared<WorkQueue>()->submit({std::move(earlier), remove});
    }
    return Ok{};
  });
}

template <typename T>
Outcome<> publishTexelObject(Driver& driver, const Context& context, const std::shared_ptr<T>& object,
                             unsigned long long* out) {
  object->context = context.identity().context;
  return answer(out, reinterpret_cast<std::uintptr_t>(driver.handles().add(object, object->context)));
}

}  // namespace

CUresult cuTexObjectCreate(CUtexObject* handle, const CUDA_RESOURCE_DESC* resource, const CUDA_TEXTURE_DESC* sampling,
                           const CUDA_RESOURCE_VIEW_DESC* view) {
  if (handle == nullptr || resource == nullptr || sampling == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_LET(source, sourceOf(driver, *resource));
    FARGPU_TRY(checkSampling(*sampling, source, resource->resType));
    const auto object = std::make_shared<TextureObject>();
    if (view != nullptr) FARGPU_TRY(narrowToView(source, object->view.emplace(*view)));
    object->resource = *resource;
    object->sampling = *sampling;
    object->texture = {source.surface(), resource->resType == CU_RESOURCE_TYPE_LINEAR, *sampling};
    if (source.format.normalized) object->texture.sampling.flags &= ~CU_TRSF_READ_AS_INTEGER;
    return publishTexelObject(driver, context, object, handle);
  });
}

CUresult cuTexObjectDestroy(CUtexObject handle) {
  return handle == 0 ? CUDA_SUCCESS : destroyTexelObject<TextureObject>(handle);
}

CUresult cuTexObjectGetResourceDesc(CUDA_RESOURCE_DESC* resource, CUtexObject handle) {
  return onTexelObject<TextureObject>(
      handle, [&](Driver&, TextureObject& object) { return answer(resource, object.resource); });
}

CUresult cuTexObjectGetTextureDesc(CUDA_TEXTURE_DESC* sampling, CUtexObject handle) {
  return onTexelObject<TextureObject>(
      handle, [&](Driver&, TextureObject& object) { return answer(sampling, object.sampling); });
}

CUresult cuTexObjectGetResourceViewDesc(CUDA_RESOURCE_VIEW_DESC* view, CUtexObject handle) {
  return onTexelObject<TextureObject>(handle, [&](Driver&, TextureObject& object) {
    return object.view ? answer(view, *object.view) : Failure{CUDA_ERROR_INVALID_VALUE};
  });
}

CUresult cuSurfObjectCreate(CUsurfObject* handle, const CUDA_RESOURCE_DESC* resource) {
  if (handle == nullptr || resource == nullptr || resource->resType != CU_RESOURCE_TYPE_ARRAY)
    return CUDA_ERROR_INVALID_VALUE;
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_LET(source, sourceOf(driver, *resource));
    const auto object = std::make_shared<SurfaceObject>();
    object->resource = *resource;
    object->surface = source.surface();
    return publishTexelObject(driver, context, object, handle);
  });
}

CUresult cuSurfObjectDestroy(CUsurfObject handle) {
  return handle == 0 ? CUDA_SUCCESS : destroyTexelObject<SurfaceObject>(handle);
}

CUresult cuSurfObjectGetResourceDesc(CUDA_RESOURCE_DESC* resource, CUsurfObject handle) {
  return onTexelObject<SurfaceObject>(
      handle, [&](Driver&, SurfaceObject& object) { return answer(resource, object.resource); });
}

CUresult cuDeviceGetTexture1DLinearMaxWidth(size_t* width, CUarray_format format, unsigned channels, CUdevice device) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(driver.physicalIndexOf(device));
    FARGPU_TRY(ElementFormat::of(format, channels));
    return answer(width, hardware::kLinearTextureWidth);
  });
}
