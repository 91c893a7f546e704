#include "api/entries.h"
#include "driver-shim/core/values.h"

namespace fargpu::shim {
namespace {

// A captured allocation becomes a node, whose addresses are the graph's for good.
template <typename Allocate>
CUresult allocateInStream(Call& call, CUdeviceptr* address, std::size_t size, Id pool, CUstream handle,
                          Allocate allocate) {
  FARGPU_LET(stream, call.stream(handle));
  Client& client = call.client();
  const bool captured = stream->capture() != nullptr;
  if (!captured) FARGPU_CHECK(call.checkUnsafeCall());
  const auto kept = captured || address == nullptr ? std::nullopt : client.kept.take(call, pool, size, stream.get());
  FARGPU_CHECK(kept ? store(address, *kept) : allocate());
  if (size == 0) return CUDA_SUCCESS;
  const auto known = client.pools.find(pool);
  const Capture* capture = stream->capture();
  if (capture != nullptr) {
    client.effectsOf(capture->graph->id).emplace(0, Effect{.needsVerdict = true});
  } else if (known != client.pools.end()) {
    known->second.mostUsed = std::max(known->second.mostUsed, known->second.used += size);
  }
  client.memory.reserveAndAdd(*address, size,
                              {.kind = capture != nullptr ? Block::Kind::kGraph : Block::Kind::kPooled,
                               .pool = capture != nullptr ? 0 : pool,
                               .device = known != client.pools.end() ? known->second.device : stream->context->device});
  return CUDA_SUCCESS;
}

void releaseKeptIn(Call& call, CUmemoryPool pool) {
  call.client().kept.release(call, [&](const KeptBlocks::Kept& each) { return each.owner == idOf(pool); });
}

CUresult checkPoolLocation(Call& call, const CUmemLocation* location, CUmemAllocationType type) {
  HandlesToIds visitor{call};
  return location != nullptr ? wire::checkOnDevice(*location, type, visitor) : CUDA_ERROR_INVALID_VALUE;
}

CUresult notePool(Call& call, CUresult result, const CUmemoryPool* pool, CUdevice device) {
  if (result == CUDA_SUCCESS) call.client().pools[idOf(*pool)].device = device;
  return result;
}

}  // namespace

CUresult front::cuMemAllocAsync(Call& call, CUdeviceptr* dptr, size_t bytesize, CUstream hStream) {
  FARGPU_LET(stream, call.stream(hStream));
  const CUdevice device = stream->context->device;
  auto pool = handleOf<CUmemoryPool>(call.client().devices[device].pool);
  if (pool == nullptr) FARGPU_CHECK(cuDeviceGetDefaultMemPool(call, &pool, device));
  return allocateInStream(call, dptr, bytesize, idOf(pool), hStream,
                          [&] { return remote::cuMemAllocAsync(call, dptr, bytesize, hStream); });
}

CUresult front::cuMemAllocFromPoolAsync(Call& call, CUdeviceptr* dptr, size_t bytesize, CUmemoryPool pool,
                                        CUstream hStream) {
  return allocateInStream(call, dptr, bytesize, idOf(pool), hStream,
                          [&] { return remote::cuMemAllocFromPoolAsync(call, dptr, bytesize, pool, hStream); });
}

CUresult front::cuMemFreeAsync(Call& call, CUdeviceptr dptr, CUstream hStream) {
  FARGPU_LET(stream, call.stream(hStream));
  if (dptr == 0) return CUDA_SUCCESS;
  if (stream->capture() == nullptr) FARGPU_CHECK(call.checkUnsafeCall());
  AddressSpace& memory = call.client().memory;
  const auto* range = memory.find(dptr);
  using enum Block::Kind;
  const Block::Kind kind = range != nullptr ? range->value.kind : kGlobal;
  if (kind != kGraph && ((kind != kDevice && kind != kPooled) || range->base != dptr)) return CUDA_ERROR_INVALID_VALUE;
  call.waits = kind == kGraph || stream->capture() != nullptr;
  if (call.waits) return remote::cuMemFreeAsync(call, dptr, hStream);

  Client& client = call.client();
  const AddressSpace::Range block = *range;
  client.removeBlock(*range);
  if (kind != kPooled || !client.kept.wants(call, block, *stream->context))
    return remote::cuMemFreeAsync(call, dptr, hStream);
  client.pools[block.value.pool].hasKept = true;
  client.kept.keep(call, {block.value.pool, dptr, block.size, stream->context, stream});
  return CUDA_SUCCESS;
}

CUresult front::cuMemPoolGetAttribute(Call& call, CUmemoryPool pool, CUmemPool_attribute attr, void* value) {
  if (attr > CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) releaseKeptIn(call, pool);
  FARGPU_CHECK(remote::cuMemPoolGetAttribute(call, pool, attr, value));
  const auto known = call.client().pools.find(idOf(pool));
  if (attr == CU_MEMPOOL_ATTR_USED_MEM_HIGH && known != call.client().pools.end() && known->second.hasKept)
    copyBytes(value, bytesOf(known->second.mostUsed));
  return CUDA_SUCCESS;
}

CUresult front::cuMemPoolSetAttribute(Call& call, CUmemoryPool pool, CUmemPool_attribute attr, void* value) {
  releaseKeptIn(call, pool);
  FARGPU_CHECK(remote::cuMemPoolSetAttribute(call, pool, attr, value));
  const auto known = call.client().pools.find(idOf(pool));
  if (known == call.client().pools.end()) return CUDA_SUCCESS;
  if (attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) known->second.releaseThreshold = loadAt<std::uint64_t>(value);
  if (attr == CU_MEMPOOL_ATTR_USED_MEM_HIGH) known->second.mostUsed = known->second.used;
  return CUDA_SUCCESS;
}

CUresult front::cuMemPoolTrimTo(Call& call, CUmemoryPool pool, size_t minBytesToKeep) {
  releaseKeptIn(call, pool);
  return remote::cuMemPoolTrimTo(call, pool, minBytesToKeep);
}

CUresult front::cuMemPoolCreate(Call& call, CUmemoryPool* pool, const CUmemPoolProps* poolProps) {
  FARGPU_CHECK(remote::cuMemPoolCreate(call, pool, poolProps));
  return notePool(call, CUDA_SUCCESS, pool, poolProps->location.id);
}

CUresult front::cuMemPoolDestroy(Call& call, CUmemoryPool pool) {
  releaseKeptIn(call, pool);
  FARGPU_CHECK(remote::cuMemPoolDestroy(call, pool));
  call.client().pools.erase(idOf(pool));
  for (Device& device : call.client().devices) {
    if (device.pool == idOf(pool)) device.pool = 0;
  }
  return CUDA_SUCCESS;
}

CUresult front::cuDeviceGetDefaultMemPool(Call& call, CUmemoryPool* pool, CUdevice dev) {
  return notePool(call, remote::cuDeviceGetDefaultMemPool(call, pool, dev), pool, dev);
}

CUresult front::cuDeviceGetMemPool(Call& call, CUmemoryPool* pool, CUdevice dev) {
  return notePool(call, remote::cuDeviceGetMemPool(call, pool, dev), pool, dev);
}

CUresult front::cuDeviceSetMemPool(Call& call, CUdevice dev, CUmemoryPool pool) {
  FARGPU_CHECK(remote::cuDeviceSetMemPool(call, dev, pool));
  call.client().devices[dev].pool = idOf(pool);
  return CUDA_SUCCESS;
}

CUresult front::cuMemGetDefaultMemPool(Call& call, CUmemoryPool* pool, CUmemLocation* location,
                                       CUmemAllocationType type) {
  FARGPU_CHECK(checkPoolLocation(call, location, type));
  return notePool(call, remote::cuMemGetDefaultMemPool(call, pool, location, type), pool, location->id);
}

CUresult front::cuMemGetMemPool(Call& call, CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {
  FARGPU_CHECK(checkPoolLocation(call, location, type));
  return notePool(call, remote::cuMemGetMemPool(call, pool, location, type), pool, location->id);
}

CUresult front::cuMemSetMemPool(Call& call, CUmemLocation* location, CUmemAllocationType type, CUmemoryPool pool) {
  FARGPU_CHECK(checkPoolLocation(call, location, type));
  FARGPU_CHECK(remote::cuMemSetMemPool(call, location, type, pool));
  if (const auto device = call.client().device(location->id)) (*device)->pool = idOf(pool);
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
