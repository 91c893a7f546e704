#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/cuda/stream.h"

namespace fargpu::shim {
namespace {

bool happened(Call& call, const Event& event) {
  return !event.recorded || (event.completed && call.session().delivered(event.bulkPosition));
}

// Once a program has timed something, the worker times each event from the last in its stream, and says so unasked.
void timeFromLast(Client& client, Stream& stream, Event& event, wire::Record::Builder record) {
  event.since = 0;
  event.milliseconds = -1;
  if (!client.timesEvents || !event.timed || record.getUnwatched()) return;
  record.setTimed(true);
  const Ref<Event> last = client.find<CUevent>(std::exchange(stream.lastTimedEvent, event.id));
  if (!last || last->id == event.id) return;
  record.setSince(event.since = last->id);
  event.sinceTicket = last->ticket;
}

CUresult elapsed(Call& call, float* milliseconds, CUevent startHandle, CUevent endHandle,
                 CUresult (*ask)(Call&, float*, CUevent, CUevent)) {
  FARGPU_LET(start, call.find(startHandle));
  FARGPU_LET(end, call.find(endHandle));
  Client& client = call.client();
  client.timesEvents = true;
  const bool known = end->since == start->id && end->sinceTicket == start->ticket && end->milliseconds >= 0 &&
                     happened(call, *end) && !start->external && !end->external;
  const bool sound = end->context->sticky == CUDA_SUCCESS && client.captures.empty() && !client.session.lost();
  return known && sound ? store(milliseconds, end->milliseconds) : ask(call, milliseconds, startHandle, endHandle);
}

}  // namespace

CUresult front::cuEventElapsedTime(Call& call, float* pMilliseconds, CUevent hStart, CUevent hEnd) {
  return elapsed(call, pMilliseconds, hStart, hEnd, remote::cuEventElapsedTime);
}

CUresult front::cuEventElapsedTime_v2(Call& call, float* pMilliseconds, CUevent hStart, CUevent hEnd) {
  return elapsed(call, pMilliseconds, hStart, hEnd, remote::cuEventElapsedTime_v2);
}

CUresult front::cuEventCreate(Call& call, CUevent* phEvent, unsigned Flags) {
  FARGPU_LET(context, call.context());
  const bool timedAcrossProcesses = (Flags & CU_EVENT_INTERPROCESS) != 0 && (Flags & CU_EVENT_DISABLE_TIMING) == 0;
  if (phEvent == nullptr || Flags >= 2 * CU_EVENT_INTERPROCESS || timedAcrossProcesses) return CUDA_ERROR_INVALID_VALUE;
  Client& client = call.client();
  const Ref<Event> event = client.make<CUevent>(context);
  event->timed = (Flags & CU_EVENT_DISABLE_TIMING) == 0;
  FARGPU_CHECK(remote::cuEventCreate(call, *event, Flags));
  FARGPU_CHECK(client.add(event));
  return store(phEvent, handleOf<CUevent>(event->id));
}

CUresult front::cuEventRecord(Call& call, CUevent hEvent, CUstream hStream) {
  return cuEventRecordWithFlags(call, hEvent, hStream, CU_EVENT_RECORD_DEFAULT);
}

CUresult front::cuEventRecordWithFlags(Call& call, CUevent hEvent, CUstream hStream, unsigned flags) {
  FARGPU_LET(stream, call.stream(hStream));
  FARGPU_LET(event, call.find(hEvent));
  if (event->context->id != stream->context->ownerId()) return CUDA_ERROR_INVALID_HANDLE;
  if (flags > CU_EVENT_RECORD_EXTERNAL) return CUDA_ERROR_INVALID_VALUE;

  const bool captured = stream->capture() != nullptr;
  if (flags == CU_EVENT_RECORD_EXTERNAL) noteUseByGraph(call, *stream, *event);

  Request request(call, wire::Message::RECORD);
  auto body = request.body<wire::Record>();
  body.setEvent(request.changes(*event));
  body.setFlags(flags);
  body.setUnwatched(captured || event->external);
  timeFromLast(call.client(), *stream, *event, body);
  event->stream = request.uses(stream);
  event->ticket = request.ticket();
  event->capture = captured && flags == CU_EVENT_RECORD_DEFAULT ? stream->lastCapture : nullptr;
  event->recorded = true;
  event->completed = event->synchronized = false;
  return flags == CU_EVENT_RECORD_DEFAULT ? request.queue() : request.ask();  // The other may be refused.
}

// The worker reports each completion unasked, and before any reply that implies it.
CUresult front::cuEventQuery(Call& call, CUevent hEvent) {
  FARGPU_LET(event, call.find(hEvent));
  if (!event->capture) FARGPU_CHECK(call.checkUnsafeCall());
  if (event->external || event->capture) return remote::cuEventQuery(call, hEvent);
  if (!happened(call, *event)) call.client().mirrors.flush(call);
  if (!happened(call, *event)) call.session().readNotices();
  if (!happened(call, *event)) call.session().poll(call.lock());
  if (call.session().lost()) return kSessionLost;
  FARGPU_CHECK(event->context->takeFailureOf(event->stream));
  return happened(call, *event) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

// Even if the event is known to have happened, the driver must be asked once: that is when it writes out device printf.
CUresult front::cuEventSynchronize(Call& call, CUevent hEvent) {
  FARGPU_LET(event, call.find(hEvent));
  if (!event->capture) FARGPU_CHECK(call.checkUnsafeCall());
  if ((event->recorded && !event->synchronized) || event->external || event->capture || call.session().lost()) {
    const std::uint32_t record = event->ticket;
    FARGPU_CHECK(remote::cuEventSynchronize(call, hEvent));
    event->synchronized = event->ticket == record;
  }
  return event->context->takeFailureOf(event->stream);
}

}  // namespace fargpu::shim
