#include <algorithm>

#include "backend/softgpu/align.h"
#include "backend/softgpu/api/module.h"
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

// What limits how many blocks of a function fit a multiprocessor. Registers never do.
struct Footprint {
  int maxThreads;
  int staticShared;
  int maxDynamicShared;

  static Outcome<Footprint> of(Driver& driver, Function& function) {
    FARGPU_LET(threads, attributeOf(driver, function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
    FARGPU_LET(fixed, attributeOf(driver, function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
    FARGPU_LET(dynamic, attributeOf(driver, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
    return Footprint{threads, fixed, dynamic};
  }

  int activeBlocks(int threads, size_t dynamicShared) const {
    if (threads > maxThreads || dynamicShared > static_cast<size_t>(maxDynamicShared)) return 0;
    const int shared = hardware::kReservedSharedBytes + staticShared + static_cast<int>(dynamicShared);
    return std::min({hardware::kBlocksPerMultiprocessor, hardware::kSharedBytesPerMultiprocessor / shared,
                     hardware::kThreadsPerMultiprocessor / static_cast<int>(alignUp(threads, kLanes))});
  }
};

template <typename Body>
CUresult withFootprint(CUfunction handle, unsigned flags, const Body& body) {
  return onFunction(handle, [&](Driver& driver, Function& function) -> Outcome<> {
    FARGPU_TRY(require(flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE));
    FARGPU_LET(footprint, Footprint::of(driver, function));
    return body(footprint);
  });
}

}  // namespace

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* bytes) {
  return describeParameter(function, index, offset, bytes);
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* bytes) {
  return describeParameter(kernel, index, offset, bytes);
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute which, CUfunction handle) {
  return onFunction(
      handle, [&](Driver& driver, Function& function) { return answer(value, attributeOf(driver, function, which)); });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute which, int value) {
  return onFunction(handle, [&](Driver&, Function& function) {
    return function.kernel->setAttribute(which, value, function.tuning);
  });
}

CUresult cuKernelGetAttribute(int* value, CUfunction_attribute which, CUkernel handle, CUdevice device) {
  return onKernel(handle, device, [&](Driver& driver, Kernel& kernel) {
    return answer(value, kernel.attribute(which, kernel.tuningOn(device), device, driver.settings().capability));
  });
}

CUresult cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel handle, CUdevice device) {
  return onKernel(handle, device,
                  [&](Driver&, Kernel& kernel) { return kernel.setAttribute(which, value, kernel.tuningOn(device)); });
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
    const int share = hardware::kSharedBytesPerMultiprocessor / blocks - hardware::kReservedSharedBytes;
    return answer(bytes, std::min(share - footprint.staticShared, footprint.maxDynamicShared));
  });
}
