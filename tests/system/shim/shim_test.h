#pragma once

#include <gmock/gmock.h>

#include "tests/support/gpu.h"
#include "transport/base/bytes.h"

#define EXPECT_SAME(a, b) EXPECT_EQ(firstDifference(a, b), "none")

namespace fargpu::test {

// Polls as programs do. The launcher's time-out catches a hang.
template <typename Handle>
CUresult pollUntilDone(CUresult (*query)(Handle), Handle handle) {
  CUresult result = CUDA_ERROR_NOT_READY;
  while (result == CUDA_ERROR_NOT_READY) result = query(handle);
  return result;
}

inline CUevent endOf(CUstream stream) {
  CUevent event = Gpu::newEvent();
  MUST(cuEventRecord(event, stream));
  return event;
}

class ShimTest : public testing::Test, protected Gpu {
 protected:
  static CUdeviceptr onDevice(const Data& data) {
    const CUdeviceptr address = allocate(data.size());
    MUST(cuMemcpyHtoD(address, data.data(), data.size()));
    MUST(cuCtxSynchronize());
    return address;
  }
};

}  // namespace fargpu::test
