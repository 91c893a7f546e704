#pragma once

#include <string_view>

#include "backend/softgpu/exec/code.h"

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
};

struct Launch {
  const Code* code = nullptr;
  Extent grid;
  Extent block;
  std::uint64_t dynamicSharedBytes = 0;
  std::uint64_t stackBytes = 0;
  std::uint64_t globalsAddress = 0;
  std::vector<std::byte> parameters;
};

// Runs the blocks of a grid, one after another, on the calling thread.
Outcome<> runGrid(Launch& launch, Environment& environment);

}  // namespace fargpu::soft
