// What the runtime adds to, or does its own way with, managed memory, graphs, pools, textures and cooperative launches.
#include <cooperative_groups.h>

#include <algorithm>
#include <numeric>

#include "runtime.h"

__managed__ int total = 5;
__managed__ int table[3000];
__managed__ int* reached;

__global__ void addTable() { atomicAdd(&total, table[threadIdx.x * 40]); }
__global__ void addThroughPointer() { reached[threadIdx.x] += total; }
__global__ void add(int* values, int amount) { values[threadIdx.x] += amount; }
__global__ void countDown(cudaGraphConditionalHandle handle, int* left) { cudaGraphSetConditional(handle, --*left); }
__global__ void sample(cudaTextureObject_t texture, float* out) { *out = tex2D<float>(texture, 1, 1); }

__global__ void passAround(int* values) {
  const auto grid = cooperative_groups::this_grid();
  values[grid.thread_rank()] = grid.thread_rank();
  grid.sync();
  const int next = values[(grid.thread_rank() + blockDim.x) % grid.size()];
  grid.sync();
  values[grid.thread_rank()] = next;
}

constexpr int kThreads = 64;
constexpr size_t kBytes = kThreads * sizeof(int);

bool has(cudaDeviceAttr attribute) {
  int value = 0;
  CUDA(cudaDeviceGetAttribute(&value, attribute, 0));
  return value != 0;
}

bool allAre(const int* values, int expected) { return std::count(values, values + kThreads, expected) == kThreads; }

// The CPU reads the first of them before any call to CUDA.
void managedVariables() {
  EXPECT_EQ(total, 5);
  for (int round = 1; round <= 2; ++round) {
    std::fill(std::begin(table), std::end(table), round);
    total = 5;
    addTable<<<1, kThreads>>>();
    CUDA(cudaDeviceSynchronize());
    EXPECT_EQ(total, 5 + round * kThreads);
  }
  int value = 9;
  CUDA(cudaMemcpyToSymbol(total, &value, sizeof value));
  CUDA(cudaDeviceSynchronize());
  EXPECT_EQ(total, 9);
  total = 10;
  CUDA(cudaMemcpyFromSymbol(&value, total, sizeof value));
  EXPECT_EQ(value, 10);
}

void blocksBehindAManagedPointer() {
  for (const bool managed : {true, false}) {
    int* block = nullptr;
    CUDA(managed ? cudaMallocManaged(&block, kBytes) : cudaMallocHost(&block, kBytes));
    cudaPointerAttributes attributes{};
    CUDA(cudaPointerGetAttributes(&attributes, block));
    EXPECT_EQ(attributes.type, managed ? cudaMemoryTypeManaged : cudaMemoryTypeHost);
    std::fill_n(block, kThreads, 1);
    reached = block;
    total = 2;
    addThroughPointer<<<1, kThreads>>>();
    CUDA(cudaDeviceSynchronize());
    EXPECT(allAre(block, 3));
    CUDA(managed ? cudaFree(block) : cudaFreeHost(block));
  }
}

void registeredMemory() {
  NEED(has(cudaDevAttrHostRegisterSupported));
  std::vector<int> values(kThreads, 1);
  int* onDevice = nullptr;
  CUDA(cudaHostRegister(values.data(), kBytes, cudaHostRegisterMapped));
  CUDA(cudaHostGetDevicePointer(&onDevice, values.data(), 0));
  add<<<1, kThreads>>>(onDevice, 2);
  CUDA(cudaDeviceSynchronize());
  CUDA(cudaHostUnregister(values.data()));
  EXPECT(allAre(values.data(), 3));
}

