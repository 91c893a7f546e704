// Hints about managed memory. Each end keeps a whole copy of a block, so there is nothing to move: hints are checked,
// and remembered for the program to read back.

#include "api/entries.h"
#include "driver-shim/cuda/batch.h"

namespace fargpu::shim {
namespace {

// Calls `visit(advice)` for each stretch of the pages that the bytes touch.
template <typename Visit>
CUresult eachAdvice(Call& call, CUdeviceptr address, std::size_t size, Visit visit) {
  auto* range = call.client().memory.find(address, size);
  if (range == nullptr || size == 0 || range->value.kind != Block::Kind::kManaged) return CUDA_ERROR_INVALID_VALUE;
  const std::uint64_t page = ::getpagesize(), end = roundUp(address + size, page);
  Ref<RangeMap<Advice>>& advice = range->value.advice;
  if (!advice) {
    advice = std::make_shared<RangeMap<Advice>>();
    advice->insert(0, UINT64_MAX, {});
  }
  for (std::uint64_t at = address / page * page; at < end;) {
    auto stretch = *advice->find(at);
    const std::uint64_t length = std::min(end, stretch.base + stretch.size) - at;
    visit(stretch.value);
    advice->insert(at, length, stretch.value);
    at += length;
  }
  return CUDA_SUCCESS;
}

CUmemLocation locationOf(CUdevice device) {
  return device == CU_DEVICE_CPU ? CUmemLocation{CU_MEM_LOCATION_TYPE_HOST}
                                 : CUmemLocation{CU_MEM_LOCATION_TYPE_DEVICE, device};
}

CUdevice deviceAt(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_INVALID) return CU_DEVICE_INVALID;
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_CPU;
}

CUresult checkLocation(Call& call, CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) FARGPU_TRY(call.client().device(location.id));
  if (location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT) location = {CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
  if (location.type == CU_MEM_LOCATION_TYPE_HOST) location.id = 0;
  const bool known = location.type >= CU_MEM_LOCATION_TYPE_DEVICE && location.type <= CU_MEM_LOCATION_TYPE_HOST_NUMA;
  return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// What holds for all of the range.
CuResult<Advice> commonAdvice(Call& call, CUdeviceptr address, std::size_t size) {
  std::optional<Advice> common;
  const auto narrow = [](CUmemLocation& kept, const CUmemLocation& other) {
    if (kept.type != other.type || kept.id != other.id) kept = {};
  };
  FARGPU_CHECK(eachAdvice(call, address, size, [&](const Advice& each) {
    if (!common) common = each;
    common->readMostly &= each.readMostly;
    common->accessedBy &= each.accessedBy;
    common->accessedByHost &= each.accessedByHost;
    narrow(common->preferred, each.preferred);
    narrow(common->prefetched, each.prefetched);
  }));
  return common.value_or(Advice{});
}

}  // namespace

CUresult front::cuMemAdvise_v2(Call& call, CUdeviceptr devPtr, size_t count, CUmem_advise advice,
                               CUmemLocation location) {
  if (advice < CU_MEM_ADVISE_SET_READ_MOSTLY || advice > CU_MEM_ADVISE_UNSET_ACCESSED_BY)
    return CUDA_ERROR_INVALID_VALUE;
  const bool aboutAccess = advice >= CU_MEM_ADVISE_SET_ACCESSED_BY, sets = advice % 2 == 1;
  if (aboutAccess || advice == CU_MEM_ADVISE_SET_PREFERRED_LOCATION) FARGPU_CHECK(checkLocation(call, location));
  return eachAdvice(call, devPtr, count, [&](Advice& each) {
    if (advice <= CU_MEM_ADVISE_UNSET_READ_MOSTLY) {
      each.readMostly = sets;
    } else if (!aboutAccess) {
      each.preferred = sets ? location : CUmemLocation{};
    } else if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) {
      each.accessedByHost = sets;
    } else {
      const std::uint64_t bit = std::uint64_t{1} << location.id % 64;
      each.accessedBy = sets ? each.accessedBy | bit : each.accessedBy & ~bit;
    }
  });
}

CUresult front::cuMemAdvise(Call& call, CUdeviceptr devPtr, size_t count, CUmem_advise advice, CUdevice device) {
  return cuMemAdvise_v2(call, devPtr, count, advice, locationOf(device));
}

