#include "transport/ring/endpoint.h"

#include "transport/base/log.h"
#include "transport/ring/backoff.h"

namespace fargpu {

bool Endpoint::turnToPump(Channel::Neighbour state) const {
  if (const std::string news = channel_.takeNews(); !news.empty()) logLine(news);
  const bool shared = channel_.sharesPumpsProcessor();
  channel_.setNeighbour(shared ? state : Channel::kElsewhere);
  endNap();
  return shared;
}

template <typename Ready>
bool Endpoint::sleepUnless(Ready&& ready, Clock::duration limit) const {
  const bool woken = channel_.sleepUnless(ready, limit);
  const bool shared = channel_.sharesPumpsProcessor();  // We may have been woken on another.
  channel_.setNeighbour(shared ? Channel::kRunning : Channel::kElsewhere);
  if (!shared) endNap();
  return woken;
}

void Endpoint::awaitChange(std::uint64_t seen, Clock::duration limit) const {
  const auto changed = [&] { return epoch() != seen; };
  channel_.noteEndpointsProcessor();
  for (Backoff backoff; !changed();) {
    if (!turnToPump(Channel::kWaiting) && backoff.poll()) continue;
    if (!sleepUnless(changed, limit)) checkPumps();
    return;
  }
}

void Endpoint::giveWay(std::uint64_t seen) const {
  const auto done = [&] { return epoch() != seen || channel_.pumpAsleep(kControlLane) != kPumpAwake; };
  channel_.noteEndpointsProcessor();
  turnToPump(Channel::kPolling) ? sleepUnless(done, std::chrono::milliseconds(10)) : Backoff().poll();
}

}  // namespace fargpu
