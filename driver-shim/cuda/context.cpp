#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/values.h"
#include "driver-shim/cuda/managed.h"

namespace fargpu::shim {
namespace {

constexpr unsigned kContextApiVersion = 3020;

// Runs `change` once no other thread is opening or closing the context.
template <typename Change>
CUresult exclusively(Call& call, Context& context, Change change) {
  while (context.changing) call.unlocked([] { return ::usleep(100); });
  context.changing = true;
  const auto done = kj::defer([&] { context.changing = false; });
  return change();
}

CUresult open(Call& call, const Ref<Context>& context, const std::vector<CUexecAffinityParam>& affinities = {}) {
  Request request(call, wire::Message::OPEN_CONTEXT);
  auto body = request.body<wire::OpenContext>();
  body.setId(context->id);
  body.setDevice(context->device);
  body.setFlags(context->flags);
  body.setPrimary(context->primary);
  body.setAffinities(dataOf(affinities));
  FARGPU_CHECK(request.ask());
  call.client().markOpen(context);
  return CUDA_SUCCESS;
}

CUresult close(Call& call, const Ref<Context>& context) {
  // The worker's exit frees everything, and a kernel that never ends must not keep the program from ending.
  if (!context->open() || call.process().exiting) return CUDA_SUCCESS;

  // The runtime keeps its state here, and its destructors may still use the context.
  while (!context->storage.empty()) {
    const auto [key, stored] = *context->storage.begin();
    if (stored.destructor != nullptr) {
      call.unlocked(
          [&, key = key, stored = stored] { stored.destructor(handleOf<CUcontext>(context->id), key, stored.value); });
    }
    context->storage.erase(key);
  }

  if (!call.client().mirrors.ownedBy(context->id).empty()) {
    front::cuCtxSynchronize_v2(call, handleOf<CUcontext>(context->id));
    context->arenas.clear();
    dropMirrorsOf(call, context->id);
  }

  // A pool's memory outlasts the context.
  call.client().kept.release(call,
                             [&](const KeptBlocks::Kept& each) { return each.stream && each.context == context; });

  Request request(call, wire::Message::CLOSE_CONTEXT);
  request.uses(context);
  request.barrier();
  request.observes();
  const CUresult result = request.ask();

  call.client().markClosed(*context);
  int active = 0;  // Whether flags outlast a primary context is the driver's to say.
  if (context->primary && context->flags != 0)
    remote::cuDevicePrimaryCtxGetState(call, context->device, &context->flags, &active);
  return isSticky(result) ? CUDA_SUCCESS : result;
}

CUresult checkFlags(unsigned flags) {
  return (flags & ~CU_CTX_FLAGS_MASK) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

// The worker holds one reference to a primary context while it is open; the program's are counted here.
CUresult front::cuDevicePrimaryCtxRetain(Call& call, CUcontext* pctx, CUdevice dev) {
  FARGPU_LET(device, call.client().device(dev));
  if (pctx == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Ref<Context>& context = device->primary;
  FARGPU_CHECK(exclusively(call, *context, [&] { return context->open() ? CUDA_SUCCESS : open(call, context); }));
  ++context->retains;
  return store(pctx, handleOf<CUcontext>(context->id));
}

CUresult front::cuDevicePrimaryCtxRelease_v2(Call& call, CUdevice dev) {
  FARGPU_LET(device, call.client().device(dev));
  const Ref<Context>& context = device->primary;
  if (context->retains == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context->retains > 0) return CUDA_SUCCESS;
  return exclusively(call, *context, [&] { return context->retains > 0 ? CUDA_SUCCESS : close(call, context); });
}

CUresult front::cuDevicePrimaryCtxReset_v2(Call& call, CUdevice dev) {
  FARGPU_LET(device, call.client().device(dev));
  return exclusively(call, *device->primary, [&] { return close(call, device->primary); });
}

CUresult front::cuDevicePrimaryCtxSetFlags_v2(Call& call, CUdevice dev, unsigned flags) {
  FARGPU_CHECK(remote::cuDevicePrimaryCtxSetFlags_v2(call, dev, flags));
  call.client().devices[dev].primary->flags = flags;
  return CUDA_SUCCESS;
}

CUresult front::cuDevicePrimaryCtxGetState(Call& call, CUdevice dev, unsigned* flags, int* active) {
  FARGPU_LET(device, call.client().device(dev));
  FARGPU_CHECK(store(flags, device->primary->flags));
  return store(active, device->primary->open() ? 1 : 0);
}

CUresult front::cuCtxCreate_v2(Call& call, CUcontext* pctx, unsigned flags, CUdevice dev) {
  return cuCtxCreate_v3(call, pctx, nullptr, 0, flags, dev);
}

CUresult front::cuCtxCreate_v3(Call& call, CUcontext* pctx, CUexecAffinityParam* paramsArray, int numParams,
                               unsigned flags, CUdevice dev) {
  FARGPU_TRY(call.client().device(dev));
  FARGPU_CHECK(checkFlags(flags));
  if (pctx == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(affinities, takeValues<CUexecAffinityParam>(call, paramsArray, numParams));
  const Ref<Context> context = call.client().make<CUcontext>();
  context->device = dev;
  context->flags = flags;
  FARGPU_CHECK(open(call, context, affinities));
  FARGPU_CHECK(call.client().add(context));
  call.thread().contexts.push_back(context->id);
  return store(pctx, handleOf<CUcontext>(context->id));
}

CUresult front::cuCtxCreate_v4(Call& call, CUcontext* pctx, CUctxCreateParams* ctxCreateParams, unsigned flags,
                               CUdevice dev) {
  const CUctxCreateParams parameters = ctxCreateParams != nullptr ? *ctxCreateParams : CUctxCreateParams{};
  if (parameters.cigParams != nullptr)
    return unsupported("CUDA in graphics", "the graphics context is not on the GPU host");
  const int affinities = parameters.execAffinityParams != nullptr ? parameters.numExecAffinityParams : 0;
  return cuCtxCreate_v3(call, pctx, parameters.execAffinityParams, affinities, flags, dev);
}

CUresult front::cuCtxDestroy_v2(Call& call, CUcontext ctx) {
  if (ctx == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(context, call.find(ctx));
  if (context->primary || context->base) return CUDA_ERROR_INVALID_CONTEXT;
  const CUresult result = exclusively(call, *context, [&] { return close(call, context); });
  call.client().erase(context->id);
  std::vector<Id>& stack = call.thread().contexts;
  if (!stack.empty() && stack.back() == context->id) stack.pop_back();
  return result;
}

CUresult front::cuCtxAttach(Call& call, CUcontext* pctx, unsigned flags) {
  FARGPU_LET(context, call.openContext());
  FARGPU_CHECK(flags == 0 ? store(pctx, handleOf<CUcontext>(context->id)) : CUDA_ERROR_INVALID_VALUE);
  ++context->attachments;
  return CUDA_SUCCESS;
}

CUresult front::cuCtxDetach(Call& call, CUcontext ctx) {
  FARGPU_LET(context, call.openContext());
  if (idOf(ctx) != context->id) return CUDA_ERROR_INVALID_CONTEXT;
  if (context->attachments == 0) return cuCtxDestroy_v2(call, ctx);
  --context->attachments;
  return CUDA_SUCCESS;
}

CUresult front::cuCtxPushCurrent_v2(Call& call, CUcontext ctx) {
  if (ctx == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(context, call.find(ctx));
  call.thread().contexts.push_back(context->id);
  return CUDA_SUCCESS;
}

CUresult front::cuCtxPopCurrent_v2(Call& call, CUcontext* pctx) {
  std::vector<Id>& stack = call.thread().contexts;
  if (stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  storeIfWanted(pctx, handleOf<CUcontext>(stack.back()));
  stack.pop_back();
  return CUDA_SUCCESS;
}

CUresult front::cuCtxSetCurrent(Call& call, CUcontext ctx) {
  if (ctx != nullptr) FARGPU_TRY(call.find(ctx));
  std::vector<Id>& stack = call.thread().contexts;
  if (!stack.empty()) stack.pop_back();
  if (ctx != nullptr) stack.push_back(idOf(ctx));
  return CUDA_SUCCESS;
}

CUresult front::cuCtxGetCurrent(Call& call, CUcontext* pctx) {
  const std::vector<Id>& stack = call.thread().contexts;
  return store(pctx, handleOf<CUcontext>(stack.empty() ? 0 : stack.back()));
}

CUresult front::cuCtxGetDevice(Call& call, CUdevice* device) { return cuCtxGetDevice_v2(call, device, nullptr); }

CUresult front::cuCtxGetDevice_v2(Call& call, CUdevice* device, CUcontext ctx) {
  const Ref<Context> context = ctx != nullptr ? call.client().find<CUcontext>(idOf(ctx)) : call.currentContext();
  return context ? store(device, context->device) : call.openContext(ctx).error();
}

CUresult front::cuCtxGetFlags(Call& call, unsigned* flags) {
  FARGPU_LET(context, call.openContext());
  return store(flags, context->flags);
}

CUresult front::cuCtxSetFlags(Call& call, unsigned flags) {
  FARGPU_LET(context, call.context());
  FARGPU_CHECK(remote::cuCtxSetFlags(call, flags));
  context->flags = flags;
  return CUDA_SUCCESS;
}

CUresult front::cuCtxGetId(Call& call, CUcontext ctx, unsigned long long* ctxId) {
  FARGPU_LET(context, call.openContext(ctx));
  return store(ctxId, context->serial);
}

CUresult front::cuCtxGetApiVersion(Call& call, CUcontext ctx, unsigned* version) {
  FARGPU_TRY(call.openContext(ctx));
  return store(version, kContextApiVersion);
}

CUresult front::cuCtxSynchronize(Call& call) {
  FARGPU_LET(context, call.context());
  if (context->quiet() && !context->settledByQuery && call.client().captures.empty() && !call.session().lost())
    return context->takeFailure(nullptr);
  return remote::cuCtxSynchronize(call);
}

CUresult front::cuCtxSynchronize_v2(Call& call, CUcontext ctx) {
  FARGPU_LET(context, call.context(ctx));
  return call.within(*context, [&] { return cuCtxSynchronize(call); });
}

CUresult front::cuCtxRecordEvent(Call& call, CUcontext hCtx, CUevent hEvent) {
  FARGPU_LET(event, call.find(hEvent));
  event->external = true;
  return remote::cuCtxRecordEvent(call, hCtx, hEvent);
}

CUresult front::cuCtxWaitEvent(Call& call, CUcontext hCtx, CUevent hEvent) {
  call.client().entangle({hCtx});
  return remote::cuCtxWaitEvent(call, hCtx, hEvent);
}

}  // namespace fargpu::shim
