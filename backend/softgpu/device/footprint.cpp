#include "backend/softgpu/device/footprint.h"

#include "backend/softgpu/align.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {

Outcome<Footprint> Footprint::of(const Function& function, int capability) {
  FARGPU_TRY(function.kernel->code());  // The only way in which asking for an attribute can fail.
  const auto value = [&](CUfunction_attribute which) { return *function.attribute(which, capability); };
  Footprint footprint{value(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                      value(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES),
                      value(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES),
                      hardware::sharedBytesPerMultiprocessor(capability),
                      1,
                      function.kernel->source().needsCluster};
  if (capability < hardware::kFirstCapabilityWithClusters) return footprint;

  const bool portable = value(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED) == 0;
  const std::uint64_t most = portable ? hardware::kPortableClusterBlocks : hardware::kClusterBlocks;
  const std::uint64_t bound = function.kernel->source().maxClusterBlocks;
  footprint.maxClusterBlocks = static_cast<int>(bound == 0 ? most : std::min(bound, most));
  const Extent required{static_cast<unsigned>(value(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)),
                        static_cast<unsigned>(value(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)),
                        static_cast<unsigned>(value(CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH))};
  if ((required.x | required.y | required.z) != 0) footprint.requiredCluster = required;
  return footprint;
}

int Footprint::activeBlocks(int threads, std::size_t dynamicShared) const {
  if (threads > maxThreads || dynamicShared > static_cast<std::size_t>(maxDynamicShared)) return 0;
  const int shared = hardware::kReservedSharedBytes + staticShared + static_cast<int>(dynamicShared);
  return std::min({hardware::kBlocksPerMultiprocessor, availableShared / shared,
                   hardware::kThreadsPerMultiprocessor / static_cast<int>(alignUp(threads, kLanes))});
}

Outcome<std::optional<Extent>> Footprint::clusterFor(const LaunchAttributes& attributes) const {
  const auto [x, y, z] = attributes.get(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim;
  const std::optional<Extent> cluster = (x | y | z) == 0 ? requiredCluster : Extent{x, y, z};
  if (!cluster) {
    FARGPU_TRY(require(!needsCluster, CUDA_ERROR_INVALID_CLUSTER_SIZE));
    return cluster;
  }
  const Extent required = requiredCluster.value_or(*cluster);
  const unsigned most = maxClusterBlocks;
  FARGPU_TRY(require(cluster->x == required.x && cluster->y == required.y && cluster->z == required.z &&
                         std::max({cluster->x, cluster->y, cluster->z}) <= most && cluster->volume() - 1 < most,
                     CUDA_ERROR_INVALID_CLUSTER_SIZE));
  return cluster;
}

}  // namespace fargpu::soft
