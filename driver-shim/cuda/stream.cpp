#include "driver-shim/cuda/stream.h"

#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/transfer.h"

namespace fargpu::shim {
namespace {

constexpr std::size_t kMaxProvenOperations = 4096;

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

// The driver's verdict on a memory operation depends on its kind, its flags and the sort of memory, so only the first
// of each waits for it.
template <typename Value, typename Send>
CUresult operate(Call& call, CUstream handle, CUdeviceptr address, unsigned flags, Send send) {
  FARGPU_LET(stream, call.stream(handle));
  Context& context = *stream->context;
  const auto* range = address % sizeof(Value) == 0 ? call.client().memory.find(address, sizeof(Value)) : nullptr;
  const Block block = range != nullptr ? range->value : Block{.kind = Block::Kind::kImported};
  const bool plain = block.kind == Block::Kind::kDevice && block.context == context.id;
  const bool lasting = block.onHost() || (block.kind == Block::Kind::kPooled && block.device == context.device);
  const Context::Operation operation{call.function(), flags, plain ? 0 : block.serial};
  call.unproven = !(plain || lasting) || !context.provenOperations.contains(operation);
  const CUresult result = send();
  if (std::exchange(call.unproven, false) && result == CUDA_SUCCESS && (plain || lasting)) {
    if (context.provenOperations.size() >= kMaxProvenOperations) context.provenOperations.clear();
    context.provenOperations.insert(operation);
  }
  return result;
}

// PyTorch copies each tensor to the device with an asynchronous upload and a synchronisation. Together they are a
// blocking upload, which has nothing to tell the program when no other work is outstanding.
bool endsLoneUpload(const Client& client, const Stream& stream) {
  const Context& context = *stream.context;
  return stream.busy && stream.hasLoneUpload && context.busyStreams.size() == 1 && context.orphanTicket == 0 &&
         !context.entangled && !context.settledByQuery && client.captures.empty() && !client.sharesMemory;
}

CUresult finishOnWorker(Call& call, const Ref<Stream>& stream) {
  Request request(call, wire::Message::FINISH);
  request.uses(stream);
  request.finishesItself();
  request.barrier();
  if (!endsLoneUpload(call.client(), *stream)) {  // Another thread added work while this one waited for room.
    request.observes();
    return request.ask();
  }
  stream->busy = false;
  stream->context->busyStreams.clear();
  FARGPU_CHECK(request.queue());
  return stream->context->takeFailure(stream.get());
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
  call.client().kept.release(call, [&](const KeptBlocks::Kept& each) { return each.stream == stream; });
  FARGPU_CHECK(remote::cuStreamDestroy_v2(call, hStream));
  Context& context = *stream->context;
  if (stream->busy) context.orphanTicket = std::max(context.orphanTicket, stream->lastTicket);
  std::erase(context.busyStreams, stream);
  return CUDA_SUCCESS;
}

CUresult front::cuStreamSynchronize(Call& call, CUstream hStream) {
  FARGPU_CHECK(call.checkUnsafeCall());
  FARGPU_LET(stream, call.stream(hStream));
  return endsLoneUpload(call.client(), *stream) ? finishOnWorker(call, stream) : awaitStream(call, hStream);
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

#define FARGPU_VALUE_OPERATIONS(bits)                                                                                  \
  CUresult front::cuStreamWriteValue##bits##_v2(Call& call, CUstream stream, CUdeviceptr addr, cuuint##bits##_t value, \
                                                unsigned flags) {                                                      \
    return operate<cuuint##bits##_t>(call, stream, addr, flags, [&] {                                                  \
      return remote::cuStreamWriteValue##bits##_v2(call, stream, addr, value, flags);                                  \
    });                                                                                                                \
  }                                                                                                                    \
  CUresult front::cuStreamWaitValue##bits##_v2(Call& call, CUstream stream, CUdeviceptr addr, cuuint##bits##_t value,  \
                                               unsigned flags) {                                                       \
    const auto send = [&] { return remote::cuStreamWaitValue##bits##_v2(call, stream, addr, value, flags); };          \
    return waitOnValue(call, stream, [&] { return operate<cuuint##bits##_t>(call, stream, addr, flags, send); });      \
  }
FARGPU_VALUE_OPERATIONS(32)
FARGPU_VALUE_OPERATIONS(64)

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
