#include "backend/softgpu/api/boundary.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

CUmemAccess_flags accessFromHere(Driver& driver, const Allocation& allocation) {
  const auto context = driver.currentContext();
  return context ? (*context)->accessTo(allocation) : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}

// Memory that the driver does not know gives zeros, and no error. NVIDIA's driver writes a whole int for a boolean.
Outcome<> describePointer(Driver& driver, const Allocation* found, CUdeviceptr address, CUpointer_attribute which,
                          void* out) {
  const auto give = [&]<typename T>(T value, T ifUnknown = {}) {
    return answerAs<T>(out, found != nullptr ? value : ifUnknown);
  };
  const Allocation none(Allocation::kDevice, {}, nullptr, 0);
  const Allocation& allocation = found != nullptr ? *found : none;
  switch (which) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return give(allocation.owner.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return give(unsigned{allocation.pinned() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return give(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return give(allocation.onHost() ? address : 0, address);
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
      return give(unsigned{allocation.present});
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return give(unsigned{accessFromHere(driver, allocation)});
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return give(unsigned{allocation.syncMemops});
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return give(unsigned{allocation.managed()});
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return give(unsigned{allocation.kind == Allocation::kDevice});
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
      return give(0U);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return give(std::uint64_t{allocation.onHost() ? 0 : allocation.flags});
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return give(allocation.pool);
    default:
      return Failure{CUDA_ERROR_INVALID_VALUE};
  }
}

}  // namespace

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** values, CUdeviceptr address) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(count > 0 && which != nullptr && values != nullptr));
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    for (unsigned at = 0; at < count; ++at) {
      FARGPU_TRY(describePointer(driver, allocation.get(), address, which[at], values[at]));
    }
    return Ok{};
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute which, CUdeviceptr address) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    FARGPU_TRY(require(allocation != nullptr && (which != CU_POINTER_ATTRIBUTE_HOST_POINTER || allocation->onHost())));
    if (which == CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
      FARGPU_LET(context, driver.currentContext());
      FARGPU_TRY(require(context->accessTo(*allocation) != CU_MEM_ACCESS_FLAGS_PROT_NONE));
    }
    return describePointer(driver, allocation.get(), address, which, value);
  });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute which, CUdeviceptr address) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    const std::shared_ptr<Allocation> allocation = driver.memory().find(address);
    FARGPU_TRY(require(allocation != nullptr && value != nullptr && which == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS));
    allocation->syncMemops = *static_cast<const char*>(value) != 0;  // Programs pass a bool or an int.
    return Ok{};
  });
}
