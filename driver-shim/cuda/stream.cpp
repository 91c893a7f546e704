#include "api/entries.h"

namespace fargpu::shim {
namespace {

// Whether we know, without asking, that the stream has finished all its work.
bool knownDone(Call& call, const Stream& stream) {
  const bool independent = (stream.flags & CU_STREAM_NON_BLOCKING) != 0;
  return (stream.context->quiet() || (independent && !stream.busy)) && !call.session().lost();
}

}  // namespace

CUresult front::cuStreamCreate(Call& call, CUstream* phStream, unsigned Flags) {
  return cuStreamCreateWithPriority(call, phStream, Flags, 0);
}

CUresult front::cuStreamCreateWithPriority(Call& call, CUstream* phStream, unsigned flags, int priority) {
  FARGPU_LET(context, call.context());
  if (phStream == nullptr || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  if (priority != 0) {
    int least = 0, greatest = 0;
    FARGPU_CHECK(remote::cuCtxGetStreamPriorityRange(call, &least, &greatest));
    priority = std::min(std::max(priority, greatest), least);
  }
  Client& client = call.client();
  const Ref<Stream> stream = client.make<CUstream>(context);
  stream->flags = flags;
  stream->priority = priority;
  FARGPU_CHECK(remote::cuStreamCreateWithPriority(call, *stream, flags, priority));
  FARGPU_CHECK(client.add(stream));
  return store(phStream, handleOf<CUstream>(stream->id));
}

CUresult front::cuStreamDestroy_v2(Call& call, CUstream hStream) {
  FARGPU_LET(stream, call.find(hStream));
  FARGPU_CHECK(remote::cuStreamDestroy_v2(call, hStream));
  Context& context = *stream->context;
  if (stream->busy) context.orphanTicket = std::max(context.orphanTicket, stream->lastTicket);
  std::erase(context.busyStreams, stream);
  return CUDA_SUCCESS;
}

CUresult front::cuStreamSynchronize(Call& call, CUstream hStream) {
  FARGPU_LET(stream, call.stream(hStream));
  Context& context = *stream->context;
  if (knownDone(call, *stream) && !context.settledByQuery) return context.takeFailure(stream.get());
  return remote::cuStreamSynchronize(call, hStream);
}

CUresult front::cuStreamQuery(Call& call, CUstream hStream) {
  FARGPU_LET(stream, call.stream(hStream));
  if (knownDone(call, *stream)) return stream->context->takeFailure(stream.get());
  FARGPU_CHECK(remote::cuStreamQuery(call, hStream));
  stream->context->settledByQuery = true;
  return CUDA_SUCCESS;
}

CUresult front::cuStreamWaitEvent(Call& call, CUstream hStream, CUevent hEvent, unsigned Flags) {
  if (Flags > CU_EVENT_WAIT_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
  return remote::cuStreamWaitEvent(call, hStream, hEvent, Flags);
}

CUresult front::cuStreamGetFlags(Call& call, CUstream hStream, unsigned* flags) {
  FARGPU_LET(stream, call.stream(hStream));
  return store(flags, stream->flags);
}

CUresult front::cuStreamGetPriority(Call& call, CUstream hStream, int* priority) {
  FARGPU_LET(stream, call.stream(hStream));
  return store(priority, stream->priority);
}

CUresult front::cuStreamGetId(Call& call, CUstream hStream, unsigned long long* streamId) {
  FARGPU_LET(stream, call.stream(hStream));
  return store(streamId, stream->id != 0 ? stream->id : stream->context->id);
}

CUresult front::cuStreamGetDevice(Call& call, CUstream hStream, CUdevice* device) {
  FARGPU_LET(stream, call.stream(hStream));
  return store(device, stream->context->device);
}

CUresult front::cuStreamGetCtx(Call& call, CUstream hStream, CUcontext* pctx) {
  FARGPU_LET(stream, call.stream(hStream));
  return store(pctx, handleOf<CUcontext>(stream->context->id));
}

CUresult front::cuStreamGetCtx_v2(Call& call, CUstream hStream, CUcontext* pCtx, CUgreenCtx* pGreenCtx) {
  storeIfWanted(pGreenCtx, nullptr);
  return cuStreamGetCtx(call, hStream, pCtx);
}

// cuStreamBeginCapture is not forwarded, so no stream can be capturing.
CUresult front::cuStreamIsCapturing(Call& call, CUstream hStream, CUstreamCaptureStatus* captureStatus) {
  FARGPU_TRY(call.stream(hStream));
  return store(captureStatus, CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult front::cuStreamGetCaptureInfo(Call& call, CUstream hStream, CUstreamCaptureStatus* status, cuuint64_t*) {
  return cuStreamIsCapturing(call, hStream, status);
}

CUresult front::cuStreamGetCaptureInfo_v2(Call& call, CUstream hStream, CUstreamCaptureStatus* status, cuuint64_t*,
                                          CUgraph*, const CUgraphNode**, size_t*) {
  return cuStreamIsCapturing(call, hStream, status);
}

CUresult front::cuStreamGetCaptureInfo_v3(Call& call, CUstream hStream, CUstreamCaptureStatus* status, cuuint64_t*,
                                          CUgraph*, const CUgraphNode**, const CUgraphEdgeData**, size_t*) {
  return cuStreamIsCapturing(call, hStream, status);
}

CUresult front::cuThreadExchangeStreamCaptureMode(Call& call, CUstreamCaptureMode* mode) {
  if (mode == nullptr || *mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
  std::swap(*mode, call.thread().captureMode);
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
