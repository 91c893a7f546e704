// Graphs made node by node: each type of node, its parameters, and changes to graphs and to executables.
#include "graph.h"

namespace {

constexpr Word kCount = 3000;

void kernelNodes() {
  const CUdeviceptr word = onDevice({1});
  CUgraph graph = newGraph();
  CUgraphNode node = addFold(graph, {}, word, 1, 2);
  EXPECT_EQ(typeOf(node), CU_GRAPH_NODE_TYPE_KERNEL);
  CUDA_KERNEL_NODE_PARAMS got{};
  CU(cuGraphKernelNodeGetParams, node, &got);
  EXPECT(got.func == kernel("fold"));
  EXPECT_EQ(got.blockDimX, 64);
  EXPECT_EQ(*static_cast<CUdeviceptr*>(got.kernelParams[0]), word);
  EXPECT_EQ(*static_cast<Word*>(got.kernelParams[2]), 2);

  CUgraphExec before = instantiate(graph);
  CU(cuGraphKernelNodeSetParams, node, FoldNode(word, 1, 3).get());
  CUgraphExec after = instantiate(graph);
  linger(nullptr);
  CU(cuGraphLaunch, before, nullptr);
  CU(cuGraphLaunch, after, nullptr);
  CU(cuGraphExecKernelNodeSetParams, after, node, FoldNode(word, 1, 4).get());  // Not for the launch under way.
  CU(cuGraphLaunch, after, nullptr);
  EXPECT_EQ(wordAt(word), folded(folded(folded(1, 2), 3), 4));

  CU(cuMemsetD32, word, 1, 1);
  linger(nullptr);
  for (const Word value : {5, 6, 7}) {
    CU(cuGraphExecKernelNodeSetParams, after, node, FoldNode(word, 1, value).get());
    CU(cuGraphLaunch, after, nullptr);
  }
  EXPECT_EQ(wordAt(word), folded(folded(folded(1, 5), 6), 7));

  FoldNode tooLarge(word, 1, 1);
  tooLarge.parameters.blockDimX = 4096;
  for (int i = 0; i < 2; ++i)
    GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphExecKernelNodeSetParams, after, node, tooLarge.get());
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphAddKernelNode, &node, graph, nullptr, 0, tooLarge.get());
}

void kernelNodeAttributes() {
  int least = 0, greatest = 0;
  CU(cuCtxGetStreamPriorityRange, &least, &greatest);
  const CUdeviceptr word = onDevice({1});
  CUgraph graph = newGraph();
  CUgraphNode node = addFold(graph, {}, word, 1, 2);
  CUkernelNodeAttrValue set{}, got{};
  set.priority = greatest;
  CU(cuGraphKernelNodeSetAttribute, node, CU_KERNEL_NODE_ATTRIBUTE_PRIORITY, &set);
  CU(cuGraphKernelNodeGetAttribute, node, CU_KERNEL_NODE_ATTRIBUTE_PRIORITY, &got);
  EXPECT_EQ(got.priority, greatest);
}

void copyNodes() {
  const std::span first = pinned(series(kCount, 1)), second = pinned(series(kCount, 2)), out = pinned(Words(kCount));
  const CUdeviceptr data = onDevice(Words(kCount));
  const auto uploadOf = [&](std::span<Word> from) {
    CUDA_MEMCPY3D copy = rowCopy(data, 0, kCount);
    copy.srcMemoryType = CU_MEMORYTYPE_HOST;
    copy.srcHost = from.data();
    copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
    return copy;
  };
  const CUDA_MEMCPY3D fromFirst = uploadOf(first), fromSecond = uploadOf(second);
  CUgraph graph = newGraph();
  CUgraphNode node = addCopy(graph, {}, fromFirst);
  addCopy(graph, {node}, rowCopy(addressOf(out.data()), data, kCount));
  EXPECT_EQ(typeOf(node), CU_GRAPH_NODE_TYPE_MEMCPY);
  CUDA_MEMCPY3D got{};
  CU(cuGraphMemcpyNodeGetParams, node, &got);
  EXPECT_EQ(got.srcMemoryType == CU_MEMORYTYPE_HOST ? addressOf(got.srcHost) : got.srcDevice, addressOf(first.data()));
  EXPECT_EQ(got.dstDevice, data);
  EXPECT_EQ(got.WidthInBytes, first.size_bytes());

  CUgraphExec before = instantiate(graph);
  CU(cuGraphMemcpyNodeSetParams, node, &fromSecond);
  CUgraphExec after = instantiate(graph);
  replay(before);
  EXPECT_SAME(out, first);
  replay(after);
  EXPECT_SAME(out, second);
  CU(cuGraphExecMemcpyNodeSetParams, after, node, &fromFirst, currentContext());
  assign(first, series(kCount, 3));
  replay(after);
  EXPECT_SAME(out, first);
}

