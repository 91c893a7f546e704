#include "backend/worker/handlers.h"

namespace fargpu::worker {
namespace {

// Copies straight into the ring, a chunk at a time. The request's order keeps other work out from between the chunks.
CUresult downloadNow(Job& job, const DeviceRows& from) {
  const Driver& driver = job.driver();
  FARGPU_CHECK(driver.cuStreamSynchronize(from.stream));  // First, so that no lane is held while a kernel runs.
  job.session().completions.settle();
  return job.session().outbox.postData(job.header().ticket, from.rows.bytes(),
                                       [&](std::byte* place, std::size_t offset, std::size_t chunk) {
                                         FARGPU_CHECK(from.read(offset, {place, chunk}));
                                         return driver.cuStreamSynchronize(from.stream);
                                       });
}

CuResult<DeviceRows> checkedRows(Job& job, wire::Rectangle::Reader rectangle) {
  FARGPU_LET(stream, job.stream());
  const wire::Rows rows = wire::read(rectangle);
  FARGPU_CHECK(job.check(rows));
  return DeviceRows{job.driver(), stream, rows};
}

template <typename Element>
CUresult fillRows(const DeviceRows& to, std::uint32_t value,
                  CUresult (*row)(CUdeviceptr, Element, std::size_t, CUstream),
                  CUresult (*rows)(CUdeviceptr, std::size_t, Element, std::size_t, std::size_t, CUstream)) {
  const auto [address, width, count, pitch] = to.rows;
  const auto element = static_cast<Element>(value);
  return to.rows.contiguous() ? row(address, element, width * count / sizeof element, to.stream)
                              : rows(address, pitch, element, width / sizeof element, count, to.stream);
}

}  // namespace

CUresult serve::allocate(Job& job) {
  const auto in = job.body<wire::Allocate>();
  const Driver& driver = job.driver();
  Session& session = job.session();
  const std::optional<Object> context = job.object(job.header().context);
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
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
  session.memory.insert(address, pitch * rows, {job.header().context, context->usage});
  context->usage->bytes += pitch * rows;
  return CUDA_SUCCESS;
}

CUresult serve::free(Job& job) {
  const CUdeviceptr address = job.body<wire::Free>().getAddress();
  Session& session = job.session();
  std::unique_lock lock(session.mutex);
  const auto* range = session.memory.find(address);
  if (range == nullptr || range->base != address || range->value.module != 0) return CUDA_ERROR_INVALID_VALUE;
  const std::uint64_t size = range->size;
  range->value.usage->bytes -= size;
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
  FARGPU_LET(to, checkedRows(job, in.getTo()));
  const std::size_t size = job.header().payloadBytes;
  std::size_t offset = in.getOffset();
  if (offset > to.rows.bytes() || size > to.rows.bytes() - offset) return CUDA_ERROR_INVALID_VALUE;

  // Behind other work that copy would wait, and keep the bulk lane from every other stream meanwhile.
  const bool behindWork =
      wire::laneFor(size) == kBulkLane && job.driver().cuStreamQuery(to.stream) == CUDA_ERROR_NOT_READY;
  for (Bytes part; !(part = job.nextPayload()).empty(); offset += part.size()) {
    FARGPU_LET(staged, behindWork ? job.session().completions.stageUpload(job.header(), to, offset, part) : false);
    if (!staged) FARGPU_CHECK(to.write(offset, part));
  }
  return in.getFinish() ? job.driver().cuStreamSynchronize(to.stream) : CUDA_SUCCESS;
}

CUresult serve::download(Job& job) {
  FARGPU_LET(from, checkedRows(job, job.body<wire::Download>().getFrom()));
  Completions& completions = job.session().completions;
  const bool waited = job.header().has(wire::RequestHeader::kObserves);
  FARGPU_LET(staged, waited ? false : completions.stageDownload(job.header(), from));
  if (staged) return CUDA_SUCCESS;
  const CUresult result = downloadNow(job, from);
  if (wire::laneFor(from.rows.bytes()) == kBulkLane) waited ? job.replyAfterBulk() : completions.noteDownloadSent();
  return result;
}

CUresult serve::copy(Job& job) {
  const auto in = job.body<wire::Copy>();
  FARGPU_LET(to, checkedRows(job, in.getTo()));
  const wire::Rows from{in.getFrom(), to.rows.width, to.rows.count, in.getFromPitch()};
  FARGPU_CHECK(job.check(from));
  return copyRows(job.driver(), to.stream, CU_MEMORYTYPE_DEVICE, to.rows, CU_MEMORYTYPE_DEVICE, from);
}

CUresult serve::fill(Job& job) {
  const auto in = job.body<wire::Fill>();
  FARGPU_LET(to, checkedRows(job, in.getTo()));
  const Driver& driver = job.driver();
  switch (in.getElementSize()) {
    case 1:
      return fillRows(to, in.getValue(), driver.cuMemsetD8Async, driver.cuMemsetD2D8Async);
    case 2:
      return fillRows(to, in.getValue(), driver.cuMemsetD16Async, driver.cuMemsetD2D16Async);
    case 4:
      return fillRows(to, in.getValue(), driver.cuMemsetD32Async, driver.cuMemsetD2D32Async);
    default:
      return CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace fargpu::worker
