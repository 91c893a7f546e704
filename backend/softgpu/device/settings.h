#pragma once

#include <cstdint>
#include <vector>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

inline constexpr int kMostDevices = 16;

struct Settings {
  int capability = 120;  // major * 10 + minor
  std::uint64_t memoryBytes = std::uint64_t{8} << 30;
  // The physical index of each device that the process sees, by ordinal.
  std::vector<int> visibleDevices;

  static Outcome<Settings> fromEnvironment();
};

CUuuid uuidOf(int physicalIndex);

}  // namespace fargpu::soft