void memsetNodes() {
  const CUdeviceptr words = onDevice(Words(8));
  CUDA_MEMSET_NODE_PARAMS set{.dst = words, .pitch = 16, .value = 1, .elementSize = 4, .width = 2, .height = 2}, got{};
  CUgraph graph = newGraph();
  CUgraphNode node = nullptr;
  CU(cuGraphAddMemsetNode, &node, graph, nullptr, 0, &set, currentContext());
  set.value = 2;
  CU(cuGraphMemsetNodeSetParams, node, &set);
  CU(cuGraphMemsetNodeGetParams, node, &got);
  EXPECT(got.dst == words && got.value == 2 && got.pitch == 16 && got.height == 2);
  CUgraphExec exec = instantiate(graph);
  replay(exec);
  set.dst += 4;
  set.value = 3;
  CU(cuGraphExecMemsetNodeSetParams, exec, node, &set, currentContext());
  replay(exec);
  EXPECT_SAME(download(words, 8), (Words{2, 3, 3, 0, 2, 3, 3, 0}));
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphMemcpyNodeGetParams, node, std::make_unique<CUDA_MEMCPY3D>().get());
}

void hostNodes() {
  Words log;
  const auto logging = [&](Word value) { return hostCall([&log, value] { log.push_back(value); }); };
  const CUDA_HOST_NODE_PARAMS one = logging(1), two = logging(2), three = logging(3);
  CUgraph graph = newGraph();
  CUgraphNode node = nullptr;
  CU(cuGraphAddHostNode, &node, graph, nullptr, 0, &one);
  CUDA_HOST_NODE_PARAMS got{};
  CU(cuGraphHostNodeGetParams, node, &got);
  EXPECT(got.fn == one.fn && got.userData == one.userData);
  CUgraphExec before = instantiate(graph);
  CU(cuGraphHostNodeSetParams, node, &two);
  CUgraphExec after = instantiate(graph);
  linger(nullptr);
  CU(cuGraphLaunch, after, nullptr);
  CU(cuGraphExecHostNodeSetParams, after, node, &three);
  CU(cuGraphDestroy, graph);
  CU(cuGraphLaunch, before, nullptr);
  replay(after);
  EXPECT_SAME(log, (Words{2, 1, 3}));
}

// Uploads a word, folds it and downloads it again.
CUgraph foldingGraph(std::span<Word> word, CUdeviceptr scratch, Word value) {
  CUgraph graph = newGraph();
  CUgraphNode in = addCopy(graph, {}, rowCopy(scratch, addressOf(word.data()), 1));
  addCopy(graph, {addFold(graph, {in}, scratch, 1, value)}, rowCopy(addressOf(word.data()), scratch, 1));
  return graph;
}

void childGraphNodes() {
  const std::span word = pinned({1});
  const CUdeviceptr scratch = onDevice({0});
  CUgraph graph = newGraph(), child = foldingGraph(word, scratch, 2), embedded = nullptr;
  CUgraphNode first = nullptr, second = nullptr;
  CU(cuGraphAddChildGraphNode, &first, graph, nullptr, 0, child);
  CU(cuGraphAddChildGraphNode, &second, graph, &first, 1, child);
  CU(cuGraphDestroy, child);
  CU(cuGraphChildGraphNodeGetGraph, first, &embedded);
  EXPECT_EQ(nodesOf(embedded).size(), 3);
  CUgraphExec exec = instantiate(graph);
  replay(exec);
  EXPECT_EQ(word[0], folded(folded(1, 2), 2));
  word[0] = 5;
  CU(cuGraphExecChildGraphNodeSetParams, exec, second, foldingGraph(word, scratch, 3));
  replay(exec);
  EXPECT_EQ(word[0], folded(folded(5, 2), 3));
}

