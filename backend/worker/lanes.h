#pragma once

#include <functional>

#include "backend/worker/setup.h"
#include "transport/link/pump.h"
#include "transport/ring/endpoint.h"

namespace fargpu::worker {

// After `pump` has failed: true if it is to go on waiting for a new connection, and false if the peer broke the
// protocol. Exits when the program has ended, or has been away for too long.
bool awaitsConnection(const Pump& pump);

// Gives each pump the connections that the listener passes on, for as long as the process lasts.
class Lanes {
 public:
  Lanes(const Setup& setup, Usage& usage, Endpoint& endpoint, std::array<Pump*, kLaneCount> pumps)
      : setup_(setup), usage_(usage), endpoint_(endpoint), pumps_(pumps) {}

  [[noreturn]] void accept(const std::function<void()>& inviteEnded);

 private:
  void handshake(LaneIndex lane, Fd socket);

  const Setup& setup_;
  Usage& usage_;
  Endpoint& endpoint_;
  std::array<Pump*, kLaneCount> pumps_;

  std::mutex mutex_;
  std::deque<int> shakingHands_;  // Their sockets, oldest first.
};

}  // namespace fargpu::worker
