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

template <typename To, typename From>
CUresult copy(To to, From from, size_t bytes, CUstream handle, Return when) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    if (bytes == 0) return Ok{};
    FARGPU_LET(target, resolve(driver, to, bytes));
    FARGPU_LET(source, resolve(driver, from, bytes));
    const bool waits =
        when == Return::kWhenDone || isPageable(target) || (isPageable(source) && bytes > kLargestStaged);
    if (!waits && isPageable(source)) {
      const auto staged = std::make_shared<std::vector<std::byte>>(source.get(), source.get() + bytes);
      source = Bytes(staged, staged->data());
    }
    Work work = [target, source, bytes] {
      std::memmove(target.get(), source.get(), bytes);
      return Ok{};
    };
    if (waits) return stream.submitAndWait(std::move(work));
    stream.submit(std::move(work));
    return Ok{};
  });
}

// The forms without a stream also return at once, unless the memory is the host's.
template <typename T>
CUresult fill(CUdeviceptr address, size_t pitch, T value, size_t width, size_t height, CUstream handle,
              Return ifOnHost) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    if (width == 0 || height == 0) return Ok{};
    size_t rowBytes = 0;
    size_t span = 0;
    FARGPU_TRY(require(!__builtin_mul_overflow(width, sizeof(T), &rowBytes) &&
                       !__builtin_mul_overflow(pitch, height - 1, &span) &&
                       !__builtin_add_overflow(span, rowBytes, &span)));
    FARGPU_TRY(require(address % sizeof(T) == 0 && (height == 1 || (pitch >= rowBytes && pitch % sizeof(T) == 0))));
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
  return copy(to, from, bytes, nullptr, Return::kWhenDone);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return copy(to, from, bytes, nullptr, Return::kWhenDone);
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copy(to, from, bytes, stream, Return::kWhenQueued);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, from, bytes, stream, Return::kWhenQueued);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(to, from, bytes, stream, Return::kWhenQueued);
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
