#include "backend/softgpu/device/array.h"

#include <algorithm>
#include <bit>

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/graph/capture.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

Outcome<std::shared_ptr<Array>> makeArray(Driver& driver, const Context& context,
                                          const CUDA_ARRAY3D_DESCRIPTOR& descriptor) {
  FARGPU_TRY(driver.captures().refuseIfUnsafe());
  return driver.pools().reclaimingIfNeeded(
      [&] { return Array::create(descriptor, driver.memory(), context.identity().device); });
}

// Like cuMemFree, this waits for the context's work, which may be using the array.
template <typename T>
Outcome<> destroyAfterWork(Driver& driver, Handles::Handle handle) {
  FARGPU_TRY(driver.captures().refuseIfUnsafe());
  if (const auto context = driver.currentContext()) FARGPU_TRY((*context)->synchronize());
  return driver.handles().remove<T>(handle);
}

}  // namespace

CUresult cuArray3DCreate(CUarray* handle, const CUDA_ARRAY3D_DESCRIPTOR* descriptor) {
  if (handle == nullptr || descriptor == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_LET(array, makeArray(driver, context, *descriptor));
    return answer(handle, driver.handles().add(array, context.identity().context));
  });
}

CUresult cuArrayCreate(CUarray* handle, const CUDA_ARRAY_DESCRIPTOR* flat) {
  if (flat == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const CUDA_ARRAY3D_DESCRIPTOR descriptor{flat->Width, flat->Height, 0, flat->Format, flat->NumChannels};
  return cuArray3DCreate(handle, &descriptor);
}

CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR* descriptor, CUarray handle) {
  return onObject<Array>(handle, [&](Driver&, Array& array) { return answer(descriptor, array.descriptor); });
}

CUresult cuArrayGetDescriptor(CUDA_ARRAY_DESCRIPTOR* flat, CUarray handle) {
  return onObject<Array>(handle, [&](Driver&, Array& array) -> Outcome<> {
    const CUDA_ARRAY3D_DESCRIPTOR& descriptor = array.descriptor;
    FARGPU_TRY(require(descriptor.Depth == 0));
    return answer(
        flat, CUDA_ARRAY_DESCRIPTOR{descriptor.Width, descriptor.Height, descriptor.Format, descriptor.NumChannels});
  });
}

CUresult cuArrayDestroy(CUarray handle) {
  return onObject<Array>(handle, [&](Driver& driver, Array& array) {
    return array.isLevel ? Ok{} : destroyAfterWork<Array>(driver, handle);  // A level goes only with its owner.
  });
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* handle, const CUDA_ARRAY3D_DESCRIPTOR* descriptor, unsigned wanted) {
  if (handle == nullptr || descriptor == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    CUDA_ARRAY3D_DESCRIPTOR shape = *descriptor;
    const bool isVolume = (shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP)) == 0;
    const size_t most = std::bit_width(std::max({shape.Width, shape.Height, isVolume ? shape.Depth : 0}));
    const auto halved = [](size_t extent) { return extent > 1 ? extent / 2 : extent; };
    std::vector<std::shared_ptr<Array>> levels;
    do {
      FARGPU_LET(level, makeArray(driver, context, shape));
      levels.emplace_back(level)->isLevel = true;
      shape.Width = halved(shape.Width);
      shape.Height = halved(shape.Height);
      if (isVolume) shape.Depth = halved(shape.Depth);
    } while (levels.size() < std::min<size_t>(wanted, most));

    const auto mipmap = std::make_shared<MipmappedArray>();
    const Handles::Handle owner = driver.handles().add(mipmap, context.identity().context);
    for (const auto& level : levels) mipmap->levels.push_back(static_cast<CUarray>(driver.handles().add(level, owner)));
    return answer(handle, owner);
  });
}

CUresult cuMipmappedArrayGetLevel(CUarray* array, CUmipmappedArray handle, unsigned level) {
  return onObject<MipmappedArray>(handle, [&](Driver&, MipmappedArray& mipmap) -> Outcome<> {
    FARGPU_TRY(require(level < mipmap.levels.size()));
    return answer(array, mipmap.levels[level]);
  });
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) {
  return onObject<MipmappedArray>(
      handle, [&](Driver& driver, MipmappedArray&) { return destroyAfterWork<MipmappedArray>(driver, handle); });
}