void captureAndUpdate() {
  NEED(has(cudaDevAttrMemoryPoolsSupported));
  int* host = nullptr;
  cudaStream_t stream;
  CUDA(cudaMallocHost(&host, kBytes));
  CUDA(cudaStreamCreate(&stream));
  DeviceArray<int> values(kThreads);
  const auto step = [&](int amount, bool allocating) {
    cudaGraph_t graph;
    int* scratch = values.get();
    CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    if (allocating) CUDA(cudaMallocAsync(&scratch, kBytes, stream));
    CUDA(cudaMemcpyAsync(scratch, host, kBytes, cudaMemcpyDefault, stream));
    add<<<1, kThreads, 0, stream>>>(scratch, amount);
    CUDA(cudaMemcpyAsync(host, scratch, kBytes, cudaMemcpyDefault, stream));
    CUDA(cudaLaunchHostFunc(stream, [](void* last) { *static_cast<int*>(last) *= 2; }, host + kThreads - 1));
    if (allocating) CUDA(cudaFreeAsync(scratch, stream));
    CUDA(cudaStreamEndCapture(stream, &graph));
    return graph;
  };
  cudaGraphExec_t plain, allocating;
  cudaGraphExecUpdateResultInfo info;
  CUDA(cudaGraphInstantiate(&plain, step(1, false)));
  CUDA(cudaGraphInstantiate(&allocating, step(100, true)));
  std::fill_n(host, kThreads, 0);
  CUDA(cudaGraphLaunch(plain, stream));
  CUDA(cudaGraphExecUpdate(plain, step(10, false), &info));
  CUDA(cudaGraphLaunch(plain, stream));
  CUDA(cudaGraphLaunch(allocating, stream));
  CUDA(cudaStreamSynchronize(stream));
  EXPECT_EQ(host[0], 111);
  EXPECT_EQ(host[kThreads - 1], ((1 * 2 + 10) * 2 + 100) * 2);
}

void capturedLoop() {
  DeviceArray<int> values(kThreads), left(1);
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t exec;
  cudaGraphConditionalHandle handle;
  CUDA(cudaGraphCreate(&graph, 0));
  CUDA(cudaGraphConditionalHandleCreate(&handle, graph, 1, cudaGraphCondAssignDefault));
  cudaGraphNodeParams loop = {cudaGraphNodeTypeConditional};
  loop.conditional = {handle, cudaGraphCondTypeWhile, 1};
  CUDA(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &loop));
  cudaGraph_t body = loop.conditional.phGraph_out[0];
  CUDA(cudaStreamBeginCaptureToGraph(cudaStreamPerThread, body, nullptr, nullptr, 0, cudaStreamCaptureModeGlobal));
  add<<<1, kThreads, 0, cudaStreamPerThread>>>(values.get(), 2);
  countDown<<<1, 1, 0, cudaStreamPerThread>>>(handle, left.get());
  CUDA(cudaStreamEndCapture(cudaStreamPerThread, &body));
  CUDA(cudaGraphInstantiate(&exec, graph));
  add<<<1, 1>>>(left.get(), 4);
  CUDA(cudaGraphLaunch(exec, nullptr));
  EXPECT(allAre(values.read().data(), 8));
}

void textures() {
  const float texels[2][2] = {{1, 2}, {3, 6}};
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaArray_t array;
  cudaTextureObject_t texture;
  CUDA(cudaMallocArray(&array, &format, 2, 2));
  CUDA(cudaMemcpy2DToArray(array, 0, 0, texels, sizeof texels[0], sizeof texels[0], 2, cudaMemcpyHostToDevice));
  cudaResourceDesc resource{cudaResourceTypeArray};
  resource.res.array.array = array;
  const cudaTextureDesc blended{{cudaAddressModeClamp, cudaAddressModeClamp}, cudaFilterModeLinear};
  CUDA(cudaCreateTextureObject(&texture, &resource, &blended, nullptr));
  DeviceArray<float> out(1);
  sample<<<1, 1>>>(texture, out.get());
  EXPECT(out.read()[0] == 3);
  CUDA(cudaDestroyTextureObject(texture));
  CUDA(cudaFreeArray(array));
}

void gridSynchronisation() {
  NEED(has(cudaDevAttrCooperativeLaunch));
  DeviceArray<int> values(3 * kThreads);
  int* data = values.get();
  void* argument = &data;
  CUDA(cudaLaunchCooperativeKernel(passAround, 3, kThreads, &argument));
  std::vector<int> expected(3 * kThreads);
  std::iota(expected.begin(), expected.end(), 0);
  std::rotate(expected.begin(), expected.begin() + kThreads, expected.end());
  EXPECT(values.read() == expected);
}

int main() {
  RUN(managedVariables);
  RUN(blocksBehindAManagedPointer);
  RUN(registeredMemory);
  RUN(captureAndUpdate);
  RUN(capturedLoop);
  RUN(textures);
  RUN(gridSynchronisation);
  add<<<1, kThreads>>>(table, 1);  // The program ends with work pending.
}
