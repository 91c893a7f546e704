#pragma once

#include <map>
#include <string>
#include <vector>

#include "transport/base/bytes.h"

// What a listener is doing at one moment, for `fargpu status`, `top` and the metrics.
namespace fargpu::listener {

// Bytes of requests and of answers, before compression, the cache and encryption.
struct Traffic {
  std::uint64_t received = 0, sent = 0;

  void operator+=(const Traffic& more) {
    received += more.received;
    sent += more.sent;
  }
};

// Its numbers are the worker's own word, so nothing may depend on them.
struct SessionState {
  std::string invite;
  std::string peer;
  std::uint32_t worker = 0, program = 0;  // Process ids, here and on the client.
  Clock::time_point started;
  bool cleartext = false;
  std::string pod;                              // NAMESPACE/POD/CONTAINER, or empty.
  std::string transport;                        // "tcp" or "rdma"; empty until a lane is connected.
  std::map<std::string, std::uint64_t> memory;  // By the UUID of each GPU that it has a context on.
  Traffic traffic;
};

// Since the listener started, running sessions included.
struct InviteTotals {
  std::uint64_t sessions = 0;
  Traffic traffic;
};

struct PodName {
  std::string invite, pod;

  auto operator<=>(const PodName&) const = default;
};

// Kept for a lease after the pod's last session.
struct PodTotals {
  Traffic traffic;
  Clock::time_point lastSeen;
};

struct Snapshot {
  std::vector<SessionState> sessions;
  std::map<std::string, InviteTotals> totals;
  std::map<PodName, PodTotals> pods;
  std::map<std::string, std::uint64_t> reserved;        // Bytes, by the UUID of each GPU.
  std::map<std::string, std::uint64_t> cachedInMemory;  // Bytes, by invite.
  std::uint64_t refusals = 0;
  bool draining = false;
};

}  // namespace fargpu::listener
