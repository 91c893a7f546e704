#include <bit>

#include "backend/softgpu/device/access.h"
#include "backend/softgpu/device/shareable.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;
using hardware::kMappingGranularity;

namespace {

// What a CUmemGenericAllocationHandle names. Its mappings keep it alive after the handle is released.
struct PhysicalMemory {
  CUmemAllocationProp properties;
  std::uint64_t bytes;
  SharedBytes data;
  ShareableFile shared;  // If it can be exported.
  Charge charge;
  Handles::Handle handle = nullptr;
  unsigned references = 1;  // Guarded by physicalMutex.
};

constinit std::mutex physicalMutex;

template <typename Body>
CUresult onPhysical(CUmemGenericAllocationHandle handle, const Body& body) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(physical, driver.handles().find<PhysicalMemory>(reinterpret_cast<Handles::Handle>(handle),
                                                               CUDA_ERROR_INVALID_VALUE));
    return body(driver, physical);
  });
}

Outcome<> publishPhysical(Driver& driver, CUmemGenericAllocationHandle* handle, PhysicalMemory made) {
  FARGPU_TRY(require(handle != nullptr));
  const auto physical = std::make_shared<PhysicalMemory>(std::move(made));
  physical->handle = driver.handles().add(physical);
  return answer(handle, reinterpret_cast<std::uintptr_t>(physical->handle));
}

Outcome<CUdevice> deviceForPhysical(Driver& driver, const CUmemAllocationProp* properties) {
  if (properties == nullptr) return Failure{CUDA_ERROR_INVALID_VALUE};
  return deviceForMemory(driver, properties->type, properties->location, properties->requestedHandleTypes);
}

Outcome<std::shared_ptr<Allocation>> mappingAt(Driver& driver, CUdeviceptr address) {
  std::shared_ptr<Allocation> mapping = driver.memory().find(address);
  FARGPU_TRY(require(mapping != nullptr && mapping->kind == Allocation::kMapped));
  return mapping;
}

// Fails unless whole mappings make up the range exactly.
Outcome<std::vector<std::shared_ptr<Allocation>>> mappingsOf(Driver& driver, CUdeviceptr address, size_t bytes) {
  FARGPU_TRY(require(bytes > 0));
  std::vector<std::shared_ptr<Allocation>> mappings;
  for (size_t done = 0; done < bytes; done += mappings.back()->bytes) {
    FARGPU_LET(mapping, mappingAt(driver, address + done));
    FARGPU_TRY(require(mapping->address == address + done && mapping->bytes <= bytes - done));
    mappings.push_back(mapping);
  }
  return mappings;
}

}  // namespace

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(address != nullptr && bytes > 0 && (bytes | hint) % kHostPageBytes == 0 &&
                       std::popcount(alignment) <= 1 && flags == 0));
    return answer(address, driver.memory().reserve(bytes, alignment, hint));
  });
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  return withDriver([&](Driver& driver) { return driver.memory().unreserve(address, bytes); });
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* properties,
                                       CUmemAllocationGranularity_flags option) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(deviceForPhysical(driver, properties));
    FARGPU_TRY(require(static_cast<unsigned>(option) <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    return answer(granularity, kMappingGranularity);
  });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(device, deviceForPhysical(driver, properties));
    FARGPU_TRY(require(bytes > 0 && bytes % kMappingGranularity == 0 && flags == 0));
    FARGPU_LET(charge, driver.memory().charge(device, bytes));
    const bool exportable = properties->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE;
    FARGPU_LET(shared, exportable ? ShareableFile::create(driver, bytes, device) : ShareableFile{});
    FARGPU_LET(data, exportable ? mapMemoryFile(shared.file.get(), 0, bytes) : driver.memory().arena().take(bytes));
    PhysicalMemory physical{*properties, bytes, data, std::move(shared), std::move(charge)};
    physical.properties.allocFlags.compressionType = CU_MEM_ALLOCATION_COMP_NONE;  // A request that may be declined.
    return publishPhysical(driver, handle, std::move(physical));
  });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const std::lock_guard lock(physicalMutex);
  return onPhysical(handle, [](Driver& driver, const auto& physical) {
    return --physical->references == 0 ? driver.handles().remove<PhysicalMemory>(physical->handle) : Ok{};
  });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(mapping, mappingAt(driver, reinterpret_cast<CUdeviceptr>(address)));
    const auto physical = std::static_pointer_cast<PhysicalMemory>(mapping->detail);
    FARGPU_TRY(answer(handle, reinterpret_cast<std::uintptr_t>(physical->handle)));
    const std::lock_guard lock(physicalMutex);
    if (physical->references++ == 0) driver.handles().restore(physical->handle, physical);
    return Ok{};
  });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties, CUmemGenericAllocationHandle handle) {
  return onPhysical(handle, [&](Driver&, const auto& physical) { return answer(properties, physical->properties); });
}

CUresult cuMemExportToShareableHandle(void* out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
  return onPhysical(handle, [&](Driver&, const auto& physical) { return physical->shared.exportTo(out, type, flags); });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* given,
                                        CUmemAllocationHandleType type) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(shared, ShareableFile::import(driver, given, type));
    FARGPU_LET(data, mapMemoryFile(shared.file.get(), 0, shared.bytes));
    const CUmemAllocationProp properties{
        CU_MEM_ALLOCATION_TYPE_PINNED, type, {CU_MEM_LOCATION_TYPE_DEVICE, shared.device}};
    return publishPhysical(driver, handle, {properties, shared.bytes, data, std::move(shared)});
  });
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  return onPhysical(handle, [&](Driver& driver, const std::shared_ptr<PhysicalMemory>& physical) -> Outcome<> {
    FARGPU_TRY(
        require(bytes > 0 && (address | bytes) % kMappingGranularity == 0 && bytes <= physical->bytes && flags == 0));
    FARGPU_TRY(require(offset == 0, CUDA_ERROR_NOT_SUPPORTED));
    const Owner owner{nullptr, physical->properties.location.id};
    const auto mapping = std::make_shared<Allocation>(Allocation::kMapped, owner, physical->data, bytes);
    mapping->address = address;
    mapping->flags = physical->properties.requestedHandleTypes;
    mapping->permissions = std::make_shared<Permissions>();
    mapping->detail = physical;
    return driver.memory().add(mapping);
  });
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(mappings, mappingsOf(driver, address, bytes));
    for (const auto& mapping : mappings) driver.memory().free(*mapping);
    return Ok{};
  });
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* descriptions, size_t count) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(count > 0));
    FARGPU_LET(mappings, mappingsOf(driver, address, bytes));
    for (const auto& mapping : mappings) FARGPU_TRY(grant(driver, *mapping->permissions, descriptions, count));
    return Ok{};
  });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr address) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(mapping, mappingAt(driver, address));
    return answer(flags, granted(driver, *mapping->permissions, location));
  });
}
