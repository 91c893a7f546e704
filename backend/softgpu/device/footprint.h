#pragma once

#include "backend/softgpu/device/library.h"

namespace fargpu::soft {

// What limits the launches of a function, and how many of its blocks fit a multiprocessor. Registers never do.
struct Footprint {
  int maxThreads;
  int staticShared;
  int maxDynamicShared;
  int availableShared;  // In a multiprocessor.
  int maxClusterBlocks;
  bool needsCluster;
  std::optional<Extent> requiredCluster;

  static Outcome<Footprint> of(const Function& function, int capability);

  int activeBlocks(int threads, std::size_t dynamicShared) const;
  // The cluster of a launch with these attributes, if it has one.
  Outcome<std::optional<Extent>> clusterFor(const LaunchAttributes& attributes) const;
};

}  // namespace fargpu::soft
