#include "backend/softgpu/api/enqueue.h"
#include "backend/softgpu/device/access.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

template <typename Body>
CUresult onPool(CUmemoryPool handle, const Body& body) {
  return onObject<Pool, CUDA_ERROR_INVALID_VALUE>(handle, body);
}

template <typename Body>
CUresult onPoolsAt(const CUmemLocation* location, CUmemAllocationType type, const Body& body) {
  if (location == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(device, deviceForMemory(driver, type, *location, CU_MEM_HANDLE_TYPE_NONE));
    return body(driver, device);
  });
}

// A graph's figures are those of its pool, under other names.
template <typename Body>
CUresult onGraphFigure(CUdevice device, CUgraphMem_attribute which, const Body& body) {
  constexpr CUmemPool_attribute kNames[] = {CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CU_MEMPOOL_ATTR_USED_MEM_HIGH,
                                            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH};
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(driver.physicalIndexOf(device));
    FARGPU_TRY(require(which < std::size(kNames)));
    return body(*driver.pools().of(device).graphs, kNames[which]);
  });
}

bool isIntAttribute(CUmemPool_attribute which) { return which < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD; }

Outcome<> getPoolAttribute(Pool& pool, CUmemPool_attribute which, void* out) {
  return isIntAttribute(which) ? answerAs<int>(out, pool.attribute(which))
                               : answerAs<cuuint64_t>(out, pool.attribute(which));
}

Outcome<> setPoolAttribute(Pool& pool, CUmemPool_attribute which, const void* value) {
  if (value == nullptr) return Failure{CUDA_ERROR_INVALID_VALUE};
  return pool.setAttribute(which, isIntAttribute(which) ? std::uint64_t{*static_cast<const int*>(value) != 0}
                                                        : *static_cast<const cuuint64_t*>(value));
}

// A captured allocation belongs to the graph, and takes only its device and access from the pool.
Outcome<> captureAllocation(Driver& driver, const Stream& stream, const Pool& pool, size_t bytes,
                            CUdeviceptr* address) {
  std::vector<CUmemAccessDesc> access;
  for (int device = 0; device < kMostDevices; ++device) {
    const CUmemAccess_flags flags = (*pool.permissions)[device];
    if (flags != CU_MEM_ACCESS_FLAGS_PROT_NONE) access.push_back({{CU_MEM_LOCATION_TYPE_DEVICE, device}, flags});
  }
  const CUmemPoolProps properties{.allocType = pool.properties.allocType, .location = pool.properties.location};
  FARGPU_LET(command, allocationCommand(driver, {properties, access.data(), access.size(), bytes}));
  FARGPU_TRY(enqueue(driver, stream, command));
  return answer(address, command->params().alloc.dptr);
}

