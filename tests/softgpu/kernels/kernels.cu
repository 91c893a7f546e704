#include <cassert>
#include <cstdio>

#define KERNEL extern "C" __global__ void

KERNEL store(int* out, int value) { *out = value; }

KERNEL waitForFlag(const volatile int* flag) {
  while (*flag == 0) __nanosleep(100000);
}

KERNEL measureSpin(long long cycles, long long* elapsed) {
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
  *elapsed = clock64() - start;
}

KERNEL addVectors(const float* a, const float* b, float* sum, int count) {
  const int at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at < count) sum[at] = a[at] + b[at];
}

KERNEL multiplyMatrices(const float* a, const float* b, float* product, int size) {
  __shared__ float tileA[16][16];
  __shared__ float tileB[16][16];
  const int row = blockIdx.y * 16 + threadIdx.y;
  const int column = blockIdx.x * 16 + threadIdx.x;
  float sum = 0;
  for (int start = 0; start < size; start += 16) {
    tileA[threadIdx.y][threadIdx.x] = a[row * size + start + threadIdx.x];
    tileB[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * size + column];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += tileA[threadIdx.y][k] * tileB[k][threadIdx.x];
    __syncthreads();
  }
  product[row * size + column] = sum;
}

KERNEL __launch_bounds__(128) reverseBlock(int* out) {
  __shared__ volatile int neighbour[3];
  extern __shared__ int values[];
  values[threadIdx.x] = threadIdx.x;
  neighbour[threadIdx.x % 3] = -1;
  __syncthreads();
  out[threadIdx.x] = values[blockDim.x - 1 - threadIdx.x];
}

KERNEL sumIndices(int* total) {
  int sum = blockIdx.x * blockDim.x + threadIdx.x;
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

KERNEL countAfterExits(int* out) {
  if (threadIdx.x >= 40) return;
  out[threadIdx.x] = __syncthreads_count(threadIdx.x % 4 == 0);
}

// The two sides of the branch meet at different instructions.
KERNEL swapAcrossBranch(int* out) {
  if (threadIdx.x % 2 == 0) {
    out[threadIdx.x] = __shfl_xor_sync(~0U, threadIdx.x, 1);
  } else {
    out[threadIdx.x] = __shfl_xor_sync(~0U, -threadIdx.x, 1) + __popc(__activemask());
  }
}

KERNEL takeTurns(int* lock, volatile int* total) {
  while (atomicCAS(lock, 0, 1) != 0) {
  }
  *total = *total + 1;
  atomicExch(lock, 0);
}

KERNEL deadlock() {
  if (threadIdx.x == 0) __syncwarp();
  __syncthreads();
}

__device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__device__ __noinline__ int negated(int n) { return -n; }
__device__ int (*functions[])(int) = {fibonacci, negated};

KERNEL callThroughPointers(int* out) { out[threadIdx.x] = functions[threadIdx.x % 2](threadIdx.x); }

KERNEL recurse(int* out, int depth) { *out = fibonacci(depth); }

struct Mixed {
  char small;
  double large;
  short table[3];
};
__constant__ int weights[3] = {1, 10, 100};

__device__ __noinline__ int weigh(const int* values, int at) { return values[at] * weights[at]; }

KERNEL useEverySpace(char bias, Mixed mixed, int* out) {
  int local[3];
  for (int at = 0; at < 3; ++at) local[at] = mixed.table[(at + threadIdx.x) % 3];
  out[threadIdx.x] = weigh(local, threadIdx.x) + bias + mixed.small + static_cast<int>(mixed.large);
}

KERNEL greet() { printf("%s %u: %5.2f %-4d| %llx %c%%\n", "thread", threadIdx.x, 1.5, -7, 1ULL << 40, 'z'); }

KERNEL insist(int limit) { assert(threadIdx.x < limit); }

KERNEL giveUp() { __trap(); }
