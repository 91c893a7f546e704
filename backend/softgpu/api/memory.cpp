#include <bit>

#include "backend/softgpu/align.h"
#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

template <typename Address>
CUresult allocate(Address* out, Allocation::Kind kind, size_t bytes) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_TRY(require(out != nullptr));
    FARGPU_LET(allocation, driver.memory().allocate(kind, context.identity(), bytes));
    return answer(out, std::bit_cast<Address>(allocation->address));
  });
}

// Like NVIDIA's driver, this waits for all work of the context that owns the memory.
CUresult release(std::uint64_t address, Allocation::Kind kind) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    if (address == 0) return Ok{};
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    FARGPU_TRY(require(allocation != nullptr && allocation->address == address && allocation->kind == kind));
    FARGPU_LET(slot, driver.slot(allocation->owner.context));
    if (const std::shared_ptr<Context> owner = slot->current()) {
      FARGPU_TRY(owner->synchronize());
    }
    driver.memory().free(*allocation);
    return Ok{};
  });
}

// Memory that the driver does not know gives zeros, and no error.
Outcome<> describePointer(const Allocation* found, CUdeviceptr address, CUpointer_attribute which, void* out) {
  const auto give = [&]<typename T>(T value, T ifUnknown = {}) {
    return answer(static_cast<T*>(out), found != nullptr ? value : ifUnknown);
  };
  const Allocation none{};
  const Allocation& allocation = found != nullptr ? *found : none;
  const bool onHost = allocation.kind == Allocation::kPinnedHost;
  switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(allocation.owner.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(unsigned{onHost ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return give(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return give(onHost ? address : 0, address);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return give(allocation.id);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(allocation.owner.device, int{CU_DEVICE_INVALID});
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return give(allocation.address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return give(allocation.bytes);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return give(1U);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return give(unsigned{CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE});
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return give(0U);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return give(std::uint64_t{0});
    default:
      return Failure{CUDA_ERROR_INVALID_VALUE};
  }
}

}  // namespace

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) { return allocate(address, Allocation::kDevice, bytes); }

CUresult cuMemAllocPitch(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned elementBytes) {
  if (pitch == nullptr || (elementBytes != 4 && elementBytes != 8 && elementBytes != 16))
    return CUDA_ERROR_INVALID_VALUE;
  *pitch = alignUp(width, hardware::kAllocationAlignment);
  size_t bytes = 0;
  return __builtin_mul_overflow(*pitch, height, &bytes) ? CUDA_ERROR_OUT_OF_MEMORY : cuMemAlloc(address, bytes);
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  constexpr unsigned kKnown = CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
  if ((flags & ~kKnown) != 0) return CUDA_ERROR_INVALID_VALUE;
  if (bytes == 0) return inContext([&](Driver&, Context&) { return answer(pointer, nullptr); });
  return allocate(pointer, Allocation::kPinnedHost, bytes);
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemFree(CUdeviceptr address) { return release(address, Allocation::kDevice); }

CUresult cuMemFreeHost(void* pointer) {
  return release(std::bit_cast<std::uint64_t>(pointer), Allocation::kPinnedHost);
}

CUresult cuMemGetInfo(size_t* available, size_t* total) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    answerIfAsked(available, driver.memory().available(context.identity().device));
    answerIfAsked(total, driver.settings().memoryBytes);
    return Ok{};
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  return inContext([&](Driver& driver, Context&) -> Outcome<> {
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    FARGPU_TRY(require(allocation != nullptr, CUDA_ERROR_NOT_FOUND));
    answerIfAsked(base, allocation->address);
    answerIfAsked(bytes, allocation->bytes);
    return Ok{};
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** values, CUdeviceptr address) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(count > 0 && which != nullptr && values != nullptr));
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    for (unsigned at = 0; at < count; ++at)
      FARGPU_TRY(describePointer(allocation.get(), address, which[at], values[at]));
    return Ok{};
  });
}
