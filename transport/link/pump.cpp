#include "transport/link/pump.h"

#include <bit>

#include "transport/ring/backoff.h"

namespace fargpu {

static_assert(std::endian::native == std::endian::little, "the wire is little-endian");

Pump::Pump(const Channel& channel, LaneIndex lane, Fd bell, std::unique_ptr<Stream> stream)
    : channel_(channel),
      outgoing_(channel.outgoing(lane)),
      incoming_(channel.incoming(lane)),
      asleep_(channel.pumpAsleep(lane)),
      bell_(std::move(bell)),
      stream_(std::move(stream)) {}

bool Pump::owesSegment() const {
  return (hasOutput() || incoming_.needsAcknowledgement(acknowledged_, incoming_.released())) &&
         stream_->writable() > sizeof(Segment);
}

Result<bool> Pump::send() {
  if (!owesSegment()) return false;
  const std::uint64_t written = outgoing_.written(), consumed = incoming_.released();
  if (written < sent_ || written - released_ > outgoing_.capacity() || consumed < acknowledged_ ||
      consumed > received_) {
    return Error{"the program overwrote its rings"};
  }
  const Segment segment{sent_, consumed,
                        std::min<std::uint64_t>(written - sent_, stream_->writable() - sizeof segment)};

  // A small body shares the header's TLS record.
  std::array<std::byte, 4 * kKiB> joined;
  const Bytes body(outgoing_.at(sent_), segment.size);
  const bool small = sizeof segment + body.size() <= joined.size();
  copyBytes(joined.data(), bytesOf(segment));
  if (small) copyBytes(joined.data() + sizeof segment, body);
  FARGPU_TRY(stream_->write({joined.data(), sizeof segment + (small ? body.size() : 0)}));
  if (!small) FARGPU_TRY(stream_->write(body));

  sent_ += segment.size;
  acknowledged_ = consumed;
  return true;
}

Status Pump::accept(const Segment& segment) {
  if (segment.position != received_) return Error{"malformed frame: out of sequence"};
  if (segment.size > incoming_.capacity() - (received_ - acknowledged_)) {
    return Error{"malformed frame: larger than the space granted"};
  }
  if (segment.acknowledged < released_ || segment.acknowledged > sent_) {
    return Error{"malformed frame: acknowledges bytes that were not sent"};
  }
  outgoing_.released() = released_ = segment.acknowledged;
  bodyLeft_ = segment.size;
  return Ok{};
}

Result<bool> Pump::receive() {
  for (bool moved = false;; moved = true) {
    const bool inBody = bodyLeft_ > 0;
    FARGPU_LET(size, stream_->read(inBody ? MutableBytes(incoming_.at(received_), bodyLeft_)
                                          : mutableBytesOf(arriving_).subspan(headerBytes_)));
    if (size == 0) return moved;
    if (inBody) {
      bodyLeft_ -= size;
      incoming_.written() = received_ += size;
    } else {
      headerBytes_ = (headerBytes_ + size) % sizeof arriving_;
      if (headerBytes_ == 0) FARGPU_TRY(accept(arriving_));
    }
  }
}

Result<bool> Pump::step() {
  FARGPU_LET(sent, send());
  const Result<bool> moved = stream_->advance();
  FARGPU_LET(received, receive());  // Even from a connection that has ended: its last words may say why.
  if (received) channel_.wakeEndpoint();
  if (!moved) return moved.error();
  return sent || *moved || received;
}

Status Pump::sleep(std::optional<Clock::duration> timeout) {
  asleep_ = 1;
  const bool endpointThere = owesSegment() || stream_->sleep(bell_.get(), timeout);
  asleep_ = 0;
  if (!endpointThere) return Error{"the program has gone"};
  return Ok{};
}

Error Pump::run() {
  for (Backoff backoff;;) {
    FARGPU_LET(moved, step());
    if (moved) backoff.restart();
    if (moved ? Backoff::crowded() : !backoff.poll()) FARGPU_TRY(sleep(std::nullopt));
  }
}

}  // namespace fargpu
