#pragma once

#include "backend/softgpu/device/library.h"
#include "backend/softgpu/work/command.h"

namespace fargpu::soft {

// A launch that has been checked, with its own copy of the arguments.
class KernelCommand final : public Command {
 public:
  // `params.func` is a CUfunction.
  static Outcome<SharedCommand> create(Driver& driver, const CUDA_KERNEL_NODE_PARAMS_v3& params,
                                       LaunchAttributes attributes);
  KernelCommand() : Command(CU_GRAPH_NODE_TYPE_KERNEL) {}

  static const LaunchAttributes& attributesOf(const Command& kernel) {
    return static_cast<const KernelCommand&>(kernel).attributes_;
  }
  std::string_view name() const { return function_->kernel->source().name; }

  Outcome<> addTo(Schedule& schedule) const override;
  CUgraphExecUpdateResult checkUpdate(const Command& next) const override;

 private:
  std::shared_ptr<Context> context_;
  std::shared_ptr<Function> function_;  // Keeps the code and its variables, even if the module is unloaded first.
  LaunchAttributes attributes_;
  Launch launch_;
  std::vector<void*> arguments_;
};

}  // namespace fargpu::soft
