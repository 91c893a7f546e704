#include "tests/crossing/objects.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <map>
#include <mutex>

#include "tests/support/expect.h"
#include "transport/base/fd.h"

namespace fargpu::test::crossing {
namespace {

struct HandleType {
  void (*create)(Token);
  void (*use)(Token);
};

void neverCalled() {}

void loadImage(std::string_view symbol, const Arguments& before, const Arguments& after, const Arguments& arriving) {
  Arguments given = before, wanted = before;
  given.insert(given.end(), after.begin(), after.end());
  wanted.insert(wanted.end(), arriving.begin(), arriving.end());
  prepareAs(symbol, given, {{symbol, wanted}});
}

// clang-format off
const std::map<std::string_view, HandleType> kHandleTypes{
  {"CUcontext", {nullptr,
      [](Token it) { prepare("cuCtxDisablePeerAccess", {it}); }}},
  {"CUstream", {
      [](Token it) { prepare("cuStreamCreateWithPriority", {out(it), CU_STREAM_NON_BLOCKING, 0}); },
      [](Token it) { const Arguments all{it, address(), 1, 0};
                     prepareAs("cuStreamWriteValue32_v2", all, {{"cuStreamWriteValue32_v2", all, ignored()}}); }}},
  {"CUevent", {
      [](Token it) { prepare("cuEventCreate", {out(it), 0}); },
      [](Token it) { prepare("cuStreamWaitEvent", {nullptr, it, 0}); }}},
  {"CUmodule", {
      [](Token it) { loadImage("cuModuleLoadDataEx", {out(it), in(someText()), 0}, {0, 0}, {ignored(), ignored()}); },
      [](Token it) { prepare("cuModuleGetFunctionCount", {out(1U), it}); }}},
  {"CUlibrary", {
      [](Token it) { loadImage("cuLibraryLoadData", {out(it), in(someText())}, {0, 0, 0, 0, 0, 0},
                               {ignored(), ignored(), 0, 0, 0, 0}); },
      [](Token it) { prepare("cuLibraryGetKernelCount", {out(1U), it}); }}},
  {"CUfunction", {
      [](Token it) { prepare("cuModuleGetFunction", {out(it), make("CUmodule"), in(someText())}); },
      [](Token it) { prepare("cuFuncLoad", {it}); }}},
  {"CUkernel", {
      [](Token it) { prepare("cuLibraryGetKernel", {out(it), make("CUlibrary"), in(someText())}); },
      [](Token it) { prepare("cuKernelGetAttribute", {out(1), 0, it, device()}); }}},
  {"CUgraph", {
      [](Token it) { prepare("cuGraphCreate", {out(it), 0}); },
      [](Token it) { prepare("cuGraphConditionalHandleCreate", {out(1ULL), it, trial.context, 0, 0}); }}},
  {"CUgraphNode", {
      [](Token it) { prepare("cuGraphGetNodes", {make("CUgraph"), out(it), in(std::size_t{1})}); },
      [](Token it) { prepare("cuGraphNodeGetType", {it, out(CU_GRAPH_NODE_TYPE_EMPTY)}); }}},
  {"CUgraphExec", {
      [](Token it) { const Token graph = make("CUgraph");
                     prepareAs("cuGraphInstantiateWithFlags", {out(it), graph, 0},
                               {{"cuGraphInstantiateWithParams", {out(it), graph, ignored()}}}); },
      [](Token it) { prepare("cuGraphExecGetFlags", {it, out(1ULL)}); }}},
  {"CUgreenCtx", {nullptr,
      [](Token it) { prepare("cuGreenCtxGetId", {it, out(1ULL)}); }}},
  {"CUlinkState", {
      [](Token it) { prepareAs("cuLinkCreate_v2", {0, nullptr, nullptr, out(it)},
                               {{"cuLinkCreate_v2", {0, ignored(), ignored(), out(it)}}}); },
      [](Token it) { prepare("cuLinkDestroy", {it}); }}},
  {"CUarray", {
      [](Token it) { prepare("cuArrayCreate_v2", {out(it), in(sample<CUDA_ARRAY_DESCRIPTOR>())}); },
      [](Token it) { prepare("cuArrayGetDescriptor_v2", {out(sample<CUDA_ARRAY_DESCRIPTOR>()), it}); }}},
  {"CUmipmappedArray", {
      [](Token it) { prepare("cuMipmappedArrayCreate", {out(it), in(sample<CUDA_ARRAY3D_DESCRIPTOR>()), 2}); },
      [](Token it) { prepare("cuMipmappedArrayGetLevel", {out(handle()), it, 1}); }}},
  {"CUtexref", {
      [](Token it) { prepare("cuTexRefCreate", {out(it)}); },
      [](Token it) { prepare("cuTexRefSetFlags", {it, 1}); }}},
  {"CUsurfref", {
      [](Token it) { prepare("cuModuleGetSurfRef", {out(it), make("CUmodule"), in(someText())}); },
      [](Token it) { prepare("cuSurfRefGetArray", {out(handle()), it}); }}},
  {"CUmemoryPool", {
      [](Token it) { prepare("cuMemPoolCreate", {out(it), in(sample<CUmemPoolProps>())}); },
      [](Token it) { prepare("cuMemPoolTrimTo", {it, 1}); }}},
  {"CUmemGenericAllocationHandle", {
      [](Token it) { prepare("cuMemCreate", {out(it), kBlockBytes, in(sample<CUmemAllocationProp>()), 0}); },
      [](Token it) { prepare("cuMulticastAddDevice", {it, device()}); }}},
  {"CUuserObject", {
      [](Token it) { const HostFunction destroy;
                     prepare("cuUserObjectCreate", {out(it), destroy.data, destroy.function, 1, 1}); },
      [](Token it) { prepare("cuUserObjectRetain", {it, 1}); }}},
  {"CUdevResourceDesc", {
      [](Token it) { prepare("cuDevResourceGenerateDesc", {out(it), in(sample<CUdevResource>()), 1}); },
      [](Token it) { const Arguments all{out(handle()), it, device(), 1};
                     prepareAs("cuGreenCtxCreate", all, {{"cuGreenCtxCreate", all, ignored()}}); }}},
  {"CUasyncCallbackHandle", {
      [](Token it) { prepare("cuDeviceRegisterAsyncNotification",
                             {1, twoSided(wordOf(neverCalled), 0), unknown(), out(it)}); },
      [](Token it) { prepare("cuDeviceUnregisterAsyncNotification", {1, it}); }}},
  {"CUlogsCallbackHandle", {
      [](Token it) { prepare("cuLogsRegisterCallback", {twoSided(wordOf(neverCalled), 0), unknown(), out(it)}); },
      [](Token it) { prepare("cuLogsUnregisterCallback", {it}); }}},
};
// clang-format on

std::mutex callbackMutex;  // Guards the next.
std::vector<std::string> toldByCallbacks;

CUmemLocation someLocation() { return {CU_MEM_LOCATION_TYPE_DEVICE, device()}; }

}  // namespace

Token fresh(std::string_view type) { return trial.untried.emplace_back(type, handle()).second; }

void tryHandle(std::string_view type, Token handle) {
  cuCtxSetCurrent(reinterpret_cast<CUcontext>(inProgram(trial.context)));
  kHandleTypes.at(type).use(handle);
}

Token make(std::string_view type) {
  if (type == "CUcontext") return makeContext();
  if (type == "CUgreenCtx") return makeGreenContext(handle());
  const Token made = handle();
  kHandleTypes.at(type).create(made);
  return made;
}

Token makeContext() {
  const Token context = handle();
  prepare("cuCtxCreate_v2", {out(context), 0, device()});
  cuCtxPopCurrent_v2(nullptr);
  return context;
}

Token makeGreenContext(Token context) {
  const Token green = handle();
  const Arguments arguments{out(green), make("CUdevResourceDesc"), 1, CU_GREEN_CTX_DEFAULT_STREAM};
  prepareAs("cuGreenCtxCreate", arguments,
            {{"cuGreenCtxCreate", arguments, ignored()}, {"cuCtxFromGreenCtx", {out(context), green}, ignored()}});
  return green;
}

Token makeFunction(Token module, const std::string& name) {
  const Token function = handle();
  prepare("cuModuleGetFunction", {out(function), module, in(name)});
  return function;
}

Token makeKernel(Token library, const std::string& name) {
  const Token kernel = handle();
  prepare("cuLibraryGetKernel", {out(kernel), library, in(name)});
  return kernel;
}

CUdevice device() {
  static CUdevice last = 1;
  return last = 3 - last;
}

CUdeviceptr address() {
  static CUdeviceptr last = 0x2345'0000'0000;
  return last += 4 * kBlockBytes;
}

CUdeviceptr memory() {
  const CUdeviceptr start = address();
  prepare("cuMemAlloc_v2", {out(start), kBlockBytes});
  return start;
}

std::size_t someSize() { return any<std::uint16_t>(); }

std::string fileWith(std::string_view bytes) {
  static Fd file;
  file = Fd(::memfd_create("crossing", MFD_CLOEXEC));
  EXPECT_EQ(::write(file.get(), bytes.data(), bytes.size()), bytes.size());
  return "/proc/self/fd/" + std::to_string(file.get());
}

void keepBusy(Token stream) {
  const CUdeviceptr word = memory();
  ASSERT_EQ(cuMemsetD32Async(word, 0, 1, reinterpret_cast<CUstream>(inProgram(stream))), CUDA_SUCCESS);
}

Token kernelParameters() {
  Data pointers;
  for (const auto& [offset, size] : kKernelLayout) pointers = list({pointers, in(noise(size))});
  return in(pointers);
}

Token kernelBuffer() {
  const std::size_t size = kKernelLayout.back()[0] + kKernelLayout.back()[1];
  return in(list(
      {CU_LAUNCH_PARAM_BUFFER_POINTER, in(noise(size)), CU_LAUNCH_PARAM_BUFFER_SIZE, in(size), CU_LAUNCH_PARAM_END}));
}

HostFunction::HostFunction()
    : function(twoSided(wordOf(+[](void* given) { tellOfCallback(given); }), 0)),
      data(twoSided(any<std::uint64_t>(), 0)) {}

void HostFunction::expectToRun() const {
  atDriver([&](Visit& call) { call.tell({Step::kInvoke, {inDriver(function), inDriver(data)}}); });
  expectCallback(inProgram(data));
}

void tellOfCallback(const Data& given) {
  const std::lock_guard lock(callbackMutex);
  toldByCallbacks.push_back(given.bytes);
}

// The program hears from the worker only while it is in a call.
void expectCallback(const Data& wanted) {
  std::vector<std::string> told;
  for (const auto deadline = hangDeadline(); told.empty() && Clock::now() < deadline;) {
    ASSERT_EQ(cuProfilerStop(), CUDA_SUCCESS);
    const std::lock_guard lock(callbackMutex);
    told.swap(toldByCallbacks);
  }
  EXPECT_EQ(told, std::vector{wanted.bytes});
}

template <>
Data sample<CUDA_ARRAY_DESCRIPTOR>() {
  return CUDA_ARRAY_DESCRIPTOR{someSize(), any<std::uint8_t>(), CU_AD_FORMAT_SIGNED_INT16, 2};
}

template <>
Data sample<CUDA_ARRAY3D_DESCRIPTOR>() {
  return CUDA_ARRAY3D_DESCRIPTOR{someSize(), any<std::uint8_t>(), 3, CU_AD_FORMAT_SIGNED_INT16, 4, any<unsigned>()};
}

template <>
Data sample<CUDA_RESOURCE_DESC>() {
  static unsigned turn = 0;
  auto resource = any<CUDA_RESOURCE_DESC>();
  resource.resType =
      std::array{CU_RESOURCE_TYPE_ARRAY, CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, CU_RESOURCE_TYPE_PITCH2D}[turn++ % 3];
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) resource.res.array.hArray = make("CUarray");
  if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) resource.res.mipmap = {make("CUmipmappedArray")};
  return resource;
}

