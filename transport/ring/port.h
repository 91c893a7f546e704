#pragma once

#include "transport/ring/channel.h"

namespace fargpu {

// An endpoint's side of one lane. Writing and reading each need their own lock, or a single thread.
class Port {
 public:
  // `bell` wakes the lane's pump. It is a socket, so that each side also learns when the other has gone.
  Port(const Channel& channel, LaneIndex lane, Fd bell)
      : outgoing_(channel.outgoing(lane)),
        incoming_(channel.incoming(lane)),
        pumpAsleep_(&channel.pumpAsleep(lane)),
        bell_(std::move(bell)) {}

  MutableBytes space() const {
    const std::uint64_t end = written();
    return {outgoing_.at(end), outgoing_.capacity() - (end - outgoing_.released())};
  }
  void commit(std::size_t size) {
    outgoing_.written() = written() + size;
    wakePump();
  }
  std::uint64_t written() const { return outgoing_.written(); }

  Bytes received() const {
    const std::uint64_t start = consumed();
    return {incoming_.at(start), incoming_.written() - start};
  }
  void consume(std::size_t size) {
    const std::uint64_t before = consumed();
    incoming_.released() = before + size;
    if (incoming_.needsAcknowledgement(before, before + size)) wakePump();
  }
  std::uint64_t consumed() const { return incoming_.released(); }

  // Grows with everything that the pump does for us.
  std::uint64_t progress() const { return incoming_.written() + outgoing_.released(); }

  void wakePump(PumpState from = kPumpAsleep) const {
    if (*pumpAsleep_ == from && pumpAsleep_->exchange(kPumpAwake) != kPumpAwake) ringBell();
  }
  void ringBell() const;
  bool pumpHasGone() const;
  void closeBell() { bell_ = Fd(); }

 private:
  Ring outgoing_, incoming_;
  std::atomic<std::uint32_t>* pumpAsleep_;
  Fd bell_;
};

}  // namespace fargpu
