#include "transport/auth/lane.h"

#include "transport/link/segment.h"
#include "transport/rdma/rdma.h"

namespace fargpu {
namespace {

using Negotiate = Result<std::unique_ptr<Carrier>> (*)(const rdma::Rendezvous&);

Result<std::unique_ptr<Carrier>> moveToRdma(Negotiate negotiate, Stream& stream, bool cleartext,
                                            const LaneRequest& request) {
  const auto deadline = Clock::now() + kSetUpTime;
  rdma::Rendezvous rendezvous{.socket = stream.socket(),
                              .send = [&](Bytes bytes) { return stream.send(bytes, deadline); },
                              .receive = [&](MutableBytes bytes) { return stream.receive(bytes, deadline); },
                              .deadline = deadline,
                              .bulk = request.lane == kBulkLane};
  if (!cleartext || !rendezvous.bulk || request.channel == nullptr) return negotiate(rendezvous);
  const Ring outgoing = request.channel->outgoing(request.lane), incoming = request.channel->incoming(request.lane);
  rendezvous.outgoing = &outgoing;
  rendezvous.incoming = &incoming;
  return negotiate(rendezvous);
}

Result<std::string> rdmaDevicesFor(const Pairing& host) {
  return host.transport == Transport::kTcp ? Error{"that was chosen when pairing"} : rdma::describe();
}

Result<JoinedLane> join(std::unique_ptr<Stream>& stream, const Pairing& host, const Admission& admission,
                        const LaneRequest& request, Clock::time_point deadline) {
  const auto purpose = request.resumes ? Preamble::Purpose::kResume : Preamble::Purpose::kLane;
  FARGPU_TRY(stream->write(bytesOf(Preamble{.purpose = purpose, .lane = request.lane, .session = admission.session})));
  FARGPU_LET(session, sharedKeySession(Role::kClient, admission.sessionKey));
  FARGPU_TRY(stream->handshake(std::move(session), deadline));

  const Result<std::string> devices = rdmaDevicesFor(host);
  FARGPU_TRY(stream->send(bytesOf(static_cast<bool>(devices)), deadline));
  auto carrier = devices ? moveToRdma(rdma::connect, *stream, host.cleartext, request) : devices.error();
  if (!carrier && host.transport == Transport::kRdma) {
    return Error{"RDMA is required, but " + carrier.error().message + "; or pair with --transport auto"};
  }
  stream->startPumping(host.cleartext, carrier ? std::move(*carrier) : nullptr);
  return JoinedLane{std::move(stream), carrier ? "" : carrier.error().message};
}

}  // namespace

Result<JoinedLane> joinLane(Fd socket, const Pairing& host, const Admission& admission, const LaneRequest& request,
                            Clock::time_point deadline) {
  auto stream = std::make_unique<Stream>(std::move(socket));
  Result<JoinedLane> joined = join(stream, host, admission, request, deadline);
  if (!joined && request.resumes) abortTcp(stream->socket());  // We have not gone, and will try again.
  return joined;
}

Result<JoinedLane> openLane(const Pairing& host, const Admission& admission, const LaneRequest& request) {
  const auto deadline = Clock::now() + kSetUpTime;
  FARGPU_LET(socket, connectTcp(host.invite.address, deadline));
  return joinLane(std::move(socket), host, admission, request, deadline);
}

Result<std::string> whyNotRdma(const Pairing& host) {
  if (const Result<std::string> devices = rdmaDevicesFor(host); !devices && host.transport != Transport::kRdma) {
    return devices.error().message;
  }
  FARGPU_LET(admission, applyTo(host, true));
  // In cleartext the rings are registered too, which is what a memlock limit may forbid.
  FARGPU_LET(memory, Channel::createMemory());
  FARGPU_LET(channel, Channel::map(memory.get()));
  FARGPU_LET(joined, openLane(host, admission, {kBulkLane, false, &channel}));
  const Segment goodbye{.kind = Segment::Kind::kGoodbye};
  FARGPU_TRY(joined.stream->send(bytesOf(goodbye), Clock::now() + kSetUpTime));
  return joined.whyNotRdma;
}

Status acceptLane(Stream& stream, const Secret& sessionKey, bool cleartext, const LaneRequest& request) {
  const auto deadline = Clock::now() + kSetUpTime;
  FARGPU_LET(session, sharedKeySession(Role::kServer, sessionKey));
  FARGPU_TRY(stream.handshake(std::move(session), deadline));
  std::uint8_t wantsRdma = 0;
  FARGPU_TRY(stream.receive(mutableBytesOf(wantsRdma), deadline));
  auto carrier = wantsRdma != 0 ? moveToRdma(rdma::accept, stream, cleartext, request) : Error{};
  stream.startPumping(cleartext, carrier ? std::move(*carrier) : nullptr);
  return Ok{};
}

}  // namespace fargpu
