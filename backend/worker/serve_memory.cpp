#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

// Copies straight into the ring, a chunk at a time. The request's order keeps other work out from between the chunks.
CUresult downloadNow(Job& job, CUdeviceptr from, std::size_t size, CUstream stream) {
  const Driver& driver = job.driver();
  FARGPU_CHECK(driver.cuStreamSynchronize(stream));  // First, so that no lane is held while a kernel runs.
  job.session().completions.settle();
  return job.session().outbox.postData(job.header().ticket, size,
                                       [&](std::byte* place, std::size_t offset, std::size_t chunk) {
                                         FARGPU_CHECK(driver.cuMemcpyDtoHAsync_v2(place, from + offset, chunk, stream));
                                         return driver.cuStreamSynchronize(stream);
                                       });
}

template <typename Element>
CUresult fillRows(wire::Fill::Reader in, CUstream stream, CUresult (*row)(CUdeviceptr, Element, std::size_t, CUstream),
                  CUresult (*rows)(CUdeviceptr, std::size_t, Element, std::size_t, std::size_t, CUstream)) {
  const auto value = static_cast<Element>(in.getValue());
  return in.getRows() == 1 ? row(in.getAddress(), value, in.getWidth(), stream)
                           : rows(in.getAddress(), in.getPitch(), value, in.getWidth(), in.getRows(), stream);
}

}  // namespace

CUresult serve::allocate(Job& job) {
  const auto in = job.body<wire::Allocate>();
  const Driver& driver = job.driver();
  Session& session = job.session();
  const std::uint64_t rows = std::max<std::uint64_t>(in.getRows(), 1);
  std::uint64_t least = 0;
  if (__builtin_mul_overflow(in.getSize(), rows, &least) || !session.quota.take(least)) return CUDA_ERROR_OUT_OF_MEMORY;

  CUdeviceptr address = 0;
  std::size_t pitch = in.getSize();
  CUresult result = in.getRows() == 0
                        ? driver.cuMemAlloc_v2(&address, pitch)
                        : driver.cuMemAllocPitch_v2(&address, &pitch, in.getSize(), rows, in.getElementSize());
  if (result == CUDA_SUCCESS && pitch * rows > least && !session.quota.take(pitch * rows - least)) {
    driver.cuMemFree_v2(address);
    result = CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (result != CUDA_SUCCESS) {
    session.quota.giveBack(least);
    return result;
  }
  auto out = job.reply<wire::AllocateResult>();
  out.setAddress(address);
  out.setPitch(pitch);
  const std::lock_guard lock(session.mutex);
  session.memory.insert(address, pitch * rows, {.context = job.header().context});
  return CUDA_SUCCESS;
}

CUresult serve::free(Job& job) {
  const CUdeviceptr address = job.body<wire::Free>().getAddress();
  Session& session = job.session();
  std::unique_lock lock(session.mutex);
  const auto* range = session.memory.find(address);
  if (range == nullptr || range->base != address || range->value.module != 0) return CUDA_ERROR_INVALID_VALUE;
  const std::uint64_t size = range->size;
  session.memory.erase(address);
  lock.unlock();

  // The program takes a reply as word that the context is idle, which the driver's free does not promise.
  const bool observes = job.header().has(wire::RequestHeader::kObserves);
  const CUresult finished = observes ? job.driver().cuCtxSynchronize() : CUDA_SUCCESS;
  const CUresult freed = job.driver().cuMemFree_v2(address);
  session.quota.giveBack(size);
  return finished != CUDA_SUCCESS ? finished : freed;
}

CUresult serve::memoryInfo(Job& job) {
  std::size_t free = 0, total = 0;
  FARGPU_CHECK(job.driver().cuMemGetInfo_v2(&free, &total));
  auto out = job.reply<wire::MemoryInfoResult>();
  out.setFree(job.session().quota.capFree(free));
  out.setTotal(job.session().quota.capTotal(total));
  return CUDA_SUCCESS;
}

// The ring is pageable memory, which the driver has consumed by the time its copy returns.
CUresult serve::upload(Job& job) {
  const auto in = job.body<wire::Upload>();
  FARGPU_LET(stream, job.stream());
  CUdeviceptr to = in.getAddress();
  FARGPU_CHECK(job.checkRange(to, job.header().payloadBytes));
  // Behind other work that copy would wait, and keep the bulk lane from every other stream meanwhile.
  const bool behindWork = wire::laneFor(job.header().payloadBytes) == kBulkLane &&
                          job.driver().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
  for (Bytes part; !(part = job.nextPayload()).empty(); to += part.size()) {
    if (behindWork) {
      FARGPU_LET(staged, job.session().completions.stageUpload(job.header(), to, part, stream));
      if (staged) continue;
    }
    FARGPU_CHECK(job.driver().cuMemcpyHtoDAsync_v2(to, part.data(), part.size(), stream));
  }
  return in.getFinish() ? job.driver().cuStreamSynchronize(stream) : CUDA_SUCCESS;
}

CUresult serve::download(Job& job) {
  const auto in = job.body<wire::Download>();
  FARGPU_LET(stream, job.stream());
  if (in.getSize() == 0) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(job.checkRange(in.getAddress(), in.getSize()));

  Completions& completions = job.session().completions;
  const bool waited = job.header().has(wire::RequestHeader::kObserves);
  if (!waited) {
    FARGPU_LET(staged, completions.stageDownload(job.header(), in.getAddress(), in.getSize(), stream));
    if (staged) return CUDA_SUCCESS;
  }
  const CUresult result = downloadNow(job, in.getAddress(), in.getSize(), stream);
  if (wire::laneFor(in.getSize()) == kBulkLane) waited ? job.replyAfterBulk() : completions.noteDownloadSent();
  return result;
}

CUresult serve::copy(Job& job) {
  const auto in = job.body<wire::Copy>();
  FARGPU_LET(stream, job.stream());
  FARGPU_CHECK(job.checkRange(in.getTo(), in.getSize()));
  FARGPU_CHECK(job.checkRange(in.getFrom(), in.getSize()));
  return job.driver().cuMemcpyDtoDAsync_v2(in.getTo(), in.getFrom(), in.getSize(), stream);
}

CUresult serve::fill(Job& job) {
  const auto in = job.body<wire::Fill>();
  FARGPU_LET(stream, job.stream());
  const unsigned size = in.getElementSize();
  if (size != 1 && size != 2 && size != 4) return CUDA_ERROR_INVALID_VALUE;
  const auto extent = wire::extentOfFill(in.getAddress(), in.getPitch(), size, in.getWidth(), in.getRows());
  if (!extent) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(job.checkRange(in.getAddress(), *extent));

  const Driver& driver = job.driver();
  return size == 1   ? fillRows(in, stream, driver.cuMemsetD8Async, driver.cuMemsetD2D8Async)
         : size == 2 ? fillRows(in, stream, driver.cuMemsetD16Async, driver.cuMemsetD2D16Async)
                     : fillRows(in, stream, driver.cuMemsetD32Async, driver.cuMemsetD2D32Async);
}

}  // namespace fargpu::worker
