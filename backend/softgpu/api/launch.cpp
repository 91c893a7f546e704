#include <algorithm>
#include <cstring>
#include <utility>

#include "backend/softgpu/align.h"
#include "backend/softgpu/api/module.h"
#include "backend/softgpu/hardware.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// Shows a kernel its own context's memory and all pinned memory, and remembers the allocations that it last used.
class ContextEnvironment : public Environment {
 public:
  ContextEnvironment(Memory& memory, Context& context) : memory_(memory), context_(context) {}

  Region regionAt(std::uint64_t address) override {
    for (const Recent& recent : recent_) {
      if (recent.region.holds(address, 1)) return recent.region;
    }
    const std::shared_ptr<Allocation> found = memory_.find(address);
    if (found == nullptr) return {};
    if (found->kind != Allocation::kPinnedHost && found->owner.context != context_.identity().context) return {};
    Recent& oldest = recent_[misses_++ % recent_.size()];
    oldest = {{found->address, found->bytes, found->data.get()}, found};
    return oldest.region;
  }

  void print(std::string_view text) override { context_.print(text); }
  bool cancelled() const override { return context_.faulted(); }

 private:
  struct Recent {
    Region region;
    std::shared_ptr<Allocation> keepAlive;
  };

  Memory& memory_;
  Context& context_;
  std::array<Recent, 16> recent_;
  std::size_t misses_ = 0;
};

Outcome<> checkShape(Driver& driver, Function& function, const Launch& launch) {
  FARGPU_LET(maxThreads, attributeOf(driver, function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
  FARGPU_LET(maxShared, attributeOf(driver, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES));
  const auto fits = [](const Extent& extent, const Extent& most) {
    return extent.x - 1 < most.x && extent.y - 1 < most.y && extent.z - 1 < most.z;
  };
  using namespace hardware;
  const Extent& block = launch.block;
  const std::vector<std::uint64_t>& required = function.kernel->source().requiredBlock;
  return require(fits(launch.grid, {kGridWidth, kGridHeightAndDepth, kGridHeightAndDepth}) &&
                 fits(block, {kThreadsPerBlock, kThreadsPerBlock, kBlockDepth}) &&
                 std::cmp_less_equal(block.volume(), maxThreads) &&
                 std::cmp_less_equal(launch.dynamicSharedBytes, maxShared) &&
                 (required.empty() || required == std::vector<std::uint64_t>{block.x, block.y, block.z}));
}

Outcome<> copyPackedParameters(void** extra, std::size_t needed, std::byte* buffer) {
  const void* packed = nullptr;
  const std::size_t* bytes = nullptr;
  for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) {
      packed = extra[1];
    } else {
      FARGPU_TRY(require(extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE));
      bytes = static_cast<const std::size_t*>(extra[1]);
    }
  }
  if (needed == 0) return Ok{};
  if (packed == nullptr || bytes == nullptr || *bytes < needed) return Failure{CUDA_ERROR_INVALID_VALUE};
  std::memcpy(buffer, packed, needed);
  return Ok{};
}

Outcome<std::vector<std::byte>> gatherParameters(const std::vector<Slot>& layout, void** pointers, void** extra) {
  const std::size_t needed = layout.empty() ? 0 : layout.back().place + layout.back().bytes;
  FARGPU_TRY(require(needed <= hardware::kParameterBytes && (pointers == nullptr || extra == nullptr)));
  std::vector<std::byte> buffer(alignUp(needed, 16));
  if (extra != nullptr) {
    FARGPU_TRY(copyPackedParameters(extra, needed, buffer.data()));
    return buffer;
  }
  for (std::size_t at = 0; at < layout.size(); ++at) {
    if (pointers == nullptr || pointers[at] == nullptr) return Failure{CUDA_ERROR_INVALID_VALUE};
    std::copy_n(static_cast<const std::byte*>(pointers[at]), layout[at].bytes, buffer.data() + layout[at].place);
  }
  return buffer;
}

// Hints are accepted. What would change how the grid runs is not implemented.
Outcome<> checkAttribute(const CUlaunchAttribute& attribute) {
  const auto refuseIf = [](bool asked, const char* feature) -> Outcome<> {
    if (asked) return Failure{CUDA_ERROR_NOT_SUPPORTED, std::string(feature) + " are not implemented"};
    return Ok{};
  };
  const auto& cluster = attribute.value.clusterDim;
  switch (attribute.id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
      return refuseIf(attribute.value.cooperative != 0, "cooperative launches");
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      return refuseIf(std::max({cluster.x, cluster.y, cluster.z}) > 1, "thread block clusters");
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
      return refuseIf(true, "launch attributes with events or graph nodes");
    default:
      return Ok{};
  }
}

}  // namespace

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** pointers, void** extra) {
  if (config == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return onStream(config->hStream, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    Context& context = *stream.context;
    FARGPU_LET(function, functionIn(driver, context, handle));
    FARGPU_TRY(require(function->module->owner().context == context.identity().context, CUDA_ERROR_INVALID_HANDLE));
    FARGPU_TRY(require(config->numAttrs == 0 || config->attrs != nullptr));
    for (unsigned at = 0; at < config->numAttrs; ++at) FARGPU_TRY(checkAttribute(config->attrs[at]));
    FARGPU_LET(code, function->kernel->code());
    FARGPU_LET(parameters, gatherParameters(function->kernel->parameters(), pointers, extra));
    Launch launch{.code = code,
                  .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                  .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                  .dynamicSharedBytes = config->sharedMemBytes,
                  .stackBytes = context.limits[CU_LIMIT_STACK_SIZE],
                  .globalsAddress = function->module->variablesAddress(),
                  .parameters = std::move(parameters)};
    FARGPU_TRY(checkShape(driver, *function, launch));
    // Holding the function keeps its code and variables, even if its module is unloaded first.
    stream.submit([&driver, &context, keepAlive = function, launch = std::move(launch)]() mutable {
      ContextEnvironment environment(driver.memory(), context);
      return runGrid(launch, environment);
    });
    return Ok{};
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                        unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream stream, void** pointers,
                        void** extra) {
  const CUlaunchConfig config{gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes, stream};
  return cuLaunchKernelEx(&config, function, pointers, extra);
}
