#include "backend/softgpu/api/enqueue.h"
#include "backend/softgpu/api/graph.h"
#include "backend/softgpu/graph/executable.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

template <typename Body>
CUresult onExecutable(CUgraphExec handle, const Body& body) {
  return onObject<Executable, CUDA_ERROR_INVALID_VALUE>(handle, body);
}

// An executable is busy while a launch waits for room in a stream, so the graph mutex is never held while using one.
Outcome<FrozenGraph> freezeGraph(Driver& driver, CUgraph handle) {
  const std::lock_guard lock(driver.graphMutex());
  FARGPU_LET(graph, graphNamed(driver, handle));
  CUDA_GRAPH_INSTANTIATE_PARAMS verdict{};
  return FrozenGraph::of(*graph, verdict);
}

// The node must still be in the graph that the executable was made from.
template <typename Body>
CUresult onItem(CUgraphExec handle, CUgraphNode node, const Body& body) {
  return onExecutable(handle, [&](Driver& driver, Executable& executable) -> Outcome<> {
    FARGPU_TRY(driver.handles().find<GraphNode>(node, CUDA_ERROR_INVALID_VALUE));
    return executable.withItem(node, [&](FrozenGraph::Item& item) { return body(driver, item); });
  });
}

Outcome<> checkSwitchable(const FrozenGraph::Item& item) {
  return require(item.command->type() <= CU_GRAPH_NODE_TYPE_MEMSET);
}

bool isOneRow(const Command& command) {
  const CUDA_MEMCPY3D& copy = command.params().memcpy.copyParams;
  return copy.Height == 1 && copy.Depth == 1;
}

}  // namespace

CUresult cuGraphInstantiateWithParams(CUgraphExec* out, CUgraph handle, CUDA_GRAPH_INSTANTIATE_PARAMS* params) {
  if (params == nullptr) return CUDA_ERROR_INVALID_VALUE;
  params->hErrNode_out = nullptr;
  params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  return onGraphPart<Graph>(handle, [&](Driver& driver, Graph& graph) -> Outcome<> {
    const std::uint64_t flags = params->flags & ~std::uint64_t{CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
    FARGPU_TRY(require(out != nullptr && flags < 2ULL * CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY));
    if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH) != 0) {
      return Failure{CUDA_ERROR_NOT_SUPPORTED, "launching graphs from the device is not implemented"};
    }
    if (flags != params->flags) FARGPU_TRY(driver.stream(params->hUploadStream));
    FARGPU_TRY(require(!graph.isUnique() || (graph.parent == nullptr && graph.executable.expired()),
                       CUDA_ERROR_NOT_SUPPORTED));
    FARGPU_LET(frozen, FrozenGraph::of(graph, *params));
    const auto executable = std::make_shared<Executable>(std::move(frozen), flags);
    graph.executable = executable;
    params->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return answer(out, driver.handles().add(executable));
  });
}

CUresult cuGraphInstantiate(CUgraphExec* out, CUgraph graph, unsigned long long flags) {
  if ((flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) != 0) return CUDA_ERROR_INVALID_VALUE;  // It needs a stream.
  CUDA_GRAPH_INSTANTIATE_PARAMS params{flags};
  return cuGraphInstantiateWithParams(out, graph, &params);
}

CUresult cuGraphExecDestroy(CUgraphExec handle) {
  return onExecutable(handle, [&](Driver& driver, Executable&) { return driver.handles().remove<Executable>(handle); });
}

CUresult cuGraphExecGetFlags(CUgraphExec handle, cuuint64_t* flags) {
  return onExecutable(handle, [&](Driver&, Executable& executable) { return answer(flags, executable.flags); });
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream streamHandle) {
  return onLiveStream(streamHandle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_LET(executable, driver.handles().find<Executable>(handle, CUDA_ERROR_INVALID_VALUE));
    return executable->launch(driver, stream);
  });
}

// An executable is ready as soon as it exists, but for the memory that it allocates.
CUresult cuGraphUpload(CUgraphExec handle, CUstream stream) {
  return onLiveStream(stream, [&](Driver& driver, const Stream& live) -> Outcome<> {
    FARGPU_LET(executable, driver.handles().find<Executable>(handle, CUDA_ERROR_INVALID_VALUE));
    return executable->reserveMemory(driver, live);
  });
}

CUresult cuGraphExecUpdate(CUgraphExec handle, CUgraph graph, CUgraphExecUpdateResultInfo* info) {
  if (info == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *info = {CU_GRAPH_EXEC_UPDATE_ERROR};
  return onExecutable(handle, [&](Driver& driver, Executable& executable) -> Outcome<> {
    FARGPU_LET(next, freezeGraph(driver, graph));
    *info = executable.update(next);
    return require(info->result == CU_GRAPH_EXEC_UPDATE_SUCCESS, CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  });
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec handle, CUgraphNode node, CUgraph graph) {
  return onExecutable(handle, [&](Driver& driver, Executable& executable) -> Outcome<> {
    FARGPU_LET(next, freezeGraph(driver, graph));
    return executable.withItem(node, [&](FrozenGraph::Item& item) -> Outcome<> {
      FARGPU_TRY(require(item.command->type() == CU_GRAPH_NODE_TYPE_GRAPH && next.conditions.empty()));
      FrozenGraph changed = item.bodies.front();
      FARGPU_TRY(require(changed.updateFrom(next).result == CU_GRAPH_EXEC_UPDATE_SUCCESS));
      item.bodies.front() = std::move(changed);
      return Ok{};
    });
  });
}

CUresult cuGraphExecNodeSetParams(CUgraphExec handle, CUgraphNode node, CUgraphNodeParams* params) {
  if (params == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (params->type == CU_GRAPH_NODE_TYPE_GRAPH)
    return cuGraphExecChildGraphNodeSetParams(handle, node, params->graph.graph);
  return onItem(handle, node, [&](Driver& driver, FrozenGraph::Item& item) -> Outcome<> {
    FARGPU_LET(command, commandFor(driver, *params, item.command.get()));
    FARGPU_TRY(require(item.command->checkUpdate(*command) == CU_GRAPH_EXEC_UPDATE_SUCCESS));
    FARGPU_TRY(require(params->type != CU_GRAPH_NODE_TYPE_MEMCPY || (isOneRow(*item.command) && isOneRow(*command))));
    item.command = command;
    return Ok{};
  });
}

CUresult cuGraphNodeSetEnabled(CUgraphExec handle, CUgraphNode node, unsigned enabled) {
  return onItem(handle, node, [&](Driver&, FrozenGraph::Item& item) -> Outcome<> {
    FARGPU_TRY(checkSwitchable(item));
    item.enabled = enabled != 0;
    return Ok{};
  });
}

CUresult cuGraphNodeGetEnabled(CUgraphExec handle, CUgraphNode node, unsigned* enabled) {
  return onItem(handle, node, [&](Driver&, FrozenGraph::Item& item) -> Outcome<> {
    FARGPU_TRY(checkSwitchable(item));
    return answer(enabled, item.enabled);
  });
}
