// One row for each family of calls that the other benchmarks leave out, to be run both directly and through fargpu.
// Prints "name value unit" lines. The argument, if any, picks the rows whose names start with it.
#include <dlfcn.h>

#include <string>
#include <thread>

#include "timing.h"

__global__ void nothing(int*) {}
__device__ int symbol[64];

static std::string chosen;

template <typename Step>
static void show(const std::string& name, int rounds, Step step) {
  if (name.rfind(chosen, 0) == 0) std::printf("%s %.2f us\n", name.c_str(), medianMicroseconds(rounds, step));
}

static void allocators() {
  for (const std::size_t size : {5'003, 7'000'003}) {
    const std::string suffix = "_" + std::to_string(size / 1000) + "k";
    std::vector<char> own(size);
    void* block = nullptr;
    show("device_allocate_free" + suffix, 200, [&] { require(cudaMalloc(&block, size)), require(cudaFree(block)); });
    show("pinned_allocate_free" + suffix, 50,
         [&] { require(cudaMallocHost(&block, size)), require(cudaFreeHost(block)); });
    show("managed_allocate_free" + suffix, 20,
         [&] { require(cudaMallocManaged(&block, size)), require(cudaFree(block)); });
    show("register_unregister" + suffix, 50, [&] {
      require(cudaHostRegister(own.data(), size, 0));
      require(cudaHostUnregister(own.data()));
    });
  }
}

static void questions(cudaStream_t stream) {
  std::size_t free = 0, total = 0;
  int number = 0;
  float time = 0;
  cudaFuncAttributes attributes;
  cudaDeviceProp properties;
  cudaEvent_t start, end;
  require(cudaEventCreate(&start)), require(cudaEventCreate(&end));
  show("memory_info", 500, [&] { require(cudaMemGetInfo(&free, &total)); });
  show("get_limit", 500, [&] { require(cudaDeviceGetLimit(&free, cudaLimitMallocHeapSize)); });
  show("device_properties", 500, [&] { require(cudaGetDeviceProperties(&properties, 0)); });
  show("kernel_attributes_first", 1, [&] { require(cudaFuncGetAttributes(&attributes, nothing)); });
  show("kernel_attributes", 500, [&] { require(cudaFuncGetAttributes(&attributes, nothing)); });
  show("occupancy", 500, [&] { require(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&number, nothing, 96, 0)); });
  show("timed_launch", 500, [&] {
    require(cudaEventRecord(start, stream));
    nothing<<<1, 1, 0, stream>>>(nullptr);
    require(cudaEventRecord(end, stream));
    require(cudaEventSynchronize(end));
    require(cudaEventElapsedTime(&time, start, end));
  });
  show("launch_poll_stream", 500, [&] {
    nothing<<<1, 1, 0, stream>>>(nullptr);
    while (cudaStreamQuery(stream) == cudaErrorNotReady) std::this_thread::yield();
  });
}

