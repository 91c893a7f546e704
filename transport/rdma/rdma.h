#pragma once

#include <functional>

#include "transport/link/carrier.h"
#include "transport/ring/channel.h"

// Moves a lane from its authenticated TCP connection to an RDMA queue pair.
namespace fargpu::rdma {

// Whether the kernel has one, usable or not. Opens nothing.
bool hasDevice();

// The usable devices in words, or why there are none. Loads no library on a machine that has no device.
// Devices stay open, and the kernel refuses them to a process that has since changed its user or entered a sandbox.
Result<std::string> describe();

struct Rendezvous {
  int socket = -1;  // The lane's TCP socket. It must outlive the carrier, which takes its hang-up as the peer's end.

  // Messages of a fixed size, over the authenticated stream on that socket. Both block.
  std::function<Status(Bytes)> send;
  std::function<Status(MutableBytes)> receive;

  Clock::time_point deadline;
  bool bulk = false;

  // Set, at both ends, only for a cleartext bulk lane. Their memory must outlive the carrier, which then places().
  const Ring* outgoing = nullptr;
  const Ring* incoming = nullptr;
};

// The relay connects and the worker accepts. Both succeed or both fail, and either way the stream is left in step.
Result<std::unique_ptr<Carrier>> connect(const Rendezvous& rendezvous);
Result<std::unique_ptr<Carrier>> accept(const Rendezvous& rendezvous);

}  // namespace fargpu::rdma
