#pragma once

#include "transport/link/stream.h"
#include "transport/ring/channel.h"

namespace fargpu {

// Carries one lane: what is written to our outgoing ring appears in the peer's incoming ring, and the other way round.
//
// Outgoing bytes are released only when the peer's endpoint has consumed them. So the peer always has room for what
// we send, a pump never stops reading, and the ring still holds whatever a new connection would have to repeat.
// The pump never looks at the bytes, keeps its own positions, and checks the two that the endpoint writes.
class Pump {
 public:
  // Precedes `size` bytes of the lane, on the network.
  struct Segment {
    std::uint64_t position = 0;      // Of the first byte.
    std::uint64_t acknowledged = 0;  // How much of the opposite direction has been consumed.
    std::uint64_t size = 0;
  };

  Pump(const Channel& channel, LaneIndex lane, Fd bell, std::unique_ptr<Stream> stream);

  // Does what can be done without waiting. Returns whether anything moved.
  Result<bool> step();

  // Waits until step() may have something to do. Fails when the endpoint has gone.
  Status sleep(std::optional<Clock::duration> timeout);

  // Steps until the lane ends, and returns why it did.
  Error run();

  bool hasOutput() const { return outgoing_.written() != sent_; }

 private:
  Result<bool> send();
  Result<bool> receive();
  Status accept(const Segment& segment);
  bool owesSegment() const;

  const Channel& channel_;
  Ring outgoing_, incoming_;
  std::atomic<std::uint32_t>& asleep_;
  Fd bell_;
  std::unique_ptr<Stream> stream_;

  std::uint64_t sent_ = 0, released_ = 0;          // Outgoing.
  std::uint64_t received_ = 0, acknowledged_ = 0;  // Incoming.
  Segment arriving_;
  std::size_t headerBytes_ = 0;  // How much of `arriving_` has been read.
  std::uint64_t bodyLeft_ = 0;
};

}  // namespace fargpu
