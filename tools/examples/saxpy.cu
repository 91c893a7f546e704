// An ordinary CUDA program: computes y = a * x + y on the GPU and checks every element.
//
//   nvcc saxpy.cu -o saxpy && fargpu run -- ./saxpy
#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void saxpy(int count, float a, const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) y[i] = a * x[i] + y[i];
}

static void check(cudaError_t result, const char* doing) {
  if (result == cudaSuccess) return;
  std::fprintf(stderr, "saxpy: cannot %s: %s\n", doing, cudaGetErrorString(result));
  std::exit(1);
}

static float* upload(const std::vector<float>& values) {
  float* copy = nullptr;
  check(cudaMalloc(&copy, values.size() * sizeof(float)), "allocate");
  check(cudaMemcpy(copy, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice), "upload");
  return copy;
}

int main() {
  constexpr int kCount = 1000000, kThreads = 256;
  constexpr float kA = 3;
  cudaDeviceProp device;
  check(cudaGetDeviceProperties(&device, 0), "find a GPU");

  // Small whole numbers, so that the results are exact.
  std::vector<float> x(kCount), y(kCount), result(kCount);
  for (int i = 0; i < kCount; ++i) x[i] = i % 1009, y[i] = i % 997;

  float* deviceX = upload(x);
  float* deviceY = upload(y);
  saxpy<<<(kCount + kThreads - 1) / kThreads, kThreads>>>(kCount, kA, deviceX, deviceY);
  check(cudaGetLastError(), "launch");
  check(cudaMemcpy(result.data(), deviceY, kCount * sizeof(float), cudaMemcpyDeviceToHost), "download");
  check(cudaFree(deviceX), "free");
  check(cudaFree(deviceY), "free");

  for (int i = 0; i < kCount; ++i) {
    if (result[i] == kA * x[i] + y[i]) continue;
    std::fprintf(stderr, "saxpy: element %d is %g, not %g\n", i, result[i], kA * x[i] + y[i]);
    return 1;
  }
  std::printf("saxpy: all %d results from %s are right\n", kCount, device.name);
}