void eventNodes() {
  const CUdeviceptr word = onDevice({1});
  CUstream producer = newStream(), stream = newStream(), consumer = newStream();
  CUevent unused = newEvent(), ready = newEvent(), done = newEvent(), got = nullptr;
  CUgraph graph = newGraph();
  CUgraphNode wait = nullptr, record = nullptr;
  CU(cuGraphAddEventWaitNode, &wait, graph, nullptr, 0, unused);
  CUgraphNode work = addFold(graph, {wait}, word, 1, 3);
  CU(cuGraphAddEventRecordNode, &record, graph, &work, 1, unused);
  CU(cuGraphEventWaitNodeSetEvent, wait, ready);
  CU(cuGraphEventWaitNodeGetEvent, wait, &got);
  EXPECT(got == ready);
  CU(cuGraphEventRecordNodeGetEvent, record, &got);
  EXPECT(got == unused);
  CUgraphExec exec = instantiate(graph);
  CU(cuGraphExecEventRecordNodeSetEvent, exec, record, done);

  linger(producer);
  fold(word, 1, 2, producer);
  CU(cuEventRecord, ready, producer);
  CU(cuGraphLaunch, exec, stream);
  CU(cuStreamWaitEvent, consumer, done, 0);
  EXPECT_EQ(wordAt(word, consumer), folded(folded(1, 2), 3));
}

void memoryOperationNodes() {
  const CUdeviceptr word = onDevice({0});
  CUstreamBatchMemOpParams write{};
  write.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, .address = word, .value = 7};
  CUDA_BATCH_MEM_OP_NODE_PARAMS batch{currentContext(), 1, &write, 0}, got{};
  CUgraph graph = newGraph();
  CUgraphNode node = nullptr;
  CU(cuGraphAddBatchMemOpNode, &node, graph, nullptr, 0, &batch);
  write.writeValue.value = 8;
  CU(cuGraphBatchMemOpNodeGetParams, node, &got);
  EXPECT(got.count == 1 && got.paramArray[0].writeValue.value == 7);
  CUgraphExec exec = instantiate(graph);
  replay(exec);
  EXPECT_EQ(wordAt(word), 7);
  CU(cuGraphExecBatchMemOpNodeSetParams, exec, node, &batch);
  replay(exec);
  EXPECT_EQ(wordAt(word), 8);
}

void taggedParameters() {
  const CUdeviceptr word = onDevice({0});
  const std::span out = pinned({0});
  Word seen = 0;
  FoldNode folding(word, 1, 2);
  const CUDA_HOST_NODE_PARAMS look = hostCall([&] { seen = out[0]; });
  CUgraphNodeParams set{CU_GRAPH_NODE_TYPE_MEMSET}, run{CU_GRAPH_NODE_TYPE_KERNEL}, copy{CU_GRAPH_NODE_TYPE_MEMCPY},
      host{CU_GRAPH_NODE_TYPE_HOST}, empty{CU_GRAPH_NODE_TYPE_EMPTY};
  set.memset = {.dst = word, .value = 1, .elementSize = 4, .width = 1, .height = 1, .ctx = currentContext()};
  run.kernel = {kernel("fold"), 1, 1, 1, 64, 1, 1, 0, folding.arguments.data()};
  copy.memcpy = {.copyCtx = currentContext(), .copyParams = rowCopy(addressOf(out.data()), word, 1)};
  host.host = {look.fn, look.userData};
  CUgraph graph = newGraph();
  CUgraphNode first = addNode(graph, {}, set), second = addNode(graph, {first}, run);
  addNode(graph, {addNode(graph, {addNode(graph, {second}, empty)}, copy)}, host);

  set.memset.value = 5;
  CU(cuGraphNodeSetParams, first, &set);
  CUgraphExec exec = instantiate(graph);
  replay(exec);
  EXPECT_EQ(seen, folded(5, 2));
  folding.value = 3;
  CU(cuGraphExecNodeSetParams, exec, second, &run);
  replay(exec);
  EXPECT_EQ(seen, folded(5, 3));
}

void edges() {
  const CUdeviceptr word = onDevice({1});
  CUgraph graph = newGraph();
  CUgraphNode a = addFold(graph, {}, word, 1, 2), b = addFold(graph, {a}, word, 1, 3), c = nullptr;
  CU(cuGraphAddEmptyNode, &c, graph, &b, 1);
  std::array<CUgraphNode, 3> found = {c, c, c};
  std::size_t count = found.size();
  CU(cuGraphGetRootNodes, graph, found.data(), &count);
  EXPECT(count == 1 && found[0] == a && found[1] == nullptr);
  CU(cuGraphNodeGetDependentNodes, b, found.data(), nullptr, &count);
  EXPECT(count == 1 && found[0] == c);
  CU(cuGraphNodeGetDependencies, b, found.data(), nullptr, &count);
  EXPECT(count == 1 && found[0] == a);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphAddDependencies, graph, &a, &b, nullptr, 1);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphRemoveDependencies, graph, &a, &c, nullptr, 1);

  CU(cuGraphDestroyNode, c);
  CU(cuGraphRemoveDependencies, graph, &a, &b, nullptr, 1);
  CU(cuGraphAddDependencies, graph, &b, &a, nullptr, 1);
  CU(cuGraphGetEdges, graph, &found[0], &found[1], nullptr, &count);
  EXPECT(count == 1 && found[0] == b && found[1] == a);
  replay(instantiate(graph));
  EXPECT_EQ(wordAt(word), folded(folded(1, 3), 2));
}

