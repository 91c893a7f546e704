#pragma once

#include "backend/worker/bounds.h"
#include "backend/worker/completions.h"
#include "backend/worker/device_output.h"
#include "backend/worker/handle_broker.h"
#include "backend/worker/nvml.h"
#include "backend/worker/objects.h"
#include "backend/worker/overheads.h"
#include "backend/worker/pinned_ring.h"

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
  std::shared_ptr<void> pooled;  // In place of that, its part of a pool's reserve.
  std::shared_ptr<HandleBroker::Offer> offer;
  std::shared_ptr<Ok> tally;  // A copy of Session::blocks.
};

// All that a worker keeps for its one program.
struct Session {
  Session(const Driver& loaded, Nvml& management, const Setup& given, Usage& shared, Endpoint& rings)
      : driver(loaded),
        nvml(management),
        setup(given),
        usage(shared),
        endpoint(rings),
        quota(given.limits),
        reserves(loaded, quota),
        outbox(rings),
        output(outbox),
        gates(rings),
        mirrors(loaded, outbox),
        completions(loaded, outbox, output, gates, mirrors, quota),
        broker(given.sharingKey),
        uploads(loaded, rings.channel().incoming(kBulkLane)),
        downloads(loaded, rings.channel().outgoing(kBulkLane)) {}

  // Returns `result`, and tells the program why on its stderr, the first time.
  CUresult refuse(CUresult result, const std::string& why);

  const Driver& driver;
  Nvml& nvml;
  const Setup& setup;
  Usage& usage;
  Endpoint& endpoint;
  Quota quota;
  Reserves reserves;
  Outbox outbox;
  DeviceOutput output;
  Gates gates;
  Mirrors mirrors;
  Completions completions;
  HandleBroker broker;
  PinnedRing uploads, downloads;

  std::mutex mutex;  // Guards the next six. Never held across a driver call.
  Objects objects;
  RangeMap<Allocation> memory;
  std::deque<Overheads> gpus;     // By ordinal. None is ever removed.
  std::shared_ptr<Counted> seat;  // Among the invite's programs.
  std::set<std::string> refusals;
  wire::Span window;

  const std::shared_ptr<Ok> blocks = std::make_shared<Ok>();  // Its use count is one more than `memory` has.

  // A thread's idea of its current context is good only while this stays the same.
  std::atomic<std::uint64_t> contextsClosed = 0;
};

inline CUresult Session::refuse(CUresult result, const std::string& why) {
  std::unique_lock lock(mutex);
  if (!refusals.insert(why).second) return result;
  lock.unlock();
  const std::string line = "fargpu: " + why + "\n";
  outbox.post({.kind = Notice::Kind::kOutput, .result = STDERR_FILENO}, std::as_bytes(std::span(line)));
  return result;
}

}  // namespace fargpu::worker
