#include <algorithm>

#include "backend/softgpu/work/command.h"

namespace fargpu::soft {
namespace {

template <typename T>
Outcome<std::shared_ptr<T>> wordAt(Memory& memory, CUdeviceptr address, CUmemAccess_flags need) {
  const std::shared_ptr<Allocation> allocation = memory.find(address);
  FARGPU_TRY(require(allocation != nullptr && !allocation->managed() && address % sizeof(T) == 0));
  FARGPU_LET(view, memory.view(address, sizeof(T), need));
  return std::shared_ptr<T>(allocation, reinterpret_cast<T*>(view.runAt(0, sizeof(T)).data()));
}

template <typename T>
bool satisfies(T found, T value, unsigned comparison) {
  if (comparison == CU_STREAM_WAIT_VALUE_GEQ) return static_cast<std::make_signed_t<T>>(found - value) >= 0;
  if (comparison == CU_STREAM_WAIT_VALUE_EQ) return found == value;
  return (comparison == CU_STREAM_WAIT_VALUE_AND ? found & value : ~(found | value)) != 0;
}

// Polls, as a GPU does: a plain store by the CPU wakes nobody.
template <typename T>
Outcome<> addValueWait(Schedule& schedule, CUdeviceptr address, T value, unsigned flags) {
  FARGPU_TRY(require((flags & CU_STREAM_WAIT_VALUE_FLUSH) == 0, CUDA_ERROR_NOT_SUPPORTED));
  FARGPU_TRY(require(flags <= CU_STREAM_WAIT_VALUE_NOR));
  FARGPU_LET(word, wordAt<T>(schedule.driver.memory(), address, CU_MEM_ACCESS_FLAGS_PROT_READ));
  schedule.run([=, context = schedule.context] {
    pollUntil([&] { return satisfies(std::atomic_ref(*word).load(), value, flags) || context->faulted(); });
    return Ok{};
  });
  return Ok{};
}

template <typename T>
Outcome<> addValueWrite(Schedule& schedule, CUdeviceptr address, T value, unsigned flags) {
  FARGPU_TRY(require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER));
  FARGPU_LET(word, wordAt<T>(schedule.driver.memory(), address, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  schedule.run([=] {
    std::atomic_ref(*word).store(value);
    return Ok{};
  });
  return Ok{};
}

Outcome<> addValueStep(Schedule& schedule, const CUstreamBatchMemOpParams& step) {
  switch (step.operation) {
    case CU_STREAM_MEM_OP_WAIT_VALUE_32:
      return addValueWait(schedule, step.waitValue.address, step.waitValue.value, step.waitValue.flags);
    case CU_STREAM_MEM_OP_WAIT_VALUE_64:
      return addValueWait(schedule, step.waitValue.address, step.waitValue.value64, step.waitValue.flags);
    case CU_STREAM_MEM_OP_WRITE_VALUE_32:
      return addValueWrite(schedule, step.writeValue.address, step.writeValue.value, step.writeValue.flags);
    case CU_STREAM_MEM_OP_WRITE_VALUE_64:
      return addValueWrite(schedule, step.writeValue.address, step.writeValue.value64, step.writeValue.flags);
    case CU_STREAM_MEM_OP_BARRIER:  // Every write is a full barrier already.
      return require(step.memoryBarrier.flags <= CU_STREAM_MEMORY_BARRIER_TYPE_GPU);
    case CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES:
      return Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
  return Failure{CUDA_ERROR_INVALID_VALUE};
}

class ValueCommand final : public Command {
 public:
  explicit ValueCommand(const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2& params)
      : Command(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP), steps_(params.paramArray, params.paramArray + params.count) {
    params_.memOp = {params.ctx, params.count, steps_.data()};
  }

  Outcome<> addTo(Schedule& schedule) const override {
    for (const CUstreamBatchMemOpParams& step : steps_) FARGPU_TRY(addValueStep(schedule, step));
    return Ok{};
  }

 private:
  std::vector<CUstreamBatchMemOpParams> steps_;
};

}  // namespace

Outcome<SharedCommand> valueCommand(const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2& params) {
  constexpr unsigned kLargestBatch = 255;
  FARGPU_TRY(
      require(params.count > 0 && params.count <= kLargestBatch && params.paramArray != nullptr && params.flags == 0));
  return SharedCommand(std::make_shared<ValueCommand>(params));
}

}  // namespace fargpu::soft