void clones() {
  const std::span word = pinned({1});
  const CUdeviceptr scratch = onDevice({0});
  CUgraph original = foldingGraph(word, scratch, 2), clone = nullptr;
  CU(cuGraphClone, &clone, original);
  for (CUgraphNode node : nodesOf(original)) {
    CUgraphNode twin = nullptr;
    CU(cuGraphNodeFindInClone, &twin, node, clone);
    EXPECT(twin != node && typeOf(twin) == typeOf(node));
    if (typeOf(twin) == CU_GRAPH_NODE_TYPE_KERNEL) CU(cuGraphKernelNodeSetParams, twin, FoldNode(scratch, 1, 3).get());
  }
  replay(instantiate(original));
  CU(cuGraphDestroy, original);
  replay(instantiate(clone));
  EXPECT_EQ(word[0], folded(folded(1, 2), 3));
}

void updates() {
  const std::span first = pinned({1}), second = pinned({5});
  const CUdeviceptr scratch = onDevice({0});
  CUgraphExec exec = instantiate(foldingGraph(first, scratch, 2));
  CUgraph other = foldingGraph(second, scratch, 3);
  CUgraphExecUpdateResultInfo info{};
  linger(nullptr);
  CU(cuGraphLaunch, exec, nullptr);
  CU(cuGraphExecUpdate, exec, other, &info);
  EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
  CU(cuGraphDestroy, other);
  replay(exec);
  EXPECT(first[0] == folded(1, 2) && second[0] == folded(5, 3));

  CUgraph longer = foldingGraph(first, scratch, 4);
  addFold(longer, {}, scratch, 1, 4);
  GIVES(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate, exec, longer, &info);
  EXPECT_EQ(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
  replay(exec);
  EXPECT(first[0] == folded(1, 2) && second[0] == folded(folded(5, 3), 3));
}

void anUpdateNamesTheNodeOfAnotherType() {
  const CUdeviceptr words = onDevice({1, 2});
  CUgraph running = newGraph(), copying = newGraph();
  addFold(running, {}, words, 1, 2);
  CUgraphNode copy = addCopy(copying, {}, rowCopy(words, words + 4, 1));
  CUgraphExecUpdateResultInfo info{};
  GIVES(CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate, instantiate(running), copying, &info);
  EXPECT(info.result == CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED && info.errorNode == copy);
}

void disabledNodes() {
  const std::span out = pinned({7});
  const CUdeviceptr word = onDevice({1});
  CUgraph graph = newGraph();
  CUgraphNode work = addFold(graph, {}, word, 1, 2);
  CUgraphNode copy = addCopy(graph, {work}, rowCopy(addressOf(out.data()), word, 1));
  CUgraphExec exec = instantiate(graph);
  unsigned enabled = 1;
  CU(cuGraphNodeSetEnabled, exec, copy, 0);
  CU(cuGraphNodeGetEnabled, exec, copy, &enabled);
  replay(exec);
  EXPECT(enabled == 0 && out[0] == 7);
  CU(cuGraphNodeSetEnabled, exec, copy, 1);
  CU(cuGraphNodeSetEnabled, exec, work, 0);
  replay(exec);
  EXPECT_EQ(out[0], folded(1, 2));
}

void instantiationWithParameters() {
  const CUdeviceptr word = onDevice({1});
  CUgraph graph = newGraph();
  addFold(graph, {}, word, 1, 2);
  CUDA_GRAPH_INSTANTIATE_PARAMS how{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD | CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
                                    newStream(), nullptr, CUDA_GRAPH_INSTANTIATE_ERROR};
  CUgraphExec exec = nullptr;
  cuuint64_t flags = 0;
  CU(cuGraphInstantiateWithParams, &exec, graph, &how);
  EXPECT_EQ(how.result_out, CUDA_GRAPH_INSTANTIATE_SUCCESS);
  CU(cuGraphExecGetFlags, exec, &flags);
  EXPECT_EQ(flags, CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
  replay(exec, how.hUploadStream);
  EXPECT_EQ(wordAt(word), folded(1, 2));
}

// Allocates, and copies `from` into the new block.
std::pair<CUgraphNode, CUdeviceptr> addFilledAllocation(CUgraph graph, CUdeviceptr from) {
  NEED_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  CUDA_MEM_ALLOC_NODE_PARAMS wanted{}, got{};
  wanted.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kFirstDevice};
  wanted.bytesize = kCount * sizeof(Word);
  CUgraphNode node = nullptr;
  CU(cuGraphAddMemAllocNode, &node, graph, nullptr, 0, &wanted);
  CU(cuGraphMemAllocNodeGetParams, node, &got);
  EXPECT(got.dptr == wanted.dptr && got.bytesize == wanted.bytesize);
  return {addCopy(graph, {node}, rowCopy(wanted.dptr, from, kCount)), wanted.dptr};
}

void memoryFreedByItsGraph() {
  const CUdeviceptr data = onDevice(series(kCount, 1));
  CUgraph graph = newGraph(), clone = nullptr;
  const auto [filled, block] = addFilledAllocation(graph, data);
  CUgraphNode last = addCopy(graph, {addFold(graph, {filled}, block, kCount, 2)}, rowCopy(data, block, kCount));
  CUgraphNode freeing = nullptr, again = nullptr;
  CUdeviceptr got = 0;
  CU(cuGraphAddMemFreeNode, &freeing, graph, &last, 1, block);
  CU(cuGraphMemFreeNodeGetParams, freeing, &got);
  EXPECT_EQ(got, block);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphAddMemFreeNode, &again, graph, &freeing, 1, block);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphAddMemFreeNode, &again, graph, &freeing, 1, data);
  EXPECT(DRIVER(cuGraphClone, &clone, graph) != CUDA_SUCCESS);
  CUgraphExec exec = instantiate(graph);
  for (int i = 0; i < 2; ++i) replay(exec);
  EXPECT_SAME(download(data, kCount), folded(folded(series(kCount, 1), 2), 2));

  cuuint64_t reserved = 1;
  CU(cuGraphExecDestroy, exec);
  CU(cuGraphDestroy, graph);
  CU(cuDeviceGraphMemTrim, 0);
  CU(cuDeviceGetGraphMemAttribute, 0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved);
  EXPECT_EQ(reserved, 0);
}

