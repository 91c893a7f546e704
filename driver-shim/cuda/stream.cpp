#include "driver-shim/cuda/stream.h"

#include "api/entries.h"
#include "driver-shim/core/transfer.h"

namespace fargpu::shim {
namespace {

CUresult rereadPriority(Call& call, CUstream handle) {
  FARGPU_LET(stream, call.stream(handle));
  CUstreamAttrValue value{};
  if (remote::cuStreamGetAttribute(call, handle, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value) == CUDA_SUCCESS)
    stream->priority = value.priority;
  return CUDA_SUCCESS;
}

CUresult waitOnValue(Call& call, CUstream handle, const std::function<CUresult()>& send) {
  FARGPU_LET(stream, call.stream(handle));
  return call.client().mirrors.during(call, stream, {{.waitsForHost = true}}, send);
}

}  // namespace

CUresult createStream(Call& call, CUstream* handle, unsigned flags, int priority,
                      const std::function<CUresult(const Stream&)>& send) {
  FARGPU_LET(context, call.context());
  if (handle == nullptr || flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  if (priority != 0) {
    int least = 0, greatest = 0;
    FARGPU_CHECK(remote::cuCtxGetStreamPriorityRange(call, &least, &greatest));
    priority = std::min(std::max(priority, greatest), least);
  }
  Client& client = call.client();
  const Ref<Stream> stream = client.make<CUstream>(context);
  stream->flags = flags;
  stream->priority = priority;
  FARGPU_CHECK(send(*stream));
  FARGPU_CHECK(client.add(stream));
  return store(handle, handleOf<CUstream>(stream->id));
}

void noteUseByGraph(Call& call, const Stream& stream, Event& event) {
  if (stream.capture() == nullptr) return;
  event.external = true;
  call.client().effectsOf(stream.capture()->graph->id).emplace(0, Effect{.needsVerdict = true});
}

CUresult front::cuStreamCreate(Call& call, CUstream* phStream, unsigned Flags) {
  return cuStreamCreateWithPriority(call, phStream, Flags, 0);
}

CUresult front::cuStreamCreateWithPriority(Call& call, CUstream* phStream, unsigned flags, int priority) {
  return createStream(call, phStream, flags, priority, [&](const Stream& stream) {
    return remote::cuStreamCreateWithPriority(call, stream, flags, stream.priority);
  });
}

CUresult front::cuStreamDestroy_v2(Call& call, CUstream hStream) {
  FARGPU_LET(stream, call.find(hStream));
  if (stream->capture() != nullptr && stream->capture()->origin == stream->id) {
    stream->capture()->mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUgraph unfinished = nullptr;
    if (cuStreamEndCapture(call, hStream, &unfinished) == CUDA_SUCCESS && stream->lastCapture->ownsGraph)
      cuGraphDestroy(call, unfinished);
  }
  FARGPU_CHECK(remote::cuStreamDestroy_v2(call, hStream));
  Context& context = *stream->context;
  if (stream->busy) context.orphanTicket = std::max(context.orphanTicket, stream->lastTicket);
  std::erase(context.busyStreams, stream);
  return CUDA_SUCCESS;
}

CUresult front::cuStreamSynchronize(Call& call, CUstream hStream) {
  FARGPU_CHECK(call.checkUnsafeCall());
  return awaitStream(call, hStream);
}

CUresult front::cuStreamQuery(Call& call, CUstream hStream) {
  FARGPU_LET(stream, call.stream(hStream));
  FARGPU_CHECK(call.checkUnsafeCall());
  if (call.client().knownDone(*stream)) return stream->context->takeFailure(stream.get());
  FARGPU_CHECK(remote::cuStreamQuery(call, hStream));
  stream->context->settledByQuery = true;
  return CUDA_SUCCESS;
}

// Waiting for a captured event joins its capture. Any other mixture of captures is for the driver to judge.
CUresult front::cuStreamWaitEvent(Call& call, CUstream hStream, CUevent hEvent, unsigned Flags) {
  if (Flags > CU_EVENT_WAIT_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(stream, call.stream(hStream));
  FARGPU_LET(event, call.find(hEvent));
  const Ref<Capture> captured = event->capture;
  const bool joins = captured && captured->open && Flags == CU_EVENT_WAIT_DEFAULT;
  const bool plain = joins
                         ? !captured->doubtful && (stream->capture() == nullptr || stream->capture() == captured.get())
                         : !captured && stream->capture() == nullptr && Flags == CU_EVENT_WAIT_DEFAULT;
  call.waits = !plain;
  const auto send = [&] { return remote::cuStreamWaitEvent(call, hStream, hEvent, Flags); };
  FARGPU_CHECK(joins && stream->capture() == nullptr ? enterCapture(call, send) : send());
  if (joins) stream->join(captured);
  if (Flags == CU_EVENT_WAIT_EXTERNAL) noteUseByGraph(call, *stream, *event);
  return CUDA_SUCCESS;
}

CUresult front::cuStreamWaitValue32_v2(Call& call, CUstream stream, CUdeviceptr addr, cuuint32_t value,
                                       unsigned flags) {
  return waitOnValue(call, stream, [&] { return remote::cuStreamWaitValue32_v2(call, stream, addr, value, flags); });
}

CUresult front::cuStreamWaitValue64_v2(Call& call, CUstream stream, CUdeviceptr addr, cuuint64_t value,
                                       unsigned flags) {
  return waitOnValue(call, stream, [&] { return remote::cuStreamWaitValue64_v2(call, stream, addr, value, flags); });
}

CUresult front::cuStreamBatchMemOp_v2(Call& call, CUstream stream, unsigned count, CUstreamBatchMemOpParams* paramArray,
                                      unsigned flags) {
  return waitOnValue(call, stream,
                     [&] { return remote::cuStreamBatchMemOp_v2(call, stream, count, paramArray, flags); });
}

CUresult front::cuStreamSetAttribute(Call& call, CUstream hStream, CUstreamAttrID attr,
                                     const CUstreamAttrValue* value) {
  FARGPU_CHECK(remote::cuStreamSetAttribute(call, hStream, attr, value));
  return attr == CU_LAUNCH_ATTRIBUTE_PRIORITY ? rereadPriority(call, hStream) : CUDA_SUCCESS;
}

CUresult front::cuStreamCopyAttributes(Call& call, CUstream dst, CUstream src) {
  FARGPU_CHECK(remote::cuStreamCopyAttributes(call, dst, src));
  return rereadPriority(call, dst);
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
  FARGPU_LET(stream, call.stream(hStream));
  storeIfWanted(pGreenCtx, handleOf<CUgreenCtx>(stream->context->green));
  return store(pCtx, handleOf<CUcontext>(stream->context->ownerId()));
}

}  // namespace fargpu::shim
