// The functions for one type of node each. They only translate to and from CUgraphNodeParams.

#include <cstring>

#include "backend/softgpu/api/graph.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// For null parameters, these give a kind of node that does not exist, which every function refuses.
constexpr auto kNoNodeType = static_cast<CUgraphNodeType>(CU_GRAPH_NODE_TYPE_CONDITIONAL + 1);

CUgraphNodeParams generic(const CUDA_KERNEL_NODE_PARAMS* given) {
  if (given == nullptr) return {kNoNodeType};
  return {.type = CU_GRAPH_NODE_TYPE_KERNEL, .kernel = std::bit_cast<CUDA_KERNEL_NODE_PARAMS_v3>(*given)};
}
CUgraphNodeParams generic(const CUDA_MEMCPY3D* given, CUcontext context = nullptr) {
  if (given == nullptr) return {kNoNodeType};
  return {.type = CU_GRAPH_NODE_TYPE_MEMCPY, .memcpy = {.copyCtx = context, .copyParams = *given}};
}
CUgraphNodeParams generic(const CUDA_MEMSET_NODE_PARAMS* given, CUcontext context = nullptr) {
  if (given == nullptr) return {kNoNodeType};
  return {.type = CU_GRAPH_NODE_TYPE_MEMSET,
          .memset = {given->dst, given->pitch, given->value, given->elementSize, given->width, given->height, context}};
}
CUgraphNodeParams generic(const CUDA_HOST_NODE_PARAMS* given) {
  if (given == nullptr) return {kNoNodeType};
  return {.type = CU_GRAPH_NODE_TYPE_HOST, .host = {given->fn, given->userData}};
}
CUgraphNodeParams generic(const CUDA_BATCH_MEM_OP_NODE_PARAMS* given) {
  if (given == nullptr) return {kNoNodeType};
  return {.type = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
          .memOp = {given->ctx, given->count, given->paramArray, given->flags}};
}
CUgraphNodeParams recording(CUevent event) { return {.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD, .eventRecord = {event}}; }
CUgraphNodeParams awaiting(CUevent event) { return {.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT, .eventWait = {event}}; }

CUresult addTyped(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count, CUgraphNodeParams params) {
  return cuGraphAddNode(out, graph, after, nullptr, count, &params);
}
CUresult setTyped(CUgraphNode node, CUgraphNodeParams params) { return cuGraphNodeSetParams(node, &params); }
CUresult setTyped(CUgraphExec executable, CUgraphNode node, CUgraphNodeParams params) {
  return cuGraphExecNodeSetParams(executable, node, &params);
}

// Each typed structure starts as its member of the union does, which is at `offset`.
template <typename T>
CUresult getTyped(CUgraphNode handle, CUgraphNodeType type, T* out,
                  size_t offset = offsetof(CUgraphNodeParams, kernel)) {
  return onGraphPart<GraphNode>(handle, [&](Driver&, GraphNode& node) -> Outcome<> {
    if (out == nullptr || node.command->type() != type) return Failure{CUDA_ERROR_INVALID_VALUE};
    const std::byte* start = reinterpret_cast<const std::byte*>(&node.command->params()) + offset;
    std::memcpy(static_cast<void*>(out), start, sizeof(T));  // NOLINT(bugprone-sizeof-expression): T may be a handle.
    return Ok{};
  });
}

}  // namespace

CUresult cuGraphAddKernelNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* params) {
  return addTyped(out, graph, after, count, generic(params));
}
CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS* params) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_KERNEL, params);
}
CUresult cuGraphKernelNodeSetParams(CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS* params) {
  return setTyped(node, generic(params));
}
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* params) {
  return setTyped(executable, node, generic(params));
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMCPY3D* params, CUcontext context) {
  return addTyped(out, graph, after, count, generic(params, context));
}
CUresult cuGraphMemcpyNodeGetParams(CUgraphNode node, CUDA_MEMCPY3D* params) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_MEMCPY, params, offsetof(CUgraphNodeParams, memcpy.copyParams));
}
CUresult cuGraphMemcpyNodeSetParams(CUgraphNode node, const CUDA_MEMCPY3D* params) {
  return setTyped(node, generic(params));
}
CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* params,
                                        CUcontext context) {
  return setTyped(executable, node, generic(params, context));
}

