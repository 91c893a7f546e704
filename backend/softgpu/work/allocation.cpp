#include "backend/softgpu/device/access.h"
#include "backend/softgpu/work/command.h"

namespace fargpu::soft {
namespace {

// A graph's allocation, or its free.
class BlockCommand final : public Command {
 public:
  BlockCommand(Pool::Block block, const CUDA_MEM_ALLOC_NODE_PARAMS_v2& params)
      : Command(CU_GRAPH_NODE_TYPE_MEM_ALLOC),
        block_(std::move(block)),
        access_(params.accessDescs, params.accessDescs + params.accessDescCount) {
    params_.alloc = {params.poolProps, access_.data(), access_.size(), params.bytesize, block_->allocation->address};
  }
  explicit BlockCommand(Pool::Block block) : Command(CU_GRAPH_NODE_TYPE_MEM_FREE), block_(std::move(block)) {
    params_.free = {block_->allocation->address};
  }

  Outcome<> addTo(Schedule& schedule) const override {
    const bool allocates = type() == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    schedule.blockChanges.push_back({block_, allocates});
    schedule.run(PoolBlock::setPresent(block_, allocates));
    return Ok{};
  }

 private:
  Pool::Block block_;
  std::vector<CUmemAccessDesc> access_;
};

}  // namespace

Outcome<SharedCommand> allocationCommand(Driver& driver, const CUDA_MEM_ALLOC_NODE_PARAMS_v2& params) {
  const CUmemPoolProps& properties = params.poolProps;
  FARGPU_LET(device, deviceForMemory(driver, properties.allocType, properties.location, properties.handleTypes));
  FARGPU_TRY(require(properties.handleTypes == CU_MEM_HANDLE_TYPE_NONE));
  const auto permissions = std::make_shared<Permissions>();
  FARGPU_TRY(grant(driver, *permissions, params.accessDescs, params.accessDescCount));
  (*permissions)[device] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  FARGPU_LET(block, driver.pools().of(device).graphs->makeBlock(params.bytesize, permissions));
  block->allocation->present = false;
  return SharedCommand(std::make_shared<BlockCommand>(block, params));
}

Outcome<SharedCommand> freeCommand(Driver& driver, CUdeviceptr address) {
  Pool::Block block = PoolBlock::at(driver.memory(), address);
  FARGPU_TRY(require(block != nullptr && block->pool->handle == nullptr));
  return SharedCommand(std::make_shared<BlockCommand>(std::move(block)));
}

}  // namespace fargpu::soft
