#include "api/hosted.h"

namespace fargpu::worker {
namespace {

// Copies a chunk at a time, and the request's order keeps later work out from between the chunks. A chunk does not go
// straight into the ring: its copy may wait for a callback, whose notice needs the lane.
CUresult downloadNow(Job& job, const DeviceRows& from) {
  const Driver& driver = job.driver();
  thread_local std::vector<std::byte> chunk(wire::kChunkBytes);
  const std::size_t size = from.rows.bytes();
  for (std::size_t offset = 0; offset < size; offset += chunk.size()) {
    const MutableBytes part = std::span(chunk).first(std::min(chunk.size(), size - offset));
    FARGPU_CHECK(from.read(offset, part));
    FARGPU_CHECK(driver.cuStreamSynchronize(from.stream));
    if (offset == 0) job.session().completions.settle(false);  // Earlier downloads go first.
    job.session().outbox.postData(job.header().ticket, size, part);
  }
  return CUDA_SUCCESS;
}

CuResult<DeviceRows> checkedRows(Job& job, wire::Rectangle::Reader rectangle) {
  FARGPU_LET(stream, job.stream());
  const wire::Rows rows = wire::read(rectangle);
  if (rows.array == 0) {
    FARGPU_CHECK(job.check(rows));
    return DeviceRows{job.driver(), stream, rows};
  }
  FARGPU_LET(array, job.find<CUarray>(rows.array));  // The driver checks its bounds.
  if (rows.pitch != wire::Rows::kArrayPitch || rows.width == 0 || !rows.extent()) return CUDA_ERROR_INVALID_VALUE;
  return DeviceRows{job.driver(), stream, rows, array};
}

CuResult<DeviceRows> checkedLinearRows(Job& job, wire::Rectangle::Reader rectangle) {
  return rectangle.getArray() == 0 ? checkedRows(job, rectangle) : CUDA_ERROR_INVALID_VALUE;
}

CUresult checkPeers(Job& job, CUdeviceptr to, CUdeviceptr from, std::size_t size) {
  if (size == 0) return CUDA_SUCCESS;
  FARGPU_CHECK(job.check({to, size}));
  return job.check({from, size});
}

template <typename Element>
CUresult fillRows(const DeviceRows& to, std::uint32_t value,
                  CUresult (*row)(CUdeviceptr, Element, std::size_t, CUstream),
                  CUresult (*rows)(CUdeviceptr, std::size_t, Element, std::size_t, std::size_t, CUstream)) {
  const auto [address, width, count, pitch, array, slice] = to.rows;
  const auto element = static_cast<Element>(value);
  return to.rows.contiguous() ? row(address, element, width * count / sizeof element, to.stream)
                              : rows(address, pitch, element, width / sizeof element, count, to.stream);
}

}  // namespace

// The ring is pageable memory, which the driver has consumed by the time its copy returns.
CUresult serve::upload(Job& job) {
  const auto in = job.body<wire::Upload>();
  FARGPU_LET(to, checkedRows(job, in.getTo()));
  const std::size_t size = in.getCallback() != 0 ? in.getSize() : job.header().payloadBytes;
  std::size_t offset = in.getOffset();
  if (offset > to.rows.bytes() || size > to.rows.bytes() - offset) return CUDA_ERROR_INVALID_VALUE;
  Completions& completions = job.session().completions;
  if (in.getCallback() != 0) {
    if (size == 0 || size > wire::kMaxDeferredBytes) return CUDA_ERROR_INVALID_VALUE;
    return completions.deferUpload(job.ownersHeader(), to, offset, size, in.getCallback());
  }

  // Behind other work that copy would wait, and keep the bulk lane from every other stream meanwhile.
  const bool behindWork =
      wire::laneFor(size) == kBulkLane && job.driver().cuStreamQuery(to.stream) == CUDA_ERROR_NOT_READY;
  for (Bytes part; !(part = job.nextPayload()).empty(); offset += part.size()) {
    FARGPU_LET(staged, behindWork ? completions.stageUpload(job.ownersHeader(), to, offset, part) : false);
    if (!staged) FARGPU_CHECK(to.write(offset, part));
  }
  return in.getFinish() ? job.driver().cuStreamSynchronize(to.stream) : CUDA_SUCCESS;
}

CUresult serve::download(Job& job) {
  FARGPU_LET(from, checkedRows(job, job.body<wire::Download>().getFrom()));
  Completions& completions = job.session().completions;
  const bool waited = job.header().has(wire::RequestHeader::kObserves);
  FARGPU_LET(staged, waited ? false : completions.stageDownload(job.ownersHeader(), from));
  if (staged) return CUDA_SUCCESS;
  const CUresult result = downloadNow(job, from);
  if (wire::laneFor(from.rows.bytes()) == kBulkLane) waited ? job.replyAfterBulk() : completions.noteDownloadSent();
  return result;
}

CUresult serve::copy(Job& job) {
  const auto in = job.body<wire::Copy>();
  FARGPU_LET(to, checkedLinearRows(job, in.getTo()));
  const wire::Rows from{in.getFrom(), to.rows.width, to.rows.count, in.getFromPitch()};
  FARGPU_CHECK(job.check(from));
  return copyRows(job.driver(), to.stream, CU_MEMORYTYPE_DEVICE, to.rows, CU_MEMORYTYPE_DEVICE, from);
}

CUresult hosted::cuMemcpyPeer(Job& job, CUdeviceptr to, CUcontext toContext, CUdeviceptr from, CUcontext fromContext,
                              size_t size) {
  FARGPU_CHECK(checkPeers(job, to, from, size));
  return job.driver().cuMemcpyPeer(to, toContext, from, fromContext, size);
}

CUresult hosted::cuMemcpyPeerAsync(Job& job, CUdeviceptr to, CUcontext toContext, CUdeviceptr from,
                                   CUcontext fromContext, size_t size, CUstream stream) {
  FARGPU_CHECK(checkPeers(job, to, from, size));
  return job.driver().cuMemcpyPeerAsync(to, toContext, from, fromContext, size, stream);
}

CUresult serve::fill(Job& job) {
  const auto in = job.body<wire::Fill>();
  FARGPU_LET(to, checkedLinearRows(job, in.getTo()));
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
