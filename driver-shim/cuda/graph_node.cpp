// Every kind of node is added and changed through the driver's generic calls, and read through its typed ones.

#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/route.h"
#include "driver-shim/core/values.h"
#include "driver-shim/cuda/arguments.h"

namespace fargpu::shim {
namespace {

struct PackedNode {
  std::vector<std::byte> array;
  bool asBuffer = false;
  std::vector<Effect> effects;
  Ref<Code> code;
  std::vector<std::uint64_t> kernelShape;  // All that decides whether the driver accepts a kernel's parameters.

  void setArray(Bytes bytes) { array.assign(bytes.begin(), bytes.end()); }
};

template <typename T>
CUresult packArray(Call& call, PackedNode& packed, T*& values, std::size_t count) {
  FARGPU_LET(taken, takeValues<std::remove_const_t<T>>(call, std::exchange(values, nullptr), count));
  packed.setArray(std::as_bytes(std::span(taken)));
  return CUDA_SUCCESS;
}

CUresult packKernel(Call& call, PackedNode& packed, CUDA_KERNEL_NODE_PARAMS_v3& kernel) {
  if (kernel.func != nullptr) kernel.kern = nullptr, kernel.ctx = nullptr;  // They may then hold anything.
  if (kernel.func == nullptr && kernel.kern == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(function, call.find(kernel.func != nullptr ? kernel.func : reinterpret_cast<CUfunction>(kernel.kern)));
  FARGPU_LET(arguments, collectArguments(call, *function->code, std::exchange(kernel.kernelParams, nullptr),
                                         std::exchange(kernel.extra, nullptr)));
  packed.setArray(arguments.bytes);
  packed.asBuffer = arguments.asBuffer;
  packed.code = function->code;
  if (const Ref<Context> context = call.currentContext()) {
    packed.kernelShape = {function->id,          function->code->revision, idOf(kernel.ctx), context->id,
                          context->revision,     kernel.gridDimX,          kernel.gridDimY,  kernel.gridDimZ,
                          kernel.blockDimX,      kernel.blockDimY,         kernel.blockDimZ, kernel.sharedMemBytes,
                          arguments.bytes.size()};
  }
  return CUDA_SUCCESS;
}

// Takes out of `node` all that it points to.
CUresult packNode(Call& call, PackedNode& packed, CUgraphNodeParams& node) {
  Client& client = call.client();
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return packKernel(call, packed, node.kernel);
    case CU_GRAPH_NODE_TYPE_MEMCPY: {
      FARGPU_LET(effects, mirror(call, node.memcpy.copyParams));
      packed.effects = std::move(effects);
      break;
    }
    case CU_GRAPH_NODE_TYPE_MEMSET:
      node.memset.dst = client.memory.deviceAddressOf(node.memset.dst);
      break;
    case CU_GRAPH_NODE_TYPE_HOST: {
      if (node.host.fn == nullptr) return CUDA_ERROR_INVALID_VALUE;
      const auto callback =
          client.callbacks.addHostFunction(call, Callback::Kind::kNode, 0, node.host.fn, node.host.userData);
      node.host = {nullptr, callback->userData()};
      packed.effects.push_back({.callback = callback, .waitsForHost = true});
      break;
    }
    case CU_GRAPH_NODE_TYPE_GRAPH:
      for (const auto& [id, effect] : client.effectsOf(idOf(node.graph.graph))) packed.effects.push_back(effect);
      break;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      if (const auto event = client.find<CUevent>(idOf(node.eventWait.event))) event->external = true;
      packed.effects.push_back({.needsVerdict = true});
      break;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      packed.effects.push_back({.needsVerdict = true});
      return packArray(call, packed, node.alloc.accessDescs, node.alloc.accessDescCount);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      packed.effects.push_back({.needsVerdict = true});
      break;
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      packed.effects.push_back({.waitsForHost = true});
      return packArray(call, packed, node.memOp.paramArray, node.memOp.count);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      node.conditional.phGraph_out = nullptr;
      break;
    default:
      break;
  }
  return CUDA_SUCCESS;
}

struct NodeTarget {
  Id graph = 0, node = 0, executable = 0;
  std::vector<CUgraphNode> dependencies;
  std::vector<CUgraphEdgeData> edges;
};

// Fills in what adding the node gives back.
CUresult takeNodeResults(Call& call, CUgraphNode handle, CUgraphNodeParams& given, wire::SetNodeResult::Reader reply) {
  Client& client = call.client();
  FARGPU_LET(node, call.find(handle));
  if (given.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    given.alloc.dptr = reply.getAddress();
    client.memory.reserveAndAdd(given.alloc.dptr, given.alloc.bytesize,
                                {.kind = Block::Kind::kGraph, .device = given.alloc.poolProps.location.id});
  } else if (given.type == CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    node->bodies = readValues<CUgraph>(call, reply.getBodies(), node->id);
    node->bodies.resize(given.conditional.size);
    given.conditional.phGraph_out = node->bodies.data();
  } else if (given.type == CU_GRAPH_NODE_TYPE_GRAPH && given.graph.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE) {
    client.giveTo(idOf(given.graph.graph), node->id);
  }
  return CUDA_SUCCESS;
}

// Whether the graph will take any node that is sound in itself: it is no other's child, and has each dependency once.
bool hasPlaceFor(Client& client, const NodeTarget& target) {
  std::set<Id> seen;
  const auto belongs = [&](CUgraphNode each) {
    const auto id = static_cast<Id>(reinterpret_cast<std::uintptr_t>(each));
    return client.ownerOf(id) == target.graph && seen.insert(id).second;
  };
  return client.find<CUgraph>(target.graph) && client.ownerOf(target.graph) == 0 && target.edges.empty() &&
         client.captures.empty() && !client.launchBlocking && std::ranges::all_of(target.dependencies, belongs);
}

CuResult<CUgraphNode> setNode(Call& call, const NodeTarget& target, CUgraphNodeParams& given) {
  Client& client = call.client();
  CUgraphNodeParams node = given;
  PackedNode packed;
  FARGPU_CHECK(packNode(call, packed, node));
  FARGPU_LET(record, takeValues<CUgraphNodeParams>(call, &node, 1));

  Request request(call, wire::Message::SET_NODE);
  auto body = request.body<wire::SetNode>();
  body.setGraph(target.graph);
  body.setNode(target.node);
  body.setExecutable(target.executable);
  body.setDependencies(dataOf(target.dependencies));
  body.setEdges(dataOf(target.edges));
  auto parameters = body.initParameters();
  parameters.setRecord(dataOf(record));
  parameters.setArray(dataOf(packed.array));
  parameters.setAsBuffer(packed.asBuffer);

  // Such a node cannot be refused, so we number it. It is urgent since it needs no earlier work, and later calls need
  // it.
  const std::string shape(reinterpret_cast<const char*>(packed.kernelShape.data()),
                          std::span(packed.kernelShape).size_bytes());
  const std::uint64_t revision = packed.code ? packed.code->revision : 0;
  const bool addsKernel = target.graph != 0 && !shape.empty();
  if (const auto context = call.context();
      addsKernel && context && packed.code->provenShapes.contains(shape) && hasPlaceFor(client, target)) {
    const Ref<GraphPart> added = client.make<CUgraphNode>();
    body.setNode(added->id);
    request.uses(*context);
    request.urgent();
    FARGPU_CHECK(request.queue());
    FARGPU_CHECK(client.add(added, target.graph));
    return handleOf<CUgraphNode>(added->id);
  }
  request.barrierForEveryContext();

  // XLA gives an executable's kernels new arguments at every step. A change of nothing else cannot be refused.
  const Ref<GraphPart> executable = packed.kernelShape.empty() ? nullptr : client.find<CUgraphExec>(target.executable);
  if (executable && executable->kernelShapes[target.node] == packed.kernelShape) {
    FARGPU_CHECK(request.queue());
    return handleOf<CUgraphNode>(target.node);
  }
  FARGPU_CHECK(request.ask());
  if (addsKernel) packed.code->prove(shape, revision);
  if (executable) executable->kernelShapes[target.node] = std::move(packed.kernelShape);

  const auto reply = request.reply<wire::SetNodeResult>();
  const auto handle = client.adopt<CUgraphNode>(target.graph != 0 ? reply.getNode() : target.node, target.graph);
  auto& effects = client.effectsOf(target.executable != 0 ? target.executable : idOf(handle));
  const bool replaces = effects.erase(idOf(handle)) > 0;
  for (Effect& effect : packed.effects) effects.emplace(idOf(handle), std::move(effect));
  if (target.graph != 0) FARGPU_CHECK(takeNodeResults(call, handle, given, reply));
  if (replaces) client.mirrors.dropUnusedPageable(call);
  return handle;
}

// The typed calls' parameters, in the generic form.
using Parameters = CuResult<CUgraphNodeParams>;

// `start` begins the union. The driver wants the rest zero, and naming a member in braces does not make it so.
template <typename Start>
Parameters nodeOf(CUgraphNodeType type, const Start& start) {
  CUgraphNodeParams node{.type = type};
  copyBytes(&node.reserved1, bytesOf(start));
  return node;
}

template <typename Member, typename Given>
Parameters typed(CUgraphNodeType type, const Given* given) {
  if (given == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return nodeOf(type, wire::resized<Member>(*given));
}

template <typename Given>
Parameters kernelNode(const Given* given) {
  return typed<CUDA_KERNEL_NODE_PARAMS_v3>(CU_GRAPH_NODE_TYPE_KERNEL, given);
}

Parameters copyNode(const CUDA_MEMCPY3D* given, CUcontext context) {
  if (given == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return nodeOf(CU_GRAPH_NODE_TYPE_MEMCPY, CUDA_MEMCPY_NODE_PARAMS{.copyCtx = context, .copyParams = *given});
}

Parameters fillNode(const CUDA_MEMSET_NODE_PARAMS* given, CUcontext context) {
  Parameters node = typed<CUDA_MEMSET_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_MEMSET, given);
  if (node) node->memset.ctx = context;
  return node;
}

Parameters hostNode(const CUDA_HOST_NODE_PARAMS* given) {
  return typed<CUDA_HOST_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_HOST, given);
}
Parameters operationsNode(const CUDA_BATCH_MEM_OP_NODE_PARAMS* given) {
  return typed<CUDA_BATCH_MEM_OP_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, given);
}
Parameters childNode(CUgraph child) { return nodeOf(CU_GRAPH_NODE_TYPE_GRAPH, child); }
Parameters recordNode(CUevent event) { return nodeOf(CU_GRAPH_NODE_TYPE_EVENT_RECORD, event); }
Parameters waitNode(CUevent event) { return nodeOf(CU_GRAPH_NODE_TYPE_WAIT_EVENT, event); }
Parameters freeNode(CUdeviceptr address) { return nodeOf(CU_GRAPH_NODE_TYPE_MEM_FREE, address); }

CUcontext threadsContext(Call& call) {
  return handleOf<CUcontext>(call.thread().contexts.empty() ? 0 : call.thread().contexts.back());
}

CUresult addTyped(Call& call, CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, std::size_t count,
                  Parameters parameters) {
  FARGPU_TRY(parameters);
  return front::cuGraphAddNode_v2(call, node, graph, dependencies, nullptr, count, &*parameters);
}

CUresult setTyped(Call& call, CUgraphNode node, Parameters parameters) {
  FARGPU_TRY(parameters);
  return front::cuGraphNodeSetParams(call, node, &*parameters);
}

CUresult setTyped(Call& call, CUgraphExec executable, CUgraphNode node, Parameters parameters) {
  FARGPU_TRY(parameters);
  return front::cuGraphExecNodeSetParams(call, executable, node, &*parameters);
}

CUresult unpackKernel(Call& call, GraphPart& node, CUDA_KERNEL_NODE_PARAMS_v3& kernel, bool asBuffer) {
  if (kernel.func == nullptr && kernel.kern != nullptr)
    FARGPU_CHECK(front::cuKernelGetFunction(call, &kernel.func, kernel.kern));
  FARGPU_LET(function, call.find(kernel.func));
  node.arrayBytes = node.array.size();
  node.array.resize(std::max(node.array.size(), function->code->argumentBytes));
  node.pointers.clear();
  if (asBuffer) {
    node.pointers = {CU_LAUNCH_PARAM_BUFFER_POINTER, node.array.data(), CU_LAUNCH_PARAM_BUFFER_SIZE, &node.arrayBytes,
                     CU_LAUNCH_PARAM_END};
  } else {
    for (const Code::Parameter& each : function->code->parameters)
      node.pointers.push_back(node.array.data() + each.offset);
  }
  kernel.kernelParams = asBuffer || node.pointers.empty() ? nullptr : node.pointers.data();
  kernel.extra = asBuffer ? node.pointers.data() : nullptr;
  return CUDA_SUCCESS;
}

// What it points to is kept in the node, as the driver keeps it.
Parameters getNode(Call& call, CUgraphNode handle, CUgraphNodeType type) {
  FARGPU_LET(node, call.find(handle));
  Request request(call, wire::Message::GET_NODE);
  auto body = request.body<wire::GetNode>();
  body.setNode(node->id);
  body.setType(type);
  request.barrierForEveryContext();
  FARGPU_CHECK(request.ask());
  const auto reply = request.reply<wire::NodeParameters>();
  CUgraphNodeParams found{};
  giveValues<CUgraphNodeParams>(call, &found, 1, reply.getRecord(), 0);
  const Bytes array = wire::asBytes(reply.getArray());
  node->array.assign(array.begin(), array.end());

  if (type == CU_GRAPH_NODE_TYPE_KERNEL) FARGPU_CHECK(unpackKernel(call, *node, found.kernel, reply.getAsBuffer()));
  if (type == CU_GRAPH_NODE_TYPE_MEMCPY) unmirror(call, found.memcpy.copyParams);
  if (type == CU_GRAPH_NODE_TYPE_HOST) {
    const auto callback = call.client().callbacks.find(reinterpret_cast<std::uintptr_t>(found.host.userData));
    found.host = callback ? callback->node : CUDA_HOST_NODE_PARAMS_v2{};
  } else if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) {
    found.alloc.accessDescs = reinterpret_cast<const CUmemAccessDesc*>(node->array.data());
    found.alloc.accessDescCount = array.size() / sizeof(CUmemAccessDesc);
  } else if (type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP) {
    found.memOp.paramArray = reinterpret_cast<CUstreamBatchMemOpParams*>(node->array.data());
    found.memOp.count = array.size() / sizeof(CUstreamBatchMemOpParams);
  }
  return found;
}

