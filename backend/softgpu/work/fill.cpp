#include <algorithm>

#include "backend/softgpu/work/command.h"

namespace fargpu::soft {
namespace {

template <typename T>
void fillRows(const MemoryView& target, const CUDA_MEMSET_NODE_PARAMS_v2& shape) {
  for (std::size_t row = 0; row < shape.height; ++row) {
    for (std::size_t done = 0, bytes = shape.width * sizeof(T); done < bytes;) {
      const std::span<std::byte> run = target.runAt(row * shape.pitch + done, bytes - done);
      std::fill_n(reinterpret_cast<T*>(run.data()), run.size() / sizeof(T), static_cast<T>(shape.value));
      done += run.size();
    }
  }
}

class FillCommand final : public Command {
 public:
  FillCommand(const CUDA_MEMSET_NODE_PARAMS_v2& params, std::size_t span)
      : Command(CU_GRAPH_NODE_TYPE_MEMSET), span_(span) {
    params_.memset = params;
  }

  Outcome<> addTo(Schedule& schedule) const override {
    const CUDA_MEMSET_NODE_PARAMS_v2& shape = params_.memset;
    FARGPU_LET(target, schedule.driver.memory().view(shape.dst, span_, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
    const auto fill = shape.elementSize == 1   ? fillRows<std::uint8_t>
                      : shape.elementSize == 2 ? fillRows<std::uint16_t>
                                               : fillRows<std::uint32_t>;
    schedule.run([fill, target, shape] {
      fill(target, shape);
      return Ok{};
    });
    return Ok{};
  }

  CUgraphExecUpdateResult checkUpdate(const Command& next) const override {
    const CUDA_MEMSET_NODE_PARAMS_v2& now = params_.memset;
    const CUDA_MEMSET_NODE_PARAMS_v2& then = next.params().memset;
    const bool sameRows = now.width == then.width && now.pitch == then.pitch && now.elementSize == then.elementSize;
    return now.height == then.height && (now.height == 1 || sameRows) ? CU_GRAPH_EXEC_UPDATE_SUCCESS
                                                                      : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
  }

 private:
  std::size_t span_;  // From the first row's start to the last row's end.
};

}  // namespace

Outcome<SharedCommand> fillCommand(const CUDA_MEMSET_NODE_PARAMS_v2& params) {
  const std::size_t size = params.elementSize;
  FARGPU_TRY(require((size == 1 || size == 2 || size == 4) && params.dst % size == 0));
  std::size_t rowBytes = 0;
  std::size_t span = 0;
  FARGPU_TRY(require(params.width > 0 && params.height > 0 && !__builtin_mul_overflow(params.width, size, &rowBytes) &&
                     (params.height == 1 || (params.pitch >= rowBytes && params.pitch % size == 0)) &&
                     !__builtin_mul_overflow(params.pitch, params.height - 1, &span) &&
                     !__builtin_add_overflow(span, rowBytes, &span)));
  return SharedCommand(std::make_shared<FillCommand>(params, span));
}

}  // namespace fargpu::soft
