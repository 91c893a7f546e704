#include "backend/softgpu/device/event.h"

#include "backend/softgpu/api/enqueue.h"

using namespace fargpu;
using namespace fargpu::soft;

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    constexpr unsigned kKnown = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    FARGPU_TRY(require(handle != nullptr && (flags & ~kKnown) == 0));
    const auto event = std::make_shared<Event>(context.shared_from_this(), flags);
    FARGPU_TRY(require((flags & CU_EVENT_INTERPROCESS) == 0 || !event->timed));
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
    FARGPU_TRY(require(flags <= CU_EVENT_RECORD_EXTERNAL));
    FARGPU_TRY(require(flags == CU_EVENT_RECORD_DEFAULT, CUDA_ERROR_ILLEGAL_STATE));  // The other needs a capture.
    event.record(stream);
    return Ok{};
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) { return cuEventRecordWithFlags(handle, stream, 0); }

CUresult cuStreamWaitEvent(CUstream handle, CUevent eventHandle, unsigned flags) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_LET(event, driver.handles().find<Event>(eventHandle));
    FARGPU_TRY(require(flags <= CU_EVENT_WAIT_EXTERNAL));
    FARGPU_TRY(require(flags == CU_EVENT_WAIT_DEFAULT, CUDA_ERROR_ILLEGAL_STATE));  // The other needs a capture.
    stream.submit([] { return Ok{}; }, {event->latest().marker});
    return Ok{};
  });
}

CUresult cuEventQuery(CUevent handle) {
  return onObject<Event>(handle, [](Driver&, Event& event) { return event.context->query({event.latest().marker}); });
}

CUresult cuEventSynchronize(CUevent handle) {
  return onObject<Event>(handle, [](Driver&, Event& event) { return event.context->waitFor({event.latest().marker}); });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent startHandle, CUevent endHandle) {
  return onObject<Event>(startHandle, [&](Driver& driver, Event& start) -> Outcome<> {
    FARGPU_LET(end, driver.handles().find<Event>(endHandle));
    const Event::Record first = start.latest();
    const Event::Record last = end->latest();
    FARGPU_TRY(require(
        start.timed && end->timed && first.time != nullptr && last.time != nullptr && start.context == end->context,
        CUDA_ERROR_INVALID_HANDLE));
    FARGPU_TRY(start.context->query({first.marker, last.marker}));
    return answer(milliseconds, std::chrono::duration<float, std::milli>(*last.time - *first.time).count());
  });
}
