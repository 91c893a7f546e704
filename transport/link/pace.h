#pragma once

#include <cstdint>

#include "transport/base/bytes.h"

namespace fargpu {

// Estimates what a TCP connection carries, to tell whether processor time spent on sending less would pay.
//
// A low throughput proves nothing, as either end may be what holds it down. So the estimate falls only while data waits
// for the network and the peer has room for it.
class Pace {
 public:
  // What the kernel knows of a connection at one moment.
  struct Sample {
    Clock::time_point time;
    std::uint64_t delivered = 0;
    bool waitsForNetwork = false;
    Clock::duration roundTrip{};  // The shortest seen.

    static Sample of(int socket);
  };

  explicit Pace(const Sample& first);

  // Before each large send.
  void observe(const Sample& sample);

  double bytesPerSecond() const { return rate_; }

  Clock::duration roundTrip() const { return windowStart_.roundTrip; }

  // Whether hashing and compressing can keep up with the link.
  bool slow() const { return rate_ < 300e6; }

 private:
  double rate_;
  Sample windowStart_, backlogStart_;
};

}  // namespace fargpu
