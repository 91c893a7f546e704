// The costs that cubench measures, as a program sees them through the CUDA runtime. Prints "name value unit" lines.
#include "timing.h"

__global__ void touch(int* counter, int step) { *counter += step; }

int main() {
  constexpr int kBatch = 20000;
  constexpr std::size_t kOddBytes = 10'000'019;  // Fits no chunk or ring evenly.
  int* counter = nullptr;
  std::printf("runtime_startup %.3f ms\n",
              medianMicroseconds(1, [&] { require(cudaMalloc(&counter, kOddBytes)); }) / 1e3);

  const auto launchThenWait = [&](int launches) {
    for (int i = 0; i < launches; ++i) touch<<<1, 1>>>(counter, i);
    require(cudaGetLastError());
    require(cudaDeviceSynchronize());
  };
  std::printf("runtime_launch_sync %.3f us\n", medianMicroseconds(5000, [&] { launchThenWait(1); }));
  std::printf("runtime_launch_async %.3f us\n", medianMicroseconds(5, [&] { launchThenWait(kBatch); }) / kBatch);

  std::vector<char> sent(kOddBytes), received(kOddBytes);
  std::generate(sent.begin(), sent.end(), std::rand);
  const double roundTrip = medianMicroseconds(9, [&] {
    require(cudaMemcpy(counter, sent.data(), kOddBytes, cudaMemcpyDefault));
    require(cudaMemcpy(received.data(), counter, kOddBytes, cudaMemcpyDefault));
  });
  if (sent != received) require(cudaErrorUnknown);
  std::printf("runtime_10m_up_and_down %.3f GB/s\n", 2 * kOddBytes / 1e3 / roundTrip);
}
