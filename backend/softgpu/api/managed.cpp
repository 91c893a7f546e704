#include <algorithm>
#include <bitset>

#include "backend/softgpu/align.h"
#include "backend/softgpu/api/enqueue.h"

using namespace fargpu;
using namespace fargpu::soft;

// Managed memory never moves here. Advice and prefetches are checked and remembered, and change nothing else.

namespace {

struct PageAdvice {
  bool readMostly = false;
  CUmemLocation preferred{};
  CUmemLocation lastPrefetch{};
  std::bitset<kMostDevices + 1> accessedBy;  // The CPU, then each device.
};

constinit std::mutex adviceMutex;  // Guards the `detail` of all managed memory.

template <typename Body>
Outcome<> withAdvice(Driver& driver, CUdeviceptr address, size_t bytes, const Body& body) {
  const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
  FARGPU_TRY(require(allocation != nullptr && allocation->managed()));
  const std::uint64_t offset = address - allocation->address;
  FARGPU_TRY(require(bytes > 0 && bytes <= allocation->bytes - offset));
  const auto pagesFor = [](std::uint64_t length) { return alignUp(length, kHostPageBytes) / kHostPageBytes; };
  const std::lock_guard lock(adviceMutex);
  if (allocation->detail == nullptr) allocation->detail = std::make_shared<PageAdvice[]>(pagesFor(allocation->bytes));
  auto* pages = static_cast<PageAdvice*>(allocation->detail.get());
  return body(std::span(pages + offset / kHostPageBytes, pages + pagesFor(offset + bytes)));
}

Outcome<CUmemLocation> checkedLocation(Driver& driver, const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_HOST) return CUmemLocation{location.type, CU_DEVICE_CPU};
  if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT) return CUmemLocation{CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA) {
    FARGPU_TRY(require(location.id == 0));
  } else {
    FARGPU_TRY(driver.deviceAt(location));
  }
  return location;
}

CUdevice deviceOfLocation(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_INVALID) return CU_DEVICE_INVALID;
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_CPU;
}

Outcome<> applyAdvice(Driver& driver, std::span<PageAdvice> pages, CUmem_advise advice, CUmemLocation location) {
  FARGPU_TRY(require(advice >= CU_MEM_ADVISE_SET_READ_MOSTLY && advice <= CU_MEM_ADVISE_UNSET_ACCESSED_BY));
  const bool aboutAccess = advice >= CU_MEM_ADVISE_SET_ACCESSED_BY;
  const bool hasLocation = aboutAccess || advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION;
  FARGPU_LET(place, hasLocation ? checkedLocation(driver, location) : CUmemLocation{});
  FARGPU_TRY(require(!aboutAccess || place.type != CU_MEM_LOCATION_TYPE_HOST_NUMA));
  for (PageAdvice& page : pages) {
    if (aboutAccess) {
      page.accessedBy[place.id + 1] = advice == CU_MEM_ADVISE_SET_ACCESSED_BY;
    } else if (advice >= CU_MEM_ADVISE_SET_PREFERRED_LOCATION) {
      page.preferred = place;
    } else {
      page.readMostly = advice == CU_MEM_ADVISE_SET_READ_MOSTLY;
    }
  }
  return Ok{};
}

// What all of the pages agree on.
PageAdvice commonAdvice(std::span<const PageAdvice> pages) {
  PageAdvice common = pages.front();
  const auto keepIfSame = [](CUmemLocation& kept, const CUmemLocation& other) {
    if (kept.type != other.type || kept.id != other.id) kept = {};
  };
  for (const PageAdvice& page : pages) {
    common.readMostly &= page.readMostly;
    common.accessedBy &= page.accessedBy;
    keepIfSame(common.preferred, page.preferred);
    keepIfSame(common.lastPrefetch, page.lastPrefetch);
  }
  return common;
}

Outcome<> describeAdvice(const PageAdvice& advice, CUmem_range_attribute which, void* out, size_t bytes) {
  FARGPU_TRY(require(out != nullptr && bytes > 0 && bytes % sizeof(int) == 0));
  if (which == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY) {
    const std::span devices(static_cast<int*>(out), bytes / sizeof(int));
    std::ranges::fill(devices, CU_DEVICE_INVALID);
    auto next = devices.begin();
    for (int device = CU_DEVICE_CPU; device < kMostDevices && next != devices.end(); ++device) {
      if (advice.accessedBy[device + 1]) *next++ = device;
    }
    return Ok{};
  }
  FARGPU_TRY(require(bytes == sizeof(int)));
  switch (which) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
      return answerAs<int>(out, advice.readMostly);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
      return answerAs<int>(out, deviceOfLocation(advice.preferred));
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE:
      return answerAs<int>(out, advice.preferred.type);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
      return answerAs<int>(out, advice.preferred.id);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
      return answerAs<int>(out, deviceOfLocation(advice.lastPrefetch));
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE:
      return answerAs<int>(out, advice.lastPrefetch.type);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
      return answerAs<int>(out, advice.lastPrefetch.id);
    default:
      return Failure{CUDA_ERROR_INVALID_VALUE};
  }
}

}  // namespace

CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUmemLocation location) {
  return withDriver([&](Driver& driver) {
    return withAdvice(driver, address, bytes,
                      [&](std::span<PageAdvice> pages) { return applyAdvice(driver, pages, advice, location); });
  });
}

CUresult cuMemPrefetchAsync(CUdeviceptr address, size_t bytes, CUmemLocation location, unsigned flags,
                            CUstream handle) {
  return onLiveStream(handle, [&](Driver& driver, const Stream&) -> Outcome<> {
    FARGPU_TRY(require(flags == 0));
    FARGPU_LET(place, checkedLocation(driver, location));
    return withAdvice(driver, address, bytes, [&](std::span<PageAdvice> pages) -> Outcome<> {
      for (PageAdvice& page : pages) page.lastPrefetch = place;
      return Ok{};
    });
  });
}

CUresult cuMemRangeGetAttributes(void** values, size_t* sizes, CUmem_range_attribute* which, size_t count,
                                 CUdeviceptr address, size_t bytes) {
  return withDriver([&](Driver& driver) {
    return withAdvice(driver, address, bytes, [&](std::span<PageAdvice> pages) -> Outcome<> {
      FARGPU_TRY(require(values != nullptr && sizes != nullptr && which != nullptr && count > 0));
      const PageAdvice common = commonAdvice(pages);
      for (size_t at = 0; at < count; ++at) FARGPU_TRY(describeAdvice(common, which[at], values[at], sizes[at]));
      return Ok{};
    });
  });
}

CUresult cuMemRangeGetAttribute(void* value, size_t size, CUmem_range_attribute which, CUdeviceptr address,
                                size_t bytes) {
  return cuMemRangeGetAttributes(&value, &size, &which, 1, address, bytes);
}

// The CPU and kernels may use managed memory at the same time, so there is nothing to attach.
CUresult cuStreamAttachMemAsync(CUstream handle, CUdeviceptr address, size_t bytes, unsigned flags) {
  return onLiveStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    FARGPU_TRY(require(allocation != nullptr && allocation->managed()));
    FARGPU_TRY(require(allocation->kind == Allocation::kManagedVariables ||
                       (allocation->address == address && (bytes == 0 || bytes == allocation->bytes))));
    return require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
                   (flags == CU_MEM_ATTACH_SINGLE && !stream.isLegacy()));
  });
}
