#include "tests/support/allocators.h"

#include <stdexcept>

#include "tests/support/gpu.h"

namespace fargpu::test {
namespace {

constexpr CUmemLocation kFirstDevice = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr CUmemPoolProps kPoolProperties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kFirstDevice};

Allocation fromPool(bool ofItsOwn, std::size_t bytes) {
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  MUST(ofItsOwn ? cuMemPoolCreate(&pool, &kPoolProperties) : cuDeviceGetDefaultMemPool(&pool, 0));
  const CUresult result =
      ofItsOwn ? cuMemAllocFromPoolAsync(&block, bytes, pool, nullptr) : cuMemAllocAsync(&block, bytes, nullptr);
  return {result, [=] {
            MUST(cuMemFreeAsync(block, nullptr));
            MUST(cuCtxSynchronize());  // By default a pool keeps nothing past a synchronisation.
          }};
}

// Any of these calls may be the one that finds no memory.
Allocation fromGraph(std::size_t bytes) {
  CUDA_MEM_ALLOC_NODE_PARAMS wanted{.poolProps = kPoolProperties, .bytesize = bytes};
  CUgraph graph = nullptr;
  CUgraphNode node = nullptr;
  CUgraphExec exec = nullptr;
  MUST(cuGraphCreate(&graph, 0));
  CUresult result = cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &wanted);
  if (result == CUDA_SUCCESS) result = cuGraphInstantiate(&exec, graph, 0);
  if (result == CUDA_SUCCESS) result = cuGraphLaunch(exec, nullptr);
  MUST(cuCtxSynchronize());
  if (exec != nullptr) MUST(cuGraphExecDestroy(exec));
  MUST(cuGraphDestroy(graph));
  return {result, [block = wanted.dptr] {
            MUST(cuMemFree(block));
            MUST(cuDeviceGraphMemTrim(0));
          }};
}

}  // namespace

Allocation allocateBy(std::string_view allocator, std::size_t bytes) {
  constexpr std::size_t kRow = 64 << 10;
  if (allocator == "async" || allocator == "pool") return fromPool(allocator == "pool", bytes);
  if (allocator == "graph") return fromGraph(bytes);
  if (allocator == "virtual") {
    const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kFirstDevice};
    CUmemGenericAllocationHandle memory = 0;
    const CUresult result = cuMemCreate(&memory, bytes, &properties, 0);
    return {result, [=] { MUST(cuMemRelease(memory)); }};
  }
  if (allocator == "array") {
    const CUDA_ARRAY_DESCRIPTOR shape{kRow / 16, bytes / kRow, CU_AD_FORMAT_FLOAT, 4};
    CUarray array = nullptr;
    const CUresult result = cuArrayCreate(&array, &shape);
    return {result, [=] { MUST(cuArrayDestroy(array)); }};
  }
  if (allocator != "pitch" && allocator != "managed") throw std::invalid_argument("no such allocator");
  CUdeviceptr block = 0;
  std::size_t pitch = 0;
  const CUresult result = allocator == "pitch" ? cuMemAllocPitch(&block, &pitch, kRow, bytes / kRow, 4)
                                               : cuMemAllocManaged(&block, bytes, CU_MEM_ATTACH_GLOBAL);
  return {result, [=] { MUST(cuMemFree(block)); }};
}

}  // namespace fargpu::test
