#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <random>

#include "tests/support/server.h"

namespace fargpu::test {

// Stands between a client and its host, and breaks the connections of lanes.
class Cutter {
 public:
  explicit Cutter(Address host);

  Address address() const { return server_.address(); }

  // Each later connection is cut after a random number of bytes, from a few to some megabytes, and in one of both ways.
  void cutAtRandom(std::uint64_t seed);
  unsigned cuts() const { return cuts_; }

  // While it swallows, nothing passes, and no end is passed on. A connection that has lost bytes stays that way.
  void swallow(bool on) { swallowing_ = on; }
  unsigned lanesOpened() const { return lanesOpened_; }

 private:
  void join(const Fd& client);

  const Address host_;
  std::mutex mutex_;
  std::optional<std::mt19937_64> random_;
  std::atomic<unsigned> cuts_ = 0, lanesOpened_ = 0;
  std::atomic<bool> swallowing_ = false;
  Server server_;
};

}  // namespace fargpu::test
