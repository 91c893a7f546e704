#include "backend/worker/device_rows.h"

namespace fargpu::worker {
namespace {

template <typename Copy>
CUresult copyParts(const wire::Rows& rows, std::size_t offset, Bytes host, Copy copy) {
  CUresult result = CUDA_SUCCESS;
  rows.forEachPart(offset, host.size(), [&](const wire::Rows& part, std::uint64_t done) {
    result =
        copy(part, wire::Rows{reinterpret_cast<std::uint64_t>(host.data()) + done, part.width, part.count, part.width});
    return result == CUDA_SUCCESS;
  });
  return result;
}

CUresult copyWithArray(const DeviceRows& whole, const wire::Rows& part, const wire::Rows& host, bool writes) {
  const std::size_t x = part.address % wire::Rows::kArrayPitch, y = part.address / wire::Rows::kArrayPitch;
  void* const bytes = reinterpret_cast<void*>(host.address);
  CUDA_MEMCPY3D box{.WidthInBytes = host.width, .Height = host.count, .Depth = 1};
  if (writes) {
    box.srcMemoryType = CU_MEMORYTYPE_HOST, box.srcHost = bytes, box.srcPitch = host.width, box.srcHeight = host.count;
    box.dstMemoryType = CU_MEMORYTYPE_ARRAY, box.dstArray = whole.array;
    box.dstXInBytes = x, box.dstY = y, box.dstZ = whole.rows.slice;
  } else {
    box.dstMemoryType = CU_MEMORYTYPE_HOST, box.dstHost = bytes, box.dstPitch = host.width, box.dstHeight = host.count;
    box.srcMemoryType = CU_MEMORYTYPE_ARRAY, box.srcArray = whole.array;
    box.srcXInBytes = x, box.srcY = y, box.srcZ = whole.rows.slice;
  }
  return whole.driver.cuMemcpy3DAsync_v2(&box, whole.stream);
}

}  // namespace

CUresult copyRows(const Driver& driver, CUstream stream, CUmemorytype toKind, const wire::Rows& to,
                  CUmemorytype fromKind, const wire::Rows& from) {
  void* toHost = toKind == CU_MEMORYTYPE_HOST ? reinterpret_cast<void*>(to.address) : nullptr;
  void* fromHost = fromKind == CU_MEMORYTYPE_HOST ? reinterpret_cast<void*>(from.address) : nullptr;
  if (to.contiguous() && from.contiguous()) {
    return toHost != nullptr     ? driver.cuMemcpyDtoHAsync_v2(toHost, from.address, to.bytes(), stream)
           : fromHost != nullptr ? driver.cuMemcpyHtoDAsync_v2(to.address, fromHost, to.bytes(), stream)
                                 : driver.cuMemcpyDtoDAsync_v2(to.address, from.address, to.bytes(), stream);
  }
  const CUDA_MEMCPY2D copy{.srcMemoryType = fromKind,
                           .srcHost = fromHost,
                           .srcDevice = from.address,
                           .srcPitch = from.pitch,
                           .dstMemoryType = toKind,
                           .dstHost = toHost,
                           .dstDevice = to.address,
                           .dstPitch = to.pitch,
                           .WidthInBytes = to.width,
                           .Height = to.count};
  return driver.cuMemcpy2DAsync_v2(&copy, stream);
}

CUresult DeviceRows::write(std::size_t offset, Bytes bytes) const {
  return copyParts(rows, offset, bytes, [&](const wire::Rows& device, const wire::Rows& host) {
    if (array != nullptr) return copyWithArray(*this, device, host, true);
    return copyRows(driver, stream, CU_MEMORYTYPE_DEVICE, device, CU_MEMORYTYPE_HOST, host);
  });
}

CUresult DeviceRows::read(std::size_t offset, MutableBytes bytes) const {
  return copyParts(rows, offset, bytes, [&](const wire::Rows& device, const wire::Rows& host) {
    if (array != nullptr) return copyWithArray(*this, device, host, false);
    return copyRows(driver, stream, CU_MEMORYTYPE_HOST, host, CU_MEMORYTYPE_DEVICE, device);
  });
}

}  // namespace fargpu::worker
