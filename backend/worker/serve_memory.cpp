// Each way of getting device memory counts it, and records the addresses that copies may then use.

#include "api/hosted.h"

namespace fargpu::worker {
namespace {

using MemoryKind = Allocation::Kind;

constexpr std::uint64_t kSmallestBlock = 512;  // NVIDIA's driver hands out no less.

// A graph's addresses stay, since its next launch allocates them again.
CuResult<Allocation> takeForFreeing(Job& job, CUdeviceptr address) {
  Session& session = job.session();
  const std::lock_guard lock(session.mutex);
  auto* range = session.memory.find(address);
  if (range != nullptr && range->value.kind == MemoryKind::kGraph) return range->value;
  if (range == nullptr || range->base != address || range->value.kind != MemoryKind::kFreeable)
    return CUDA_ERROR_INVALID_VALUE;
  Allocation taken = std::move(range->value);
  session.memory.erase(address);
  return taken;
}

CuResult<bool> isCapturing(Job& job, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  FARGPU_CHECK(job.driver().cuStreamIsCapturing(stream, &status));
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

// What a graph will allocate is only checked against the limit here, and counted once the driver has taken it.
template <typename Allocate>
CUresult allocateOnStream(Job& job, const CUdeviceptr* address, std::size_t size, CUmemoryPool pool, CUstream stream,
                          Allocate allocate) {
  FARGPU_LET(captured, isCapturing(job, stream));
  FARGPU_LET(gpu, job.gpu());
  const CUdevice device = job.object(job.header().context).value_or(Object{}).device;
  Reserves& reserves = job.session().reserves;
  if (captured) {
    FARGPU_TRY(job.count(size));
    FARGPU_CHECK(allocate());
    reserves.watchGraphs(device, gpu->usage);
    job.addMemory(*address, size, {MemoryKind::kGraph});
    return CUDA_SUCCESS;
  }
  FARGPU_CHECK(job.checkRoomForBlock());
  if (pool == nullptr) FARGPU_CHECK(job.driver().cuDeviceGetMemPool(&pool, device));
  std::shared_ptr<void> pooled = reserves.beforeAllocating(pool, gpu->usage, size);
  if (!pooled) return CUDA_ERROR_OUT_OF_MEMORY;
  FARGPU_CHECK(allocate());

  // The pool grows in steps of its own, and may not have been able to use what it had.
  if (reserves.recount() && job.session().quota.available() < 0 && !reserves.makeRoom(0)) {
    job.driver().cuMemFreeAsync(*address, stream);
    pooled.reset();
    reserves.makeRoom(0);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  job.addMemory(*address, size, {.pooled = pooled});
  return CUDA_SUCCESS;
}

template <typename Create>
CUresult createArray(Job& job, const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned levels, Create create) {
  std::uint64_t bytes = wire::elementBytes(array.Format, array.NumChannels) * (levels > 1 ? 2 : 1);
  for (const std::size_t extent : {array.Width, array.Height, array.Depth}) {
    if (__builtin_mul_overflow(bytes, std::max<std::size_t>(extent, 1), &bytes)) return CUDA_ERROR_INVALID_VALUE;
  }
  const bool backed = (array.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)) == 0;
  FARGPU_LET(counted, job.count(backed ? bytes : 0));
  job.keepCounted(counted);
  return create();
}

wire::Id idOfAllocation(Session& session, CUmemGenericAllocationHandle handle) {
  return session.objects.idOf(wire::ObjectKind::kAllocation, reinterpret_cast<void*>(handle));
}

// An allocation lives until the program has released it and it is mapped nowhere. With the session's mutex held.
void addReferences(Session& session, wire::Id allocation, int count) {
  Object* object = session.objects.find(allocation);
  if (object == nullptr) return;
  object->references += count;
  if (object->references <= 0) session.objects.erase(allocation);
}

// An upload has the driver take a graph's memory without running it.
CUresult uploadWithinLimit(Job& job, CUgraphExec graph, CUstream stream) {
  Session& session = job.session();
  for (int attempt = 0; attempt < 2; ++attempt) {
    FARGPU_CHECK(job.driver().cuGraphUpload(graph, stream));
    if (!session.reserves.recount() || session.quota.available() >= 0) return CUDA_SUCCESS;
    session.reserves.makeRoom(0);  // Which takes back the upload's memory too.
  }
  return CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace

CUresult serve::allocate(Job& job) {
  const auto in = job.body<wire::Allocate>();
  const Driver& driver = job.driver();
  const std::uint64_t rows = std::max<std::uint64_t>(in.getRows(), 1);
  std::uint64_t least = 0;
  if (__builtin_mul_overflow(in.getSize(), rows, &least)) return CUDA_ERROR_OUT_OF_MEMORY;
  FARGPU_LET(counted, job.count(std::max(least, kSmallestBlock)));

  CUdeviceptr address = 0;
  std::size_t pitch = in.getSize();
  FARGPU_CHECK(in.getRows() == 0
                   ? driver.cuMemAlloc_v2(&address, pitch)
                   : driver.cuMemAllocPitch_v2(&address, &pitch, in.getSize(), rows, in.getElementSize()));
  if (!counted->resize(std::max(pitch * rows, kSmallestBlock))) {
    driver.cuMemFree_v2(address);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  auto out = job.reply<wire::AllocateResult>();
  out.setAddress(address);
  out.setPitch(pitch);
  job.addMemory(address, pitch * rows, {.context = job.ownersHeader().context, .counted = counted});
  return CUDA_SUCCESS;
}

CUresult serve::free(Job& job) {
  const auto in = job.body<wire::Free>();
  const CUdeviceptr address = in.getAddress();
  if (in.getInStream()) {
    FARGPU_LET(stream, job.stream());
    return hosted::cuMemFreeAsync(job, address, stream);
  }
  const CuResult<Allocation> taken = takeForFreeing(job, address);
  FARGPU_TRY(taken);

  // The program takes a reply as word that the context is idle, which the driver's free does not promise.
  const bool observes = job.header().has(wire::RequestHeader::kObserves);
  const CUresult finished = observes ? job.driver().cuCtxSynchronize() : CUDA_SUCCESS;
  const CUresult freed = job.driver().cuMemFree_v2(address);
  return finished != CUDA_SUCCESS ? finished : freed;
}

CUresult serve::memoryInfo(Job& job) {
  job.session().reserves.recount();
  std::size_t free = 0, total = 0;
  FARGPU_CHECK(job.driver().cuMemGetInfo_v2(&free, &total));
  auto out = job.reply<wire::MemoryInfoResult>();
  out.setFree(job.session().quota.capFree(free));
  out.setTotal(job.session().quota.capTotal(total));
  return CUDA_SUCCESS;
}

CUresult hosted::cuMemAllocAsync(Job& job, CUdeviceptr* dptr, size_t bytesize, CUstream hStream) {
  return allocateOnStream(job, dptr, bytesize, nullptr, hStream,
                          [&] { return job.driver().cuMemAllocAsync(dptr, bytesize, hStream); });
}

CUresult hosted::cuMemAllocFromPoolAsync(Job& job, CUdeviceptr* dptr, size_t bytesize, CUmemoryPool pool,
                                         CUstream hStream) {
  return allocateOnStream(job, dptr, bytesize, pool, hStream,
                          [&] { return job.driver().cuMemAllocFromPoolAsync(dptr, bytesize, pool, hStream); });
}

CUresult hosted::cuMemFreeAsync(Job& job, CUdeviceptr dptr, CUstream hStream) {
  FARGPU_LET(captured, isCapturing(job, hStream));
  FARGPU_CHECK(job.check({dptr, 1}));
  if (!captured) FARGPU_TRY(takeForFreeing(job, dptr));
  return job.driver().cuMemFreeAsync(dptr, hStream);
}

CUresult hosted::cuMemPoolDestroy(Job& job, CUmemoryPool pool) { return job.session().reserves.destroy(pool); }

CUresult hosted::cuGraphUpload(Job& job, CUgraphExec hGraphExec, CUstream hStream) {
  return uploadWithinLimit(job, hGraphExec, hStream);
}

// The program waits for each launch of a graph that allocates.
CUresult hosted::cuGraphLaunch(Job& job, CUgraphExec hGraphExec, CUstream hStream) {
  Session& session = job.session();
  if (session.quota.limited() && session.reserves.watchesGraphs() && job.header().has(wire::RequestHeader::kWaited)) {
    FARGPU_LET(captured, isCapturing(job, hStream));
    if (!captured) FARGPU_CHECK(uploadWithinLimit(job, hGraphExec, hStream));
  }
  return job.driver().cuGraphLaunch(hGraphExec, hStream);
}

CUresult hosted::cuArrayCreate_v2(Job& job, CUarray* pHandle, const CUDA_ARRAY_DESCRIPTOR* array) {
  return createArray(job, {array->Width, array->Height, 0, array->Format, array->NumChannels}, 1,
                     [&] { return job.driver().cuArrayCreate_v2(pHandle, array); });
}

CUresult hosted::cuArray3DCreate_v2(Job& job, CUarray* pHandle, const CUDA_ARRAY3D_DESCRIPTOR* array) {
  return createArray(job, *array, 1, [&] { return job.driver().cuArray3DCreate_v2(pHandle, array); });
}

CUresult hosted::cuMipmappedArrayCreate(Job& job, CUmipmappedArray* pHandle, const CUDA_ARRAY3D_DESCRIPTOR* array,
                                        unsigned levels) {
  return createArray(job, *array, levels, [&] { return job.driver().cuMipmappedArrayCreate(pHandle, array, levels); });
}

CUresult hosted::cuMemCreate(Job& job, CUmemGenericAllocationHandle* handle, size_t size,
                             const CUmemAllocationProp* prop, unsigned long long flags) {
  FARGPU_LET(counted, job.count(size, prop->location.id));
  job.keepCounted(counted);
  return job.driver().cuMemCreate(handle, size, prop, flags);
}

CUresult hosted::cuMemRelease(Job& job, CUmemGenericAllocationHandle handle) {
  Session& session = job.session();
  std::unique_lock lock(session.mutex);
  const wire::Id id = idOfAllocation(session, handle);  // Before the driver can give its address to another.
  lock.unlock();
  FARGPU_CHECK(job.driver().cuMemRelease(handle));
  lock.lock();
  addReferences(session, id, -1);
  return CUDA_SUCCESS;
}

CUresult hosted::cuMemRetainAllocationHandle(Job& job, CUmemGenericAllocationHandle* handle, void* addr) {
  Session& session = job.session();
  std::unique_lock lock(session.mutex);
  const auto* range = session.memory.find(reinterpret_cast<std::uint64_t>(addr));
  if (range == nullptr || range->value.kind != MemoryKind::kMapped) return CUDA_ERROR_INVALID_VALUE;
  lock.unlock();
  FARGPU_CHECK(job.driver().cuMemRetainAllocationHandle(handle, addr));
  lock.lock();
  addReferences(session, idOfAllocation(session, *handle), 1);
  return CUDA_SUCCESS;
}

CUresult hosted::cuMemMap(Job& job, CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                          unsigned long long flags) {
  FARGPU_CHECK(job.checkRoomForBlock());
  FARGPU_CHECK(job.driver().cuMemMap(ptr, size, offset, handle, flags));
  Session& session = job.session();
  const std::lock_guard lock(session.mutex);
  const wire::Id id = idOfAllocation(session, handle);
  addReferences(session, id, 1);
  session.memory.insert(ptr, size, {.kind = MemoryKind::kMapped, .owner = id, .tally = session.blocks});
  return CUDA_SUCCESS;
}

CUresult hosted::cuMemUnmap(Job& job, CUdeviceptr ptr, size_t size) {
  Session& session = job.session();
  std::unique_lock lock(session.mutex);
  const auto* first = session.memory.find(ptr);
  if (first != nullptr && first->value.kind != MemoryKind::kMapped)
    return CUDA_ERROR_INVALID_VALUE;  // It may be a mirror.
  lock.unlock();
  FARGPU_CHECK(job.driver().cuMemUnmap(ptr, size));
  lock.lock();
  session.memory.eraseWithin(ptr, size, [&](const Allocation& each) { addReferences(session, each.owner, -1); });
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
