#include <algorithm>

#include "backend/softgpu/api/module.h"
#include "backend/softgpu/device/footprint.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

template <typename Body>
CUresult onKernel(CUkernel handle, CUdevice device, const Body& body) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(entry, driver.handles().find<LibraryKernel>(handle));
    FARGPU_TRY(driver.physicalIndexOf(device));
    return body(driver, *entry->kernel);
  });
}

Outcome<std::shared_ptr<Kernel>> kernelBehind(Driver& driver, void* handle) {
  if (const auto function = driver.handles().find<Function>(handle)) return (*function)->kernel;
  FARGPU_LET(entry, driver.handles().find<LibraryKernel>(handle));
  return entry->kernel;
}

CUresult describeParameter(void* handle, size_t index, size_t* offset, size_t* bytes) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(kernel, kernelBehind(driver, handle));
    FARGPU_TRY(require(index < kernel->parameters().size()));
    answerIfAsked(bytes, kernel->parameters()[index].bytes);
    return answer(offset, kernel->parameters()[index].place);
  });
}

CUresult describeName(void* handle, const char** name) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(kernel, kernelBehind(driver, handle));
    return answer(name, kernel->name().c_str());
  });
}

template <typename Body>
CUresult withFootprint(CUfunction handle, unsigned flags, const Body& body) {
  return onFunction(handle, [&](Driver& driver, Function& function) -> Outcome<> {
    FARGPU_TRY(require(flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE));
    FARGPU_LET(footprint, Footprint::of(function, driver.settings().capability));
    return body(footprint);
  });
}

Outcome<int> activeBlocksOf(const Footprint& footprint, const CUlaunchConfig* config) {
  if (config == nullptr) return Failure{CUDA_ERROR_INVALID_VALUE};
  const std::uint64_t threads = Extent{config->blockDimX, config->blockDimY, config->blockDimZ}.volume();
  FARGPU_TRY(require(threads - 1 < hardware::kThreadsPerBlock));
  return footprint.activeBlocks(static_cast<int>(threads), config->sharedMemBytes);
}

}  // namespace

CUresult cuFuncGetName(const char** name, CUfunction function) { return describeName(function, name); }

CUresult cuKernelGetName(const char** name, CUkernel kernel) { return describeName(kernel, name); }

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* bytes) {
  return describeParameter(function, index, offset, bytes);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* bytes) {
  return describeParameter(kernel, index, offset, bytes);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction handle) {
  return onFunction(handle, [&](Driver& driver, Function& function) {
    return answer(value, function.attribute(which, driver.settings().capability));
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute which, int value) {
  return onFunction(handle, [&](Driver& driver, Function& function) {
    return function.kernel->setAttribute(which, value, function.tuning, driver.settings().capability);
  });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute which, CUkernel handle, CUdevice device) {
  return onKernel(handle, device, [&](Driver& driver, Kernel& kernel) {
    return answer(value, kernel.attribute(which, kernel.tuningOn(device), device, driver.settings().capability));
  });
}

CUresult cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel handle, CUdevice device) {
  return onKernel(handle, device, [&](Driver& driver, Kernel& kernel) {
    return kernel.setAttribute(which, value, kernel.tuningOn(device), driver.settings().capability);
  });
}

// A cache configuration is only a preference, and there is no cache to apply it to.
CUresult cuFuncSetCacheConfig(CUfunction handle, CUfunc_cache config) {
  return onFunction(handle, [&](Driver&, Function&) { return checkCacheConfig(config); });
}

CUresult cuKernelSetCacheConfig(CUkernel handle, CUfunc_cache config, CUdevice device) {
  return onKernel(handle, device, [&](Driver&, Kernel&) { return checkCacheConfig(config); });
}

CUresult cuFuncLoad(CUfunction handle) {
  return onFunction(handle, [&](Driver&, Function& function) -> Outcome<> {
    FARGPU_TRY(function.kernel->code());
    return Ok{};
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction function, int threads,
                                                              size_t dynamicShared, unsigned flags) {
  return withFootprint(function, flags, [&](const Footprint& footprint) -> Outcome<> {
    FARGPU_TRY(require(threads > 0));
    return answer(blocks, footprint.activeBlocks(threads, dynamicShared));
  });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t dynamicShared) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, dynamicShared, 0);
}

CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, CUfunction function,
                                                   CUoccupancyB2DSize sharedFor, size_t dynamicShared, int limit,
                                                   unsigned flags) {
  return withFootprint(function, flags, [&](const Footprint& footprint) -> Outcome<> {
    FARGPU_TRY(require(limit >= 0));
    int bestThreads = 0;
    int bestBlocks = 0;
    constexpr int kWarp = kLanes;
    for (int threads = limit == 0 ? footprint.maxThreads : std::min(limit, footprint.maxThreads); threads > 0;
         threads = (threads - 1) / kWarp * kWarp) {
      const int blocks = footprint.activeBlocks(threads, sharedFor != nullptr ? sharedFor(threads) : dynamicShared);
      if (blocks * threads <= bestBlocks * bestThreads) continue;
      bestThreads = threads;
      bestBlocks = blocks;
    }
    FARGPU_TRY(answer(grid, bestBlocks * hardware::kMultiprocessors));
    return answer(block, bestThreads);
  });
}

CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction function, CUoccupancyB2DSize sharedFor,
                                          size_t dynamicShared, int limit) {
  return cuOccupancyMaxPotentialBlockSizeWithFlags(grid, block, function, sharedFor, dynamicShared, limit, 0);
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t* bytes, CUfunction function, int blocks, int threads) {
  return withFootprint(function, 0, [&](const Footprint& footprint) -> Outcome<> {
    FARGPU_TRY(require(blocks > 0 && threads > 0 && footprint.activeBlocks(threads, 0) >= blocks));
    const int share = footprint.availableShared / blocks - hardware::kReservedSharedBytes;
    return answer(bytes, std::min(share - footprint.staticShared, footprint.maxDynamicShared));
  });
}

CUresult cuOccupancyMaxPotentialClusterSize(int* blocks, CUfunction function, const CUlaunchConfig* config) {
  return withFootprint(function, 0, [&](const Footprint& footprint) -> Outcome<> {
    FARGPU_LET(perMultiprocessor, activeBlocksOf(footprint, config));
    const int most =
        footprint.requiredCluster ? static_cast<int>(footprint.requiredCluster->volume()) : footprint.maxClusterBlocks;
    return answer(blocks, perMultiprocessor == 0 ? 0 : most);
  });
}

// A cluster of any permitted size runs here, so at least one always fits.
CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function, const CUlaunchConfig* config) {
  return withFootprint(function, 0, [&](const Footprint& footprint) -> Outcome<> {
    FARGPU_LET(perMultiprocessor, activeBlocksOf(footprint, config));
    FARGPU_LET(attributes, LaunchAttributes::of(*config));
    // Libraries try sizes beyond any GPU's, and cuDNN crashes if that is an error.
    const auto [x, y, z] = attributes.get(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim;
    if (Extent{x, y, z}.volume() > hardware::kClusterBlocks) return answer(clusters, 0);
    FARGPU_LET(cluster, footprint.clusterFor(attributes));
    if (!cluster) return Failure{CUDA_ERROR_INVALID_CLUSTER_SIZE};
    const int fit = perMultiprocessor * hardware::kMultiprocessors / static_cast<int>(cluster->volume());
    return answer(clusters, perMultiprocessor == 0 ? 0 : std::max(fit, 1));
  });
}
