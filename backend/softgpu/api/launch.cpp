#include "backend/softgpu/api/enqueue.h"
#include "backend/softgpu/api/module.h"
#include "backend/softgpu/work/kernel.h"

using namespace fargpu;
using namespace fargpu::soft;

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction handle, void** pointers, void** extra) {
  if (config == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return onStream(config->hStream, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_LET(function, functionHandleIn(driver, *stream.context, handle));
    FARGPU_LET(attributes, LaunchAttributes::of(*config));
    // These may be recorded as soon as the grid has started. Its end is the latest that they may be.
    const CUevent events[] = {attributes.get(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT).programmaticEvent.event,
                              attributes.get(CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT).launchCompletionEvent.event};
    const CUDA_KERNEL_NODE_PARAMS_v3 params{function,
                                            config->gridDimX,
                                            config->gridDimY,
                                            config->gridDimZ,
                                            config->blockDimX,
                                            config->blockDimY,
                                            config->blockDimZ,
                                            config->sharedMemBytes,
                                            pointers,
                                            extra,
                                            function == handle ? nullptr : reinterpret_cast<CUkernel>(handle)};
    FARGPU_LET(command, KernelCommand::create(driver, params, std::move(attributes)));
    FARGPU_TRY(require(command->params().kernel.ctx == stream.context->identity().context, CUDA_ERROR_INVALID_HANDLE));
    FARGPU_TRY(enqueue(driver, stream, command));
    for (CUevent event : events) {
      if (event != nullptr) FARGPU_TRY(asOutcome(cuEventRecord(event, config->hStream)));
    }
    return Ok{};
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                        unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream stream, void** pointers,
                        void** extra) {
  const CUlaunchConfig config{gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes, stream};
  return cuLaunchKernelEx(&config, function, pointers, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                                   unsigned blockY, unsigned blockZ, unsigned sharedBytes, CUstream stream,
                                   void** pointers) {
  CUlaunchAttribute cooperative{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}};
  const CUlaunchConfig config{gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes, stream, &cooperative, 1};
  return cuLaunchKernelEx(&config, function, pointers, nullptr);
}
