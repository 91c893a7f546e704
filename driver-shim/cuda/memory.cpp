#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"
#include "transport/base/log.h"

namespace fargpu::shim {
namespace {

constexpr int kAttemptsAfterClash = 24;

struct Allocation {
  CUdeviceptr address;
  std::size_t pitch;
};

CuResult<Allocation> askForMemory(Call& call, std::size_t size, std::size_t rows = 0, unsigned elementSize = 0) {
  Request request(call, wire::Message::ALLOCATE);
  auto body = request.body<wire::Allocate>();
  body.setSize(size);
  body.setRows(rows);
  body.setElementSize(elementSize);
  FARGPU_CHECK(request.ask());
  const auto reply = request.reply<wire::AllocateResult>();
  return Allocation{reply.getAddress(), reply.getPitch()};
}

// CUDA's free waits for the context's work, and programs rely on that. With none outstanding, ours need not.
CUresult giveBack(Call& call, const Ref<Context>& context, CUdeviceptr address) {
  Request request(call, wire::Message::FREE);
  request.body<wire::Free>().setAddress(address);
  request.uses(context);
  request.barrier();
  if (context->idle()) return request.queue();
  request.observes();
  return request.ask();
}

// If the program has memory of its own at the GPU's addresses, we hold those, and ever more beside them, and ask again.
CuResult<Allocation> allocate(Call& call, std::size_t size, std::size_t rows, unsigned elementSize) {
  FARGPU_LET(context, call.context());
  AddressSpace& memory = call.client().memory;
  std::vector<CUdeviceptr> held;
  const auto release = [&] {
    for (const CUdeviceptr address : held) giveBack(call, context, address);
  };
  for (int attempt = 0; attempt < kAttemptsAfterClash; ++attempt) {
    const CuResult<Allocation> made = askForMemory(call, size, rows, elementSize);
    const std::size_t bytes = made && rows != 0 ? made->pitch * rows : size;
    if (!made || memory.reserve(made->address, bytes)) {
      if (made) memory.add(made->address, bytes, {.context = context->id, .device = context->device});
      release();
      return made;
    }
    held.push_back(made->address);
    if (const auto filler = askForMemory(call, 4 * kKiB << attempt)) held.push_back(filler->address);
  }
  release();
  log("the GPU's free addresses all clash with this program's memory; start the program again");
  return CUDA_ERROR_OUT_OF_MEMORY;
}

// An address that we do not know gives zeroes, as cuPointerGetAttributes requires.
CUresult pointerAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address,
                          const AddressSpace::Range* found) {
  if (data == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const AddressSpace::Range range = found != nullptr ? *found : AddressSpace::Range{};
  const bool known = found != nullptr, pinned = range.value.kind == Block::Kind::kPinned;
  const auto put = [&](auto value) {
    copyBytes(data, bytesOf(value));
    return CUDA_SUCCESS;
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(handleOf<CUcontext>(range.value.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(!known ? 0U : unsigned{pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(known && !pinned ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put(pinned ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return put(range.value.serial);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put(known ? range.value.device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return put(range.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return put(range.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put(known);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put(0U);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
      return put(false);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put(CUmemoryPool{});
    default:
      return unsupported(fmt::format("pointer attribute {}", static_cast<int>(attribute)),
                         "it describes the GPU host's mappings");
  }
}

}  // namespace

CUresult front::cuMemAlloc_v2(Call& call, CUdeviceptr* dptr, size_t bytesize) {
  if (dptr == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(made, allocate(call, bytesize, 0, 0));
  return store(dptr, made.address);
}

CUresult front::cuMemAllocPitch_v2(Call& call, CUdeviceptr* dptr, size_t* pPitch, size_t WidthInBytes, size_t Height,
                                   unsigned ElementSizeBytes) {
  if (dptr == nullptr || pPitch == nullptr || Height == 0) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(made, allocate(call, WidthInBytes, Height, ElementSizeBytes));
  *pPitch = made.pitch;
  return store(dptr, made.address);
}

CUresult front::cuMemFree_v2(Call& call, CUdeviceptr dptr) {
  if (dptr == 0) return CUDA_SUCCESS;
  AddressSpace& memory = call.client().memory;
  const auto* range = memory.find(dptr);
  if (range == nullptr || range->base != dptr || range->value.kind != Block::Kind::kDevice)
    return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(context, call.context(handleOf<CUcontext>(range->value.context)));
  memory.remove(*range);
  return giveBack(call, context, dptr);
}

CUresult front::cuMemGetInfo_v2(Call& call, size_t* free, size_t* total) {
  FARGPU_TRY(call.context());
  Request request(call, wire::Message::MEMORY_INFO);
  FARGPU_CHECK(request.ask());
  const auto reply = request.reply<wire::MemoryInfoResult>();
  storeIfWanted(free, reply.getFree());
  storeIfWanted(total, reply.getTotal());
  return CUDA_SUCCESS;
}

CUresult front::cuMemGetAddressRange_v2(Call& call, CUdeviceptr* pbase, size_t* psize, CUdeviceptr dptr) {
  FARGPU_TRY(call.context());
  const auto* range = call.client().memory.find(dptr);
  if (range == nullptr) return CUDA_ERROR_NOT_FOUND;
  storeIfWanted(pbase, range->base);
  storeIfWanted(psize, range->size);
  return CUDA_SUCCESS;
}

CUresult front::cuMemHostAlloc(Call& call, void** pp, size_t bytesize, unsigned Flags) {
  FARGPU_LET(context, call.context());
  if (pp == nullptr || Flags >= 2 * CU_MEMHOSTALLOC_WRITECOMBINED) return CUDA_ERROR_INVALID_VALUE;
  if (bytesize == 0) return store(pp, nullptr);
  const Block block{.kind = Block::Kind::kPinned, .context = context->id, .device = context->device, .flags = Flags};
  FARGPU_LET(data, call.client().memory.allocatePinned(bytesize, block));
  return store(pp, data);
}

CUresult front::cuMemAllocHost_v2(Call& call, void** pp, size_t bytesize) {
  return cuMemHostAlloc(call, pp, bytesize, 0);
}

CUresult front::cuMemFreeHost(Call& call, void* p) {
  if (p == nullptr) return CUDA_SUCCESS;
  AddressSpace& memory = call.client().memory;
  const auto* range = memory.findPinned(p);
  if (range == nullptr || range->base != reinterpret_cast<std::uint64_t>(p)) return CUDA_ERROR_INVALID_VALUE;
  const wire::Rows block{range->base, range->size};
  const CUresult result = cuCtxSynchronize_v2(call, handleOf<CUcontext>(range->value.context));
  awaitDownloadsInto(call, block);  // If the session is lost instead, nothing more will be written.
  if (const auto* still = memory.findPinned(p)) memory.remove(*still);
  return result;
}

CUresult front::cuMemHostGetFlags(Call& call, unsigned* pFlags, void* p) {
  const auto* range = call.client().memory.findPinned(p);
  return range != nullptr ? store(pFlags, range->value.flags) : CUDA_ERROR_INVALID_VALUE;
}

CUresult front::cuPointerGetAttribute(Call& call, void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  const auto* range = call.client().memory.find(ptr);
  return range != nullptr ? pointerAttribute(data, attribute, ptr, range) : CUDA_ERROR_INVALID_VALUE;
}

CUresult front::cuPointerGetAttributes(Call& call, unsigned numAttributes, CUpointer_attribute* attributes, void** data,
                                       CUdeviceptr ptr) {
  if (attributes == nullptr || data == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto* range = call.client().memory.find(ptr);
  for (unsigned i = 0; i < numAttributes; ++i) FARGPU_CHECK(pointerAttribute(data[i], attributes[i], ptr, range));
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
