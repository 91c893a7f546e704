#include "backend/softgpu/api/graph.h"
#include "backend/softgpu/api/module.h"
#include "backend/softgpu/graph/capture.h"
#include "backend/softgpu/work/copy.h"
#include "backend/softgpu/work/kernel.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

class ConditionalCommand final : public Command {
 public:
  explicit ConditionalCommand(const CUDA_CONDITIONAL_NODE_PARAMS& params) : Command(CU_GRAPH_NODE_TYPE_CONDITIONAL) {
    params_.conditional = params;
  }

  CUgraphExecUpdateResult checkUpdate(const Command& next) const override {
    const CUDA_CONDITIONAL_NODE_PARAMS& other = next.params().conditional;
    return other.type == params_.conditional.type && other.size == params_.conditional.size
               ? CU_GRAPH_EXEC_UPDATE_SUCCESS
               : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
  }
};

Outcome<SharedCommand> conditionalCommand(const CUDA_CONDITIONAL_NODE_PARAMS& params) {
  constexpr unsigned kMostBranches[] = {2, 1, 1 << 16};  // By type.
  FARGPU_TRY(require(params.type < std::size(kMostBranches) && params.size - 1 < kMostBranches[params.type]));
  return SharedCommand(std::make_shared<ConditionalCommand>(params));
}

Outcome<SharedCommand> kernelNodeCommand(Driver& driver, CUDA_KERNEL_NODE_PARAMS_v3 params,
                                         LaunchAttributes attributes) {
  if (!driver.handles().find<Function>(params.func)) {
    if (params.func != nullptr) params.kern = reinterpret_cast<CUkernel>(params.func);
    FARGPU_LET(context, driver.context(params.ctx));
    FARGPU_LET(function, functionHandleIn(driver, *context, params.kern));
    params.func = function;
  }
  return KernelCommand::create(driver, params, std::move(attributes));
}

bool hasChangeableParams(CUgraphNodeType type) {
  return type != CU_GRAPH_NODE_TYPE_EMPTY &&
         (type <= CU_GRAPH_NODE_TYPE_EVENT_RECORD || type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
}

// Finds a bad address when the node is made, and not first at a launch.
Outcome<SharedCommand> checked(Driver& driver, Outcome<SharedCommand> command) {
  Schedule trial(driver, nullptr);
  if (command) FARGPU_TRY((*command)->addTo(trial));
  return command;
}

bool knowsCondition(const Graph* graph, const CUDA_CONDITIONAL_NODE_PARAMS& params) {
  if (graph == nullptr) return false;
  const auto rule = graph->conditions.find(params.handle);
  if (rule == graph->conditions.end()) return knowsCondition(graph->parent, params);
  return params.ctx == nullptr || params.ctx == rule->second.context;
}

// What a child node of `parent` will hold: a clone, or the graph itself.
Outcome<std::shared_ptr<Graph>> childFor(Driver& driver, const Graph& parent,
                                         const CUDA_CHILD_GRAPH_NODE_PARAMS& params) {
  FARGPU_LET(child, graphNamed(driver, params.graph));
  if (params.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_CLONE) return child->clone();
  const Graph* root = &parent;
  while (root->parent != nullptr) root = root->parent;
  FARGPU_TRY(require(params.ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE && child->parent == nullptr &&
                     child.get() != root && !driver.captures().isBuilding(*child)));
  FARGPU_TRY(require(!child->contains(CU_GRAPH_NODE_TYPE_CONDITIONAL), CUDA_ERROR_NOT_SUPPORTED));
  return child;
}

Outcome<> replaceChild(Driver& driver, GraphNode& node, const CUDA_CHILD_GRAPH_NODE_PARAMS& params) {
  FARGPU_TRY(require(!driver.captures().isBuilding(*node.bodies.front()), CUDA_ERROR_ILLEGAL_STATE));
  FARGPU_LET(child, childFor(driver, *node.graph, params));
  std::exchange(node.bodies, {}).front()->destroy();
  node.bodyHandles.clear();
  node.graph->embed(node, child);
  return Ok{};
}

template <typename Body>
CUresult onKernelNode(CUgraphNode handle, const Body& body) {
  return onGraphPart<GraphNode>(handle, [&](Driver& driver, GraphNode& node) -> Outcome<> {
    FARGPU_TRY(require(node.command->type() == CU_GRAPH_NODE_TYPE_KERNEL));
    return body(driver, node, KernelCommand::attributesOf(*node.command));
  });
}

Outcome<> setNodeAttributes(Driver& driver, GraphNode& node, LaunchAttributes attributes) {
  FARGPU_LET(command, KernelCommand::create(driver, node.command->params().kernel, std::move(attributes)));
  node.command = command;
  return Ok{};
}

}  // namespace

