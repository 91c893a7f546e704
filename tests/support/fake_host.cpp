#include "tests/support/fake_host.h"

#include "transport/auth/lane.h"
#include "transport/wire/cuda_api.h"

namespace fargpu::test {
namespace {

std::string plausibleReply(std::uint16_t call) {
  switch (call) {
    case wire::callOf(wire::Message::HELLO):
      return encode<wire::HelloResult>([](auto out) { out.setDriverVersion(CUDA_VERSION); });
    case wire::callOf(wire::Message::INITIALIZE):
      return encode<wire::InitializeResult>([](auto out) { out.initDevices(1)[0].setUuid(wire::toData(CUuuid{})); });
    case wire::callOf(wire::Message::ALLOCATE):
      return encode<wire::AllocateResult>([](auto out) { out.setAddress(std::uint64_t{1} << 45); });
    default:
      return encode<wire::Empty>([](auto) {});
  }
}

}  // namespace

std::string notice(wire::NoticeHeader header, std::string body) {
  if (!body.empty()) header.bodyBytes = static_cast<std::uint32_t>(body.size());
  body.resize(wire::padded(body.size()));
  return raw(header) + body;
}

FakeHost::FakeHost(wire::Message turnsAt, Misbehave misbehave)
    : turnsAt_(turnsAt), misbehave_(std::move(misbehave)), server_([this](Fd socket) { serve(std::move(socket)); }) {}

void FakeHost::serve(Fd socket) {
  auto stream = std::make_unique<Stream>(std::move(socket));
  Preamble preamble;
  must(stream->receive(mutableBytesOf(preamble), hangDeadline()));
  if (preamble.purpose == Preamble::Purpose::kApply) {
    must(receiveApplication(*stream, key_, hangDeadline()));
    Admission admission;
    must(deriveSession(*stream, admission));
    sessionKey_.set_value(admission.sessionKey);
    must(sendAdmission(*stream, admission));
    return;
  }
  must(acceptLane(*stream, sharedKey_.get(), false, {preamble.lane}));
  RawLane lane(std::move(stream));
  if (preamble.lane == kControlLane) answer(lane);
  lane.awaitEnd();
}

void FakeHost::answer(RawLane& control) const {
  for (;;) {
    const auto request = control.receive<wire::RequestHeader>();
    control.receive(request.frameBytes() - sizeof request);
    if (request.call == wire::callOf(turnsAt_)) return misbehave_(control, request.ticket);
    if ((request.flags & wire::RequestHeader::kWaited) == 0) continue;
    control.send(notice({.ticket = request.ticket}, plausibleReply(request.call)));
  }
}

}  // namespace fargpu::test
