#include "api/entries.h"
#include "transport/base/log.h"

namespace fargpu::shim {

// If the program has memory of its own at the GPU's addresses, we hold those, and ever more beside them, and ask again.
CUresult front::cuMemAddressReserve(Call& call, CUdeviceptr* ptr, size_t size, size_t alignment, CUdeviceptr addr,
                                    unsigned long long flags) {
  constexpr int kAttempts = 16;
  std::vector<wire::Span> held;
  CUresult result = remote::cuMemAddressReserve(call, ptr, size, alignment, addr, flags);
  for (int attempt = 0; result == CUDA_SUCCESS && !call.client().memory.reserve(*ptr, size); ++attempt) {
    held.push_back({*ptr, size});
    const std::size_t filler = wire::kManagedGranule << attempt;
    if (remote::cuMemAddressReserve(call, ptr, filler, 0, 0, 0) == CUDA_SUCCESS) held.push_back({*ptr, filler});
    result = attempt < kAttempts ? remote::cuMemAddressReserve(call, ptr, size, alignment, 0, flags)
                                 : CUDA_ERROR_OUT_OF_MEMORY;
    if (attempt == kAttempts)
      log("the GPU's free addresses all clash with this program's memory; start the program again");
  }
  for (const wire::Span span : held) remote::cuMemAddressFree(call, span.address, span.size);
  return result;
}

CUresult front::cuMemMap(Call& call, CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                         unsigned long long flags) {
  FARGPU_CHECK(remote::cuMemMap(call, ptr, size, offset, handle, flags));
  CUmemAllocationProp properties{};  // A multicast object has none.
  remote::cuMemGetAllocationPropertiesFromHandle(call, &properties, handle);
  call.client().memory.add(
      ptr, size,
      {.kind = Block::Kind::kMapped, .device = properties.location.id, .flags = properties.requestedHandleTypes});
  return CUDA_SUCCESS;
}

CUresult front::cuMemUnmap(Call& call, CUdeviceptr ptr, size_t size) {
  FARGPU_CHECK(remote::cuMemUnmap(call, ptr, size));
  call.client().memory.clear(ptr, size);
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
