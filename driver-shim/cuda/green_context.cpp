#include "api/entries.h"
#include "driver-shim/cuda/stream.h"

namespace fargpu::shim {

// It gets its CUcontext at once, since its streams need one.
CUresult front::cuGreenCtxCreate(Call& call, CUgreenCtx* phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned flags) {
  Client& client = call.client();
  CUcontext primary = nullptr;
  FARGPU_CHECK(cuDevicePrimaryCtxRetain(call, &primary, dev));
  const Ref<Context> share = client.make<CUcontext>();
  share->base = client.devices[dev].primary;
  share->device = dev;
  const CUresult result = call.within(*share->base, [&] {
    FARGPU_CHECK(remote::cuGreenCtxCreate(call, phCtx, desc, dev, flags));
    FARGPU_LET(green, call.find(*phCtx));
    FARGPU_CHECK(remote::cuCtxFromGreenCtx(call, *share, *phCtx));
    green->share = share;
    share->green = green->id;
    return client.add(share, green->id);
  });
  if (result != CUDA_SUCCESS) {
    cuDevicePrimaryCtxRelease_v2(call, dev);
    return result;
  }
  client.markOpen(share);
  share->entangled = share->base->entangled = true;
  return CUDA_SUCCESS;
}

CUresult front::cuGreenCtxDestroy(Call& call, CUgreenCtx hCtx) {
  FARGPU_LET(green, call.find(hCtx));
  if (green->share) cuCtxSynchronize_v2(call, handleOf<CUcontext>(green->share->id));  // Its callbacks go with it.
  FARGPU_CHECK(remote::cuGreenCtxDestroy(call, hCtx));
  if (!green->share) return CUDA_SUCCESS;
  call.client().markClosed(*green->share);
  return cuDevicePrimaryCtxRelease_v2(call, green->share->device);
}

CUresult front::cuCtxFromGreenCtx(Call& call, CUcontext* pContext, CUgreenCtx hCtx) {
  FARGPU_LET(green, call.find(hCtx));
  return green->share ? store(pContext, handleOf<CUcontext>(green->share->id)) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult front::cuGreenCtxRecordEvent(Call& call, CUgreenCtx hCtx, CUevent hEvent) {
  FARGPU_LET(event, call.find(hEvent));
  event->external = true;
  return remote::cuGreenCtxRecordEvent(call, hCtx, hEvent);
}

CUresult front::cuGreenCtxStreamCreate(Call& call, CUstream* phStream, CUgreenCtx greenCtx, unsigned flags,
                                       int priority) {
  FARGPU_LET(green, call.find(greenCtx));
  if (!green->share) return CUDA_ERROR_INVALID_CONTEXT;
  return call.within(*green->share, [&] {
    return createStream(call, phStream, flags, priority, [&](const Stream& stream) {
      return remote::cuGreenCtxStreamCreate(call, stream, greenCtx, flags, stream.priority);
    });
  });
}

CUresult front::cuStreamGetGreenCtx(Call& call, CUstream hStream, CUgreenCtx* phCtx) {
  FARGPU_LET(stream, call.stream(hStream));
  return store(phCtx, handleOf<CUgreenCtx>(stream->context->green));
}

}  // namespace fargpu::shim