void memoryThatOutlivesItsLaunch() {
  const CUdeviceptr data = onDevice(Words(kCount));
  for (const bool autoFree : {false, true}) {
    CUgraph graph = newGraph();
    const CUdeviceptr block = addFilledAllocation(graph, data).second;
    CUgraphExec exec = instantiate(graph, autoFree ? CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH : 0);
    for (const Word seed : {1, 2}) {
      upload(data, series(kCount, seed));
      CU(cuGraphLaunch, exec, nullptr);
      fold(block, kCount, 3);
      EXPECT_SAME(download(block, kCount), folded(series(kCount, seed), 3));
      if (!autoFree) CU(cuMemFreeAsync, block, nullptr);
    }
    if (autoFree) CU(cuMemFree, block);
  }
}

CUgraphConditionalHandle newCondition(CUgraph graph, unsigned atLaunch) {
  CUgraphConditionalHandle handle = 0;
  CU(cuGraphConditionalHandleCreate, &handle, graph, currentContext(), atLaunch, CU_GRAPH_COND_ASSIGN_DEFAULT);
  return handle;
}

CUgraphNode addConditionKernel(CUgraph graph, const Nodes& after, const char* name, CUgraphConditionalHandle handle,
                               CUdeviceptr word) {
  std::array<void*, 2> arguments = {&handle, &word};
  CUgraphNodeParams parameters{CU_GRAPH_NODE_TYPE_KERNEL};
  parameters.kernel = {kernel(name), 1, 1, 1, 1, 1, 1, 0, arguments.data()};
  return addNode(graph, after, parameters);
}

