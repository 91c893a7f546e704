#include <algorithm>
#include <cstring>

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

// A green context is another name for its device's primary context. It remembers its share of the multiprocessors,
// which does not slow its kernels down.

namespace {

// What this library keeps in the private part of a CUdevResource.
struct ResourceOrigin {
  CUdevice device;
  std::uint64_t split;  // Zero for a whole device or context.

  static ResourceOrigin of(const CUdevResource& resource) {
    ResourceOrigin origin{};
    std::memcpy(&origin, resource._internal_padding, sizeof origin);
    return origin;
  }
};

// What a CUdevResourceDesc names.
struct ResourceShare {
  CUdevice device;
  unsigned multiprocessors;
};

// What a CUgreenCtx names.
struct GreenContext {
  std::shared_ptr<ContextSlot> slot;
};

CUdevResource resourceOf(unsigned multiprocessors, const ResourceOrigin& origin) {
  CUdevResource resource{.type = multiprocessors == 0 ? CU_DEV_RESOURCE_TYPE_INVALID : CU_DEV_RESOURCE_TYPE_SM,
                         .sm = {multiprocessors, 1, 1}};
  std::memcpy(resource._internal_padding, &origin, sizeof origin);
  return resource;
}

Outcome<> describeResource(const ContextSlot& slot, CUdevResource* out, CUdevResourceType type) {
  FARGPU_TRY(require(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE));
  return answer(out, resourceOf(slot.multiprocessors, {slot.identity.device}));
}

// `call` gets the green context's CUcontext, and returns a CUresult.
template <typename Call>
CUresult asContext(CUgreenCtx handle, const Call& call) {
  CUcontext context = nullptr;
  const CUresult status = cuCtxFromGreenCtx(&context, handle);
  return status == CUDA_SUCCESS ? call(context) : status;
}

}  // namespace

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource* resource, CUdevResourceType type) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(slot, driver.primarySlot(device));
    return describeResource(*slot, resource, type);
  });
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource* resource, CUdevResourceType type) {
  return onObject<ContextSlot, CUDA_ERROR_INVALID_CONTEXT>(
      context, [&](Driver&, ContextSlot& slot) { return describeResource(slot, resource, type); });
}

CUresult cuDevSmResourceSplitByCount(CUdevResource* groups, unsigned* count, const CUdevResource* input,
                                     CUdevResource* remaining, unsigned flags, unsigned least) {
  if (count == nullptr || input == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return withDriver([&](Driver&) -> Outcome<> {
    static constinit std::atomic<std::uint64_t> lastSplit = 0;
    FARGPU_TRY(require(input->type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE));
    const unsigned total = input->sm.smCount;
    FARGPU_TRY(require(flags < 2 * CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE && least <= total));
    FARGPU_TRY(require(ResourceOrigin::of(*input).split == 0, CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION));
    const unsigned each = std::max(least, 1U);
    if (groups == nullptr) return answer(count, total / each);
    const ResourceOrigin origin{ResourceOrigin::of(*input).device, ++lastSplit};
    *count = std::min(*count, total / each);
    std::fill_n(groups, *count, resourceOf(each, origin));
    answerIfAsked(remaining, resourceOf(total - *count * each, origin));
    return Ok{};
  });
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc* handle, CUdevResource* resources, unsigned count) {
  if (handle == nullptr || resources == nullptr || count == 0) return CUDA_ERROR_INVALID_VALUE;
  return withDriver([&](Driver& driver) -> Outcome<> {
    const ResourceOrigin first = ResourceOrigin::of(*resources);
    std::uint64_t total = 0;
    for (const CUdevResource& resource : std::span(resources, count)) {
      FARGPU_TRY(require(resource.type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE));
      total += resource.sm.smCount;
      FARGPU_TRY(require(total - 1 < hardware::kMultiprocessors &&
                             (count == 1 || (first.split != 0 && ResourceOrigin::of(resource).split == first.split)),
                         CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION));
    }
    return answer(handle, driver.handles().add(std::make_shared<ResourceShare>(
                              ResourceShare{first.device, static_cast<unsigned>(total)})));
  });
}

CUresult cuGreenCtxCreate(CUgreenCtx* handle, CUdevResourceDesc description, CUdevice device, unsigned flags) {
  return onObject<ResourceShare, CUDA_ERROR_INVALID_VALUE>(
      description, [&](Driver& driver, ResourceShare& share) -> Outcome<> {
        FARGPU_LET(primary, driver.primarySlot(device));
        FARGPU_TRY(require(handle != nullptr && share.device == device && flags == CU_GREEN_CTX_DEFAULT_STREAM));
        CUcontext retained = nullptr;
        FARGPU_TRY(asOutcome(cuDevicePrimaryCtxRetain(&retained, device)));
        const std::shared_ptr<ContextSlot> slot = driver.addSlot(device, false);
        slot->base = primary;
        slot->multiprocessors = share.multiprocessors;
        slot->green = static_cast<CUgreenCtx>(
            driver.handles().add(std::make_shared<GreenContext>(GreenContext{slot}), slot->identity.context));
        return answer(handle, slot->green);
      });
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
  return onObject<GreenContext, CUDA_ERROR_INVALID_CONTEXT>(
      handle, [&](Driver& driver, GreenContext& green) -> Outcome<> {
        FARGPU_TRY(driver.removeSlot(*green.slot));
        return asOutcome(cuDevicePrimaryCtxRelease(green.slot->identity.device));
      });
}

CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx handle) {
  return onObject<GreenContext, CUDA_ERROR_INVALID_CONTEXT>(
      handle, [&](Driver&, GreenContext& green) { return answer(context, green.slot->identity.context); });
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx handle, CUdevResource* resource, CUdevResourceType type) {
  return asContext(handle, [&](CUcontext context) { return cuCtxGetDevResource(context, resource, type); });
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx handle, CUevent event) {
  return asContext(handle, [&](CUcontext context) { return cuCtxRecordEvent(context, event); });
}

CUresult cuGreenCtxWaitEvent(CUgreenCtx handle, CUevent event) {
  return asContext(handle, [&](CUcontext context) { return cuCtxWaitEvent(context, event); });
}

CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx handle, unsigned flags, int priority) {
  if (flags != CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
  return asContext(handle, [&](CUcontext context) {
    if (const CUresult pushed = cuCtxPushCurrent(context); pushed != CUDA_SUCCESS) return pushed;
    const CUresult status = cuStreamCreateWithPriority(stream, flags, priority);
    cuCtxPopCurrent(nullptr);
    return status;
  });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* context, CUgreenCtx* green) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_LET(maker,
               Driver::isSpecial(handle) ? driver.currentSlot() : Outcome<std::shared_ptr<ContextSlot>>(nullptr));
    answerIfAsked(context, stream.context->identity().context);
    answerIfAsked(green, maker == nullptr ? stream.green : maker->green);
    return require(context != nullptr || green != nullptr);
  });
}

CUresult cuStreamGetGreenCtx(CUstream handle, CUgreenCtx* green) { return cuStreamGetCtx_v2(handle, nullptr, green); }

CUresult cuStreamGetCtx(CUstream handle, CUcontext* context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_VALUE;
  CUgreenCtx green = nullptr;
  const CUresult status = cuStreamGetCtx_v2(handle, context, &green);
  return green == nullptr ? status : cuCtxFromGreenCtx(context, green);
}
