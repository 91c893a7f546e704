#include "tests/fuzz/notices_programs.h"

#include <cuda.h>

#include <array>
#include <vector>

namespace fargpu::fuzz {
namespace {

constexpr char kModule[] = R"(.version 8.0 .target sm_70 .address_size 64
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.global .b8 text[2] = {10, 0};
.visible .global .attribute(.managed) .u32 shared;
.visible .entry store(.param .u64 to) { .reg .b64 a; ld.param.u64 a, [to]; st.u32 [a], 7; }
.visible .entry print() {
  .reg .b64 a; .param .b64 f; .param .b32 n; mov.u64 a, text; st.param.b64 [f], a; call (n), vprintf, (f, f); })";

struct Program {
  void operator<<(CUresult result) { succeeded &= result == CUDA_SUCCESS; }

  Program() {
    *this << ::cuInit(0);
    *this << ::cuDevicePrimaryCtxRetain(&context, 0);
    *this << ::cuCtxSetCurrent(context);
    *this << ::cuStreamCreate(&stream, 0);
    *this << ::cuEventCreate(&event, 0);
    *this << ::cuMemAlloc(&block, kBlockBytes);
    *this << ::cuModuleLoadData(&module, kModule);
    *this << ::cuModuleGetFunction(&store, module, "store");
  }

  void launch(CUdeviceptr to) {
    void* argument = &to;
    *this << ::cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, stream, &argument, nullptr);
  }

  void copies() {
    std::vector<char> bytes(kBlockBytes);
    *this << ::cuMemcpyDtoH(bytes.data(), block, 100);
    *this << ::cuMemcpyDtoH(bytes.data(), block, bytes.size());
    const CUDA_MEMCPY2D rows{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                             .srcDevice = block,
                             .srcPitch = 64,
                             .dstMemoryType = CU_MEMORYTYPE_HOST,
                             .dstHost = &bytes[bytes.size() - 80],
                             .dstPitch = 32,
                             .WidthInBytes = 16,
                             .Height = 3};
    *this << ::cuMemcpy2D(&rows);
    void* pinned = nullptr;
    *this << ::cuMemAllocHost(&pinned, 256);
    *this << ::cuMemcpyDtoHAsync(pinned, block, 256, stream);
    *this << ::cuEventRecord(event, stream);
    *this << ::cuEventSynchronize(event);
    *this << ::cuMemFreeHost(pinned);
  }

  void mirrors() {
    CUdeviceptr managed = 0, variable = 0, mapped = 0;
    void* pinned = nullptr;
    *this << ::cuMemAllocManaged(&managed, 64, CU_MEM_ATTACH_GLOBAL);
    *this << ::cuModuleGetGlobal(&variable, nullptr, module, "shared");
    *this << ::cuMemHostAlloc(&pinned, 64, CU_MEMHOSTALLOC_DEVICEMAP);
    *this << ::cuMemHostGetDevicePointer(&mapped, pinned, 0);
    for (const CUdeviceptr to : {managed, variable, mapped}) launch(to);
    *this << ::cuStreamSynchronize(stream);
    *this << ::cuMemFree(managed);
  }

  void callbacks() {
    CUfunction print = nullptr;
    *this << ::cuModuleGetFunction(&print, module, "print");
    *this << ::cuLaunchKernel(print, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr);
    *this << ::cuLaunchHostFunc(stream, [](void*) {}, nullptr);
    *this << ::cuStreamAddCallback(stream, [](CUstream, CUresult, void*) {}, nullptr, 0);
    *this << ::cuStreamSynchronize(stream);
  }

