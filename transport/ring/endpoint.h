#pragma once

#include "transport/ring/port.h"

namespace fargpu {

// A channel as a program or a worker sees it: a port for each lane, and a way to wait for the pumps.
class Endpoint {
 public:
  static constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(200);

  Endpoint(Channel channel, Fd controlBell, Fd bulkBell)
      : channel_(std::move(channel)),
        ports_{Port(channel_, kControlLane, std::move(controlBell)), Port(channel_, kBulkLane, std::move(bulkBell))} {}

  Port& operator[](LaneIndex lane) { return ports_[lane]; }
  const Channel& channel() const { return channel_; }

  // Changes whenever bytes arrive, space is freed, the session fails or notify() is called. Read it before testing a
  // condition, and pass it to awaitChange().
  std::uint64_t epoch() const {
    return ports_[kControlLane].progress() + ports_[kBulkLane].progress() + notified_ + (channel_.failed() ? 1 : 0);
  }
  void notify() {
    ++notified_;
    channel_.wakeEndpoint();
  }

  // May return early, and does so a few times a second.
  void awaitChange(std::uint64_t seen, Clock::duration limit = kLongestSleep) const;

  // For a program that polls: gives the pump a turn on the processor, which lasts at most until it sleeps.
  void giveWay(std::uint64_t seen) const;

  template <typename Ready>
  void await(Ready&& ready) const {
    for (std::uint64_t seen = epoch(); !ready(); seen = epoch()) awaitChange(seen);
  }

  // A relay that is killed cannot say so.
  void checkPumps() const {
    if (ports_[kControlLane].pumpHasGone()) channel_.fail("the relay (`fargpu attach` or `fargpu run`) was stopped");
  }

 private:
  // Returns whether it needs this processor.
  bool turnToPump(Channel::Neighbour state) const;
  void endNap() const { ports_[kControlLane].wakePump(kPumpNapping); }
  template <typename Ready>
  bool sleepUnless(Ready&& ready, Clock::duration limit) const;

  Channel channel_;
  std::array<Port, kLaneCount> ports_;
  std::atomic<std::uint64_t> notified_ = 0;
};

}  // namespace fargpu
