#include "backend/softgpu/device/event.h"

#include "backend/softgpu/api/enqueue.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// An external record or wait becomes a node, where any other only shapes the graph.
Outcome<> captureAsNode(Driver& driver, const Stream& stream, CUgraphNodeType type, CUevent event) {
  FARGPU_LET(command, eventCommand(driver, type, event));
  FARGPU_LET(captured, driver.captures().add(stream, command));
  return require(captured, CUDA_ERROR_ILLEGAL_STATE);
}

}  // namespace

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    constexpr unsigned kKnown = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    FARGPU_TRY(require(handle != nullptr && (flags & ~kKnown) == 0));
    const bool shared = (flags & CU_EVENT_INTERPROCESS) != 0;
    FARGPU_TRY(require(!shared || (flags & CU_EVENT_DISABLE_TIMING) != 0));
    FARGPU_LET(progress, shared ? driver.memory().arena().take(sizeof(Event::Progress)) : SharedBytes());
    const auto event = std::make_shared<Event>(context.shared_from_this(), flags, progress);
    return answer(handle, driver.handles().add(event, context.identity().context));
  });
}

CUresult cuEventDestroy(CUevent handle) {
  return withDriver([&](Driver& driver) { return driver.handles().remove<Event>(handle); });
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream streamHandle, unsigned flags) {
  return onObject<Event>(handle, [&](Driver& driver, Event& event) -> Outcome<> {
    FARGPU_LET(stream, driver.stream(streamHandle));
    FARGPU_TRY(require(stream.context == event.context, CUDA_ERROR_INVALID_HANDLE));
    if (flags == CU_EVENT_RECORD_EXTERNAL)
      return captureAsNode(driver, stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD, handle);
    FARGPU_TRY(require(flags == CU_EVENT_RECORD_DEFAULT));
    FARGPU_LET(captured, driver.captures().record(stream, event));
    if (!captured) event.record(stream);
    return Ok{};
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) { return cuEventRecordWithFlags(handle, stream, 0); }

CUresult cuStreamWaitEvent(CUstream streamHandle, CUevent handle, unsigned flags) {
  return onObject<Event>(handle, [&](Driver& driver, Event& event) -> Outcome<> {
    FARGPU_LET(stream, driver.stream(streamHandle));
    if (flags == CU_EVENT_WAIT_EXTERNAL) return captureAsNode(driver, stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT, handle);
    FARGPU_TRY(require(flags == CU_EVENT_WAIT_DEFAULT));
    FARGPU_LET(captured, driver.captures().wait(stream, event));
    if (!captured) stream.submitRegardless([] {}, {event.latest().marker});
    return Ok{};
  });
}

CUresult cuCtxRecordEvent(CUcontext contextHandle, CUevent handle) {
  return onObject<Event>(handle, [&](Driver& driver, Event& event) -> Outcome<> {
    FARGPU_LET(context, driver.context(contextHandle));
    FARGPU_TRY(require(context == event.context, CUDA_ERROR_INVALID_HANDLE));
    FARGPU_TRY(driver.captures().refuseIn(*context));
    event.record(context->createStream(CU_STREAM_NON_BLOCKING), context->unfinished(false));
    return Ok{};
  });
}

CUresult cuCtxWaitEvent(CUcontext contextHandle, CUevent handle) {
  return onObject<Event>(handle, [&](Driver& driver, Event& event) -> Outcome<> {
    FARGPU_LET(context, driver.context(contextHandle));
    FARGPU_TRY(require(static_cast<bool>(driver.captures().refuseFor(event)), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    FARGPU_TRY(driver.captures().refuseIn(*context));
    context->holdUntil(event.latest().marker);
    return Ok{};
  });
}

CUresult cuEventQuery(CUevent handle) {
  return onObject<Event>(handle, [](Driver& driver, Event& event) -> Outcome<> {
    FARGPU_TRY(driver.captures().refuseFor(event));
    FARGPU_TRY(driver.captures().refuseIfUnsafe());
    return event.context->query({event.latest().marker});
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return onObject<Event>(handle, [](Driver& driver, Event& event) -> Outcome<> {
    FARGPU_TRY(driver.captures().refuseFor(event));
    return synchronizeWith(driver, *event.context, {event.latest().marker});
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent startHandle, CUevent endHandle) {
  return onObject<Event>(startHandle, [&](Driver& driver, Event& start) -> Outcome<> {
    FARGPU_LET(end, driver.handles().find<Event>(endHandle));
    for (const Event* event : {&start, end.get()}) FARGPU_TRY(driver.captures().refuseFor(*event));
    const Event::Record first = start.latest();
    const Event::Record last = end->latest();
    FARGPU_TRY(require(
        start.timed && end->timed && first.time != nullptr && last.time != nullptr && start.context == end->context,
        CUDA_ERROR_INVALID_HANDLE));
    FARGPU_TRY(start.context->query({first.marker, last.marker}));
    return answer(milliseconds, std::chrono::duration<float, std::milli>(*last.time - *first.time).count());
  });
}
