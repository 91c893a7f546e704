#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

// What the calls that take a batch have in common: they refuse the legacy stream...
CUresult checkBatchStream(Call& call, CUstream handle);

// ...and give settings for runs of items, by the index that each run starts at. Calls `visit(item, run)`.
template <typename Visit>
CUresult forEachInRuns(std::size_t count, const std::size_t* starts, std::size_t runs, Visit visit) {
  if (starts == nullptr || runs == 0 || runs > count || starts[0] != 0 || starts[runs - 1] >= count ||
      std::adjacent_find(starts, starts + runs, std::greater_equal()) != starts + runs) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  for (std::size_t item = 0, run = 0; item < count; ++item) {
    if (run + 1 < runs && starts[run + 1] == item) ++run;
    FARGPU_CHECK(visit(item, run));
  }
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
