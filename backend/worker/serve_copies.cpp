#include "api/hosted.h"

namespace fargpu::worker {
namespace {

// It does not go straight into the ring: its copy may wait for a callback, whose notice needs the lane.
CUresult downloadSmall(Job& job, const DeviceRows& from) {
  thread_local std::vector<std::byte> buffer(wire::kMaxInlinePayload);
  const MutableBytes bytes = std::span(buffer).first(from.rows.bytes());
  FARGPU_CHECK(from.read(0, bytes));
  FARGPU_CHECK(job.driver().cuStreamSynchronize(from.stream));
  job.session().completions.settle(false);  // Earlier downloads go first.
  job.session().outbox.postData(job.header().ticket, bytes.size(), bytes);
  return CUDA_SUCCESS;
}

// The lane is taken only once earlier work is done, and the request's order keeps later work out from between the
// chunks.
CUresult downloadLarge(Job& job, const DeviceRows& from) {
  Session& session = job.session();
  const std::size_t size = from.rows.bytes();
  FARGPU_CHECK(job.driver().cuStreamSynchronize(from.stream));
  session.completions.settle(false);
  session.downloads.prepare(job.ownersHeader().context, size);
  for (std::size_t offset = 0; offset < size; offset += wire::kChunkBytes) {
    const auto fill = [&](MutableBytes place) {
      return session.downloads.write(from.stream, [&] { return from.read(offset, place); });
    };
    FARGPU_CHECK(session.outbox.postInPlace({.kind = Notice::Kind::kData, .ticket = job.header().ticket},
                                            std::min(wire::kChunkBytes, size - offset), kBulkLane, fill));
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

// An inline payload is in pageable memory, which the driver has consumed by the time its copy returns.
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
  const bool bulk = wire::laneFor(size) == kBulkLane;
  const bool behindWork = bulk && job.driver().cuStreamQuery(to.stream) == CUDA_ERROR_NOT_READY;
  PinnedRing& ring = job.session().uploads;
  if (bulk && !behindWork) ring.prepare(job.ownersHeader().context, size);
  for (Bytes part; !(part = job.nextPayload()).empty(); offset += part.size()) {
    const auto write = [&] { return to.write(offset, part); };
    FARGPU_LET(staged, behindWork ? completions.stageUpload(job.ownersHeader(), to, offset, part) : false);
    if (!staged) FARGPU_CHECK(bulk ? ring.read(to.stream, write) : write());
  }
  return in.getFinish() ? job.driver().cuStreamSynchronize(to.stream) : CUDA_SUCCESS;
}

CUresult serve::download(Job& job) {
  FARGPU_LET(from, checkedRows(job, job.body<wire::Download>().getFrom()));
  Completions& completions = job.session().completions;
  const bool waited = job.header().has(wire::RequestHeader::kObserves);
  FARGPU_LET(staged, waited ? false : completions.stageDownload(job.ownersHeader(), from));
  if (staged) return CUDA_SUCCESS;
  if (wire::laneFor(from.rows.bytes()) == kControlLane) return downloadSmall(job, from);
  const CUresult result = downloadLarge(job, from);
  waited ? job.replyAfterBulk() : completions.noteDownloadSent();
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
