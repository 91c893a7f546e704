#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"
#include "driver-shim/cuda/managed.h"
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
  const auto send = [&](bool synchronizes) {
    Request request(call, wire::Message::FREE);
    request.body<wire::Free>().setAddress(address);
    request.uses(context);
    request.barrier();
    if (synchronizes) request.observes();
    return synchronizes || !context->idle() ? request.ask() : request.queue();
  };
  return context->idle() ? send(false) : waitUnasked(call, send);
}

// If the program has memory of its own at the GPU's addresses, we hold those, and ever more beside them, and ask again.
CuResult<Allocation> allocate(Call& call, std::size_t size, std::size_t rows, unsigned elementSize) {
  FARGPU_LET(context, call.context());
  FARGPU_CHECK(call.checkUnsafeCall());
  AddressSpace& memory = call.client().memory;
  const Block block{.context = context->ownerId(), .device = context->device};
  if (const auto kept = rows == 0 ? call.client().kept.take(call, block.context, size, nullptr) : std::nullopt) {
    memory.add(*kept, size, block);
    return Allocation{*kept, size};
  }
  std::vector<CUdeviceptr> held;
  const auto release = [&] {
    for (const CUdeviceptr address : held) giveBack(call, context, address);
  };
  for (int attempt = 0; attempt < kAttemptsAfterClash; ++attempt) {
    const CuResult<Allocation> made = askForMemory(call, size, rows, elementSize);
    const std::size_t bytes = made && rows != 0 ? made->pitch * rows : size;
    if (!made || memory.reserve(made->address, bytes)) {
      if (made) memory.add(made->address, bytes, block);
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
  FARGPU_CHECK(call.checkUnsafeCall());
  AddressSpace& memory = call.client().memory;
  const auto* range = memory.find(dptr);
  using enum Block::Kind;
  const Block::Kind kind = range != nullptr ? range->value.kind : kGlobal;
  if (kind == kManaged) return freeManaged(call, dptr);
  if (kind != kGraph && ((kind != kDevice && kind != kPooled) || range->base != dptr)) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(context, call.context(handleOf<CUcontext>(range->value.context)));
  call.waits = kind == kGraph;  // Only the driver knows whether a launch has left it allocated.
  if (kind == kGraph) return giveBack(call, context, dptr);

  Client& client = call.client();
  const AddressSpace::Range block = *range;
  client.removeBlock(*range);
  if (kind == kPooled || !client.kept.wants(call, block, *context)) return giveBack(call, context, dptr);
  const unsigned long long opening = context->serial;
  const auto synchronize = [&](bool whole) {
    return whole ? cuCtxSynchronize_v2(call, handleOf<CUcontext>(context->id)) : CUDA_SUCCESS;
  };
  const CUresult finished = context->idle() ? CUDA_SUCCESS : waitUnasked(call, synchronize);
  if (!context->open() || context->serial != opening) return finished;  // Another thread has closed it meanwhile.
  if (finished != CUDA_SUCCESS || !context->idle()) {
    const CUresult freed = giveBack(call, context, dptr);
    return finished != CUDA_SUCCESS ? finished : freed;
  }
  client.kept.keep(call, {context->id, dptr, block.size, context});
  return CUDA_SUCCESS;
}

CUresult front::cuMemGetInfo_v2(Call& call, size_t* free, size_t* total) {
  FARGPU_LET(context, call.context());
  KeptBlocks& kept = call.client().kept;
  kept.releaseAll(call);
  Request request(call, wire::Message::MEMORY_INFO);
  FARGPU_CHECK(request.ask());
  const auto reply = request.reply<wire::MemoryInfoResult>();
  storeIfWanted(free, reply.getFree() + kept.plainBytesOn(context->device));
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

}  // namespace fargpu::shim
