#include <algorithm>
#include <cstring>

#include "backend/softgpu/api/boundary.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

using Bytes = std::shared_ptr<std::byte>;

// A pageable source up to this size is set aside, so that the call need not wait. A larger one waits for the stream.
constexpr size_t kLargestStaged = 1 << 20;

enum class Return : std::uint8_t { kWhenQueued, kWhenDone };

// Pinned memory comes back shared with its allocation. Pageable memory is only borrowed, and has no owner.
Outcome<Bytes> resolve(Driver& driver, const void* pointer, size_t bytes) {
  FARGPU_TRY(require(pointer != nullptr));
  const auto address = reinterpret_cast<std::uint64_t>(pointer);
  if (driver.memory().find(address) != nullptr) return driver.memory().bytesAt(address, bytes);
  return Bytes(Bytes(), static_cast<std::byte*>(const_cast<void*>(pointer)));
}

bool isPageable(const Bytes& bytes) { return bytes.use_count() == 0; }

Outcome<Bytes> resolve(Driver& driver, CUdeviceptr address, size_t bytes) {
  return driver.memory().bytesAt(address, bytes);
}

struct Shape {
  size_t width;
  size_t height = 1;
  size_t toPitch = 0;
  size_t fromPitch = 0;

  // From the first row's start to the last row's end.
  Outcome<size_t> span(size_t pitch) const {
    size_t bytes = 0;
    FARGPU_TRY(require((height == 1 || pitch >= width) && !__builtin_mul_overflow(pitch, height - 1, &bytes) &&
                       !__builtin_add_overflow(bytes, width, &bytes)));
    return bytes;
  }
};

template <typename To, typename From>
CUresult copy(To to, From from, Shape shape, CUstream handle, Return when) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    if (shape.width == 0 || shape.height == 0) return Ok{};
    FARGPU_LET(targetBytes, shape.span(shape.toPitch));
    FARGPU_LET(sourceBytes, shape.span(shape.fromPitch));
    FARGPU_LET(target, resolve(driver, to, targetBytes));
    FARGPU_LET(source, resolve(driver, from, sourceBytes));
    const bool waits =
        when == Return::kWhenDone || isPageable(target) || (isPageable(source) && sourceBytes > kLargestStaged);
    if (!waits && isPageable(source)) {
      const auto staged = std::make_shared<std::vector<std::byte>>(source.get(), source.get() + sourceBytes);
      source = Bytes(staged, staged->data());
    }
    Work work = [target, source, shape] {
      for (size_t row = 0; row < shape.height; ++row)
        std::memmove(target.get() + row * shape.toPitch, source.get() + row * shape.fromPitch, shape.width);
      return Ok{};
    };
    if (waits) return stream.submitAndWait(std::move(work));
    stream.submit(std::move(work));
    return Ok{};
  });
}

template <typename To>
CUresult copyRectangleTo(To to, const CUDA_MEMCPY2D& given, CUstream handle) {
  const Shape shape{given.WidthInBytes, given.Height, given.dstPitch, given.srcPitch};
  const size_t offset = given.srcY * given.srcPitch + given.srcXInBytes;
  if (given.srcMemoryType == CU_MEMORYTYPE_DEVICE)
    return copy(to, given.srcDevice + offset, shape, handle, Return::kWhenQueued);
  if (given.srcMemoryType != CU_MEMORYTYPE_HOST) return CUDA_ERROR_NOT_SUPPORTED;
  return copy(to, static_cast<const std::byte*>(given.srcHost) + offset, shape, handle, Return::kWhenQueued);
}

// The forms without a stream also return at once, unless the memory is the host's.
template <typename T>
CUresult fill(CUdeviceptr address, size_t pitch, T value, size_t width, size_t height, CUstream handle,
              Return ifOnHost) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    if (width == 0 || height == 0) return Ok{};
    size_t rowBytes = 0;
    FARGPU_TRY(require(!__builtin_mul_overflow(width, sizeof(T), &rowBytes)));
    FARGPU_TRY(require(address % sizeof(T) == 0 && (height == 1 || pitch % sizeof(T) == 0)));
    FARGPU_LET(span, (Shape{rowBytes, height}.span(pitch)));
    FARGPU_LET(target, driver.memory().bytesAt(address, span));
    Work work = [target, pitch, value, width, height] {
      for (size_t row = 0; row < height; ++row)
        std::fill_n(reinterpret_cast<T*>(target.get() + row * pitch), width, value);
      return Ok{};
    };
    const bool onHost = reinterpret_cast<CUdeviceptr>(target.get()) == address;
    if (onHost && ifOnHost == Return::kWhenDone) return stream.submitAndWait(std::move(work));
    stream.submit(std::move(work));
    return Ok{};
  });
}

}  // namespace

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return copy(to, from, {bytes}, nullptr, Return::kWhenDone);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return copy(to, from, {bytes}, nullptr, Return::kWhenDone);
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(to, from, {bytes}, stream, Return::kWhenQueued);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, from, {bytes}, stream, Return::kWhenQueued);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, from, {bytes}, stream, Return::kWhenQueued);
}
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* given, CUstream stream) {
  if (given == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const size_t offset = given->dstY * given->dstPitch + given->dstXInBytes;
  if (given->dstMemoryType == CU_MEMORYTYPE_DEVICE) return copyRectangleTo(given->dstDevice + offset, *given, stream);
  if (given->dstMemoryType != CU_MEMORYTYPE_HOST) return CUDA_ERROR_NOT_SUPPORTED;
  return copyRectangleTo(static_cast<std::byte*>(given->dstHost) + offset, *given, stream);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `Element` is a type.
#define FARGPU_MEMSETS(linear, linearAsync, pitched, pitchedAsync, Element)                                          \
  CUresult linear(CUdeviceptr to, Element value, size_t count) { return pitched(to, 0, value, count, 1); }           \
  CUresult linearAsync(CUdeviceptr to, Element value, size_t count, CUstream stream) {                               \
    return pitchedAsync(to, 0, value, count, 1, stream);                                                             \
  }                                                                                                                  \
  CUresult pitched(CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height) {                       \
    return fill(to, pitch, value, width, height, nullptr, Return::kWhenDone);                                        \
  }                                                                                                                  \
  CUresult pitchedAsync(CUdeviceptr to, size_t pitch, Element value, size_t width, size_t height, CUstream stream) { \
    return fill(to, pitch, value, width, height, stream, Return::kWhenQueued);                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)

FARGPU_MEMSETS(cuMemsetD8, cuMemsetD8Async, cuMemsetD2D8, cuMemsetD2D8Async, unsigned char)
FARGPU_MEMSETS(cuMemsetD16, cuMemsetD16Async, cuMemsetD2D16, cuMemsetD2D16Async, unsigned short)
FARGPU_MEMSETS(cuMemsetD32, cuMemsetD32Async, cuMemsetD2D32, cuMemsetD2D32Async, unsigned)
