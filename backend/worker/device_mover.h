#pragma once

#include "backend/worker/driver.h"
#include "transport/wire/patch.h"

namespace fargpu::worker {

// Reads and patches device memory beside the program's own work, on a stream of its own. All that it has goes with its
// context, which must be current.
class DeviceMover {
 public:
  static constexpr std::size_t kScratchBytes = 4 * kMiB;

  static CuResult<DeviceMover> create(const Driver& driver);

  CUresult zero(wire::Span span) const;

  // At most kScratchBytes, which stay valid until the next call.
  CuResult<const std::byte*> read(wire::Span span) const;

  // The runs are parts of `patch`.
  CUresult apply(Bytes patch, std::span<const wire::Run> runs) const;

 private:
  explicit DeviceMover(const Driver& driver) : driver_(&driver) {}

  const Driver* driver_;
  CUstream stream_ = nullptr;
  CUfunction merge_ = nullptr;
  void* scratch_ = nullptr;
};

}  // namespace fargpu::worker