std::vector<CUgraph> addConditional(CUgraph graph, const Nodes& after, CUgraphConditionalHandle handle,
                                    CUgraphConditionalNodeType type, unsigned bodies) {
  CUgraphNodeParams parameters{CU_GRAPH_NODE_TYPE_CONDITIONAL};
  parameters.conditional = {handle, type, bodies, nullptr, currentContext()};
  EXPECT_EQ(typeOf(addNode(graph, after, parameters)), CU_GRAPH_NODE_TYPE_CONDITIONAL);
  return {parameters.conditional.phGraph_out, parameters.conditional.phGraph_out + bodies};
}

// Body N folds in 10 + N. Returns what each of the conditions 0 to 3 makes of a zero.
Words branch(CUgraphConditionalNodeType type, unsigned bodies) {
  const CUdeviceptr words = onDevice({0, 0});
  CUgraph graph = newGraph();
  const CUgraphConditionalHandle handle = newCondition(graph, 0);
  CUgraphNode decide = addConditionKernel(graph, {}, "setCondition", handle, words);
  for (Word value = 10; CUgraph body : addConditional(graph, {decide}, handle, type, bodies)) {
    addFold(body, {}, words + 4, 1, value++);
  }
  CUgraphExec exec = instantiate(graph);
  Words results;
  for (Word condition = 0; condition < 4; ++condition) {
    upload(words, {condition, 0});
    replay(exec);
    results.push_back(wordAt(words + 4));
  }
  return results;
}

void branches() {
  EXPECT_SAME(branch(CU_GRAPH_COND_TYPE_IF, 1), (Words{0, 10, 10, 10}));
  EXPECT_SAME(branch(CU_GRAPH_COND_TYPE_IF, 2), (Words{11, 10, 10, 10}));
  EXPECT_SAME(branch(CU_GRAPH_COND_TYPE_SWITCH, 3), (Words{10, 11, 12, 0}));
}

void loops() {
  const CUdeviceptr words = onDevice({0, 0});
  CUgraph graph = newGraph();
  const CUgraphConditionalHandle handle = newCondition(graph, 1);
  CUgraph body = addConditional(graph, {}, handle, CU_GRAPH_COND_TYPE_WHILE, 1)[0];
  addConditionKernel(body, {addFold(body, {}, words + 4, 1, 1)}, "countDown", handle, words);
  CUgraphExec exec = instantiate(graph);
  for (const auto& [turns, result] : {std::pair<Word, Word>{3, 993}, {1, 1}}) {
    upload(words, {turns, 0});
    replay(exec);
    EXPECT_SAME(download(words, 2), (Words{0, result}));
  }
}

void userObjects() {
  static std::atomic<int> destroyed = 0;
  const CUDA_HOST_NODE_PARAMS destructor = hostCall([] { ++destroyed; });
  CUuserObject object = nullptr;
  CU(cuUserObjectCreate, &object, destructor.userData, destructor.fn, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  CU(cuUserObjectRetain, object, 2);
  CUgraph graph = newGraph(), clone = nullptr;
  addFold(graph, {}, onDevice({0}), 1, 1);
  CU(cuGraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  CU(cuUserObjectRelease, object, 2);
  CU(cuGraphClone, &clone, graph);
  CU(cuGraphReleaseUserObject, graph, object, 1);
  CUgraphExec exec = instantiate(clone);
  CU(cuGraphDestroy, clone);
  replay(exec);
  pauseBriefly();
  EXPECT_EQ(destroyed, 0);
  CU(cuGraphExecDestroy, exec);
  CU(cuCtxSynchronize);
  await([] { return destroyed == 1; });
}

void drawing() {
  CUgraph graph = newGraph();
  addFold(graph, {}, onDevice({0}), 1, 1);
  const std::string path = "/proc/self/fd/" + std::to_string(::fileno(std::tmpfile()));
  CU(cuGraphDebugDotPrint, graph, path.c_str(), 0);
  EXPECT(contentsOf(path).find("digraph") != std::string::npos);
}

}  // namespace

int main() {
  start();
  RUN(kernelNodes);
  RUN(kernelNodeAttributes);
  RUN(copyNodes);
  RUN(memsetNodes);
  RUN(hostNodes);
  RUN(childGraphNodes);
  RUN(eventNodes);
  RUN(memoryOperationNodes);
  RUN(taggedParameters);
  RUN(edges);
  RUN(clones);
  RUN(updates);
  RUN(anUpdateNamesTheNodeOfAnotherType);
  RUN(disabledNodes);
  RUN(instantiationWithParameters);
  RUN(memoryFreedByItsGraph);
  RUN(memoryThatOutlivesItsLaunch);
  RUN(branches);
  RUN(loops);
  RUN(userObjects);
  RUN(drawing);
}
