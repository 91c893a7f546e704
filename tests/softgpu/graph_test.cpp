#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <fstream>

#include "tests/softgpu/graph_fixture.h"

namespace fargpu::soft {
namespace {

using Graphs = GraphFixture;

TEST_F(Graphs, RunInTheOrderOfTheirEdgesAsTheyWereAtInstantiation) {
  CUgraph graph = newGraph();
  CUgraphNode last = addDigit(graph, 3);
  CUgraphNode first = addDigit(graph, 1);
  CUgraphNode middle = addDigit(graph, 2, {first});
  ASSERT_OK(cuGraphAddDependencies(graph, &middle, &last, nullptr, 1));
  EXPECT_EQ(cuGraphAddDependencies(graph, &middle, &last, nullptr, 1), CUDA_ERROR_INVALID_VALUE);
  CUgraphExec executable = instantiate(graph);

  ASSERT_OK(cuGraphAddDependencies(graph, &last, &first, nullptr, 1));
  CUgraphExec refused = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  EXPECT_EQ(cuGraphInstantiateWithParams(&refused, graph, &params), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(params.result_out, CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE);
  ASSERT_OK(cuGraphDestroyNode(middle));
  EXPECT_EQ(run(instantiate(graph)), 31);
  ASSERT_OK(cuGraphDestroy(graph));
  EXPECT_EQ(run(executable), 123);
  EXPECT_EQ(cuGraphDestroyNode(first), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Graphs, ListTheirEdgesWithoutLosingData) {
  CUgraph graph = newGraph();
  CUgraphNode first = addDigit(graph, 1);
  CUgraphNode second = addDigit(graph, 2);
  const CUgraphEdgeData data{.from_port = 1, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  ASSERT_OK(cuGraphAddDependencies(graph, &first, &second, &data, 1));
  Nodes from(2, first);
  Nodes to(2, first);
  CUgraphEdgeData found[2];
  size_t count = 2;
  EXPECT_EQ(cuGraphGetEdges(graph, from.data(), to.data(), nullptr, &count), CUDA_ERROR_LOSSY_QUERY);
  ASSERT_OK(cuGraphGetEdges(graph, from.data(), to.data(), found, &count));
  EXPECT_EQ(count, 1U);
  EXPECT_EQ(from, (Nodes{first, nullptr}));
  EXPECT_EQ(to, (Nodes{second, nullptr}));
  EXPECT_EQ(found[0].from_port, 1);
  EXPECT_EQ(cuGraphRemoveDependencies(graph, &first, &second, nullptr, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuGraphRemoveDependencies(graph, &first, &second, &data, 1));
}

TEST_F(Graphs, TakeAKernelWithPackedArgumentsAndGivePointersBack) {
  CUlibrary library = nullptr;
  CUDA_KERNEL_NODE_PARAMS params{nullptr, 1, 1, 1, 1, 1, 1};
  ASSERT_OK(cuLibraryLoadData(&library, readImage("api.ptx").data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  ASSERT_OK(cuLibraryGetKernel(&params.kern, library, "append"));
  std::pair packed(number_, 4);
  size_t bytes = sizeof packed;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  params.extra = extra;
  CUgraph graph = newGraph();
  CUgraphNode node = nullptr;
  ASSERT_OK(cuGraphAddKernelNode(&node, graph, nullptr, 0, &params));
  packed.second = 5;
  const CUkernelNodeAttrValue priority{.priority = -1};
  ASSERT_OK(cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &priority));
  ASSERT_OK(cuGraphKernelNodeGetParams(node, &params));
  EXPECT_EQ(*static_cast<int*>(params.kernelParams[1]), 4);
  params.gridDimX = 2;
  ASSERT_OK(cuGraphKernelNodeSetParams(node, &params));
  CUkernelNodeAttrValue kept{};
  ASSERT_OK(cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &kept));
  EXPECT_EQ(kept.priority, -1);
  EXPECT_EQ(run(instantiate(graph)), 44);
}

TEST_F(Graphs, HoldCopiesOfTheirChildren) {
  CUgraph child = newGraph();
  CUgraphNode digit = addDigit(child, 1);
  CUgraph graph = newGraph();
  CUgraphNode node = nullptr;
  ASSERT_OK(cuGraphAddChildGraphNode(&node, graph, nullptr, 0, child));
  addDigit(child, 9);
  CUgraph embedded = nullptr;
  ASSERT_OK(cuGraphChildGraphNodeGetGraph(node, &embedded));
  ASSERT_OK(cuGraphNodeFindInClone(&digit, digit, embedded));
  addDigit(embedded, 2, {digit});
  addDigit(graph, 3, {node});
  EXPECT_EQ(cuGraphDestroy(embedded), CUDA_ERROR_INVALID_VALUE);
  CUgraph clone = nullptr;
  ASSERT_OK(cuGraphClone(&clone, graph));
  const std::string path = testing::TempDir() + "softgpu_graph_" + std::to_string(getpid()) + ".dot";
  ASSERT_OK(cuGraphDebugDotPrint(graph, path.c_str(), 0));
  std::ifstream dot(path);
  EXPECT_TRUE(contains({std::istreambuf_iterator<char>(dot), {}}, "append"));
  std::remove(path.c_str());
  ASSERT_OK(cuGraphDestroy(graph));
  EXPECT_EQ(run(instantiate(clone)), 123);
}

TEST_F(Graphs, AreUpdatedForLaterLaunchesOnly) {
  const auto chain = [&](int first, int second) {
    CUgraph graph = newGraph();
    addDigit(graph, second, {addDigit(graph, first)});
    return graph;
  };
  CUgraph graph = chain(1, 2);
  CUgraphExec executable = instantiate(graph);
  volatile int* gate = hold(stream_);
  EXPECT_OK(cuGraphLaunch(executable, stream_));
  CUgraphExecUpdateResultInfo info{};
  EXPECT_OK(cuGraphExecUpdate(executable, chain(3, 4), &info));
  CUstream other = newStream();
  EXPECT_OK(cuGraphLaunch(executable, other));
  *gate = 1;
  ASSERT_OK(cuStreamSynchronize(other));
  EXPECT_EQ(*number_, 1234);

  ASSERT_OK(cuGraphNodeSetEnabled(executable, nodesOf(graph)[0], 0));
  int digit = 5;
  void* pointers[] = {&number_, &digit};
  const CUDA_KERNEL_NODE_PARAMS params{append_, 1, 1, 1, 1, 1, 1, 0, pointers};
  ASSERT_OK(cuGraphExecKernelNodeSetParams(executable, nodesOf(graph)[1], &params));
  EXPECT_EQ(run(executable), 5);

  CUgraph different = newGraph();
  CUgraphNode empty = nullptr;
  ASSERT_OK(cuGraphAddEmptyNode(&empty, different, nullptr, 0));
  EXPECT_EQ(cuGraphExecUpdate(executable, different, &info), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  addDigit(different, 6, {empty});
  EXPECT_EQ(cuGraphExecUpdate(executable, different, &info), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED);
  EXPECT_EQ(info.errorNode, empty);
  EXPECT_EQ(run(executable), 5);
}

TEST_F(Graphs, WaitForAndRecordEventsMidway) {
  CUevent awaited = newEvent();
  CUevent recorded = newEvent();
  CUgraph graph = newGraph();
  CUgraphNode node = addDigit(graph, 1);
  ASSERT_OK(cuGraphAddEventRecordNode(&node, graph, &node, 1, recorded));
  ASSERT_OK(cuGraphAddEventWaitNode(&node, graph, &node, 1, awaited));
  addDigit(graph, 2, {node});
  CUstream other = newStream();
  volatile int* gate = hold(other);
  EXPECT_OK(cuEventRecord(awaited, other));
  EXPECT_OK(cuGraphLaunch(instantiate(graph), stream_));
  EXPECT_OK(cuEventSynchronize(recorded));
  EXPECT_EQ(*number_, 1);
  *gate = 1;
  ASSERT_OK(cuStreamSynchronize(stream_));
  EXPECT_EQ(*number_, 12);
}

TEST_F(Graphs, AllocateAtTheSameAddressInEachLaunch) {
  const auto used = [] {
    cuuint64_t bytes = 0;
    EXPECT_OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &bytes));
    return bytes;
  };
  CUgraph graph = newGraph();
  CUDA_MEM_ALLOC_NODE_PARAMS params{
      .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}},
      .bytesize = 64};
  CUgraphNode node = nullptr;
  ASSERT_OK(cuGraphAddMemAllocNode(&node, graph, nullptr, 0, &params));
  addKernel(graph, {node}, kernel("store"), params.dptr, 7);
  CUgraphExec executable = instantiate(graph);
  CUgraphExec second = nullptr;
  EXPECT_EQ(cuGraphInstantiate(&second, graph, 0), CUDA_ERROR_NOT_SUPPORTED);
  run(executable);
  EXPECT_EQ(download(params.dptr, 1)[0], 7);
  EXPECT_EQ(used(), 64U);
  EXPECT_EQ(cuGraphLaunch(executable, stream_), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemFreeAsync(params.dptr, stream_));
  run(executable);

  ASSERT_OK(cuGraphExecDestroy(executable));
  run(instantiate(graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH));
  CUgraph freeing = newGraph();
  ASSERT_OK(cuGraphAddMemFreeNode(&node, freeing, nullptr, 0, params.dptr));
  EXPECT_EQ(cuGraphAddMemFreeNode(&node, freeing, nullptr, 0, params.dptr), CUDA_ERROR_INVALID_VALUE);
  run(instantiate(freeing));
  EXPECT_EQ(used(), 0U);
  const size_t before = availableBytes();
  ASSERT_OK(cuDeviceGraphMemTrim(0));
  EXPECT_GT(availableBytes(), before);
  ASSERT_OK(launch(kernel("store"), {}, params.dptr, 1));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

class Conditionals : public GraphFixture {
 protected:
  // Makes a graph with one conditional node, whose branches append 1, 2 and so on.
  void build(CUgraphConditionalNodeType type, unsigned branches, unsigned value) {
    graph_ = newGraph();
    ASSERT_OK(cuGraphConditionalHandleCreate(&handle_, graph_, context_, value, CU_GRAPH_COND_ASSIGN_DEFAULT));
    CUgraphNodeParams params{.type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
                             .conditional = {handle_, type, branches, nullptr, context_}};
    CUgraphNode node = nullptr;
    ASSERT_OK(cuGraphAddNode(&node, graph_, nullptr, nullptr, 0, &params));
    bodies_ = params.conditional.phGraph_out;
    for (unsigned at = 0; at < branches; ++at) addDigit(bodies_[at], static_cast<int>(at) + 1);
  }
  int outcomeOf(CUgraphConditionalNodeType type, unsigned branches, unsigned value) {
    build(type, branches, value);
    return run(instantiate(graph_));
  }

  CUgraph graph_ = nullptr;
  CUgraph* bodies_ = nullptr;
  CUgraphConditionalHandle handle_ = 0;
};

TEST_F(Conditionals, ChooseABranch) {
  EXPECT_EQ(outcomeOf(CU_GRAPH_COND_TYPE_IF, 1, 0), 0);
  EXPECT_EQ(outcomeOf(CU_GRAPH_COND_TYPE_IF, 2, 0), 2);
  EXPECT_EQ(outcomeOf(CU_GRAPH_COND_TYPE_IF, 2, 7), 1);
  EXPECT_EQ(outcomeOf(CU_GRAPH_COND_TYPE_SWITCH, 3, 2), 3);
  EXPECT_EQ(outcomeOf(CU_GRAPH_COND_TYPE_SWITCH, 3, 3), 0);
}

TEST_F(Conditionals, RefuseEventsInTheirBodies) {
  build(CU_GRAPH_COND_TYPE_IF, 1, 1);
  CUgraphNode node = nullptr;
  ASSERT_OK(cuGraphAddEventRecordNode(&node, bodies_[0], nullptr, 0, newEvent()));
  CUgraphExec executable = nullptr;
  CUDA_GRAPH_INSTANTIATE_PARAMS params{};
  EXPECT_EQ(cuGraphInstantiateWithParams(&executable, graph_, &params), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(params.hErrNode_out, node);
}

TEST_F(Conditionals, LoopUntilAKernelEndsIt) {
  build(CU_GRAPH_COND_TYPE_WHILE, 1, 1);
  int* left = pinnedInt(3);
  addKernel(bodies_[0], {}, apiKernel("countDown"), handle_, left);
  CUgraphExec executable = instantiate(graph_);
  EXPECT_EQ(run(executable), 111);
  *left = 2;
  EXPECT_EQ(run(executable), 11);
}

TEST_F(Graphs, KeepAUserObjectUntilTheirLastLaunchEnds) {
  static std::atomic<bool> destroyed;
  destroyed = false;
  const auto destroy = [](void*) {
    destroyed = true;
    destroyed.notify_all();
  };
  CUuserObject object = nullptr;
  ASSERT_OK(cuUserObjectCreate(&object, nullptr, destroy, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  CUgraph graph = newGraph();
  ASSERT_OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec executable = instantiate(graph);
  volatile int* gate = hold(stream_);
  EXPECT_OK(cuGraphLaunch(executable, stream_));
  EXPECT_OK(cuGraphDestroy(graph));
  EXPECT_OK(cuGraphExecDestroy(executable));
  EXPECT_OK(cuUserObjectRetain(object, 1));
  EXPECT_OK(cuUserObjectRelease(object, 1));
  EXPECT_FALSE(destroyed);
  *gate = 1;
  destroyed.wait(false);
  EXPECT_EQ(cuUserObjectRetain(object, 1), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace fargpu::soft
