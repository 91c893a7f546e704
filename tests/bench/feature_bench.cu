// The costs of graphs, pools, callbacks and mirrored memory, through the CUDA runtime. Prints "name value unit" lines.
// It needs a driver that implements them; the kernels do next to nothing.
#include <cstring>
#include <string>

#include "timing.h"

__global__ void bump(int* word) { ++*word; }

static void launchThenWait(int* word, int launches) {
  for (int i = 0; i < launches; ++i) bump<<<1, 1>>>(word);
  require(cudaDeviceSynchronize());
}

template <typename Step>
static void show(const std::string& name, int rounds, Step step) {
  std::printf("%s %.1f us\n", name.c_str(), medianMicroseconds(rounds, step));
}

static void streamFeatures(int* word, cudaStream_t stream) {
  show("launch_sync", 2000, [&] { launchThenWait(word, 1); });
  show("host_function_sync", 500, [&] {
    require(cudaLaunchHostFunc(stream, [](void*) {}, nullptr));
    require(cudaStreamSynchronize(stream));
  });
  show("pool_allocate_free", 2000, [&] {
    void* block = nullptr;
    require(cudaMallocAsync(&block, 70'001, stream));
    require(cudaFreeAsync(block, stream));
  });

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  show("capture_100_instantiate", 1, [&] {
    require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 100; ++i) bump<<<1, 1, 0, stream>>>(word);
    require(cudaStreamEndCapture(stream, &graph));
    require(cudaGraphInstantiate(&executable, graph));
  });
  show("graph_100_sync", 300, [&] {
    require(cudaGraphLaunch(executable, stream));
    require(cudaStreamSynchronize(stream));
  });
}

static void mirrored(bool managed, const char* sizeName, std::size_t size, int rounds) {
  const std::string name = std::string(managed ? "managed_" : "mapped_") + sizeName;
  int* block = nullptr;
  require(managed ? cudaMallocManaged(&block, size) : cudaMallocHost(&block, size));
  int fill = 0;
  show(name + "_rewritten", 5, [&] {
    std::memset(block, ++fill, size);
    launchThenWait(block, 1);
  });
  for (int i = 0; i < 10; ++i) launchThenWait(block, 1);  // Until the rewriting is forgotten.
  *block = 0;
  show(name + "_launch_sync", rounds, [&] { launchThenWait(block, 1); });
  show(name + "_100_launches", rounds, [&] { launchThenWait(block, 100); });
  if (*block != 101 * rounds) require(cudaErrorUnknown);
  require(managed ? cudaFree(block) : cudaFreeHost(block));
}

int main() {
  int* word = nullptr;
  cudaStream_t stream = nullptr;
  require(cudaMalloc(&word, sizeof *word));
  require(cudaStreamCreate(&stream));
  streamFeatures(word, stream);
  for (const bool managed : {false, true}) {
    mirrored(managed, "4k", 4'100, 300);
    mirrored(managed, "3m", 3'000'017, 50);
    mirrored(managed, "300m", 300'000'007, 5);
  }
  mirrored(true, "1g", 1'073'741'831, 3);
}
