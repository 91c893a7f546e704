#pragma once

#include "backend/worker/completions.h"
#include "backend/worker/device_output.h"
#include "backend/worker/handle_broker.h"
#include "backend/worker/nvml.h"
#include "backend/worker/objects.h"
#include "backend/worker/pinned_ring.h"
#include "backend/worker/quota.h"

namespace fargpu::worker {

struct Allocation {
  enum class Kind : std::uint8_t {
    kFreeable,
    kFixed,  // A module's variable, a mirror, or another process's memory.
    kManagedVariable,
    kGraph,   // Has these addresses again at each launch.
    kMapped,  // By cuMemMap.
  };

  Kind kind = Kind::kFreeable;
  wire::Id context = 0;
  wire::Id owner = 0;  // A variable's module, or a mapping's allocation.
  std::shared_ptr<Counted> counted;
};

// All that a worker keeps for its one program.
struct Session {
  Session(const Driver& loaded, Nvml& management, const Setup& given, Usage& shared, Endpoint& rings)
      : driver(loaded),
        nvml(management),
        setup(given),
        usage(shared),
        endpoint(rings),
        outbox(rings),
        output(outbox),
        gates(rings),
        mirrors(loaded, outbox),
        completions(loaded, outbox, output, gates, mirrors),
        quota(given.memoryLimit),
        uploads(loaded, rings.channel().incoming(kBulkLane)),
        downloads(loaded, rings.channel().outgoing(kBulkLane)) {}

  const Driver& driver;
  Nvml& nvml;
  const Setup& setup;
  Usage& usage;
  Endpoint& endpoint;
  Outbox outbox;
  DeviceOutput output;
  Gates gates;
  Mirrors mirrors;
  Completions completions;
  HandleBroker broker;
  Quota quota;
  PinnedRing uploads, downloads;

  std::mutex mutex;  // Guards the next four. Never held across a driver call.
  Objects objects;
  RangeMap<Allocation> memory;
  std::vector<GpuUsage*> usageByOrdinal;
  wire::Span window;

  // Graphs share memory as the driver sees fit, so it is counted by the driver's figure, for each device.
  std::atomic<bool> graphsAllocate = false;
  std::mutex countingGraphs;
  std::vector<std::pair<std::uint64_t, std::shared_ptr<Counted>>> graphMemory;

  // A thread's idea of its current context is good only while this stays the same.
  std::atomic<std::uint64_t> contextsClosed = 0;
};

}  // namespace fargpu::worker
