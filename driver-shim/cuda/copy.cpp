#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"

namespace fargpu::shim {
namespace {

enum class Side : std::uint8_t { kHost, kDevice, kEither };

struct Place {
  std::uint64_t address;
  Side side;
  std::uint64_t pitch = 0;
  std::uint64_t slicePitch = 0;
};

struct Shape {
  std::uint64_t width;
  std::uint64_t rows = 1;
  std::uint64_t slices = 1;
};

Place host(const void* address) { return {reinterpret_cast<std::uint64_t>(address), Side::kHost}; }
Place device(CUdeviceptr address) { return {address, Side::kDevice}; }

// Pinned memory has the same address on the device, so it may be given as either.
CuResult<bool> isOnDevice(Call& call, Place place) {
  const auto* range = call.client().memory.find(place.address);
  if (range == nullptr) return place.side == Side::kDevice;
  if (!range->value.clashes) return range->value.kind != Block::Kind::kPinned;
  if (place.side != Side::kEither) return place.side == Side::kDevice;
  return unsupported("a copy with no direction, at an address that both the program and a module's variable use",
                     "give the direction, or start the program again");
}

CUresult copyOnHost(Call& call, CUstream handle, const wire::Rows& to, const wire::Rows& from) {
  if (to.address == 0 || from.address == 0 || !to.extent() || !from.extent()) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(front::cuStreamSynchronize(call, handle));
  call.unlocked([&] {
    for (std::uint64_t row = 0; row < to.count; ++row) {
      std::memmove(reinterpret_cast<void*>(to.address + row * to.pitch),
                   reinterpret_cast<void*>(from.address + row * from.pitch), to.width);
    }
  });
  return CUDA_SUCCESS;
}

CUresult copy(Call& call, const Place& to, const Place& from, Shape shape, CUstream handle, Return when) {
  FARGPU_LET(stream, call.stream(handle));
  if (shape.width == 0 || shape.rows == 0) return CUDA_SUCCESS;
  FARGPU_LET(toDevice, isOnDevice(call, to));
  FARGPU_LET(fromDevice, isOnDevice(call, from));
  if (shape.slices > 1 && to.slicePitch == to.pitch * shape.rows && from.slicePitch == from.pitch * shape.rows) {
    if (__builtin_mul_overflow(shape.rows, std::exchange(shape.slices, 1), &shape.rows))
      return CUDA_ERROR_INVALID_VALUE;
  }
  const auto slice = [&](const Place& place, std::uint64_t index) {
    return wire::Rows{place.address + index * place.slicePitch, shape.width, shape.rows, place.pitch};
  };
  for (std::uint64_t index = 0; index < shape.slices; ++index) {
    const wire::Rows target = slice(to, index), source = slice(from, index);
    const Return part = index + 1 < shape.slices ? Return::kBeforeTheRest : when;
    const CUresult result = toDevice && fromDevice ? copyOnDevice(call, stream, target, source)
                            : toDevice             ? upload(call, stream, target, source, part)
                            : fromDevice           ? download(call, stream, target, source, part)
                                                   : copyOnHost(call, handle, target, source);
    if (result == CUDA_SUCCESS) continue;
    if (index > 0) front::cuStreamSynchronize(call, handle);  // No earlier slice may arrive after we return.
    return result;
  }
  return CUDA_SUCCESS;
}

// One side of a CUDA_MEMCPY3D.
CuResult<Place> placeOf(CUmemorytype kind, const void* hostAddress, CUdeviceptr deviceAddress,
                        std::array<std::size_t, 3> origin, std::size_t pitch, std::size_t height, Shape shape) {
  if (kind == CU_MEMORYTYPE_ARRAY)
    return unsupported("a copy to or from an array", "fargpu does not forward arrays yet");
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

CUresult copyBox(Call& call, const CUDA_MEMCPY3D* box, CUstream handle, Return when) {
  if (box == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Shape shape{box->WidthInBytes, box->Height, box->Depth};
  FARGPU_LET(to, placeOf(box->dstMemoryType, box->dstHost, box->dstDevice, {box->dstXInBytes, box->dstY, box->dstZ},
                         box->dstPitch, box->dstHeight, shape));
  FARGPU_LET(from, placeOf(box->srcMemoryType, box->srcHost, box->srcDevice, {box->srcXInBytes, box->srcY, box->srcZ},
                           box->srcPitch, box->srcHeight, shape));
  return copy(call, to, from, shape, handle, when);
}

CUresult copyRectangle(Call& call, const CUDA_MEMCPY2D* flat, CUstream handle, Return when) {
  if (flat == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Shape shape{flat->WidthInBytes, flat->Height};
  FARGPU_LET(to, placeOf(flat->dstMemoryType, flat->dstHost, flat->dstDevice, {flat->dstXInBytes, flat->dstY},
                         flat->dstPitch, 0, shape));
  FARGPU_LET(from, placeOf(flat->srcMemoryType, flat->srcHost, flat->srcDevice, {flat->srcXInBytes, flat->srcY},
                           flat->srcPitch, 0, shape));
  return copy(call, to, from, shape, handle, when);
}

template <typename Element>
CUresult fill(Call& call, CUdeviceptr address, std::size_t pitch, Element value, std::size_t width, std::size_t count,
              CUstream handle) {
  FARGPU_LET(stream, call.stream(handle));
  if (width == 0 || count == 0) return CUDA_SUCCESS;
  const wire::Rows rows{address, width * sizeof value, count, pitch};
  const auto extent = rows.extent();
  const auto* range =
      extent && width <= SIZE_MAX / sizeof value ? call.client().memory.find(address, *extent) : nullptr;
  if (range == nullptr || address % sizeof value != 0 || (count > 1 && pitch % sizeof value != 0))
    return CUDA_ERROR_INVALID_VALUE;
  if (range->value.kind == Block::Kind::kPinned) {
    FARGPU_CHECK(front::cuStreamSynchronize(call, handle));
    rows.forEachStretch(0, rows.bytes(), [&](void* row, std::size_t, std::size_t length) {
      std::fill_n(static_cast<Element*>(row), length / sizeof value, value);
    });
    return CUDA_SUCCESS;
  }
  Request request(call, wire::Message::FILL);
  auto body = request.body<wire::Fill>();
  wire::write(body.initTo(), rows);
  body.setValue(value);
  body.setElementSize(sizeof value);
  request.uses(stream);
  return request.queue();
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

// A fill of device memory is asynchronous with or without "Async" in its name.
#define FARGPU_FILLS(bits, Element)                                                                                   \
  CUresult front::cuMemsetD##bits##_v2(Call& call, CUdeviceptr dst, Element value, size_t count) {                    \
    return fill(call, dst, 0, value, count, 1, nullptr);                                                              \
  }                                                                                                                   \
  CUresult front::cuMemsetD##bits##Async(Call& call, CUdeviceptr dst, Element value, size_t count, CUstream stream) { \
    return fill(call, dst, 0, value, count, 1, stream);                                                               \
  }                                                                                                                   \
  CUresult front::cuMemsetD2D##bits##_v2(Call& call, CUdeviceptr dst, size_t pitch, Element value, size_t width,      \
                                         size_t rows) {                                                               \
    return fill(call, dst, pitch, value, width, rows, nullptr);                                                       \
  }                                                                                                                   \
  CUresult front::cuMemsetD2D##bits##Async(Call& call, CUdeviceptr dst, size_t pitch, Element value, size_t width,    \
                                           size_t rows, CUstream stream) {                                            \
    return fill(call, dst, pitch, value, width, rows, stream);                                                        \
  }
FARGPU_FILLS(8, unsigned char)
FARGPU_FILLS(16, unsigned short)
FARGPU_FILLS(32, unsigned)

}  // namespace fargpu::shim
