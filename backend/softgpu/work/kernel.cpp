#include "backend/softgpu/work/kernel.h"

#include <cstring>
#include <utility>

#include "backend/softgpu/align.h"
#include "backend/softgpu/device/footprint.h"
#include "backend/softgpu/hardware.h"
#include "backend/softgpu/work/environment.h"

namespace fargpu::soft {
namespace {

Outcome<> checkLaunchShape(const Launch& launch, const Footprint& footprint, const FunctionSource& source) {
  const auto fits = [](const Extent& extent, const Extent& most) {
    return extent.x - 1 < most.x && extent.y - 1 < most.y && extent.z - 1 < most.z;
  };
  using namespace hardware;
  const Extent& grid = launch.grid;
  const Extent& block = launch.block;
  const std::vector<std::uint64_t>& required = source.requiredBlock;
  FARGPU_TRY(require(fits(grid, {kGridWidth, kGridHeightAndDepth, kGridHeightAndDepth}) &&
                     fits(block, {kThreadsPerBlock, kThreadsPerBlock, kBlockDepth}) &&
                     std::cmp_less_equal(block.volume(), footprint.maxThreads) &&
                     std::cmp_less_equal(launch.dynamicSharedBytes, footprint.maxDynamicShared) &&
                     (required.empty() || required == std::vector<std::uint64_t>{block.x, block.y, block.z})));
  const Extent cluster = launch.cluster.value_or(Extent{});
  FARGPU_TRY(require(grid.x % cluster.x == 0 && grid.y % cluster.y == 0 && grid.z % cluster.z == 0,
                     CUDA_ERROR_INVALID_CLUSTER_SIZE));
  const int resident =
      kMultiprocessors * footprint.activeBlocks(static_cast<int>(block.volume()), launch.dynamicSharedBytes);
  return require(!launch.cooperative || std::cmp_less_equal(grid.volume(), resident),
                 CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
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

}  // namespace

Outcome<SharedCommand> KernelCommand::create(Driver& driver, const CUDA_KERNEL_NODE_PARAMS_v3& params,
                                             LaunchAttributes attributes) {
  FARGPU_LET(function, driver.handles().find<Function>(params.func));
  FARGPU_LET(context, driver.context(function->module->owner().context));
  FARGPU_LET(code, function->kernel->code());
  FARGPU_LET(footprint, Footprint::of(*function, driver.settings().capability));
  FARGPU_LET(cluster, footprint.clusterFor(attributes));
  const std::vector<Slot>& layout = function->kernel->parameters();
  FARGPU_LET(parameters, gatherParameters(layout, params.kernelParams, params.extra));

  const auto command = std::make_shared<KernelCommand>();
  Launch& launch = command->launch_;
  launch = {.code = code,
            .grid = {params.gridDimX, params.gridDimY, params.gridDimZ},
            .block = {params.blockDimX, params.blockDimY, params.blockDimZ},
            .dynamicSharedBytes = params.sharedMemBytes,
            .stackBytes = context->limits[CU_LIMIT_STACK_SIZE],
            .globalsAddress = function->module->variablesAddress(),
            .parameters = std::move(parameters),
            .managedAddress = function->module->library().managedAddress(),
            .cooperative = attributes.get(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative != 0,
            .cluster = cluster};
  FARGPU_TRY(checkLaunchShape(launch, footprint, function->kernel->source()));

  for (const Slot& slot : layout) command->arguments_.push_back(launch.parameters.data() + slot.place);
  CUDA_KERNEL_NODE_PARAMS_v3& kept = command->params_.kernel = params;
  kept.kernelParams = command->arguments_.data();
  kept.extra = nullptr;
  kept.ctx = context->identity().context;
  command->context_ = context;
  command->function_ = function;
  command->attributes_ = std::move(attributes);
  return SharedCommand(command);
}

Outcome<> KernelCommand::addTo(Schedule& schedule) const {
  schedule.run([&driver = schedule.driver, conditions = schedule.conditions, context = context_, keepAlive = function_,
                launch = launch_]() mutable {
    ContextEnvironment environment(driver, *context, conditions.get());
    return runGrid(launch, environment);
  });
  return Ok{};
}

CUgraphExecUpdateResult KernelCommand::checkUpdate(const Command& next) const {
  const auto& other = static_cast<const KernelCommand&>(next);
  if (other.context_ != context_) return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
  return other.launch_.cooperative == launch_.cooperative ? CU_GRAPH_EXEC_UPDATE_SUCCESS
                                                          : CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
}

}  // namespace fargpu::soft
