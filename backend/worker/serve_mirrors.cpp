// Mirrored memory, and the program's callbacks.

#include <fmt/core.h>

#include "api/hosted.h"

namespace fargpu::worker {
namespace {

// These requests are urgent, so they may not wait for the bulk lane.
CuResult<Bytes> inlinePayload(Job& job) {
  if (wire::laneFor(job.header().payloadBytes) != kControlLane) return CUDA_ERROR_INVALID_VALUE;
  return job.nextPayload();
}

CUresult checkInWindow(Job& job, wire::Span span) {
  const std::lock_guard lock(job.session().mutex);
  const wire::Span window = job.session().window;
  const std::uint64_t offset = span.address - window.address;
  const bool aligned = window.address % wire::kWindowGranule == 0 && window.size % wire::kWindowGranule == 0;
  const bool within = span.size > 0 && offset < window.size && span.size <= window.size - offset;
  return aligned && within ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult serve::mirror(Job& job) {
  const auto in = job.body<wire::Mirror>();
  const wire::Span span{in.getAddress(), in.getSize()};
  Mirrors& mirrors = job.session().mirrors;
  if (in.getKind() == Mirrors::Kind::VARIABLE) {
    std::unique_lock lock(job.session().mutex);
    const auto* range = job.session().memory.find(span.address, span.size);
    if (range == nullptr || span.size == 0 || range->value.kind != Allocation::Kind::kManagedVariable)
      return CUDA_ERROR_INVALID_VALUE;
    lock.unlock();
    return mirrors.createVariable(span);
  }
  const std::optional<Object> context = job.object(job.header().context);
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  FARGPU_CHECK(checkInWindow(job, span));
  const bool managed = in.getKind() == Mirrors::Kind::MANAGED;
  FARGPU_LET(counted, job.count(managed ? span.size : 0));
  const auto countPinned = [&](std::uint64_t bytes) -> CuResult<std::shared_ptr<Counted>> {
    Quota& quota = job.session().quota;
    if (std::shared_ptr<Counted> pinned = Counted::take(quota, kPinnedMemory, bytes)) return pinned;
    return job.session().refuse(CUDA_ERROR_OUT_OF_MEMORY,
                                fmt::format("the invite lets kernels and graphs reach only {} MiB of pinned memory, in "
                                            "all of its programs; free some, or ask for a larger --pinned",
                                            quota.limit(kPinnedMemory) / kMiB));
  };
  FARGPU_CHECK(mirrors.create(managed, span, static_cast<CUcontext>(context->handle), context->device, countPinned));
  job.addMemory(span.address, span.size, {.kind = Allocation::Kind::kFixed, .counted = counted});
  return CUDA_SUCCESS;
}

CUresult serve::dropMirror(Job& job) {
  const auto in = job.body<wire::Mirror>();
  FARGPU_LET(kind, job.session().mirrors.drop({in.getAddress(), in.getSize()}));
  const std::lock_guard lock(job.session().mutex);
  if (kind != Mirrors::Kind::VARIABLE) job.session().memory.erase(in.getAddress());
  return CUDA_SUCCESS;
}

CUresult serve::patch(Job& job) {
  FARGPU_LET(bytes, inlinePayload(job));
  return job.session().mirrors.apply(bytes);
}

CUresult serve::hold(Job& job) {
  FARGPU_LET(spans, inlinePayload(job));
  // Work that uses them is on its way already, and its results must not be lost in silence.
  if (!job.session().mirrors.hold(job.body<wire::Hold>().getId(), spans))
    throw std::length_error(fmt::format("work in flight uses more than {} pieces of host memory", kMaxHeldSpans));
  return CUDA_SUCCESS;
}

CUresult serve::endHold(Job& job) {
  const auto in = job.body<wire::EndHold>();
  if (in.getAfterStream()) {
    FARGPU_LET(stream, job.stream());
    return job.session().completions.endHoldAfter(job.ownersHeader(), in.getId(), stream);
  }
  job.session().mirrors.endHold(in.getId());
  return CUDA_SUCCESS;
}

CUresult serve::exchange(Job& job) {
  job.session().mirrors.setExchanging(job.body<wire::Exchange>().getOn());
  return CUDA_SUCCESS;
}

CUresult serve::resume(Job& job) {
  const auto in = job.body<wire::Resume>();
  FARGPU_LET(bytes, inlinePayload(job));
  return job.session().gates.resume(in.getGate(), in.getOffset(), bytes, in.getMore());
}

CUresult hosted::cuLaunchHostFunc(Job& job, CUstream hStream, CUhostFn, void* userData) {
  return job.driver().cuLaunchHostFunc(hStream, Gates::hold, userData);
}

CUresult hosted::cuStreamAddCallback(Job& job, CUstream hStream, CUstreamCallback, void* userData, unsigned flags) {
  return job.driver().cuStreamAddCallback(hStream, Gates::holdWithStatus, userData, flags);
}

CUresult hosted::cuUserObjectCreate(Job& job, CUuserObject* object, void* ptr, CUhostFn, unsigned references,
                                    unsigned flags) {
  const auto destroyed = [](void* callback) { Gates::tell(callback, 0, {}); };
  return job.driver().cuUserObjectCreate(object, ptr, destroyed, references, flags);
}

CUresult hosted::cuDeviceRegisterAsyncNotification(Job& job, CUdevice device, CUasyncCallback, void* userData,
                                                   CUasyncCallbackHandle* handle) {
  const auto notified = [](CUasyncNotificationInfo* info, void* callback, CUasyncCallbackHandle) {
    Gates::tell(callback, 0, bytesOf(*info));
  };
  return job.driver().cuDeviceRegisterAsyncNotification(device, notified, userData, handle);
}

CUresult hosted::cuLogsRegisterCallback(Job& job, CUlogsCallback, void* userData, CUlogsCallbackHandle* handle) {
  const auto logged = [](void* callback, CUlogLevel level, char* message, std::size_t length) {
    Gates::tell(callback, level, bytesAt(message, length));
  };
  return job.driver().cuLogsRegisterCallback(logged, userData, handle);
}

}  // namespace fargpu::worker
