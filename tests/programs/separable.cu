// Separable compilation: a kernel uses a function and a variable from another file.
#include "runtime.h"

extern __device__ int factor;
__device__ int scaled(int value);

__global__ void scaleIndex(int* out) { out[threadIdx.x] = scaled(threadIdx.x); }

void callsAcrossFiles() {
  DeviceArray<int> out(4);
  scaleIndex<<<1, 4>>>(out.get());
  CUDA(cudaGetLastError());
  EXPECT((out.read() == std::vector<int>{0, 3, 6, 9}));

  const int replacement = 10;
  CUDA(cudaMemcpyToSymbol(factor, &replacement, sizeof replacement));
  scaleIndex<<<1, 4>>>(out.get());
  EXPECT((out.read() == std::vector<int>{0, 10, 20, 30}));
}

int main() { RUN(callsAcrossFiles); }
