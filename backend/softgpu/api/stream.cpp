#include "backend/softgpu/api/enqueue.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

template <typename Body>
CUresult withAttributes(CUstream handle, const Body& body) {
  return onStream(handle, [&](Driver&, const Stream& stream) {
    const std::lock_guard lock(stream.queue->attributesMutex);
    return body(stream.queue->attributes);
  });
}

}  // namespace

CUresult cuStreamCreateWithPriority(CUstream* handle, unsigned flags, int priority) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_TRY(require(handle != nullptr && flags <= CU_STREAM_NON_BLOCKING));
    FARGPU_LET(slot, driver.currentSlot());
    Stream stream = context.createStream(flags);
    stream.green = slot->green;
    FARGPU_TRY(stream.queue->attributes.set(CU_LAUNCH_ATTRIBUTE_PRIORITY, {.priority = priority}));
    return answer(handle, driver.handles().add(std::make_shared<Stream>(stream), context.identity().context));
  });
}

CUresult cuStreamCreate(CUstream* handle, unsigned flags) { return cuStreamCreateWithPriority(handle, flags, 0); }

CUresult cuStreamDestroy(CUstream handle) {
  return onObject<Stream>(handle, [&](Driver& driver, Stream& stream) {
    driver.captures().abandon(stream.queue.get(), nullptr);
    return driver.handles().remove<Stream>(handle);
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return onLiveStream(handle, [](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_TRY(driver.captures().refuseIfUnsafe());
    return stream.context->query(stream.outstanding());
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return onLiveStream(handle, [](Driver& driver, const Stream& stream) {
    return synchronizeWith(driver, *stream.context, stream.outstanding());
  });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return onStream(handle, [&](Driver&, const Stream& stream) { return answer(flags, stream.flags); });
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return withAttributes(handle, [&](LaunchAttributes& attributes) {
    return answer(priority, attributes.get(CU_LAUNCH_ATTRIBUTE_PRIORITY).priority);
  });
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice* device) {
  return onStream(handle,
                  [&](Driver&, const Stream& stream) { return answer(device, stream.context->identity().device); });
}

CUresult cuStreamGetAttribute(CUstream handle, CUstreamAttrID which, CUstreamAttrValue* value) {
  return withAttributes(handle, [&](LaunchAttributes& attributes) -> Outcome<> {
    FARGPU_TRY(require(LaunchAttributes::appliesToStreams(which)));
    return answer(value, attributes.get(which));
  });
}

CUresult cuStreamSetAttribute(CUstream handle, CUstreamAttrID which, const CUstreamAttrValue* value) {
  return withAttributes(handle, [&](LaunchAttributes& attributes) -> Outcome<> {
    if (value == nullptr || !LaunchAttributes::appliesToStreams(which)) return Failure{CUDA_ERROR_INVALID_VALUE};
    return attributes.set(which, *value);
  });
}

CUresult cuStreamCopyAttributes(CUstream to, CUstream from) {
  return onStream(to, [&](Driver& driver, const Stream& target) -> Outcome<> {
    FARGPU_LET(source, driver.stream(from));
    FARGPU_TRY(require(source.context == target.context));
    if (source.queue == target.queue) return Ok{};
    const std::scoped_lock lock(source.queue->attributesMutex, target.queue->attributesMutex);
    target.queue->attributes = source.queue->attributes;
    return Ok{};
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
  return enqueueOn(handle, [&](Driver&, const Stream&) { return hostCommand({function, data}); });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* data, unsigned flags) {
  return onLiveStream(handle, [&](Driver&, const Stream& stream) -> Outcome<> {
    FARGPU_TRY(require(callback != nullptr && flags == 0));
    stream.submitRegardless(
        [=, context = stream.context] { runHostFunction([&] { callback(handle, context->fault(), data); }); });
    return Ok{};
  });
}
