// A pump's connection, and its timing. pump_send.cpp and pump_receive.cpp have the two directions.
#include "transport/link/pump.h"

#include <bit>

#include "transport/ring/backoff.h"

namespace fargpu {
namespace {

using namespace std::chrono_literals;

constexpr int kMissedHeartbeats = 5;
constexpr Clock::duration kNap = 1ms;

}  // namespace

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

Pump::Pump(const Channel& channel, LaneIndex lane, Fd bell, const Options& options)
    : channel_(channel),
      lane_(lane),
      outgoing_(channel.outgoing(lane)),
      incoming_(channel.incoming(lane)),
      asleep_(channel.pumpAsleep(lane)),
      bell_(std::move(bell)),
      options_(options),
      packer_(options.sendsChunks),
      heartbeat_(std::min<Clock::duration>(options.lease / (3 * kMissedHeartbeats), 2s)) {}

void Pump::connect(std::unique_ptr<Stream> stream) {
  const std::lock_guard lock(offering_);
  offer_ = std::move(stream);
  offered_ = true;
}

void Pump::takeConnection() {
  if (connected()) broken(Break::kCut, {});
  const std::lock_guard lock(offering_);
  connection_.stream = std::move(offer_);
  offered_ = false;
  if (const int socket = connection_.stream->socket(); connection_.stream->overTcp()) {
    const Pace& pace = connection_.pace.emplace(Pace::Sample::of(socket));
    if (lane_ == kControlLane || !pace.slow()) stopPacing(socket);
  }
  // If all that we sent has been acknowledged, there is no need to wait to hear how much arrived.
  connection_.awaitsResume = farthestSent_ != released_;
  sent_ = farthestSent_;
  remark({.position = received_, .kind = Segment::Kind::kResume});
  packer_.reconnected();
  heard_ = Clock::now();
  nextHeartbeat_ = heard_ + heartbeat_;
}

Error Pump::broken(Break kind, Error cause) {
  break_ = kind;
  if (!resumable()) return cause;
  abortTcp(connection_.stream->socket());
  connection_ = {};
  leaseEnd_ = heard_ + options_.lease;
  if (kind == Break::kClosedByPeer && options_.leaseAfterClose) {
    leaseEnd_ = std::min(leaseEnd_, Clock::now() + *options_.leaseAfterClose);
  }
  return cause;
}

// Heartbeats come from the pumps, so they go on however long a kernel runs. TCP's own would not see past a proxy.
Status Pump::keepTime(bool heard) {
  const auto now = Clock::now();
  if (heard) heard_ = now;
  if (now < nextHeartbeat_) return Ok{};
  nextHeartbeat_ = now + heartbeat_;
  if (now - heard_ > kMissedHeartbeats * heartbeat_) return broken(Break::kCut, {"it has fallen silent"});
  if (!std::exchange(spoke_, false) && connection_.remarks.empty()) remark({.kind = Segment::Kind::kHeartbeat});
  return Ok{};
}

Result<bool> Pump::step() {
  if (offered_) takeConnection();
  if (!connected()) return false;
  FARGPU_LET(sent, send());
  const Result<bool> moved = connection_.stream->advance();
  const std::uint64_t before = received_ + released_;
  const Result<bool> heard = receive();  // Even from a connection that has ended: its last words may say why.
  if (received_ + released_ != before) channel_.wakeEndpoint();
  FARGPU_TRY(heard);
  if (!moved) {
    const bool closed = moved.error().code == Error::kClosedByPeer;
    return broken(closed ? Break::kClosedByPeer : Break::kCut, moved.error());
  }
  FARGPU_TRY(keepTime(*heard));
  return sent || *moved || *heard;
}

Status Pump::sleep(std::optional<Clock::duration> timeout, PumpState state) {
  if (offered_) return Ok{};
  const Clock::duration longest = connected() ? heartbeat_ : leaseEnd_ - Clock::now();
  if (longest <= 0s) return broken(Break::kLeaseOver, {"its lease ran out"});
  timeout = std::min(timeout.value_or(longest), longest);

  asleep_ = state;
  if (channel_.neighbour() == Channel::kPolling) channel_.wakeEndpoint();
  const Result<bool> sent = connected() ? send() : false;  // What came just before that store rang no bell.
  if (connection_.gatherUntil && connection_.stream->flushed())
    timeout = std::min(*timeout, *connection_.gatherUntil - Clock::now());
  const bool endpointThere =
      !sent || *sent ||
      (connected() ? connection_.stream->sleep(bell_.get(), timeout) : awaitSocketOrBell(-1, 0, bell_.get(), timeout));
  asleep_ = kPumpAwake;
  FARGPU_TRY(sent);
  if (!endpointThere) return broken(Break::kEndpointGone, {"the program has gone"});
  return Ok{};
}

Error Pump::run() {
  int idleBesideProgram = 0;
  for (Backoff backoff;;) {
    FARGPU_LET(moved, step());
    if (moved) {
      backoff.restart();
      channel_.joinEndpointIfCrowded();
      channel_.notePumpsProcessor();
    }
    if (moved && inTheMiddle()) continue;
    idleBesideProgram = channel_.neighbour() == Channel::kRunning && !moved ? idleBesideProgram + 1 : 0;
    // A yield did not give the program its turn. A nap spares each small call a bell, which bulk data is worth.
    if (idleBesideProgram == 1 && lane_ == kControlLane) {
      FARGPU_TRY(sleep(kNap, kPumpNapping));
    } else if (idleBesideProgram > 0 || !backoff.poll()) {
      FARGPU_TRY(sleep(std::nullopt));
    }
  }
}

void Pump::sayGoodbye() {
  if (offered_) takeConnection();
  remark({.kind = Segment::Kind::kGoodbye});
  // The peer hangs up when it has read that. Closing first could reset the connection, and lose it.
  for (const auto deadline = Clock::now() + 1s; connected() && Clock::now() < deadline && step();) {
    connection_.stream->sleep(-1, 10ms);
  }
}

}  // namespace fargpu