Outcome<> allocateInOrder(Driver& driver, const Stream& stream, Pool& pool, size_t bytes, CUdeviceptr* address) {
  FARGPU_TRY(answer(address, 0));
  if (bytes == 0) return Ok{};
  FARGPU_LET(capturing, driver.captures().isCapturing(stream));
  if (capturing) return captureAllocation(driver, stream, pool, bytes, address);
  FARGPU_TRY(driver.captures().refuseIfUnsafe());
  return answer(address, driver.pools().reclaimingIfNeeded([&] { return pool.allocate(bytes, stream); }));
}

}  // namespace

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream handle) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) {
    return allocateInOrder(driver, stream, *driver.pools().current(stream.context->identity().device), bytes, address);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool poolHandle, CUstream handle) {
  return onPool(poolHandle, [&](Driver& driver, Pool& pool) -> Outcome<> {
    FARGPU_LET(stream, driver.stream(handle));
    return allocateInOrder(driver, stream, pool, bytes, address);
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    if (address == 0) return Ok{};
    FARGPU_LET(capturing, driver.captures().isCapturing(stream));
    if (capturing) {
      FARGPU_LET(command, freeCommand(driver, address));
      return enqueue(driver, stream, command);
    }
    FARGPU_TRY(driver.captures().refuseIfUnsafe());
    if (const Pool::Block block = PoolBlock::at(driver.memory(), address)) return block->pool->free(block, stream);
    const std::shared_ptr<Allocation> plain = driver.memory().find(address);
    FARGPU_TRY(require(plain != nullptr && plain->address == address &&
                       (plain->kind == Allocation::kDevice || plain->kind == Allocation::kImportedFromPool)));
    stream.submitRegardless([&memory = driver.memory(), plain] { memory.free(*plain); });
    return Ok{};
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* handle, const CUmemPoolProps* properties) {
  if (handle == nullptr || properties == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(device, deviceForMemory(driver, properties->allocType, properties->location, properties->handleTypes));
    const auto pool = std::make_shared<Pool>(driver.memory(), *properties);
    if (properties->handleTypes != CU_MEM_HANDLE_TYPE_NONE) {
      FARGPU_LET(shared, ShareableFile::create(driver, 0, device));
      pool->shared = std::move(shared);
    }
    return answer(handle, driver.pools().publish(pool));
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return onPool(handle, [&](Driver& driver, Pool& pool) -> Outcome<> {
    FARGPU_TRY(require(&pool != driver.pools().of(pool.properties.location.id).standard.get()));
    return driver.handles().remove<Pool>(handle);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t bytes) {
  return onPool(handle, [&](Driver&, Pool& pool) -> Outcome<> {
    pool.trimTo(bytes);
    return Ok{};
  });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void* value) {
  return onPool(handle, [&](Driver&, Pool& pool) { return getPoolAttribute(pool, which, value); });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void* value) {
  return onPool(handle, [&](Driver&, Pool& pool) { return setPoolAttribute(pool, which, value); });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool handle, CUmemLocation* location) {
  return onPool(
      handle, [&](Driver& driver, Pool& pool) { return answer(flags, granted(driver, *pool.permissions, location)); });
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc* descriptions, size_t count) {
  return onPool(handle, [&](Driver& driver, Pool& pool) -> Outcome<> {
    for (const auto& [location, flags] : std::span(descriptions, descriptions == nullptr ? 0 : count)) {
      FARGPU_TRY(require(location.id != pool.properties.location.id || flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    }
    return grant(driver, *pool.permissions, descriptions, count);
  });
}

CUresult cuMemPoolExportToShareableHandle(void* out, CUmemoryPool handle, CUmemAllocationHandleType type,
                                          unsigned long long flags) {
  return onPool(handle, [&](Driver&, Pool& pool) { return pool.shared.exportTo(out, type, flags); });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* handle, void* given, CUmemAllocationHandleType type,
                                            unsigned long long flags) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(shared, ShareableFile::import(driver, given, type));
    FARGPU_TRY(require(handle != nullptr && shared.bytes == 0 && flags == 0));
    const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, type, {CU_MEM_LOCATION_TYPE_DEVICE, shared.device}};
    const auto pool = std::make_shared<Pool>(driver.memory(), properties);
    pool->imported = true;
    return answer(handle, driver.pools().publish(pool));
  });
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool* handle, CUmemLocation* location, CUmemAllocationType type) {
  return onPoolsAt(location, type, [&](Driver& driver, CUdevice device) {
    return answer(handle, driver.pools().of(device).standard->handle);
  });
}

CUresult cuMemGetMemPool(CUmemoryPool* handle, CUmemLocation* location, CUmemAllocationType type) {
  return onPoolsAt(location, type, [&](Driver& driver, CUdevice device) {
    return answer(handle, driver.pools().current(device)->handle);
  });
}

CUresult cuMemSetMemPool(CUmemLocation* location, CUmemAllocationType type, CUmemoryPool handle) {
  return onPoolsAt(location, type, [&](Driver& driver, CUdevice device) -> Outcome<> {
    FARGPU_LET(pool, driver.handles().find<Pool>(handle, CUDA_ERROR_INVALID_VALUE));
    FARGPU_TRY(require(pool->properties.location.id == device && !pool->imported));
    driver.pools().of(device).current = handle;
    return Ok{};
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemGetDefaultMemPool(handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemGetMemPool(handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
  CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  return cuMemSetMemPool(&location, CU_MEM_ALLOCATION_TYPE_PINNED, handle);
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute which, void* value) {
  return onGraphFigure(device, which,
                       [&](Pool& pool, CUmemPool_attribute name) { return getPoolAttribute(pool, name, value); });
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute which, void* value) {
  return onGraphFigure(device, which,
                       [&](Pool& pool, CUmemPool_attribute name) { return setPoolAttribute(pool, name, value); });
}

CUresult cuDeviceGraphMemTrim(CUdevice device) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(driver.physicalIndexOf(device));
    driver.pools().of(device).graphs->trimTo(0);
    return Ok{};
  });
}
