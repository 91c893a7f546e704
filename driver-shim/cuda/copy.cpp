#include "api/entries.h"
#include "driver-shim/core/route.h"
#include "transport/wire/walk.h"

namespace fargpu::shim {
namespace {

Place host(const void* address) { return {reinterpret_cast<std::uint64_t>(address), Side::kHost}; }
Place device(CUdeviceptr address) { return {address, Side::kDevice}; }
Place inArray(CUarray array, std::size_t offset) { return {.side = Side::kArray, .array = array, .origin = {offset}}; }

// One side of a CUDA_MEMCPY3D.
CuResult<Place> placeOf(CUmemorytype kind, const void* hostAddress, CUdeviceptr deviceAddress, CUarray array,
                        std::array<std::size_t, 3> origin, std::size_t pitch, std::size_t height, Shape shape) {
  if (kind == CU_MEMORYTYPE_ARRAY) return Place{.side = Side::kArray, .array = array, .origin = origin};
  const auto [x, y, z] = origin;
  const bool pitchFits = (shape.rows <= 1 && shape.slices <= 1) || (x <= pitch && shape.width <= pitch - x);
  const bool heightFits = shape.slices <= 1 || (y <= height && shape.rows <= height - y);
  if (kind < CU_MEMORYTYPE_HOST || kind > CU_MEMORYTYPE_UNIFIED || !pitchFits || !heightFits)
    return CUDA_ERROR_INVALID_VALUE;
  const Place base = kind == CU_MEMORYTYPE_HOST
                         ? host(hostAddress)
                         : Place{deviceAddress, kind == CU_MEMORYTYPE_DEVICE ? Side::kDevice : Side::kEither};
  if (base.address == 0 && shape.width != 0 && shape.rows != 0 && shape.slices != 0) return CUDA_ERROR_INVALID_VALUE;
  return Place{base.address + x + (y + z * height) * pitch, base.side, pitch, pitch * height};
}

struct Box {
  Place to, from;
  Shape shape;
};

CuResult<Box> readBox(const CUDA_MEMCPY3D& box) {
  const Shape shape{box.WidthInBytes, box.Height, box.Depth};
  FARGPU_LET(to, placeOf(box.dstMemoryType, box.dstHost, box.dstDevice, box.dstArray,
                         {box.dstXInBytes, box.dstY, box.dstZ}, box.dstPitch, box.dstHeight, shape));
  FARGPU_LET(from, placeOf(box.srcMemoryType, box.srcHost, box.srcDevice, box.srcArray,
                           {box.srcXInBytes, box.srcY, box.srcZ}, box.srcPitch, box.srcHeight, shape));
  return Box{to, from, shape};
}

CUresult copyBox(Call& call, const CUDA_MEMCPY3D* given, CUstream handle, Return when) {
  if (given == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(box, readBox(*given));
  return copy(call, box.to, box.from, box.shape, handle, when);
}

CUresult copyRectangle(Call& call, const CUDA_MEMCPY2D* flat, CUstream handle, Return when) {
  if (flat == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Shape shape{flat->WidthInBytes, flat->Height};
  FARGPU_LET(to, placeOf(flat->dstMemoryType, flat->dstHost, flat->dstDevice, flat->dstArray,
                         {flat->dstXInBytes, flat->dstY}, flat->dstPitch, 0, shape));
  FARGPU_LET(from, placeOf(flat->srcMemoryType, flat->srcHost, flat->srcDevice, flat->srcArray,
                           {flat->srcXInBytes, flat->srcY}, flat->srcPitch, 0, shape));
  return copy(call, to, from, shape, handle, when);
}

// The driver gets a peer copy as it is, unless that touches host memory.
template <typename Forward>
CUresult copyBetweenPeers(Call& call, const Box& box, CUstream handle, Return when, Forward forward) {
  FARGPU_LET(toHost, isOnHost(call, box.to));
  FARGPU_LET(fromHost, isOnHost(call, box.from));
  if (toHost || fromHost) return copy(call, box.to, box.from, box.shape, handle, when);
  if (box.shape.rows == 1 && box.shape.slices == 1 && box.shape.width != 0) {
    for (const Place& place : {box.to, box.from}) {
      if (place.side != Side::kArray && call.client().memory.findWhole(place.address, box.shape.width) == nullptr)
        return CUDA_ERROR_INVALID_VALUE;
    }
  }
  return forward();
}

template <typename Element>
CUresult fillWith(Call& call, CUdeviceptr address, std::size_t pitch, Element value, std::size_t width,
                  std::size_t count, CUstream handle, Return when) {
  if (width > SIZE_MAX / sizeof value) return CUDA_ERROR_INVALID_VALUE;
  return fill(call, {address, width * sizeof value, count, pitch}, value, sizeof value, handle, when);
}

}  // namespace

CUresult front::cuMemcpy(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return copy(call, {dst, Side::kEither}, {src, Side::kEither}, {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyAsync(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(call, {dst, Side::kEither}, {src, Side::kEither}, {size}, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyHtoD_v2(Call& call, CUdeviceptr dst, const void* src, size_t size) {
  return copy(call, device(dst), host(src), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyHtoDAsync_v2(Call& call, CUdeviceptr dst, const void* src, size_t size, CUstream stream) {
  return copy(call, device(dst), host(src), {size}, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyDtoH_v2(Call& call, void* dst, CUdeviceptr src, size_t size) {
  return copy(call, host(dst), device(src), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyDtoHAsync_v2(Call& call, void* dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(call, host(dst), device(src), {size}, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyDtoD_v2(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return copy(call, device(dst), device(src), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyDtoDAsync_v2(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(call, device(dst), device(src), {size}, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpy2D_v2(Call& call, const CUDA_MEMCPY2D* copy) {
  return copyRectangle(call, copy, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpy2DAsync_v2(Call& call, const CUDA_MEMCPY2D* copy, CUstream stream) {
  return copyRectangle(call, copy, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpy3D_v2(Call& call, const CUDA_MEMCPY3D* copy) {
  return copyBox(call, copy, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpy3DAsync_v2(Call& call, const CUDA_MEMCPY3D* copy, CUstream stream) {
  return copyBox(call, copy, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyHtoA_v2(Call& call, CUarray dst, size_t offset, const void* src, size_t size) {
  return copy(call, inArray(dst, offset), host(src), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyHtoAAsync_v2(Call& call, CUarray dst, size_t offset, const void* src, size_t size,
                                     CUstream stream) {
  return copy(call, inArray(dst, offset), host(src), {size}, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyAtoH_v2(Call& call, void* dst, CUarray src, size_t offset, size_t size) {
  return copy(call, host(dst), inArray(src, offset), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyAtoHAsync_v2(Call& call, void* dst, CUarray src, size_t offset, size_t size, CUstream stream) {
  return copy(call, host(dst), inArray(src, offset), {size}, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyDtoA_v2(Call& call, CUarray dst, size_t offset, CUdeviceptr src, size_t size) {
  return copy(call, inArray(dst, offset), device(src), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyAtoD_v2(Call& call, CUdeviceptr dst, CUarray src, size_t offset, size_t size) {
  return copy(call, device(dst), inArray(src, offset), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyAtoA_v2(Call& call, CUarray dst, size_t dstOffset, CUarray src, size_t srcOffset, size_t size) {
  return copy(call, inArray(dst, dstOffset), inArray(src, srcOffset), {size}, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyPeerAsync(Call& call, CUdeviceptr dst, CUcontext dstContext, CUdeviceptr src,
                                  CUcontext srcContext, size_t size, CUstream stream) {
  return copyBetweenPeers(call, {device(dst), device(src), {size}}, stream, Return::kWhenQueued, [&] {
    return remote::cuMemcpyPeerAsync(call, dst, dstContext, src, srcContext, size, stream);
  });
}

// It orders later work in both contexts, which may therefore not be taken for idle.
CUresult front::cuMemcpyPeer(Call& call, CUdeviceptr dst, CUcontext dstContext, CUdeviceptr src, CUcontext srcContext,
                             size_t size) {
  if (call.perThread()) return cuMemcpyPeerAsync(call, dst, dstContext, src, srcContext, size, nullptr);
  return copyBetweenPeers(call, {device(dst), device(src), {size}}, nullptr, Return::kWhenDone, [&] {
    call.client().entangle({dstContext, srcContext});
    return remote::cuMemcpyPeer(call, dst, dstContext, src, srcContext, size);
  });
}

CUresult front::cuMemcpy3DPeerAsync(Call& call, const CUDA_MEMCPY3D_PEER* copy, CUstream stream) {
  if (copy == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(box, readBox(wire::withoutContexts(*copy)));
  return copyBetweenPeers(call, box, stream, Return::kWhenQueued,
                          [&] { return remote::cuMemcpy3DPeerAsync(call, copy, stream); });
}

CUresult front::cuMemcpy3DPeer(Call& call, const CUDA_MEMCPY3D_PEER* copy) {
  if (copy == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(box, readBox(wire::withoutContexts(*copy)));
  return copyBetweenPeers(call, box, nullptr, Return::kWhenDone, [&] {
    if (call.perThread()) return remote::cuMemcpy3DPeerAsync(call, copy, nullptr);
    call.client().entangle({copy->dstContext, copy->srcContext});
    return remote::cuMemcpy3DPeer(call, copy);
  });
}

// A fill of device memory is asynchronous with or without "Async" in its name.
#define FARGPU_FILLS(bits, Element)                                                                                   \
  CUresult front::cuMemsetD##bits##_v2(Call& call, CUdeviceptr dst, Element value, size_t count) {                    \
    return fillWith(call, dst, 0, value, count, 1, nullptr, Return::kWhenDone);                                       \
  }                                                                                                                   \
  CUresult front::cuMemsetD##bits##Async(Call& call, CUdeviceptr dst, Element value, size_t count, CUstream stream) { \
    return fillWith(call, dst, 0, value, count, 1, stream, Return::kWhenQueued);                                      \
  }                                                                                                                   \
  CUresult front::cuMemsetD2D##bits##_v2(Call& call, CUdeviceptr dst, size_t pitch, Element value, size_t width,      \
                                         size_t rows) {                                                               \
    return fillWith(call, dst, pitch, value, width, rows, nullptr, Return::kWhenDone);                                \
  }                                                                                                                   \
  CUresult front::cuMemsetD2D##bits##Async(Call& call, CUdeviceptr dst, size_t pitch, Element value, size_t width,    \
                                           size_t rows, CUstream stream) {                                            \
    return fillWith(call, dst, pitch, value, width, rows, stream, Return::kWhenQueued);                               \
  }
FARGPU_FILLS(8, unsigned char)
FARGPU_FILLS(16, unsigned short)
FARGPU_FILLS(32, unsigned)

}  // namespace fargpu::shim
