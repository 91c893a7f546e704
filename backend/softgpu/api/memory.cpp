#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "backend/softgpu/align.h"
#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/graph/capture.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

template <typename Address>
CUresult allocate(Address* out, Allocation::Kind kind, size_t bytes, unsigned flags = 0) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_TRY(require(out != nullptr));
    FARGPU_TRY(driver.captures().refuseIfUnsafe());
    FARGPU_LET(allocation, driver.pools().reclaimingIfNeeded(
                               [&] { return driver.memory().allocate(kind, context.identity(), bytes, flags); }));
    return answer(out, std::bit_cast<Address>(allocation->address));
  });
}

// Like NVIDIA's driver, this waits for all work of the context that owns the memory. Pools belong to no context.
CUresult release(std::uint64_t address, std::initializer_list<Allocation::Kind> kinds,
                 CUresult ifUnknown = CUDA_ERROR_INVALID_VALUE) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    if (address == 0) return Ok{};
    FARGPU_TRY(driver.captures().refuseIfUnsafe());
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    FARGPU_TRY(require(allocation != nullptr, ifUnknown));
    FARGPU_TRY(require(allocation->address == address && std::ranges::count(kinds, allocation->kind) != 0));
    if (const Pool::Block block = PoolBlock::at(driver.memory(), address)) {
      FARGPU_TRY(block->pool->release(block));
      allocation->present = false;
      return Ok{};
    }
    if (allocation->owner.context != nullptr) {
      FARGPU_LET(owner, driver.context(allocation->owner.context));
      FARGPU_TRY(owner->synchronize());
    }
    driver.memory().free(*allocation);
    return Ok{};
  });
}

Outcome<std::shared_ptr<Allocation>> hostAllocationAt(Driver& driver, const void* pointer) {
  std::shared_ptr<Allocation> allocation = driver.memory().find(std::bit_cast<std::uint64_t>(pointer));
  FARGPU_TRY(require(allocation != nullptr && allocation->onHost()));
  return allocation;
}

// As pinning does, this makes the pages real, and fails where the process could not write. Linux before 5.14 can
// only say whether they are mapped.
bool populate(std::uint64_t address, std::uint64_t bytes) {
  const std::uint64_t lead = address % getpagesize();
  void* start = reinterpret_cast<void*>(address - lead);
  const bool canPopulate = madvise(start, 0, MADV_POPULATE_WRITE) == 0;
  return (canPopulate ? madvise(start, lead + bytes, MADV_POPULATE_WRITE) : msync(start, lead + bytes, MS_ASYNC)) == 0;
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
  return allocate(pointer, Allocation::kPinnedHost, bytes, flags);
}

CUresult cuMemAllocHost(void** pointer, size_t bytes) { return cuMemHostAlloc(pointer, bytes, 0); }

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  if (flags != CU_MEM_ATTACH_GLOBAL && flags != CU_MEM_ATTACH_HOST) return CUDA_ERROR_INVALID_VALUE;
  return allocate(address, Allocation::kManaged, bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  return release(address,
                 {Allocation::kDevice, Allocation::kManaged, Allocation::kPooled, Allocation::kImportedFromPool});
}

CUresult cuMemFreeHost(void* pointer) {
  return release(std::bit_cast<std::uint64_t>(pointer), {Allocation::kPinnedHost});
}

CUresult cuMemHostRegister(void* pointer, size_t bytes, unsigned flags) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    constexpr unsigned kSupported = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    constexpr unsigned kKnown = kSupported | CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_READ_ONLY;
    const auto address = std::bit_cast<std::uint64_t>(pointer);
    FARGPU_TRY(require(address != 0 && address + bytes > address && (flags & ~kKnown) == 0));
    FARGPU_TRY(require((flags & ~kSupported) == 0, CUDA_ERROR_NOT_SUPPORTED));
    FARGPU_TRY(driver.captures().refuseIfUnsafe());
    FARGPU_TRY(require(!driver.memory().isDeviceAddress(address) && populate(address, bytes)));
    const auto allocation =
        std::make_shared<Allocation>(Allocation::kRegisteredHost, context.identity(), borrowBytes(address), bytes);
    allocation->flags = flags;
    return driver.memory().add(allocation);
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  if (pointer == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return release(std::bit_cast<std::uint64_t>(pointer), {Allocation::kRegisteredHost},
                 CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
}

// With unified addressing, all pinned memory is mapped, whatever flags it was given.
CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  return inContext([&](Driver& driver, Context&) -> Outcome<> {
    FARGPU_TRY(require(flags == 0));
    FARGPU_TRY(hostAllocationAt(driver, pointer));
    return answer(address, std::bit_cast<CUdeviceptr>(pointer));
  });
}

CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
  return inContext([&](Driver& driver, Context&) -> Outcome<> {
    FARGPU_LET(allocation, hostAllocationAt(driver, pointer));
    FARGPU_TRY(require(allocation->pinned()));
    return answer(flags, allocation->flags | CU_MEMHOSTALLOC_DEVICEMAP);
  });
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
