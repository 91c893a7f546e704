// Errors that a context survives, a reset, and last an error that it does not survive.
#include "runtime.h"

__device__ int kept = 5;

__global__ void store(int* where, int value) { *where = value; }

void expectUsable() {
  DeviceArray<int> cell(1);
  store<<<1, 1>>>(cell.get(), 42);
  CUDA(cudaGetLastError());
  EXPECT_EQ(cell.read()[0], 42);
}

void badLaunchFailsAtOnce() {
  DeviceArray<int> cell(1);
  const auto expectRefused = [&](const char* what, dim3 grid, dim3 block, size_t shared) {
    store<<<grid, block, shared>>>(cell.get(), 1);
    const cudaError_t error = cudaGetLastError();
    // Releases of the runtime differ in which of the two they report.
    EXPECT(error == cudaErrorInvalidConfiguration || error == cudaErrorInvalidValue);
    std::printf("%s: %s\n", what, cudaGetErrorName(error));
    CUDA(cudaGetLastError());
    EXPECT_EQ(cell.read()[0], 0);
    expectUsable();
  };
  expectUsable();  // A good launch of the same kernel must not vouch for the bad ones.
  expectRefused("4096 threads in a block", 1, 4096, 0);
  expectRefused("an empty grid", 0, 1, 0);
  expectRefused("a grid too tall", dim3(1, 65536), 1, 0);
  expectRefused("16 MiB of shared memory", 1, 1, 16 << 20);
}

void failedAllocationIsSurvived() {
  void* block = nullptr;
  EXPECT_EQ(cudaMalloc(&block, size_t{1} << 42), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaGetLastError(), cudaErrorMemoryAllocation);
  expectUsable();
}

void resetStartsAfresh() {
  for (int round = 0; round < 2; ++round) {
    int value = 6;
    CUDA(cudaMemcpyToSymbol(kept, &value, sizeof value));
    CUDA(cudaDeviceReset());
    CUDA(cudaMemcpyFromSymbol(&value, kept, sizeof value));
    EXPECT_EQ(value, 5);
    expectUsable();
  }
}

// CUDA promises no recovery from this within the process, so nothing is freed or reset afterwards.
void illegalAddressIsSticky() {
  int* cell = nullptr;
  int value = 0;
  CUDA(cudaMalloc(&cell, sizeof value));
  store<<<1, 1>>>(nullptr, 1);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaGetLastError(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaMemcpy(&value, cell, sizeof value, cudaMemcpyDeviceToHost), cudaErrorIllegalAddress);
  EXPECT_EQ(cudaMalloc(&cell, sizeof value), cudaErrorIllegalAddress);
}

int main() {
  RUN(badLaunchFailsAtOnce);
  RUN(failedAllocationIsSurvived);
  RUN(resetStartsAfresh);
  RUN(illegalAddressIsSticky);
}
