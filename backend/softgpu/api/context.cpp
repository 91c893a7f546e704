#include <cudaProfiler.h>

#include "backend/softgpu/api/enqueue.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

constexpr unsigned kContextApiVersion = 3020;
constexpr std::size_t kLargestStack = 512 << 10;

// Runs `body` with the primary context's lifeMutex held.
template <typename Body>
CUresult changePrimary(CUdevice device, const Body& body) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(slot, driver.primarySlot(device));
    const std::lock_guard lock(slot->lifeMutex);
    return body(driver, *slot);
  });
}

template <typename Body>
CUresult inCurrentSlot(const Body& body) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(slot, driver.currentSlot());
    return body(*slot);
  });
}

Outcome<> checkFlags(unsigned flags) { return require((flags & ~CU_CTX_FLAGS_MASK) == 0); }

Outcome<std::atomic<std::size_t>*> limitOf(Context& context, CUlimit limit) {
  FARGPU_TRY(require(static_cast<std::size_t>(limit) < context.limits.size(), CUDA_ERROR_UNSUPPORTED_LIMIT));
  return &context.limits[limit];
}

}  // namespace

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return changePrimary(device, [&](Driver&, ContextSlot& slot) -> Outcome<> {
    FARGPU_TRY(answer(context, slot.identity.context));
    if (slot.current() == nullptr) slot.replace(std::make_shared<Context>(slot.identity));
    ++slot.retainCount;
    return Ok{};
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return changePrimary(device, [&](Driver& driver, ContextSlot& slot) -> Outcome<> {
    FARGPU_TRY(require(slot.retainCount > 0, CUDA_ERROR_INVALID_CONTEXT));
    if (--slot.retainCount == 0) driver.retire(slot);
    return Ok{};
  });
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  return changePrimary(device, [&](Driver& driver, ContextSlot& slot) -> Outcome<> {
    driver.retire(slot);
    slot.flags = 0;
    return Ok{};
  });
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  return changePrimary(device, [&](Driver&, ContextSlot& slot) -> Outcome<> {
    FARGPU_TRY(checkFlags(flags));
    slot.flags = flags;
    return Ok{};
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(slot, driver.primarySlot(device));
    FARGPU_TRY(answer(flags, slot->flags.load()));
    return answer(active, slot->current() != nullptr);
  });
}

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams* parameters, unsigned flags, CUdevice device) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(context != nullptr));
    FARGPU_TRY(checkFlags(flags));
    FARGPU_TRY(driver.physicalIndexOf(device));
    FARGPU_TRY(
        require(parameters == nullptr || (parameters->numExecAffinityParams == 0 && parameters->cigParams == nullptr),
                CUDA_ERROR_NOT_SUPPORTED));
    const std::shared_ptr<ContextSlot> slot = driver.addSlot(device, false);
    slot->flags = flags;
    slot->replace(std::make_shared<Context>(slot->identity));
    return answer(context, Driver::contextStack().emplace_back(slot->identity.context));
  });
}

CUresult cuCtxDestroy(CUcontext context) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(slot, driver.slot(context));
    FARGPU_TRY(require(!slot->primary && slot->base == nullptr, CUDA_ERROR_INVALID_CONTEXT));
    const std::lock_guard lock(slot->lifeMutex);
    driver.retire(*slot);
    return driver.removeSlot(*slot);
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    if (context != nullptr) {
      FARGPU_TRY(driver.slot(context));
    }
    std::vector<CUcontext>& stack = Driver::contextStack();
    if (!stack.empty()) stack.pop_back();
    if (context != nullptr) stack.push_back(context);
    return Ok{};
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return withDriver([&](Driver&) {
    const std::vector<CUcontext>& stack = Driver::contextStack();
    return answer(context, stack.empty() ? nullptr : stack.back());
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(driver.slot(context));
    Driver::contextStack().push_back(context);
    return Ok{};
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return withDriver([&](Driver&) -> Outcome<> {
    std::vector<CUcontext>& stack = Driver::contextStack();
    FARGPU_TRY(require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT));
    answerIfAsked(context, stack.back());
    stack.pop_back();
    return Ok{};
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return inCurrentSlot([&](ContextSlot& slot) { return answer(device, slot.identity.device); });
}

CUresult cuCtxGetFlags(unsigned* flags) {
  return inCurrentSlot([&](ContextSlot& slot) { return answer(flags, slot.flags.load()); });
}

CUresult cuCtxSetFlags(unsigned flags) {
  return inCurrentSlot([&](ContextSlot& slot) -> Outcome<> {
    FARGPU_TRY(checkFlags(flags));
    slot.flags = flags;
    return Ok{};
  });
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned* version) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(context == nullptr ? driver.currentSlot() : driver.slot(context));
    return answer(version, kContextApiVersion);
  });
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(context, driver.context(handle));
    FARGPU_TRY(driver.captures().refuseIn(*context));
    return synchronizeWith(driver, *context, context->unfinished(false));
  });
}

CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuCtxGetLimit(size_t* value, CUlimit limit) {
  return inContext([&](Driver&, Context& context) -> Outcome<> {
    if (limit == CU_LIMIT_CIG_ENABLED) return answer(value, 0);  // cuBLAS needs an answer.
    FARGPU_LET(stored, limitOf(context, limit));
    return answer(value, stored->load());
  });
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
  return inContext([&](Driver&, Context& context) -> Outcome<> {
    FARGPU_LET(stored, limitOf(context, limit));
    FARGPU_TRY(require(limit != CU_LIMIT_STACK_SIZE || value <= kLargestStack));
    *stored = value;
    return Ok{};
  });
}

CUresult cuCtxGetCacheConfig(CUfunc_cache* config) {
  return inContext([&](Driver&, Context& context) { return answer(config, context.cacheConfig.load()); });
}

CUresult cuCtxSetCacheConfig(CUfunc_cache config) {
  return inContext([&](Driver&, Context& context) -> Outcome<> {
    FARGPU_TRY(checkCacheConfig(config));
    context.cacheConfig = config;
    return Ok{};
  });
}

// There is no cache, so no line of it persists.
CUresult cuCtxResetPersistingL2Cache() {
  return inContext([](Driver&, Context&) -> Outcome<> { return Ok{}; });
}

// The bank size is fixed, as on every GPU since Kepler, and setting it does nothing.
CUresult cuCtxGetSharedMemConfig(CUsharedconfig* config) {
  return inContext([&](Driver&, Context&) { return answer(config, CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE); });
}

CUresult cuCtxSetSharedMemConfig(CUsharedconfig config) {
  return inContext([&](Driver&, Context&) {
    return require(static_cast<unsigned>(config) <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
  });
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return inContext([&](Driver&, Context&) -> Outcome<> {
    answerIfAsked(least, 0);
    answerIfAsked(greatest, hardware::kHighestPriority);
    return Ok{};
  });
}

// As on a GPU with no profiler attached, these need a context and do nothing.
CUresult cuProfilerStart() {
  return inContext([](Driver&, Context&) -> Outcome<> { return Ok{}; });
}

CUresult cuProfilerStop() { return cuProfilerStart(); }
