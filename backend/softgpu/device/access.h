#pragma once

#include "backend/softgpu/device/driver.h"

namespace fargpu::soft {

// Changes nothing if any of the descriptions is bad.
inline Outcome<> grant(Driver& driver, Permissions& permissions, const CUmemAccessDesc* given, std::size_t count) {
  FARGPU_TRY(require(given != nullptr || count == 0));
  for (const auto& [location, flags] : std::span(given, count)) {
    FARGPU_TRY(driver.deviceAt(location));
    FARGPU_TRY(require(flags == CU_MEM_ACCESS_FLAGS_PROT_NONE || flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
                       flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  }
  for (const auto& [location, flags] : std::span(given, count)) permissions[location.id] = flags;
  return Ok{};
}

inline Outcome<CUmemAccess_flags> granted(Driver& driver, const Permissions& permissions,
                                          const CUmemLocation* location) {
  if (location == nullptr) return Failure{CUDA_ERROR_INVALID_VALUE};
  FARGPU_LET(device, driver.deviceAt(*location));
  return permissions[device].load();
}

// Checks the properties of physical memory or of a pool, and returns the device that they name.
inline Outcome<CUdevice> deviceForMemory(Driver& driver, CUmemAllocationType type, const CUmemLocation& location,
                                         CUmemAllocationHandleType handleTypes) {
  FARGPU_TRY(
      require(type != CU_MEM_ALLOCATION_TYPE_MANAGED && (handleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) == 0,
              CUDA_ERROR_NOT_SUPPORTED));
  FARGPU_TRY(require(type == CU_MEM_ALLOCATION_TYPE_PINNED));
  return driver.deviceAt(location);
}

}  // namespace fargpu::soft
