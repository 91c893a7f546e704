// Each way of getting device memory counts it, and records the addresses that copies may then use.

#include "api/hosted.h"

namespace fargpu::worker {
namespace {

using MemoryKind = Allocation::Kind;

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
CUresult allocateOnStream(Job& job, const CUdeviceptr* address, std::size_t size, CUstream stream, Allocate allocate) {
  FARGPU_LET(captured, isCapturing(job, stream));
  FARGPU_LET(counted, job.count(size));
  FARGPU_CHECK(allocate());
  job.addMemory(*address, size, captured ? Allocation{MemoryKind::kGraph} : Allocation{.counted = counted});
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
  job.keep(counted);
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

CUresult addOthersMemory(Job& job, CUdeviceptr address, Allocation allocation) {
  std::size_t size = 0;
  FARGPU_CHECK(job.driver().cuMemGetAddressRange_v2(&address, &size, address));
  job.addMemory(address, size, std::move(allocation));
  return CUDA_SUCCESS;
}

}  // namespace

CUresult serve::allocate(Job& job) {
  const auto in = job.body<wire::Allocate>();
  const Driver& driver = job.driver();
  const std::uint64_t rows = std::max<std::uint64_t>(in.getRows(), 1);
  std::uint64_t least = 0;
  if (__builtin_mul_overflow(in.getSize(), rows, &least)) return CUDA_ERROR_OUT_OF_MEMORY;
  FARGPU_LET(counted, job.count(least));

  CUdeviceptr address = 0;
  std::size_t pitch = in.getSize();
  FARGPU_CHECK(in.getRows() == 0
                   ? driver.cuMemAlloc_v2(&address, pitch)
                   : driver.cuMemAllocPitch_v2(&address, &pitch, in.getSize(), rows, in.getElementSize()));
  if (!counted->grow(pitch * rows - least)) {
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
  job.recountGraphMemory();
  std::size_t free = 0, total = 0;
  FARGPU_CHECK(job.driver().cuMemGetInfo_v2(&free, &total));
  auto out = job.reply<wire::MemoryInfoResult>();
  out.setFree(job.session().quota.capFree(free));
  out.setTotal(job.session().quota.capTotal(total));
  return CUDA_SUCCESS;
}

CUresult hosted::cuMemAllocAsync(Job& job, CUdeviceptr* dptr, size_t bytesize, CUstream hStream) {
  return allocateOnStream(job, dptr, bytesize, hStream,
                          [&] { return job.driver().cuMemAllocAsync(dptr, bytesize, hStream); });
}

CUresult hosted::cuMemAllocFromPoolAsync(Job& job, CUdeviceptr* dptr, size_t bytesize, CUmemoryPool pool,
                                         CUstream hStream) {
  return allocateOnStream(job, dptr, bytesize, hStream,
                          [&] { return job.driver().cuMemAllocFromPoolAsync(dptr, bytesize, pool, hStream); });
}

CUresult hosted::cuMemFreeAsync(Job& job, CUdeviceptr dptr, CUstream hStream) {
  FARGPU_LET(captured, isCapturing(job, hStream));
  FARGPU_CHECK(job.check({dptr, 1}));
  if (!captured) FARGPU_TRY(takeForFreeing(job, dptr));
  return job.driver().cuMemFreeAsync(dptr, hStream);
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
  job.keep(counted);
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
  FARGPU_CHECK(job.driver().cuMemMap(ptr, size, offset, handle, flags));
  Session& session = job.session();
  const std::lock_guard lock(session.mutex);
  const wire::Id id = idOfAllocation(session, handle);
  addReferences(session, id, 1);
  session.memory.insert(ptr, size, {.kind = MemoryKind::kMapped, .owner = id});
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

CUresult hosted::cuIpcOpenMemHandle_v2(Job& job, CUdeviceptr* pdptr, CUipcMemHandle handle, unsigned Flags) {
  FARGPU_CHECK(job.driver().cuIpcOpenMemHandle_v2(pdptr, handle, Flags));
  return addOthersMemory(job, *pdptr, {MemoryKind::kFixed, job.ownersHeader().context});
}

// It may have been opened more than once.
CUresult hosted::cuIpcCloseMemHandle(Job& job, CUdeviceptr dptr) {
  CUdeviceptr base = 0;
  std::size_t size = 0;
  job.driver().cuMemGetAddressRange_v2(&base, &size, dptr);
  FARGPU_CHECK(job.driver().cuIpcCloseMemHandle(dptr));
  if (job.driver().cuMemGetAddressRange_v2(nullptr, &size, dptr) == CUDA_SUCCESS) return CUDA_SUCCESS;
  const std::lock_guard lock(job.session().mutex);
  job.session().memory.erase(base);
  return CUDA_SUCCESS;
}

CUresult hosted::cuMemPoolImportPointer(Job& job, CUdeviceptr* address, CUmemoryPool pool,
                                        CUmemPoolPtrExportData* shareData) {
  FARGPU_CHECK(job.driver().cuMemPoolImportPointer(address, pool, shareData));
  return addOthersMemory(job, *address, {});
}

CUresult serve::exportHandle(Job& job) {
  const auto in = job.body<wire::About>();
  const Driver& driver = job.driver();
  constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  int descriptor = -1;
  if (const auto pool = job.find<CUmemoryPool>(in.getId())) {
    FARGPU_CHECK(driver.cuMemPoolExportToShareableHandle(&descriptor, *pool, kType, in.getFlags()));
  } else {
    FARGPU_LET(allocation, job.find<wire::Allocation>(in.getId()));
    FARGPU_CHECK(driver.cuMemExportToShareableHandle(
        &descriptor, reinterpret_cast<CUmemGenericAllocationHandle>(allocation), kType, in.getFlags()));
  }
  const auto offer = job.session().broker.offer(Fd(descriptor));
  if (!offer) return CUDA_ERROR_OPERATING_SYSTEM;
  const std::lock_guard lock(job.session().mutex);
  Object* object = job.session().objects.find(in.getId());
  if (object == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!object->offer) object->offer = *offer;
  job.reply<wire::AboutResult>().setBytes(wire::toData(static_cast<HandleBroker::Offer*>(object->offer.get())->token));
  return CUDA_SUCCESS;
}

CUresult serve::importHandle(Job& job) {
  const auto in = job.body<wire::ImportHandle>();
  if (in.getToken().size() != sizeof(HandleBroker::Token)) return CUDA_ERROR_INVALID_VALUE;
  const Result<Fd> descriptor = HandleBroker::fetch(wire::fromData<HandleBroker::Token>(in.getToken()));
  if (!descriptor) return CUDA_ERROR_INVALID_VALUE;
  void* const given = reinterpret_cast<void*>(std::intptr_t{descriptor->get()});
  constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  CUmemoryPool pool = nullptr;
  CUmemGenericAllocationHandle allocation = 0;
  FARGPU_CHECK(in.getPool() ? job.driver().cuMemPoolImportFromShareableHandle(&pool, given, kType, in.getFlags())
                            : job.driver().cuMemImportFromShareableHandle(&allocation, given, kType));
  std::unique_lock lock(job.session().mutex);
  if (!in.getPool()) addReferences(job.session(), idOfAllocation(job.session(), allocation), 1);  // If it is our own.
  lock.unlock();
  job.reply<wire::ImportHandleResult>().setId(
      in.getPool() ? job.adopt(pool, 0, false) : job.adopt(reinterpret_cast<wire::Allocation>(allocation), 0, false));
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