CUresult front::cuMemPrefetchAsync_v2(Call& call, CUdeviceptr devPtr, size_t count, CUmemLocation location,
                                      unsigned flags, CUstream hStream) {
  FARGPU_TRY(call.stream(hStream));
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(checkLocation(call, location));
  return eachAdvice(call, devPtr, count, [&](Advice& each) { each.prefetched = location; });
}

CUresult front::cuMemPrefetchAsync(Call& call, CUdeviceptr devPtr, size_t count, CUdevice dstDevice, CUstream hStream) {
  return cuMemPrefetchAsync_v2(call, devPtr, count, locationOf(dstDevice), 0, hStream);
}

CUresult front::cuMemPrefetchBatchAsync(Call& call, CUdeviceptr* dptrs, size_t* sizes, size_t count,
                                        CUmemLocation* locations, size_t* starts, size_t runs, unsigned long long flags,
                                        CUstream hStream) {
  FARGPU_CHECK(cuMemDiscardBatchAsync(call, dptrs, sizes, count, flags, hStream));
  if (locations == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return forEachInRuns(count, starts, runs, [&](std::size_t item, std::size_t run) {
    return cuMemPrefetchAsync_v2(call, dptrs[item], sizes[item], locations[run], 0, hStream);
  });
}

// Discarded memory may hold anything afterwards, so it may as well keep its bytes.
CUresult front::cuMemDiscardBatchAsync(Call& call, CUdeviceptr* dptrs, size_t* sizes, size_t count,
                                       unsigned long long flags, CUstream hStream) {
  FARGPU_CHECK(checkBatchStream(call, hStream));
  if (dptrs == nullptr || sizes == nullptr || count == 0 || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  for (std::size_t item = 0; item < count; ++item) FARGPU_TRY(commonAdvice(call, dptrs[item], sizes[item]));
  return CUDA_SUCCESS;
}

CUresult front::cuMemRangeGetAttribute(Call& call, void* data, size_t dataSize, CUmem_range_attribute attribute,
                                       CUdeviceptr devPtr, size_t count) {
  FARGPU_LET(advice, commonAdvice(call, devPtr, count));
  const bool list = attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY;
  if (data == nullptr || dataSize == 0 || (list ? dataSize % sizeof(int) != 0 : dataSize != sizeof(int)))
    return CUDA_ERROR_INVALID_VALUE;
  auto* const out = static_cast<int*>(data);
  const auto idAt = [](const CUmemLocation& at) {
    return at.type == CU_MEM_LOCATION_TYPE_HOST_NUMA ? at.id : deviceAt(at);
  };
  switch (attribute) {
    case CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY:
      return store(out, advice.readMostly ? 1 : 0);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION:
      return store(out, deviceAt(advice.preferred));
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE:
      return store(out, advice.preferred.type);
    case CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID:
      return store(out, idAt(advice.preferred));
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION:
      return store(out, deviceAt(advice.prefetched));
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE:
      return store(out, advice.prefetched.type);
    case CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID:
      return store(out, idAt(advice.prefetched));
    case CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY:
      for (int& entry : std::span(out, dataSize / sizeof(int))) {
        entry = advice.accessedBy != 0                        ? std::countr_zero(advice.accessedBy)
                : std::exchange(advice.accessedByHost, false) ? CU_DEVICE_CPU
                                                              : CU_DEVICE_INVALID;
        advice.accessedBy &= advice.accessedBy - 1;
      }
      return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult front::cuMemRangeGetAttributes(Call& call, void** data, size_t* dataSizes, CUmem_range_attribute* attributes,
                                        size_t numAttributes, CUdeviceptr devPtr, size_t count) {
  if (data == nullptr || dataSizes == nullptr || attributes == nullptr) return CUDA_ERROR_INVALID_VALUE;
  for (std::size_t i = 0; i < numAttributes; ++i)
    FARGPU_CHECK(cuMemRangeGetAttribute(call, data[i], dataSizes[i], attributes[i], devPtr, count));
  return CUDA_SUCCESS;
}

// The CPU may touch any managed block while kernels use others, which is all that attaching allows.
CUresult front::cuStreamAttachMemAsync(Call& call, CUstream hStream, CUdeviceptr dptr, size_t length, unsigned flags) {
  FARGPU_LET(stream, call.stream(hStream));
  const auto* range = call.client().memory.find(dptr);
  const bool whole = range != nullptr && range->value.kind == Block::Kind::kManaged && range->base == dptr &&
                     (length == 0 || length == range->size);
  const bool known = flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST ||
                     (flags == CU_MEM_ATTACH_SINGLE && stream->id != 0);
  return whole && known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace fargpu::shim