template <typename Wanted>
CUresult getTyped(Call& call, CUgraphNode handle, CUgraphNodeType type, Wanted* out) {
  if (out == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(node, getNode(call, handle, type));
  return store(out, loadAt<Wanted>(&node.reserved1));
}

}  // namespace

CUresult front::cuGraphAddNode_v2(Call& call, CUgraphNode* phGraphNode, CUgraph hGraph, const CUgraphNode* dependencies,
                                  const CUgraphEdgeData* dependencyData, size_t count, CUgraphNodeParams* nodeParams) {
  FARGPU_LET(graph, call.idFor(hGraph));
  if (phGraphNode == nullptr || nodeParams == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(nodes, takeValues<CUgraphNode>(call, dependencies, count));
  FARGPU_LET(edges, takeValues<CUgraphEdgeData>(call, dependencyData, count, Presence::kOptional));
  FARGPU_LET(node, setNode(call, {graph, 0, 0, std::move(nodes), std::move(edges)}, *nodeParams));
  return store(phGraphNode, node);
}

CUresult front::cuGraphNodeSetParams(Call& call, CUgraphNode hNode, CUgraphNodeParams* nodeParams) {
  FARGPU_LET(node, call.idFor(hNode));
  if (nodeParams == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_TRY(setNode(call, {.node = node}, *nodeParams));
  return CUDA_SUCCESS;
}

CUresult front::cuGraphExecNodeSetParams(Call& call, CUgraphExec hGraphExec, CUgraphNode hNode,
                                         CUgraphNodeParams* nodeParams) {
  FARGPU_LET(executable, call.idFor(hGraphExec));
  FARGPU_LET(node, call.idFor(hNode));
  if (nodeParams == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_TRY(setNode(call, {.node = node, .executable = executable}, *nodeParams));
  return CUDA_SUCCESS;
}

// `made` is the node's parameters, from those after the usual ones.
#define FARGPU_ADD_NODE(name, made, ...)                                                              \
  CUresult front::name(Call& call, CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies, \
                       size_t count __VA_OPT__(, ) __VA_ARGS__) {                                     \
    return addTyped(call, node, graph, dependencies, count, made);                                    \
  }
#define FARGPU_SET_NODE(name, made, ...) \
  CUresult front::name(Call& call, CUgraphNode node, __VA_ARGS__) { return setTyped(call, node, made); }
#define FARGPU_SET_EXEC_NODE(name, made, ...)                                               \
  CUresult front::name(Call& call, CUgraphExec executable, CUgraphNode node, __VA_ARGS__) { \
    return setTyped(call, executable, node, made);                                          \
  }
#define FARGPU_GET_NODE(name, type, Wanted)                                            \
  CUresult front::name(Call& call, CUgraphNode node, std::add_pointer_t<Wanted> out) { \
    return getTyped(call, node, type, out);                                            \
  }

// clang-format off
FARGPU_ADD_NODE(cuGraphAddKernelNode, kernelNode(given), const CUDA_KERNEL_NODE_PARAMS_v1* given)
FARGPU_ADD_NODE(cuGraphAddKernelNode_v2, kernelNode(given), const CUDA_KERNEL_NODE_PARAMS* given)
FARGPU_ADD_NODE(cuGraphAddMemcpyNode, copyNode(given, context), const CUDA_MEMCPY3D* given, CUcontext context)
FARGPU_ADD_NODE(cuGraphAddMemsetNode, fillNode(given, context), const CUDA_MEMSET_NODE_PARAMS* given, CUcontext context)
FARGPU_ADD_NODE(cuGraphAddHostNode, hostNode(given), const CUDA_HOST_NODE_PARAMS* given)
FARGPU_ADD_NODE(cuGraphAddBatchMemOpNode, operationsNode(given), const CUDA_BATCH_MEM_OP_NODE_PARAMS* given)
FARGPU_ADD_NODE(cuGraphAddChildGraphNode, childNode(child), CUgraph child)
FARGPU_ADD_NODE(cuGraphAddEventRecordNode, recordNode(event), CUevent event)
FARGPU_ADD_NODE(cuGraphAddEventWaitNode, waitNode(event), CUevent event)
FARGPU_ADD_NODE(cuGraphAddMemFreeNode, freeNode(address), CUdeviceptr address)
FARGPU_ADD_NODE(cuGraphAddEmptyNode, CUgraphNodeParams{CU_GRAPH_NODE_TYPE_EMPTY})

FARGPU_SET_NODE(cuGraphKernelNodeSetParams, kernelNode(given), const CUDA_KERNEL_NODE_PARAMS_v1* given)
FARGPU_SET_NODE(cuGraphKernelNodeSetParams_v2, kernelNode(given), const CUDA_KERNEL_NODE_PARAMS* given)
FARGPU_SET_NODE(cuGraphMemcpyNodeSetParams, copyNode(given, threadsContext(call)), const CUDA_MEMCPY3D* given)
FARGPU_SET_NODE(cuGraphMemsetNodeSetParams, fillNode(given, threadsContext(call)), const CUDA_MEMSET_NODE_PARAMS* given)
FARGPU_SET_NODE(cuGraphHostNodeSetParams, hostNode(given), const CUDA_HOST_NODE_PARAMS* given)
FARGPU_SET_NODE(cuGraphBatchMemOpNodeSetParams, operationsNode(given), const CUDA_BATCH_MEM_OP_NODE_PARAMS* given)
FARGPU_SET_NODE(cuGraphEventRecordNodeSetEvent, recordNode(event), CUevent event)
FARGPU_SET_NODE(cuGraphEventWaitNodeSetEvent, waitNode(event), CUevent event)

FARGPU_SET_EXEC_NODE(cuGraphExecKernelNodeSetParams, kernelNode(given), const CUDA_KERNEL_NODE_PARAMS_v1* given)
FARGPU_SET_EXEC_NODE(cuGraphExecKernelNodeSetParams_v2, kernelNode(given), const CUDA_KERNEL_NODE_PARAMS* given)
FARGPU_SET_EXEC_NODE(cuGraphExecMemcpyNodeSetParams, copyNode(given, context), const CUDA_MEMCPY3D* given, CUcontext context)
FARGPU_SET_EXEC_NODE(cuGraphExecMemsetNodeSetParams, fillNode(given, context), const CUDA_MEMSET_NODE_PARAMS* given, CUcontext context)
FARGPU_SET_EXEC_NODE(cuGraphExecHostNodeSetParams, hostNode(given), const CUDA_HOST_NODE_PARAMS* given)
FARGPU_SET_EXEC_NODE(cuGraphExecBatchMemOpNodeSetParams, operationsNode(given), const CUDA_BATCH_MEM_OP_NODE_PARAMS* given)
FARGPU_SET_EXEC_NODE(cuGraphExecChildGraphNodeSetParams, childNode(child), CUgraph child)
FARGPU_SET_EXEC_NODE(cuGraphExecEventRecordNodeSetEvent, recordNode(event), CUevent event)
FARGPU_SET_EXEC_NODE(cuGraphExecEventWaitNodeSetEvent, waitNode(event), CUevent event)

FARGPU_GET_NODE(cuGraphKernelNodeGetParams, CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS_v1)
FARGPU_GET_NODE(cuGraphKernelNodeGetParams_v2, CU_GRAPH_NODE_TYPE_KERNEL, CUDA_KERNEL_NODE_PARAMS)
FARGPU_GET_NODE(cuGraphHostNodeGetParams, CU_GRAPH_NODE_TYPE_HOST, CUDA_HOST_NODE_PARAMS)
FARGPU_GET_NODE(cuGraphMemAllocNodeGetParams, CU_GRAPH_NODE_TYPE_MEM_ALLOC, CUDA_MEM_ALLOC_NODE_PARAMS)
FARGPU_GET_NODE(cuGraphBatchMemOpNodeGetParams, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, CUDA_BATCH_MEM_OP_NODE_PARAMS)
// clang-format on

CUresult front::cuGraphAddMemAllocNode(Call& call, CUgraphNode* node, CUgraph graph, const CUgraphNode* dependencies,
                                       size_t count, CUDA_MEM_ALLOC_NODE_PARAMS* given) {
  FARGPU_LET(parameters, typed<CUDA_MEM_ALLOC_NODE_PARAMS_v2>(CU_GRAPH_NODE_TYPE_MEM_ALLOC, given));
  FARGPU_CHECK(cuGraphAddNode_v2(call, node, graph, dependencies, nullptr, count, &parameters));
  return store(&given->dptr, parameters.alloc.dptr);
}

CUresult front::cuGraphMemcpyNodeGetParams(Call& call, CUgraphNode hNode, CUDA_MEMCPY3D* nodeParams) {
  FARGPU_LET(node, getNode(call, hNode, CU_GRAPH_NODE_TYPE_MEMCPY));
  return store(nodeParams, node.memcpy.copyParams);
}

}  // namespace fargpu::shim
