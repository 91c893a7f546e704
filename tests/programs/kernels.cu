// What a launch carries: symbols, shared memory, geometry and arguments.
#include "runtime.h"

constexpr int kThreads = 128;

__constant__ int weights[4];
__device__ int total = 1000;

__global__ void addWeights() { atomicAdd(&total, weights[threadIdx.x % 4]); }

void symbols() {
  const int values[] = {1, 2, 3, 4}, replacement = 30;
  CUDA(cudaMemcpyToSymbol(weights, values, sizeof values));
  CUDA(cudaMemcpyToSymbol(weights, &replacement, sizeof(int), 2 * sizeof(int)));
  addWeights<<<1, 8>>>();
  int byName = 0, byAddress = 0;
  void* address = nullptr;
  size_t size = 0;
  CUDA(cudaMemcpyFromSymbol(&byName, total, sizeof byName));
  CUDA(cudaGetSymbolAddress(&address, total));
  CUDA(cudaMemcpy(&byAddress, address, sizeof byAddress, cudaMemcpyDeviceToHost));
  CUDA(cudaGetSymbolSize(&size, weights));
  EXPECT_EQ(byName, 1000 + 2 * (1 + 2 + 30 + 4));
  EXPECT_EQ(byAddress, byName);
  EXPECT_EQ(size, sizeof values);
}

// Reverses through static shared memory, then sums through dynamic; both cross warps.
__global__ void weightedSum(int* sums) {
  __shared__ int reversed[kThreads];
  extern __shared__ int partial[];
  const int self = threadIdx.x;
  reversed[kThreads - 1 - self] = self + blockIdx.x;
  __syncthreads();
  partial[self] = reversed[self] * self;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (self < half) partial[self] += partial[self + half];
  }
  if (self == 0) sums[blockIdx.x] = partial[0];
}

void sharedMemoryAndBarriers() {
  constexpr int kBlocks = 5;
  DeviceArray<int> sums(kBlocks);
  weightedSum<<<kBlocks, kThreads, kThreads * sizeof(int)>>>(sums.get());
  std::vector<int> expected(kBlocks);
  for (int block = 0; block < kBlocks; ++block) {
    for (int i = 0; i < kThreads; ++i) expected[block] += (kThreads - 1 - i + block) * i;
  }
  EXPECT(sums.read() == expected);
}

__global__ void reportShape(unsigned* shape) {
  const unsigned sizes[] = {gridDim.x, gridDim.y, gridDim.z, blockDim.x, blockDim.y, blockDim.z};
  if (atomicAdd(&shape[6], 1) != 0) return;
  for (int i = 0; i < 6; ++i) shape[i] = sizes[i];
}

void threeDimensions() {
  DeviceArray<unsigned> shape(7);
  reportShape<<<dim3(2, 3, 4), dim3(5, 6, 7)>>>(shape.get());
  EXPECT((shape.read() == std::vector<unsigned>{2, 3, 4, 5, 6, 7, 2 * 3 * 4 * 5 * 6 * 7}));
}

struct alignas(16) Aligned {
  int value;
};

__global__ void keepArguments(char a, double b, short c, Aligned d, bool e, long long f, double* out) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = d.value, out[4] = e, out[5] = f;
}

void paddedArguments() {
  DeviceArray<double> out(6);
  keepArguments<<<1, 1>>>(7, 2.5, -300, {41}, true, 1LL << 40, out.get());
  EXPECT((out.read() == std::vector<double>{7, 2.5, -300, 41, 1, 1LL << 40}));
}

constexpr int kLargeCount = 5120;  // 20 KB, five times the limit before CUDA 12.1.
struct Large {
  int values[kLargeCount];
};

__global__ void accumulate(const __grid_constant__ Large large, int* out) {
  for (int i = threadIdx.x; i < kLargeCount; i += blockDim.x) out[i] += large.values[i];
}

// The argument changes between launches with no wait, so each launch must have taken its own copy.
void largeArguments() {
  DeviceArray<int> out(kLargeCount);
  std::vector<int> expected(kLargeCount);
  Large large;
  for (int launch = 1; launch <= 20; ++launch) {
    for (int i = 0; i < kLargeCount; ++i) expected[i] += large.values[i] = launch * i + 1;
    accumulate<<<1, kThreads>>>(large, out.get());
  }
  EXPECT(out.read() == expected);
}

int main() {
  RUN(symbols);
  RUN(sharedMemoryAndBarriers);
  RUN(threeDimensions);
  RUN(paddedArguments);
  RUN(largeArguments);
  CUDA(cudaGetLastError());
}