  void graphs() {
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    CUstreamCaptureStatus status{};
    const CUgraphNode* last = nullptr;
    std::size_t count = 0;
    *this << ::cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    launch(block);
    *this << ::cuMemsetD8Async(block, 1, 8, stream);
    *this << ::cuStreamGetCaptureInfo(stream, &status, nullptr, &graph, &last, nullptr, &count);
    *this << ::cuStreamEndCapture(stream, &graph);
    std::vector<CUgraphNode> from(2), to(2);
    *this << ::cuGraphGetNodes(graph, from.data(), &(count = 2));
    *this << ::cuGraphGetEdges(graph, from.data(), to.data(), nullptr, &(count = 1));
    CUDA_KERNEL_NODE_PARAMS kernel{};
    CUDA_MEMSET_NODE_PARAMS fill{};
    *this << ::cuGraphKernelNodeGetParams(from[0], &kernel);
    *this << ::cuGraphMemsetNodeGetParams(to[0], &fill);
    *this << ::cuGraphInstantiate(&executable, graph, 0);
    *this << ::cuGraphLaunch(executable, stream);
    *this << ::cuGraphDestroy(graph);
  }

  void code() {
    std::vector<char> log(32);
    std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, 2> values = {log.data(), reinterpret_cast<void*>(log.size())};
    CUlinkState link = nullptr;
    void* image = nullptr;
    std::size_t size = 0, offset = 0;
    *this << ::cuLinkCreate(options.size(), options.data(), values.data(), &link);
    *this << ::cuLinkAddData(link, CU_JIT_INPUT_PTX, const_cast<char*>(kModule), sizeof kModule, "", 0, nullptr,
                             nullptr);
    *this << ::cuLinkComplete(link, &image, &size);
    *this << ::cuLinkDestroy(link);
    CUlibrary library = nullptr;
    std::vector<CUkernel> kernels(2);
    const char* name = nullptr;
    int value = 0;
    *this << ::cuLibraryLoadData(&library, kModule, nullptr, nullptr, 0, nullptr, nullptr, 0);
    *this << ::cuLibraryEnumerateKernels(kernels.data(), 2, library);
    *this << ::cuKernelGetName(&name, kernels[0]);
    *this << ::cuFuncGetParamInfo(store, 0, &offset, &size);
    *this << ::cuFuncGetAttribute(&value, CU_FUNC_ATTRIBUTE_NUM_REGS, store);
    *this << ::cuOccupancyMaxActiveBlocksPerMultiprocessor(&value, store, 32, 0);
    *this << ::cuLibraryUnload(library);
  }

  void memory() {
    std::vector<char> text(16);
    std::size_t free = 0, total = 0;
    CUdeviceptr pooled = 0;
    CUarray array = nullptr;
    CUDA_ARRAY_DESCRIPTOR shape{4, 4, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    CUipcMemHandle handle;
    *this << ::cuDeviceGetName(text.data(), static_cast<int>(text.size()), 0);
    *this << ::cuDeviceGetPCIBusId(text.data(), static_cast<int>(text.size()), 0);
    *this << ::cuMemGetInfo(&free, &total);
    *this << ::cuMemAllocAsync(&pooled, 64, stream);
    *this << ::cuMemFreeAsync(pooled, stream);
    *this << ::cuMemAllocPitch(&pooled, &total, 16, 4, 4);
    *this << ::cuArrayCreate(&array, &shape);
    *this << ::cuArrayGetDescriptor(&shape, array);
    *this << ::cuMemcpyAtoH(text.data(), array, 0, 4);
    *this << ::cuIpcGetMemHandle(&handle, block);
  }

  static constexpr std::size_t kBlockBytes = 66000;  // Enough for the bulk lane.
  bool succeeded = true;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  CUevent event = nullptr;
  CUdeviceptr block = 0;
  CUmodule module = nullptr;
  CUfunction store = nullptr;
};

}  // namespace

bool runProgram(std::size_t which) {
  constexpr std::array<void (Program::*)(), kPrograms> kParts = {
      &Program::copies, &Program::mirrors, &Program::callbacks, &Program::graphs, &Program::code, &Program::memory};
  Program program;
  (program.*kParts.at(which))();
  program << ::cuCtxSynchronize();
  program << ::cuMemFree(program.block);
  program << ::cuDevicePrimaryCtxRelease(0);
  return program.succeeded;
}

}  // namespace fargpu::fuzz
