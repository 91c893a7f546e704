#include "tests/support/allocators.h"

#include <stdexcept>
#include <string>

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
  return {result,
          [=] {
            MUST(cuMemFreeAsync(block, nullptr));
            MUST(cuCtxSynchronize());  // By default a pool keeps nothing past a synchronisation.
          },
          block};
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
  return {result,
          [block = wanted.dptr] {
            MUST(cuMemFree(block));
            MUST(cuDeviceGraphMemTrim(0));
          },
          wanted.dptr};
}

Allocation fromMapping(std::size_t bytes) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kFirstDevice};
  const CUmemAccessDesc access{kFirstDevice, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory = 0;
  CUdeviceptr block = 0;
  if (const CUresult result = cuMemCreate(&memory, bytes, &properties, 0); result != CUDA_SUCCESS) return {result};
  MUST(cuMemAddressReserve(&block, bytes, 0, 0, 0));
  MUST(cuMemMap(block, bytes, 0, memory, 0));
  MUST(cuMemSetAccess(block, bytes, &access, 1));
  MUST(cuMemRelease(memory));
  return {CUDA_SUCCESS, [=] { MUST(cuMemUnmap(block, bytes)); }, block};
}

// A module's variable is never asked for, so only its loading can be counted.
Allocation fromVariable(bool inLibrary, std::size_t bytes) {
  const std::string ptx =
      ".version 8.0\n.target sm_75\n.address_size 64\n.visible .global .b8 all[" + std::to_string(bytes) + "];\n";
  CUmodule module = nullptr;
  if (!inLibrary) return {cuModuleLoadData(&module, ptx.c_str()), [=] { MUST(cuModuleUnload(module)); }};
  CUlibrary library = nullptr;
  CUdeviceptr block = 0;
  CUresult result = cuLibraryLoadData(&library, ptx.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (result == CUDA_SUCCESS) result = cuLibraryGetGlobal(&block, nullptr, library, "all");
  return {result, [=] { MUST(cuLibraryUnload(library)); }, block};
}

}  // namespace

Allocation allocateBy(std::string_view allocator, std::size_t bytes) {
  constexpr std::size_t kRow = 64 << 10;
  if (allocator == "async" || allocator == "pool") return fromPool(allocator == "pool", bytes);
  if (allocator == "graph") return fromGraph(bytes);
  if (allocator == "virtual") return fromMapping(bytes);
  if (allocator == "module" || allocator == "library") return fromVariable(allocator == "library", bytes);
  if (allocator == "array") {
    const CUDA_ARRAY_DESCRIPTOR shape{kRow / 16, bytes / kRow, CU_AD_FORMAT_FLOAT, 4};
    CUarray array = nullptr;
    const CUresult result = cuArrayCreate(&array, &shape);
    return {result, [=] { MUST(cuArrayDestroy(array)); }};
  }
  if (allocator != "plain" && allocator != "pitch" && allocator != "managed")
    throw std::invalid_argument("no such allocator");
  CUdeviceptr block = 0;
  std::size_t pitch = 0;
  const CUresult result = allocator == "pitch"   ? cuMemAllocPitch(&block, &pitch, kRow, bytes / kRow, 4)
                          : allocator == "plain" ? cuMemAlloc(&block, bytes)
                                                 : cuMemAllocManaged(&block, bytes, CU_MEM_ATTACH_GLOBAL);
  return {result, [=] { MUST(cuMemFree(block)); }, block};
}

}  // namespace fargpu::test