CUresult cuGraphAddMemsetNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                              const CUDA_MEMSET_NODE_PARAMS* params, CUcontext context) {
  return addTyped(out, graph, after, count, generic(params, context));
}
CUresult cuGraphMemsetNodeGetParams(CUgraphNode node, CUDA_MEMSET_NODE_PARAMS* params) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_MEMSET, params);
}
CUresult cuGraphMemsetNodeSetParams(CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* params) {
  return setTyped(node, generic(params));
}
CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMSET_NODE_PARAMS* params,
                                        CUcontext context) {
  return setTyped(executable, node, generic(params, context));
}

CUresult cuGraphAddHostNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                            const CUDA_HOST_NODE_PARAMS* params) {
  return addTyped(out, graph, after, count, generic(params));
}
CUresult cuGraphHostNodeGetParams(CUgraphNode node, CUDA_HOST_NODE_PARAMS* params) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_HOST, params);
}
CUresult cuGraphHostNodeSetParams(CUgraphNode node, const CUDA_HOST_NODE_PARAMS* params) {
  return setTyped(node, generic(params));
}
CUresult cuGraphExecHostNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_HOST_NODE_PARAMS* params) {
  return setTyped(executable, node, generic(params));
}

CUresult cuGraphAddBatchMemOpNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                                  const CUDA_BATCH_MEM_OP_NODE_PARAMS* params) {
  return addTyped(out, graph, after, count, generic(params));
}
CUresult cuGraphBatchMemOpNodeGetParams(CUgraphNode node, CUDA_BATCH_MEM_OP_NODE_PARAMS* params) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, params);
}
CUresult cuGraphBatchMemOpNodeSetParams(CUgraphNode node, const CUDA_BATCH_MEM_OP_NODE_PARAMS* params) {
  return setTyped(node, generic(params));
}
CUresult cuGraphExecBatchMemOpNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                            const CUDA_BATCH_MEM_OP_NODE_PARAMS* params) {
  return setTyped(executable, node, generic(params));
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                                   CUevent event) {
  return addTyped(out, graph, after, count, recording(event));
}
CUresult cuGraphEventRecordNodeGetEvent(CUgraphNode node, CUevent* event) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
}
CUresult cuGraphEventRecordNodeSetEvent(CUgraphNode node, CUevent event) { return setTyped(node, recording(event)); }
CUresult cuGraphExecEventRecordNodeSetEvent(CUgraphExec executable, CUgraphNode node, CUevent event) {
  return setTyped(executable, node, recording(event));
}

CUresult cuGraphAddEventWaitNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                                 CUevent event) {
  return addTyped(out, graph, after, count, awaiting(event));
}
CUresult cuGraphEventWaitNodeGetEvent(CUgraphNode node, CUevent* event) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}
CUresult cuGraphEventWaitNodeSetEvent(CUgraphNode node, CUevent event) { return setTyped(node, awaiting(event)); }
CUresult cuGraphExecEventWaitNodeSetEvent(CUgraphExec executable, CUgraphNode node, CUevent event) {
  return setTyped(executable, node, awaiting(event));
}

CUresult cuGraphAddEmptyNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count) {
  return addTyped(out, graph, after, count, {CU_GRAPH_NODE_TYPE_EMPTY});
}
CUresult cuGraphAddChildGraphNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                                  CUgraph child) {
  return addTyped(out, graph, after, count, {.type = CU_GRAPH_NODE_TYPE_GRAPH, .graph = {child}});
}

CUresult cuGraphAddMemAllocNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS* params) {
  if (params == nullptr) return CUDA_ERROR_INVALID_VALUE;
  CUgraphNodeParams all{.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC,
                        .alloc = std::bit_cast<CUDA_MEM_ALLOC_NODE_PARAMS_v2>(*params)};
  const CUresult status = cuGraphAddNode(out, graph, after, nullptr, count, &all);
  params->dptr = all.alloc.dptr;
  return status;
}
CUresult cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS* params) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_MEM_ALLOC, params);
}
CUresult cuGraphAddMemFreeNode(CUgraphNode* out, CUgraph graph, const CUgraphNode* after, size_t count,
                               CUdeviceptr address) {
  return addTyped(out, graph, after, count, {.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .free = {address}});
}
CUresult cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr* address) {
  return getTyped(node, CU_GRAPH_NODE_TYPE_MEM_FREE, address);
}
