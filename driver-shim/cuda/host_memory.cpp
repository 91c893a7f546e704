// Pinned and registered memory. The worker hears of a block only if the device has to reach it.

#include "api/entries.h"
#include "driver-shim/core/transfer.h"

namespace fargpu::shim {
namespace {

CUresult releaseHostBlock(Call& call, const AddressSpace::Range& range) {
  FARGPU_CHECK(call.checkUnsafeCall());
  AddressSpace& memory = call.client().memory;
  Mirrors& mirrors = call.client().mirrors;
  const std::uint64_t device = memory.deviceAddressOf(range.base);
  const CUresult result = awaitUsersOf(call, range.value.context, {range.base, range.size});
  if (const Ref<Mirror> mirror = mirrors.find(device)) mirrors.drop(call, mirror);
  for (const std::uint64_t address : {range.base, device}) {
    if (const auto* still = memory.findPinned(reinterpret_cast<void*>(address))) memory.remove(*still);
  }
  return result;
}

}  // namespace

CUresult front::cuMemHostAlloc(Call& call, void** pp, size_t bytesize, unsigned Flags) {
  FARGPU_LET(context, call.context());
  if (pp == nullptr || Flags >= 2 * CU_MEMHOSTALLOC_WRITECOMBINED) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(call.checkUnsafeCall());
  if (bytesize == 0) return store(pp, nullptr);
  AddressSpace& memory = call.client().memory;
  FARGPU_LET(address, memory.takeFromWindow(bytesize, true));
  memory.add(address, bytesize,
             {.kind = Block::Kind::kPinned, .context = context->ownerId(), .device = context->device, .flags = Flags});
  return store(pp, reinterpret_cast<void*>(address));
}

CUresult front::cuMemAllocHost_v2(Call& call, void** pp, size_t bytesize) {
  return cuMemHostAlloc(call, pp, bytesize, 0);
}

CUresult front::cuMemFreeHost(Call& call, void* p) {
  if (p == nullptr) return CUDA_SUCCESS;
  const auto* range = call.client().memory.findPinned(p);
  if (range == nullptr || range->base != reinterpret_cast<std::uint64_t>(p) ||
      range->value.kind != Block::Kind::kPinned)
    return CUDA_ERROR_INVALID_VALUE;
  return releaseHostBlock(call, AddressSpace::Range(*range));
}

// The worker may have memory of its own at the program's addresses, so the device knows the block by others.
CUresult front::cuMemHostRegister_v2(Call& call, void* p, size_t bytesize, unsigned Flags) {
  FARGPU_LET(context, call.context());
  const auto address = reinterpret_cast<std::uint64_t>(p);
  if (p == nullptr || bytesize == 0 || Flags >= 2 * CU_MEMHOSTREGISTER_READ_ONLY) return CUDA_ERROR_INVALID_VALUE;
  if ((Flags & CU_MEMHOSTREGISTER_IOMEMORY) != 0)
    return unsupported("registering I/O memory", "the GPU is not on this machine's bus");
  FARGPU_CHECK(call.checkUnsafeCall());
  AddressSpace& memory = call.client().memory;
  const auto* known = memory.find(address);
  if (memory.inWindow(address) || !isMapped(address, bytesize) || (known != nullptr && !known->value.pinned()))
    return CUDA_ERROR_INVALID_VALUE;
  if (memory.overlaps(address, bytesize)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  FARGPU_LET(alias, memory.takeAlias(address, bytesize));
  Block block{.context = context->ownerId(),
              .device = context->device,
              .flags = Flags & (CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
              .readOnly = (Flags & CU_MEMHOSTREGISTER_READ_ONLY) != 0};
  block.kind = Block::Kind::kRegistered, block.counterpart = alias;
  memory.add(address, bytesize, block);
  block.kind = Block::Kind::kAlias, block.counterpart = address;
  memory.add(alias, bytesize, block);
  return CUDA_SUCCESS;
}

CUresult front::cuMemHostUnregister(Call& call, void* p) {
  if (p == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto* range = call.client().memory.findPinned(p);
  if (range == nullptr) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  if (range->base != reinterpret_cast<std::uint64_t>(p) || range->value.kind != Block::Kind::kRegistered)
    return CUDA_ERROR_INVALID_VALUE;
  return releaseHostBlock(call, AddressSpace::Range(*range));
}

CUresult front::cuMemHostGetDevicePointer_v2(Call& call, CUdeviceptr* pdptr, void* p, unsigned Flags) {
  FARGPU_TRY(call.context());
  Client& client = call.client();
  const auto* range = client.memory.find(reinterpret_cast<std::uint64_t>(p));
  if (range == nullptr || !range->value.onHost() || Flags != 0) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(store(pdptr, client.memory.deviceAddressOf(reinterpret_cast<std::uint64_t>(p))));
  FARGPU_CHECK(client.mirrors.expose(call, bytesOf(*pdptr)));
  return client.mirrors.find(*pdptr) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult front::cuMemHostGetFlags(Call& call, unsigned* pFlags, void* p) {
  const auto* range = call.client().memory.findPinned(p);
  return range != nullptr ? store(pFlags, range->value.flags) : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace fargpu::shim
