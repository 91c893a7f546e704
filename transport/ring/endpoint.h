#pragma once

#include "transport/base/log.h"
#include "transport/ring/backoff.h"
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
  void awaitChange(std::uint64_t seen, Clock::duration limit = kLongestSleep) const {
    const auto changed = [&] { return epoch() != seen; };
    for (Backoff backoff; !changed();) {
      if (!turnToPump(Channel::kWaiting) && backoff.poll()) continue;
      if (!sleepUnless(changed, limit)) checkPumps();
      return;
    }
  }

  // For a program that polls: gives the pump a turn on the processor, which lasts at most until it sleeps.
  void giveWay(std::uint64_t seen) const {
    const auto done = [&] { return epoch() != seen || channel_.pumpAsleep(kControlLane) != kPumpAwake; };
    turnToPump(Channel::kPolling) ? sleepUnless(done, std::chrono::milliseconds(10)) : Backoff().poll();
  }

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
  bool turnToPump(Channel::Neighbour state) const {
    if (const std::string news = channel_.takeNews(); !news.empty()) logLine(news);
    const bool shared = channel_.sharesPumpsProcessor();
    channel_.setNeighbour(shared ? state : Channel::kElsewhere);
    endNaps();
    return shared;
  }

  void endNaps() const {
    for (const Port& port : ports_) port.wakePump(kPumpNapping);
  }

  template <typename Ready>
  bool sleepUnless(Ready&& ready, Clock::duration limit) const {
    const bool woken = channel_.sleepUnless(ready, limit);
    const bool shared = channel_.sharesPumpsProcessor();  // We may have been woken on another.
    channel_.setNeighbour(shared ? Channel::kRunning : Channel::kElsewhere);
    if (!shared) endNaps();
    return woken;
  }

  Channel channel_;
  std::array<Port, kLaneCount> ports_;
  std::atomic<std::uint64_t> notified_ = 0;
};

}  // namespace fargpu
