#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <vector>

#include "transport/base/bytes.h"

// How the client nodes of a cluster, the holders, divide a host's GPU memory. admission.capnp describes the fields.
namespace fargpu {

struct Reservation {
  static constexpr std::uint64_t kWholeGpu = UINT64_MAX;

  std::vector<std::uint64_t> bytes;
  bool grows = false;
  std::uint64_t run = 0, serial = 0;
};

struct Stock {
  struct Gpu {
    std::uint64_t total = 0, held = 0, free = 0;

    bool operator==(const Gpu&) const = default;
  };

  std::vector<Gpu> gpus;
  std::vector<std::uint64_t> busyNodes;
  bool draining = false;
};

// How often a holder repeats its reservation.
inline Clock::duration renewalPeriod(std::chrono::seconds lease) {
  return std::min<Clock::duration>(Clock::duration(lease) / 3, std::chrono::seconds(5));
}

}  // namespace fargpu
