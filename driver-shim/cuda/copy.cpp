#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"

namespace fargpu::shim {
namespace {

enum class Side : std::uint8_t { kHost, kDevice, kEither };

struct Place {
  std::uint64_t address;
  Side side;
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

CUresult copyOnHost(Call& call, CUstream handle, MutableBytes to, Bytes from) {
  if (to.empty()) return CUDA_SUCCESS;
  if (to.data() == nullptr || from.data() == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(front::cuStreamSynchronize(call, handle));
  call.unlocked([&] { std::memmove(to.data(), from.data(), to.size()); });
  return CUDA_SUCCESS;
}

CUresult copy(Call& call, Place to, Place from, std::size_t size, CUstream handle, Return when) {
  FARGPU_LET(stream, call.stream(handle));
  FARGPU_LET(toDevice, isOnDevice(call, to));
  FARGPU_LET(fromDevice, isOnDevice(call, from));
  const MutableBytes destination(reinterpret_cast<std::byte*>(to.address), size);
  const Bytes source(reinterpret_cast<const std::byte*>(from.address), size);
  if (toDevice && fromDevice) return copyOnDevice(call, stream, to.address, from.address, size);
  if (toDevice) return upload(call, stream, to.address, source, when);
  if (fromDevice) return download(call, stream, destination, from.address, when);
  return copyOnHost(call, handle, destination, source);
}

template <typename Element>
CUresult fill(Call& call, CUdeviceptr address, std::size_t pitch, Element value, std::size_t width, std::size_t rows,
              CUstream handle) {
  FARGPU_LET(stream, call.stream(handle));
  if (width == 0 || rows == 0) return CUDA_SUCCESS;
  const auto extent = wire::extentOfFill(address, pitch, sizeof value, width, rows);
  const auto* range = extent ? call.client().memory.find(address, *extent) : nullptr;
  if (range == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (range->value.kind == Block::Kind::kPinned) {
    FARGPU_CHECK(front::cuStreamSynchronize(call, handle));
    for (std::size_t row = 0; row < rows; ++row)
      std::fill_n(reinterpret_cast<Element*>(address + row * pitch), width, value);
    return CUDA_SUCCESS;
  }
  Request request(call, wire::Message::FILL);
  auto body = request.body<wire::Fill>();
  body.setAddress(address);
  body.setValue(value);
  body.setElementSize(sizeof value);
  body.setWidth(width);
  body.setRows(rows);
  body.setPitch(pitch);
  request.uses(stream);
  return request.queue();
}

}  // namespace

CUresult front::cuMemcpy(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return copy(call, {dst, Side::kEither}, {src, Side::kEither}, size, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyAsync(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(call, {dst, Side::kEither}, {src, Side::kEither}, size, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyHtoD_v2(Call& call, CUdeviceptr dst, const void* src, size_t size) {
  return copy(call, device(dst), host(src), size, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyHtoDAsync_v2(Call& call, CUdeviceptr dst, const void* src, size_t size, CUstream stream) {
  return copy(call, device(dst), host(src), size, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyDtoH_v2(Call& call, void* dst, CUdeviceptr src, size_t size) {
  return copy(call, host(dst), device(src), size, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyDtoHAsync_v2(Call& call, void* dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(call, host(dst), device(src), size, stream, Return::kWhenQueued);
}

CUresult front::cuMemcpyDtoD_v2(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size) {
  return copy(call, device(dst), device(src), size, nullptr, Return::kWhenDone);
}

CUresult front::cuMemcpyDtoDAsync_v2(Call& call, CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
  return copy(call, device(dst), device(src), size, stream, Return::kWhenQueued);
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
