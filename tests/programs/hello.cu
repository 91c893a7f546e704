// The first program of many tutorials. Only the reset flushes what the kernel printed.
#include <cstdio>

__global__ void hello() { printf("Hello from thread %u\n", threadIdx.x); }

int main() {
  hello<<<1, 10>>>();
  cudaDeviceReset();
}
