#pragma once

#include <map>

#include "backend/worker/reserves.h"
#include "transport/wire/frame.h"

namespace fargpu::worker {

// Counts what the driver takes for a session's contexts on one GPU: each but the first, and any stack, heap or printf
// buffer beyond the default. No call tells these sizes, and free memory also moves with other tenants, so they are
// worked out.
class Overheads {
 public:
  Overheads(const Driver& driver, Quota& quota, Reserves& reserves, const Gpu& gpu, GpuUsage& itsUsage)
      : usage(itsUsage), driver_(driver), reserves_(reserves), gpu_(gpu), counted_(quota, kGpuMemory, &itsUsage) {}

  // Before the driver is asked. Those that return false have changed nothing.
  bool openContext(wire::Id context);
  void closeContext(wire::Id context);

  // These two are called in that context.
  bool setLimit(wire::Id context, CUlimit limit, std::uint64_t value);
  bool needStack(wire::Id context, std::uint64_t bytesForEachThread);

  GpuUsage& usage;

 private:
  struct Setting {
    std::uint64_t standard = 0, chosen = 0;
    std::uint64_t needed = 0;  // By a kernel, for which the driver enlarges the stack unasked.
  };
  using Contexts = std::map<wire::Id, std::map<CUlimit, Setting>>;

  bool set(wire::Id context, CUlimit limit, std::uint64_t Setting::* part, std::uint64_t value);
  bool changeTo(Contexts wanted);

  const Driver& driver_;
  Reserves& reserves_;
  const Gpu& gpu_;

  std::mutex mutex_;  // Guards the rest.
  Contexts contexts_;
  Counted counted_;
};

}  // namespace fargpu::worker