static void copies() {
  constexpr std::size_t kPitch = 4608, kRows = 4001;
  std::vector<char> host(kPitch * kRows, 1);
  void* device = nullptr;
  require(cudaMalloc(&device, host.size()));
  const auto finished = [](cudaError_t started) { require(started), require(cudaDeviceSynchronize()); };
  for (const std::size_t width : {12, 4100}) {
    const std::string suffix = "_" + std::to_string(kRows) + "x" + std::to_string(width);
    show("upload_2d" + suffix, 9,
         [&] { finished(cudaMemcpy2D(device, kPitch, host.data(), kPitch, width, kRows, cudaMemcpyDefault)); });
    show("download_2d" + suffix, 9,
         [&] { finished(cudaMemcpy2D(host.data(), kPitch, device, kPitch, width, kRows, cudaMemcpyDefault)); });
  }
  show("upload_18m", 9, [&] { finished(cudaMemcpy(device, host.data(), host.size(), cudaMemcpyDefault)); });
  show("download_18m", 9, [&] { finished(cudaMemcpy(host.data(), device, host.size(), cudaMemcpyDefault)); });
  show("upload_symbol", 500, [&] { require(cudaMemcpyToSymbol(symbol, host.data(), 100)); });
  require(cudaDeviceSynchronize());

  cudaArray_t array = nullptr;
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  show("array_create_destroy", 200,
       [&] { require(cudaMallocArray(&array, &format, 300, 200)), require(cudaFreeArray(array)); });
  require(cudaMallocArray(&array, &format, 300, 200));
  show("upload_array", 200,
       [&] { require(cudaMemcpy2DToArray(array, 0, 0, host.data(), 1200, 1200, 200, cudaMemcpyDefault)); });
  show("texture_create_destroy", 200, [&] {
    cudaResourceDesc resource{cudaResourceTypeArray, {{array}}};
    const cudaTextureDesc sampling{};
    cudaTextureObject_t texture = 0;
    require(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
    require(cudaDestroyTextureObject(texture));
  });
}

static void graphs(cudaStream_t stream) {
  constexpr int kNodes = 1000;
  int* argument = nullptr;
  void* arguments[] = {&argument};
  const cudaKernelNodeParams kernel{reinterpret_cast<void*>(nothing), 1, 1, 0, arguments};
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  const auto instantiateAndDestroy = [&] {
    require(cudaGraphInstantiate(&executable, graph));
    require(cudaGraphExecDestroy(executable));
    require(cudaGraphDestroy(graph));
  };
  show("graph_build_1000", 5, [&] {
    require(cudaGraphCreate(&graph, 0));
    std::vector<cudaGraphNode_t> nodes(kNodes + 1);
    for (int i = 0; i < kNodes; ++i) require(cudaGraphAddKernelNode(&nodes[i + 1], graph, &nodes[i], i > 0, &kernel));
    instantiateAndDestroy();
  });
  show("graph_capture_1000", 5, [&] {
    require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < kNodes; ++i) nothing<<<1, 1, 0, stream>>>(nullptr);
    require(cudaStreamEndCapture(stream, &graph));
    instantiateAndDestroy();
  });
}

static void manyKernels() {
  constexpr int kKernels = 10'000;
  std::string text = ".version 7.0\n.target sm_52\n.address_size 64\n";
  for (int i = 0; i < kKernels; ++i) text += ".visible .entry k" + std::to_string(i) + "(.param .u64 p) { ret; }\n";
  show("load_and_find_10000_kernels", 3, [&] {
    cudaLibrary_t library = nullptr;
    cudaKernel_t kernel = nullptr;
    require(cudaLibraryLoadData(&library, text.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    for (int i = 0; i < kKernels; ++i)
      require(cudaLibraryGetKernel(&kernel, library, ("k" + std::to_string(i)).c_str()));
    require(cudaLibraryUnload(library));
  });
}

static void eightThreads() {
  for (const int batch : {1, 250}) {
    show("threads_8x500_launches_sync_every_" + std::to_string(batch), 3, [&] {
      std::vector<std::thread> threads(8);
      for (std::thread& each : threads) {
        each = std::thread([&] {
          for (int i = 1; i <= 500; ++i) {
            nothing<<<1, 1, 0, cudaStreamPerThread>>>(nullptr);
            if (i % batch == 0) require(cudaStreamSynchronize(cudaStreamPerThread));
          }
        });
      }
      for (std::thread& each : threads) each.join();
    });
  }
}

static void management() {
  void* library = ::dlopen("libnvidia-ml.so.1", RTLD_NOW);
  const auto ask = [&](const char* name, auto... arguments) {
    const auto function = reinterpret_cast<int (*)(decltype(arguments)...)>(::dlsym(library, name));
    if (function == nullptr || function(arguments...) != 0) require(cudaErrorUnknown);
  };
  void* device = nullptr;
  unsigned long long answer[32];
  const auto start = [&] { ask("nvmlInit_v2"), ask("nvmlDeviceGetHandleByIndex_v2", 0U, &device); };
  show("nvml_start", 1, start);
  start();
  show("nvml_name", 500, [&] { ask("nvmlDeviceGetName", device, answer, 96U); });
  show("nvml_memory", 500, [&] { ask("nvmlDeviceGetMemoryInfo", device, answer); });
}

int main(int count, char** words) {
  chosen = count > 1 ? words[1] : "";
  cudaStream_t stream = nullptr;
  require(cudaStreamCreate(&stream));
  nothing<<<1, 1>>>(nullptr);
  require(cudaDeviceSynchronize());
  allocators();
  questions(stream);
  copies();
  graphs(stream);
  manyKernels();
  eightThreads();
  management();
}
