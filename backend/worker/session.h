#pragma once

#include "backend/worker/completions.h"
#include "backend/worker/device_output.h"
#include "backend/worker/nvml.h"
#include "backend/worker/quota.h"
#include "transport/wire/object_table.h"

namespace fargpu::worker {

// Where a kernel's parameters lie in its argument bytes.
struct Layout {
  std::vector<std::uint32_t> offsets, sizes;
  std::size_t bytes = 0;
};

// What one of the program's ids stands for.
struct Object {
  wire::ObjectKind kind{};
  void* handle = nullptr;
  CUdevice primaryOf = CU_DEVICE_INVALID;  // For a primary context.
  GpuUsage* usage = nullptr;               // For any context.
  std::shared_ptr<const Layout> layout;    // For a function or kernel.
  std::shared_ptr<const void> image;       // For a module that the driver may go on linking from our copy.
};

struct Allocation {
  wire::Id context = 0;
  GpuUsage* usage = nullptr;
  wire::Id module = 0;  // For a module's variable, which is neither charged nor freed.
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
        completions(loaded, outbox, output),
        quota(given.memoryLimit) {}

  const Driver& driver;
  Nvml& nvml;
  const Setup& setup;
  Usage& usage;
  Endpoint& endpoint;
  Outbox outbox;
  DeviceOutput output;
  Completions completions;
  Quota quota;

  std::mutex mutex;  // Guards the next three. Never held across a driver call.
  wire::ObjectTable<Object> objects;
  RangeMap<Allocation> memory;
  std::vector<GpuUsage*> usageByOrdinal;

  // A thread's idea of its current context is good only while this stays the same.
  std::atomic<std::uint64_t> contextsClosed = 0;
};

}  // namespace fargpu::worker
