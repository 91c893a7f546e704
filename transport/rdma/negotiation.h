#pragma once

#include <netinet/in.h>

#include "transport/rdma/rdma_carrier.h"

namespace fargpu::rdma {

// The two ends talk in three rounds: the offer, the keys, and the result of a trial write. In each the relay speaks
// first and the worker answers. A round in which either names a problem is the last.
struct Round {
  static constexpr std::size_t kMostAddresses = 16;

  std::array<char, 512> problem{};

  // The worker's offer: where it listens, best first, and what a connection must present to be accepted.
  // IPv4 addresses are mapped into IPv6.
  struct Listener {
    in6_addr address{};
    in_port_t port = 0;
    std::uint16_t unused = 0;
  };
  std::array<Listener, kMostAddresses> listeners{};
  Secret ticket{};

  RdmaCarrier::Keys keys;
};
static_assert(std::has_unique_object_representations_v<Round>, "padding would leak");

}  // namespace fargpu::rdma