template <>
Data sample<CUarrayMapInfo>() {
  static bool mipmapped = false;
  mipmapped = !mipmapped;
  auto info = any<CUarrayMapInfo>();
  info.resourceType = mipmapped ? CU_RESOURCE_TYPE_MIPMAPPED_ARRAY : CU_RESOURCE_TYPE_ARRAY;
  info.resource.array = make(mipmapped ? "CUmipmappedArray" : "CUarray");
  info.memHandle.memHandle = make("CUmemGenericAllocationHandle");
  return info;
}

template <>
Data sample<CUlaunchAttributeID>() {
  return CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
}

template <>
Data sample<CUmemAllocationProp>() {
  return CUmemAllocationProp{CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, someLocation(),
                             nullptr, any<decltype(CUmemAllocationProp::allocFlags)>()};
}

template <>
Data sample<CUmemAllocationType>() {
  return CU_MEM_ALLOCATION_TYPE_PINNED;
}

template <>
Data sample<CUmemLocation>() {
  return someLocation();
}

template <>
Data sample<CUmemPoolProps>() {
  return CUmemPoolProps{CU_MEM_ALLOCATION_TYPE_PINNED,
                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                        someLocation(),
                        nullptr,
                        any<std::size_t>(),
                        any<unsigned short>()};
}

}  // namespace fargpu::test::crossing
