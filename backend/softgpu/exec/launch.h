#pragma once

#include <string_view>

#include "backend/softgpu/exec/code.h"
#include "backend/softgpu/exec/texture.h"

namespace fargpu::soft {

struct Extent {
  std::uint32_t x = 1;
  std::uint32_t y = 1;
  std::uint32_t z = 1;

  std::uint64_t volume() const { return std::uint64_t{x} * y * z; }
  Extent positionOf(std::uint64_t index) const {
    return {static_cast<std::uint32_t>(index % x), static_cast<std::uint32_t>(index / x % y),
            static_cast<std::uint32_t>(index / x / y)};
  }
};

// A run of generic addresses and the bytes behind it.
struct Region {
  std::uint64_t start = 0;
  std::uint64_t bytes = 0;
  std::byte* data = nullptr;
  std::uint64_t laneStride = 0;  // Not zero where each lane has a copy of its own.

  bool holds(std::uint64_t address, std::uint64_t length) const {
    return address - start < bytes && length <= bytes - (address - start);
  }
};

// All that a running kernel needs from the device around it.
class Environment {
 public:
  virtual ~Environment() = default;
  // The global memory around `address`, or an empty region. It stays valid until the next call.
  virtual Region regionAt(std::uint64_t address) = 0;
  virtual void print(std::string_view text) = 0;
  virtual bool cancelled() const = 0;

  // The object with this handle, or null, which faults the kernel. Asked once for each handle in a launch.
  virtual std::shared_ptr<const Texture> texture(std::uint64_t /*handle*/) { return nullptr; }
  virtual std::shared_ptr<const Surface> surface(std::uint64_t /*handle*/) { return nullptr; }

  // A kernel's malloc: at least 16-byte aligned memory that regionAt finds and that outlives the launch, or zero
  // once CU_LIMIT_MALLOC_HEAP_SIZE is used up. `bytes` is not zero.
  virtual std::uint64_t heapAllocate(std::uint64_t /*bytes*/) { return 0; }
  // A kernel's free. False, which faults the kernel, unless heapAllocate gave `address` and it is still allocated.
  virtual bool heapFree(std::uint64_t /*address*/) { return false; }

  // cudaGraphSetConditional. False, which faults the kernel, for an unknown handle.
  virtual bool setConditional(std::uint64_t /*handle*/, std::uint32_t /*value*/) { return false; }
};

struct Launch {
  const Code* code = nullptr;
  Extent grid;
  Extent block;
  std::uint64_t dynamicSharedBytes = 0;
  std::uint64_t stackBytes = 0;
  std::uint64_t globalsAddress = 0;
  std::vector<std::byte> parameters;
  std::uint64_t managedAddress = 0;  // Of the program's block of managed variables.
  // All blocks are in memory at once, so the caller limits their number to what the device claims to hold.
  // The workspace that a grid's barrier needs is provided here.
  bool cooperative = false;
  // In blocks, if the launch or FunctionSource::requiredCluster gives one. The caller checks that it divides the grid,
  // and that it has at most 16 blocks.
  std::optional<Extent> cluster;
};

// Runs a grid on the calling thread. A launch may be run again.
Outcome<> runGrid(Launch& launch, Environment& environment);

}  // namespace fargpu::soft
