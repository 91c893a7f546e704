// The software device, made to accept kernels without running them, so that it takes libraries with only machine code.
//
// Cubins and fatbins load as kernels that do nothing; with TEST_RUN_PTX=1, only those that have no PTX. A plain PTX
// text always runs. Each launch, in a stream or a graph, adds "ran NAME" or "skipped NAME" to the file TEST_LAUNCH_LOG.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "tests/support/launches/hollow.h"

// The software device's own function.
#define NEXT(function) reinterpret_cast<decltype(&(function))>(::dlsym(RTLD_NEXT, #function))

namespace {

using namespace fargpu;

// Never destroyed, since other threads may still be in the driver when the process exits.
struct Records {
  std::mutex mutex;  // Guards everything below.
  std::set<std::string> hollowKernels;
  std::map<void*, std::string> names;        // Of functions and kernels.
  std::map<CUgraphExec, std::string> lines;  // What a launch logs: the graph's kernels when it was instantiated.
};

Records& records() {
  static auto& all = *new Records;
  return all;
}

int claimedCapability() {
  int major = 0, minor = 0;
  cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  return major * 10 + minor;
}

// Calls `load` with the hollow PTX that stands for `image`, or with null where the image is to load as it is.
template <typename Load>
CUresult loadHollow(const void* image, Load load) {
  if (image == nullptr || test::isPtxText(image)) return load(nullptr);
  return soft::toStatus([&]() -> soft::Outcome<> {
    const char* setting = std::getenv("TEST_RUN_PTX");
    const bool runs = setting != nullptr && *setting == '1' && soft::extractPtx(image, claimedCapability());
    std::string ptx;
    if (!runs) {
      std::vector<std::string> kernels;
      FARGPU_LET(made, test::hollowPtx(image, claimedCapability(), kernels));
      ptx = std::move(made);
      const std::lock_guard lock(records().mutex);
      records().hollowKernels.insert(kernels.begin(), kernels.end());
    }
    const CUresult result = load(runs ? nullptr : ptx.data());
    return soft::require(result == CUDA_SUCCESS, result);
  });
}

std::string nameOf(void* function) {
  const std::lock_guard lock(records().mutex);
  return records().names[function];
}

template <typename Handle>
CUresult remember(CUresult result, const Handle* handle, const char* name) {
  const std::lock_guard lock(records().mutex);
  if (result == CUDA_SUCCESS) records().names[*handle] = name;
  return result;
}

std::string lineFor(void* function) {
  const std::string name = nameOf(function);
  const std::lock_guard lock(records().mutex);
  return (records().hollowKernels.contains(name) ? "skipped " : "ran ") + name + "\n";
}

std::string linesFor(CUgraph graph) {
  std::size_t count = 0;
  cuGraphGetNodes(graph, nullptr, &count);
  std::vector<CUgraphNode> nodes(count);
  if (count > 0) cuGraphGetNodes(graph, nodes.data(), &count);
  std::string lines;
  for (CUgraphNode node : nodes) {
    CUDA_KERNEL_NODE_PARAMS kernel{};
    CUgraph child = nullptr;
    if (cuGraphKernelNodeGetParams(node, &kernel) == CUDA_SUCCESS) {
      lines += lineFor(kernel.kern != nullptr ? static_cast<void*>(kernel.kern) : kernel.func);
    } else if (cuGraphChildGraphNodeGetGraph(node, &child) == CUDA_SUCCESS) {
      lines += linesFor(child);
    }
  }
  return lines;
}

// Opened as the library loads, since the worker then gives up its privileges.
const char* const kLogPath = std::getenv("TEST_LAUNCH_LOG");
const int kLogFile = kLogPath != nullptr ? ::open(kLogPath, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644) : -1;

CUresult logLines(CUresult result, CUstream stream, const std::string& lines) {
  if (result != CUDA_SUCCESS || kLogPath == nullptr) return result;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  cuStreamIsCapturing(stream, &capture);
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return result;
  const bool written = ::write(kLogFile, lines.data(), lines.size()) == std::ssize(lines);
  return written ? result : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult rememberGraph(CUresult result, const CUgraphExec* executable, CUgraph graph) {
  if (result != CUDA_SUCCESS) return result;
  std::string lines = linesFor(graph);
  const std::lock_guard lock(records().mutex);
  records().lines[*executable] = std::move(lines);
  return result;
}

}  // namespace

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
  const auto next = NEXT(cuModuleLoadDataEx);
  return loadHollow(image,
                    [&](char* ptx) { return next(module, ptx != nullptr ? ptx : image, count, options, values); });
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option* jitOptions, void** jitValues,
                           unsigned jitCount, CUlibraryOption* options, void** values, unsigned count) {
  const auto next = NEXT(cuLibraryLoadData);
  return loadHollow(image, [&](char* ptx) {
    return next(library, ptx != nullptr ? ptx : image, jitOptions, jitValues, jitCount, options, values, count);
  });
}

CUresult cuLinkAddData_v2(CUlinkState state, CUjitInputType type, void* data, std::size_t bytes, const char* name,
                          unsigned count, CUjit_option* options, void** values) {
  const auto next = NEXT(cuLinkAddData_v2);
  const bool isImage = type == CU_JIT_INPUT_CUBIN || type == CU_JIT_INPUT_FATBINARY;
  return loadHollow(isImage ? data : nullptr, [&](char* ptx) {
    return ptx != nullptr ? next(state, CU_JIT_INPUT_PTX, ptx, std::strlen(ptx), name, count, options, values)
                          : next(state, type, data, bytes, name, count, options, values);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return remember(NEXT(cuModuleGetFunction)(function, module, name), function, name);
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return remember(NEXT(cuLibraryGetKernel)(kernel, library, name), kernel, name);
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return remember(NEXT(cuKernelGetFunction)(function, kernel), function, nameOf(kernel).c_str());
}

// The worker makes every launch through this function.
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  const CUresult result = NEXT(cuLaunchKernelEx)(config, function, parameters, extra);
  return logLines(result, config != nullptr ? config->hStream : nullptr, lineFor(function));
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  return rememberGraph(NEXT(cuGraphInstantiateWithFlags)(executable, graph, flags), executable, graph);
}

CUresult cuGraphInstantiateWithParams(CUgraphExec* executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
  return rememberGraph(NEXT(cuGraphInstantiateWithParams)(executable, graph, params), executable, graph);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  const CUresult result = NEXT(cuGraphLaunch)(executable, stream);
  const std::lock_guard lock(records().mutex);
  return logLines(result, stream, records().lines[executable]);
}
