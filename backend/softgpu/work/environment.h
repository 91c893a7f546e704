#pragma once

#include "backend/softgpu/exec/launch.h"
#include "backend/softgpu/work/command.h"

namespace fargpu::soft {

// Shows one run of a kernel what its context may reach, and remembers the allocations that it last used.
class ContextEnvironment final : public Environment {
 public:
  ContextEnvironment(Driver& driver, Context& context, Schedule::Conditions* conditions)
      : driver_(driver), context_(context), conditions_(conditions) {}

  Region regionAt(std::uint64_t address) override;
  void print(std::string_view text) override { context_.print(text); }
  bool cancelled() const override { return context_.faulted(); }
  std::shared_ptr<const Texture> texture(std::uint64_t handle) override;
  std::shared_ptr<const Surface> surface(std::uint64_t handle) override;
  std::uint64_t heapAllocate(std::uint64_t bytes) override;
  bool heapFree(std::uint64_t address) override;
  bool setConditional(std::uint64_t handle, std::uint32_t value) override;

 private:
  struct Recent {
    Region region;
    std::shared_ptr<Allocation> allocation;
  };

  Driver& driver_;
  Context& context_;
  Schedule::Conditions* conditions_;  // Null outside a graph.
  std::array<Recent, 16> recent_;
  std::size_t misses_ = 0;
};

}  // namespace fargpu::soft
