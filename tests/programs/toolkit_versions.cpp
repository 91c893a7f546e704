// Calls as programs built on CUDA 10.2, 11.8, 12.0, 12.8 and 13.0 make them: each with the variant that
// cuGetProcAddress gives for its version, and with that version's layouts.
#include <sys/mman.h>

#include "graph.h"

namespace {

constexpr std::array kToolkits = {10020, 11080, 12000, 12080, 13000};

// The arguments' types are the prototype.
template <typename... Arguments>
CUresult callAs(int version, const char* name, Arguments... arguments) {
  void* function = nullptr;
  CU(cuGetProcAddress, name, &function, version, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
  expectEqual(function != nullptr, true, name, __FILE__, __LINE__);
  return reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...);
}

// Touching a byte past the copy is a fault.
template <typename T>
T* beforeAGuardPage(const T& value) {
  void* pages = ::mmap(nullptr, 2 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT_EQ(::mprotect(pages, kPage, PROT_READ | PROT_WRITE), 0);
  return new (static_cast<char*>(pages) + kPage - sizeof value) T(value);
}

constexpr std::size_t kNone = 0, kOne = 1;

CUgraphExec instantiateAs(int version, CUgraph graph) {
  CUgraphExec exec = nullptr;
  CUgraphNode culprit = nullptr;
  CUDA(version >= 12000 ? callAs(version, "cuGraphInstantiateWithFlags", &exec, graph, 0ULL)
                        : callAs(version, "cuGraphInstantiate", &exec, graph, &culprit,
                                 beforeAGuardPage(std::array<char, 16>{}), std::size_t{16}));
  return exec;
}

template <typename Parameters>
void useKernelNodes(int version) {
  FoldNode folding(onDevice({1}), 1, 2);
  Parameters* given = beforeAGuardPage(Parameters{kernel("fold"), 1, 1, 1, 64, 1, 1, 0, folding.arguments.data()});
  Parameters* got = beforeAGuardPage(Parameters{});
  CUgraph graph = newGraph();
  CUgraphNode node = nullptr;
  CUDA(callAs(version, "cuGraphAddKernelNode", &node, graph, nullptr, kNone, given));
  folding.value = 3;
  CUDA(callAs(version, "cuGraphKernelNodeSetParams", node, given));
  CUDA(callAs(version, "cuGraphKernelNodeGetParams", node, got));
  EXPECT(got->func == given->func && *static_cast<Word*>(got->kernelParams[2]) == 3);
  CUgraphExec exec = instantiateAs(version, graph);
  CUDA(callAs(version, "cuGraphLaunch", exec, nullptr));
  folding.value = 4;
  CUDA(callAs(version, "cuGraphExecKernelNodeSetParams", exec, node, given));
  CUDA(callAs(version, "cuGraphLaunch", exec, nullptr));
  EXPECT_EQ(wordAt(folding.words), folded(folded(1, 3), 4));
}

void kernelNodes() {
  for (const int version : kToolkits) {
    (version < 12000 ? useKernelNodes<CUDA_KERNEL_NODE_PARAMS_v1>
                     : useKernelNodes<CUDA_KERNEL_NODE_PARAMS_v2>)(version);
  }
}

void updates() {
  for (const int version : kToolkits) {
    const CUdeviceptr words = onDevice({1, 1});
    CUgraph first = newGraph(), second = newGraph(), copying = newGraph();
    addFold(first, {}, words, 1, 2);
    addFold(second, {}, words, 1, 3);
    CUgraphNode copy = addCopy(copying, {}, rowCopy(words, words + 4, 1));
    CUgraphExec exec = instantiateAs(version, first);
    CUgraphExecUpdateResultInfo info{CU_GRAPH_EXEC_UPDATE_ERROR};
    const auto update = [&](CUgraph graph) {
      return version >= 12000 ? callAs(version, "cuGraphExecUpdate", exec, graph, &info)
                              : callAs(version, "cuGraphExecUpdate", exec, graph, &info.errorNode, &info.result);
    };
    CUDA(update(second));
    EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
    EXPECT_EQ(update(copying), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    EXPECT(info.result == CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED && info.errorNode == copy);
    replay(exec);
    EXPECT_EQ(wordAt(words), folded(1, 3));
  }
}

// Edges gained their data in 12.3.
void edges() {
  for (const int version : kToolkits) {
    CUgraph graph = newGraph();
    CUgraphNode a = nullptr, b = nullptr, from = nullptr, to = nullptr;
    for (CUgraphNode* node : {&a, &b}) CU(cuGraphAddEmptyNode, node, graph, nullptr, 0);
    std::size_t count = 1;
    const auto call = [&](const char* name, auto last, auto... others) {
      return version >= 12030 ? callAs(version, name, others..., nullptr, last)
                              : callAs(version, name, others..., last);
    };
    CUDA(call("cuGraphAddDependencies", kOne, graph, &a, &b));
    CUDA(call("cuGraphGetEdges", &count, graph, &from, &to));
    EXPECT(count == 1 && from == a && to == b);
    CUDA(call("cuGraphNodeGetDependencies", &count, b, &to));
    CUDA(call("cuGraphNodeGetDependentNodes", &count, a, &from));
    EXPECT(to == a && from == b);
    CUDA(call("cuGraphRemoveDependencies", kOne, graph, &a, &b));
    EXPECT_EQ(edgeCount(graph), 0);
  }
}

void captureInformation() {
  for (const int version : kToolkits) {
    CUstream stream = newStream();
    CUstreamCaptureStatus status{};
    cuuint64_t id = 0;
    CUgraph graph = nullptr, ended = nullptr;
    const CUgraphNode* last = nullptr;
    std::size_t count = 0;
    CUDA(callAs(version, "cuStreamBeginCapture", stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    linger(stream);
    const char* name = "cuStreamGetCaptureInfo";
    CUDA(version >= 12030   ? callAs(version, name, stream, &status, &id, &graph, &last, nullptr, &count)
         : version >= 11030 ? callAs(version, name, stream, &status, &id, &graph, &last, &count)
                            : callAs(version, name, stream, &status, &id));
    EXPECT_EQ(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    const Nodes frontier(last, last + count);
    CUDA(callAs(version, "cuStreamEndCapture", stream, &ended));
    if (version >= 11030) EXPECT(graph == ended && frontier == nodesOf(ended));
  }
}

void contexts() {
  for (const int version : kToolkits) {
    CUcontext context = nullptr;
    CUdevice device = -1;
    const unsigned wanted = CU_CTX_SCHED_YIELD;
    unsigned flags = 0;
    CUDA(version >= 12050   ? callAs(version, "cuCtxCreate", &context, nullptr, wanted, 0)
         : version >= 11040 ? callAs(version, "cuCtxCreate", &context, nullptr, 0, wanted, 0)
                            : callAs(version, "cuCtxCreate", &context, wanted, 0));
    CUDA(callAs(version, "cuCtxGetFlags", &flags));
    EXPECT_EQ(flags & CU_CTX_SCHED_MASK, wanted);
    CUDA(version >= 13000 ? callAs(version, "cuCtxGetDevice", &device, context)
                          : callAs(version, "cuCtxGetDevice", &device));
    EXPECT_EQ(device, 0);
    CUDA(version >= 13000 ? callAs(version, "cuCtxSynchronize", context) : callAs(version, "cuCtxSynchronize"));
    CUDA(callAs(version, "cuCtxDestroy", context));
  }
}

// A place was a device's number until 12.2.
void prefetching() {
  needConcurrentManagedAccess();
  for (const int version : kToolkits) {
    const CUdeviceptr block = addressOf(managed(Words(kPage)).data());
    const auto advice = CU_MEM_ADVISE_SET_PREFERRED_LOCATION;
    CUDA(version >= 12020 ? callAs(version, "cuMemAdvise", block, kPage, advice, kFirstDevice)
                          : callAs(version, "cuMemAdvise", block, kPage, advice, 0));
    CUDA(version >= 12020 ? callAs(version, "cuMemPrefetchAsync", block, kPage, kFirstDevice, 0, nullptr)
                          : callAs(version, "cuMemPrefetchAsync", block, kPage, 0, nullptr));
    CU(cuCtxSynchronize);
  }
}

// 12.8 has one more output.
void batches() {
  for (const int version : {12080, 13000}) {
    CUdeviceptr from = onDevice({7}), to = onDevice({0});
    CUmemcpyAttributes order{CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    std::size_t size = sizeof(Word), first = 0, failed = 0;
    CUstream stream = newStream();
    const char* name = "cuMemcpyBatchAsync";
    CUDA(version >= 13000 ? callAs(version, name, &to, &from, &size, kOne, &order, &first, kOne, stream)
                          : callAs(version, name, &to, &from, &size, kOne, &order, &first, kOne, &failed, stream));
    EXPECT_EQ(wordAt(to, stream), 7);
  }
}

}  // namespace

int main() {
  start();
  RUN(kernelNodes);
  RUN(updates);
  RUN(edges);
  RUN(captureInformation);
  RUN(contexts);
  RUN(prefetching);
  RUN(batches);
}
