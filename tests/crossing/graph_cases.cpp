// Graphs. Nodes are added and changed through the driver's generic calls, whichever call the program makes.
#include <gtest/gtest.h>

#include "tests/crossing/objects.h"
#include "tests/support/rig.h"

namespace fargpu::test::crossing {
namespace {

Data genericNode(CUgraphNodeType type, const Data& parameters) {
  return list({Data(type).paddedTo(offsetof(CUgraphNodeParams, kernel)), parameters})
      .paddedTo(sizeof(CUgraphNodeParams));
}

// The older forms are the starts of this one.
Data kernelNode(bool asBuffer, bool ofLibrary = false) {
  auto node = any<CUDA_KERNEL_NODE_PARAMS>();
  node.func = ofLibrary ? Token{} : make("CUfunction");
  node.kernelParams = asBuffer ? Token{} : kernelParameters();
  node.extra = asBuffer ? kernelBuffer() : Token{};
  node.kern = ofLibrary ? make("CUkernel") : Token{};
  node.ctx = ofLibrary ? makeContext() : Token{};
  return node;
}

Data forThisVersion(const Data& kernel) {
  return named("_v2") ? kernel : kernel.slice(0, sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
}

CUDA_MEMCPY3D copyNode() {
  return {5,  6, 7,  0, CU_MEMORYTYPE_DEVICE, nullptr, memory(), nullptr,         nullptr, 64, 10,
          8,  9, 11, 0, CU_MEMORYTYPE_ARRAY,  nullptr, 0,        make("CUarray"), nullptr, 12, 13,
          24, 3, 2};
}

CUDA_BATCH_MEM_OP_NODE_PARAMS operationsNode() {
  return {makeContext(), 2, in(noise(2 * sizeof(CUstreamBatchMemOpParams))), any<unsigned>()};
}

// All but the address, which comes last.
Data allocationNode() {
  return list({sample<CUmemPoolProps>(), in(noise(2 * sizeof(CUmemAccessDesc))), std::size_t{2}, someSize()});
}

struct TypedNode {
  Arguments given;  // After the arguments that every such call has.
  Data generic;
};

// Of the kind that the function under test is named for.
TypedNode typedNode(const HostFunction& host) {
  const Token context = takes("ctx") ? makeContext() : trial.context;
  if (named("Kernel")) {
    const Data kernel = kernelNode(false);
    return {{in(forThisVersion(kernel))}, genericNode(CU_GRAPH_NODE_TYPE_KERNEL, kernel)};
  }
  if (named("Memcpy")) {
    const CUDA_MEMCPY3D copy = copyNode();
    return {{in(copy), ifTaken("ctx", context)}, genericNode(CU_GRAPH_NODE_TYPE_MEMCPY, list({0, 0, context, copy}))};
  }
  if (named("Memset")) {
    const Data fill = sample<CUDA_MEMSET_NODE_PARAMS>();
    return {{in(fill), ifTaken("ctx", context)}, genericNode(CU_GRAPH_NODE_TYPE_MEMSET, list({fill, context}))};
  }
  const auto byPointer = [](CUgraphNodeType type, const Data& it) {
    return TypedNode{{in(it)}, genericNode(type, it)};
  };
  const auto byValue = [](CUgraphNodeType type, const Data& it) { return TypedNode{{it}, genericNode(type, it)}; };
  if (named("Host")) return byPointer(CU_GRAPH_NODE_TYPE_HOST, list({host.function, host.data}));
  if (named("BatchMemOp")) return byPointer(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, operationsNode());
  if (named("ChildGraph")) return byValue(CU_GRAPH_NODE_TYPE_GRAPH, make("CUgraph"));
  if (named("EventRecord")) return byValue(CU_GRAPH_NODE_TYPE_EVENT_RECORD, make("CUevent"));
  if (named("EventWait")) return byValue(CU_GRAPH_NODE_TYPE_WAIT_EVENT, make("CUevent"));
  if (named("MemFree")) return byValue(CU_GRAPH_NODE_TYPE_MEM_FREE, address());
  return {{}, genericNode(CU_GRAPH_NODE_TYPE_EMPTY, {})};
}

Token twoNodes() { return in(list({make("CUgraphNode"), make("CUgraphNode")})); }

void forwardsTyped(Arguments given, std::string_view as, Arguments arriving) {
  const HostFunction host;
  const TypedNode node = typedNode(host);
  given.insert(given.end(), node.given.begin(), node.given.end());
  arriving.emplace_back(in(node.generic));
  if (forwardsAs(given, {{as, arriving}}) && named("Host")) host.expectToRun();
}

CASE("cuGraphAddKernelNode", "cuGraphAddKernelNode_v2", "cuGraphAddMemcpyNode", "cuGraphAddMemsetNode",
     "cuGraphAddHostNode", "cuGraphAddBatchMemOpNode", "cuGraphAddChildGraphNode", "cuGraphAddEventRecordNode",
     "cuGraphAddEventWaitNode", "cuGraphAddMemFreeNode", "cuGraphAddEmptyNode") {
  const Token made = out(fresh("CUgraphNode")), graph = make("CUgraph"), after = twoNodes();
  forwardsTyped({made, graph, after, 2}, "cuGraphAddNode_v2", {made, graph, after, nullptr, 2});
}

CASE("cuGraphKernelNodeSetParams", "cuGraphKernelNodeSetParams_v2", "cuGraphMemcpyNodeSetParams",
     "cuGraphMemsetNodeSetParams", "cuGraphHostNodeSetParams", "cuGraphBatchMemOpNodeSetParams",
     "cuGraphEventRecordNodeSetEvent", "cuGraphEventWaitNodeSetEvent") {
  const Arguments node{make("CUgraphNode")};
  forwardsTyped(node, "cuGraphNodeSetParams", node);
}

CASE("cuGraphExecKernelNodeSetParams", "cuGraphExecKernelNodeSetParams_v2", "cuGraphExecMemcpyNodeSetParams",
     "cuGraphExecMemsetNodeSetParams", "cuGraphExecHostNodeSetParams", "cuGraphExecBatchMemOpNodeSetParams",
     "cuGraphExecChildGraphNodeSetParams", "cuGraphExecEventRecordNodeSetEvent", "cuGraphExecEventWaitNodeSetEvent") {
  const Arguments node{make("CUgraphExec"), make("CUgraphNode")};
  forwardsTyped(node, "cuGraphExecNodeSetParams", node);
}

CASE("cuGraphAddMemAllocNode") {
  const Token made = out(fresh("CUgraphNode")), graph = make("CUgraph"), nodes = twoNodes();
  const Data node = allocationNode(), before = list({node, 0ULL}), after = list({node, address()});
  const Token generic =
      inout(genericNode(CU_GRAPH_NODE_TYPE_MEM_ALLOC, before), genericNode(CU_GRAPH_NODE_TYPE_MEM_ALLOC, after));
  forwardsAs({made, graph, nodes, 2, inout(before, after)},
             {{"cuGraphAddNode_v2", {made, graph, nodes, nullptr, 2, generic}}});
}

CASE("cuGraphAddNode_v2") {
  CUDA_CONDITIONAL_NODE_PARAMS node{any<CUgraphConditionalHandle>(), CU_GRAPH_COND_TYPE_SWITCH, 2, nullptr,
                                    makeContext()};
  const Data before = genericNode(CU_GRAPH_NODE_TYPE_CONDITIONAL, node);
  node.phGraph_out = in(list({fresh("CUgraph"), fresh("CUgraph")}));
  forwards({out(fresh("CUgraphNode")), make("CUgraph"), twoNodes(),
            ifTaken("dependencyData", in(noise(2 * sizeof(CUgraphEdgeData)))), 2,
            inout(before, genericNode(CU_GRAPH_NODE_TYPE_CONDITIONAL, node))});
}

CASE("cuGraphNodeSetParams", "cuGraphExecNodeSetParams") {
  Arguments arguments{make("CUgraphNode"), in(genericNode(CU_GRAPH_NODE_TYPE_KERNEL, kernelNode(true, true)))};
  if (named("Exec")) arguments.insert(arguments.begin(), make("CUgraphExec"));
  forwards(arguments);
}

CASE("cuGraphKernelNodeGetParams", "cuGraphKernelNodeGetParams_v2") {
  for (const bool asBuffer : {false, true}) {
    const Token node = make("CUgraphNode");
    const Data kernel = kernelNode(asBuffer);
    forwardsAs({node, out(forThisVersion(kernel))}, {{"cuGraphKernelNodeGetParams_v2", {node, out(kernel)}}});
  }
}

CASE("cuGraphMemcpyNodeGetParams") { forwards({make("CUgraphNode"), out(copyNode())}); }
CASE("cuGraphBatchMemOpNodeGetParams") { forwards({make("CUgraphNode"), out(operationsNode())}); }
CASE("cuGraphMemAllocNodeGetParams") { forwards({make("CUgraphNode"), out(list({allocationNode(), address()}))}); }

CASE("cuGraphHostNodeGetParams") {
  const HostFunction host;
  const Token node = make("CUgraphNode");
  const Data parameters = list({host.function, host.data});
  prepare("cuGraphNodeSetParams", {node, in(genericNode(CU_GRAPH_NODE_TYPE_HOST, parameters))});
  forwards({node, out(parameters)});
}

// What the driver says of an instantiation or an update, which names a node if it fails.
struct Verdict {
  Token node = trial.failing ? make("CUgraphNode") : Token{};
  CUgraphInstantiateResult instantiated =
      trial.failing ? CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE : CUDA_GRAPH_INSTANTIATE_SUCCESS;
  CUgraphExecUpdateResult updated =
      trial.failing ? CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED : CU_GRAPH_EXEC_UPDATE_SUCCESS;
};

// An upload is a call of its own.
CASE("cuGraphInstantiateWithParams", "cuGraphInstantiateWithFlags", "cuGraphInstantiate_v2") {
  using Parameters = CUDA_GRAPH_INSTANTIATE_PARAMS;
  const Verdict verdict;
  const Token executable = fresh("CUgraphExec"), graph = make("CUgraph");
  const cuuint64_t flags = named("With") ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : 0;
  Arrivals arrivals{
      {"cuGraphInstantiateWithParams",
       {out(executable), graph,
        reported(list({flags, CUstream{}}), Parameters{flags, nullptr, verdict.node, verdict.instantiated})}}};
  Arguments given{out(executable), graph};
  if (named("WithFlags")) {
    given.emplace_back(flags);
  } else if (named("WithParams")) {
    const Token stream = itsStream();
    const cuuint64_t uploading = flags | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    given.emplace_back(
        reported(Parameters{uploading, stream}, Parameters{uploading, stream, verdict.node, verdict.instantiated}));
    arrivals.push_back({"cuGraphUpload", {executable, stream}});
  } else {
    given.insert(given.end(), {reported({}, verdict.node), out("", 7), 8});
  }
  forwardsAs(given, arrivals);
}

CASE("cuGraphExecUpdate", "cuGraphExecUpdate_v2") {
  const Verdict verdict;
  const Token executable = make("CUgraphExec"), graph = make("CUgraph");
  const Token from = trial.failing ? make("CUgraphNode") : Token{};
  const Arguments arriving{executable, graph,
                           reported({}, CUgraphExecUpdateResultInfo{verdict.updated, verdict.node, from})};
  forwardsAs(
      named("_v2") ? arriving : Arguments{executable, graph, reported({}, verdict.node), reported({}, verdict.updated)},
      {{"cuGraphExecUpdate_v2", arriving}});
}

// The first launch waits, and later ones are queued.
CASE("cuGraphLaunch") {
  const Arguments arguments{make("CUgraphExec"), itsStream()};
  if (!forwards(arguments)) prepare("cuGraphLaunch", arguments);
  forwards(arguments, kQueued);
}

CASE("cuGraphDebugDotPrint") {
  const std::string path = fileWith(""), drawing = someText();
  const Token graph = make("CUgraph");
  const Data flags = sample<unsigned>();
  const auto draw = [&](Visit& call) { call.tell({Step::kWriteFile, {call.word(1)}, drawing}); };
  if (forwardsAs({graph, in(path), flags}, {{"cuGraphDebugDotPrint", {graph, unknown(), flags}, {}, draw}})) {
    EXPECT_EQ(readFile(path), drawing);
  }
}

CASE("cuUserObjectCreate") {
  const HostFunction destroy;
  if (forwards({out(fresh("CUuserObject")), destroy.data, destroy.function, sample<unsigned>(), sample<unsigned>()}))
    destroy.expectToRun();
}

}  // namespace
}  // namespace fargpu::test::crossing