Outcome<SharedCommand> fargpu::soft::commandFor(Driver& driver, const CUgraphNodeParams& params,
                                                const Command* replaced) {
  FARGPU_TRY(require(replaced == nullptr || (replaced->type() == params.type && hasChangeableParams(params.type))));
  switch (params.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      return kernelNodeCommand(driver, params.kernel,
                               replaced == nullptr ? LaunchAttributes() : KernelCommand::attributesOf(*replaced));
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      return copyCommand(driver, params.memcpy);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      return checked(driver, fillCommand(params.memset));
    case CU_GRAPH_NODE_TYPE_HOST:
      return hostCommand(params.host);
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_EMPTY:
      return std::make_shared<const Command>(params.type);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return eventCommand(driver, params.type, params.eventWait.event);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return eventCommand(driver, params.type, params.eventRecord.event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return allocationCommand(driver, params.alloc);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return freeCommand(driver, params.free.dptr);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return checked(driver, valueCommand(params.memOp));
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return conditionalCommand(params.conditional);
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
      return Failure{CUDA_ERROR_NOT_SUPPORTED};
  }
  return Failure{CUDA_ERROR_INVALID_VALUE};
}

CUresult cuGraphAddNode(CUgraphNode* out, CUgraph handle, const CUgraphNode* nodes, const CUgraphEdgeData* edges,
                        size_t count, CUgraphNodeParams* params) {
  if (out == nullptr || params == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return onGraphPart<Graph>(handle, [&](Driver& driver, Graph& graph) -> Outcome<> {
    FARGPU_LET(dependencies, dependenciesFrom(nodes, edges, count));
    FARGPU_TRY(graph.check(dependencies));
    FARGPU_LET(command, commandFor(driver, *params));
    const bool isConditional = params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
    FARGPU_TRY(require(!isConditional || knowsCondition(&graph, params->conditional)));
    FARGPU_LET(child, params->type == CU_GRAPH_NODE_TYPE_GRAPH ? childFor(driver, graph, params->graph)
                                                               : std::shared_ptr<Graph>());
    FARGPU_LET(node, graph.add(command, dependencies));
    if (child != nullptr) graph.embed(*node, child);
    if (isConditional) {
      while (node->bodies.size() < params->conditional.size) graph.embed(*node, Graph::create(driver.handles()));
      params->conditional.phGraph_out = node->bodyHandles.data();
    }
    if (params->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) params->alloc.dptr = command->params().alloc.dptr;
    return answer(out, node->handle);
  });
}

CUresult cuGraphNodeSetParams(CUgraphNode handle, CUgraphNodeParams* params) {
  if (params == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return onGraphPart<GraphNode>(handle, [&](Driver& driver, GraphNode& node) -> Outcome<> {
    FARGPU_LET(command, commandFor(driver, *params, node.command.get()));
    node.command = command;
    return params->type == CU_GRAPH_NODE_TYPE_GRAPH ? replaceChild(driver, node, params->graph) : Ok{};
  });
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode handle, CUgraph* child) {
  return onGraphPart<GraphNode>(handle, [&](Driver&, GraphNode& node) -> Outcome<> {
    FARGPU_TRY(require(node.command->type() == CU_GRAPH_NODE_TYPE_GRAPH));
    return answer(child, node.bodyHandles.front());
  });
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode handle, CUkernelNodeAttrID which, CUkernelNodeAttrValue* value) {
  return onKernelNode(handle, [&](Driver&, GraphNode&, const LaunchAttributes& attributes) -> Outcome<> {
    FARGPU_TRY(require(LaunchAttributes::appliesToNodes(which)));
    return answer(value, attributes.get(which));
  });
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode handle, CUkernelNodeAttrID which,
                                       const CUkernelNodeAttrValue* value) {
  if (value == nullptr || !LaunchAttributes::appliesToNodes(which)) return CUDA_ERROR_INVALID_VALUE;
  return onKernelNode(handle, [&](Driver& driver, GraphNode& node, LaunchAttributes attributes) -> Outcome<> {
    FARGPU_TRY(attributes.set(which, *value));
    return setNodeAttributes(driver, node, std::move(attributes));
  });
}

CUresult cuGraphKernelNodeCopyAttributes(CUgraphNode to, CUgraphNode from) {
  return onKernelNode(from, [&](Driver& driver, GraphNode& source, const LaunchAttributes& attributes) -> Outcome<> {
    FARGPU_LET(target, driver.handles().find<GraphNode>(to, CUDA_ERROR_INVALID_VALUE));
    const CUgraphNodeParams& params = target->command->params();
    FARGPU_TRY(
        require(params.type == CU_GRAPH_NODE_TYPE_KERNEL && params.kernel.ctx == source.command->params().kernel.ctx));
    return setNodeAttributes(driver, *target, attributes);
  });
}
