#include "backend/softgpu/api/graph.h"

#include <algorithm>
#include <fstream>

#include "backend/softgpu/graph/capture.h"
#include "backend/softgpu/work/kernel.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// The convention of every query here: with no array it counts, and with one it fills it and pads it with nulls.
Outcome<> listNodes(const Dependencies& all, CUgraphNode* nodes, CUgraphEdgeData* edges, size_t* count) {
  if (count == nullptr || (nodes == nullptr && edges != nullptr)) return Failure{CUDA_ERROR_INVALID_VALUE};
  if (nodes == nullptr) return answer(count, all.size());
  FARGPU_TRY(require(edges != nullptr || std::ranges::all_of(all, &Dependency::isPlain), CUDA_ERROR_LOSSY_QUERY));
  for (size_t at = 0; at < *count; ++at) {
    const Dependency entry = at < all.size() ? all[at] : Dependency{};
    nodes[at] = entry.node;
    if (edges != nullptr) edges[at] = entry.data;
  }
  return answer(count, std::min(*count, all.size()));
}

CUresult listNodesOf(CUgraph handle, bool rootsOnly, CUgraphNode* nodes, size_t* count) {
  return onGraphPart<Graph>(handle, [&](Driver&, Graph& graph) {
    Dependencies all;
    for (const auto& node : graph.nodes()) {
      if (!rootsOnly || node->dependencies.empty()) all.push_back({node->handle});
    }
    return listNodes(all, nodes, nullptr, count);
  });
}

// Applies `change` to each edge, with the dependencies of the node that the edge leads to. All succeed or none does.
template <typename Change>
CUresult changeEdges(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData* edges,
                     size_t count, const Change& change) {
  return onGraphPart<Graph>(handle, [&](Driver&, Graph& graph) -> Outcome<> {
    FARGPU_LET(sources, dependenciesFrom(from, edges, count));
    FARGPU_LET(targets, dependenciesFrom(to, nullptr, count));
    std::map<GraphNode*, Dependencies> changed;
    for (size_t at = 0; at < count; ++at) {
      FARGPU_LET(node, graph.node(targets[at].node));
      FARGPU_TRY(require(sources[at].node != node->handle));
      FARGPU_TRY(change(graph, changed.try_emplace(node, node->dependencies).first->second, sources[at]));
    }
    for (auto& [node, dependencies] : changed) node->dependencies = std::move(dependencies);
    return Ok{};
  });
}

void writeDot(std::ostream& out, const Graph& graph) {
  constexpr const char* kNames[] = {"KERNEL",    "MEMCPY",     "MEMSET",       "HOST",       "GRAPH",
                                    "EMPTY",     "EVENT_WAIT", "EVENT_RECORD", "",           "",
                                    "MEM_ALLOC", "MEM_FREE",   "BATCH_MEM_OP", "CONDITIONAL"};
  out << "subgraph \"cluster_" << graph.handle << "\" {\nlabel=\"" << graph.handle << "\";\n";
  for (const auto& node : graph.nodes()) {
    out << '"' << node->handle << "\" [label=\"" << kNames[node->command->type()];
    if (const auto* kernel = dynamic_cast<const KernelCommand*>(node->command.get())) out << "\\n" << kernel->name();
    for (const auto& body : node->bodies) out << "\\n" << body->handle;
    out << "\"];\n";
    for (const Dependency& dependency : node->dependencies)
      out << '"' << dependency.node << "\" -> \"" << node->handle << "\";\n";
    for (const auto& body : node->bodies) writeDot(out, *body);
  }
  out << "}\n";
}

}  // namespace

CUresult cuGraphCreate(CUgraph* handle, unsigned flags) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(handle != nullptr && flags == 0));
    return answer(handle, Graph::create(driver.handles())->handle);
  });
}

CUresult cuGraphDestroy(CUgraph handle) {
  return onGraphPart<Graph>(handle, [](Driver& driver, Graph& graph) -> Outcome<> {
    FARGPU_TRY(require(graph.parent == nullptr));
    FARGPU_TRY(require(!driver.captures().isBuilding(graph), CUDA_ERROR_ILLEGAL_STATE));
    graph.destroy();
    return Ok{};
  });
}

CUresult cuGraphDestroyNode(CUgraphNode handle) {
  return onGraphPart<GraphNode>(handle, [](Driver& driver, GraphNode& node) -> Outcome<> {
    FARGPU_TRY(require(!driver.captures().isBuilding(*node.graph), CUDA_ERROR_ILLEGAL_STATE));
    return node.graph->remove(node);
  });
}

CUresult cuGraphClone(CUgraph* clone, CUgraph handle) {
  return onGraphPart<Graph>(handle, [&](Driver&, Graph& graph) -> Outcome<> {
    FARGPU_TRY(require(clone != nullptr));
    FARGPU_LET(copy, graph.clone());
    return answer(clone, copy->handle);
  });
}

CUresult cuGraphNodeFindInClone(CUgraphNode* found, CUgraphNode original, CUgraph clone) {
  return onGraphPart<Graph>(clone, [&](Driver& driver, Graph& graph) -> Outcome<> {
    FARGPU_TRY(driver.handles().find<GraphNode>(original, CUDA_ERROR_INVALID_VALUE));
    const auto twin = std::ranges::find(graph.nodes(), original, &GraphNode::original);
    FARGPU_TRY(require(twin != graph.nodes().end()));
    return answer(found, (*twin)->handle);
  });
}

CUresult cuGraphNodeGetType(CUgraphNode handle, CUgraphNodeType* type) {
  return onGraphPart<GraphNode>(handle, [&](Driver&, GraphNode& node) { return answer(type, node.command->type()); });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return listNodesOf(graph, false, nodes, count);
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return listNodesOf(graph, true, nodes, count);
}

CUresult cuGraphGetEdges(CUgraph handle, CUgraphNode* from, CUgraphNode* to, CUgraphEdgeData* edges, size_t* count) {
  return onGraphPart<Graph>(handle, [&](Driver&, Graph& graph) -> Outcome<> {
    if (count == nullptr || (from == nullptr) != (to == nullptr)) return Failure{CUDA_ERROR_INVALID_VALUE};
    Dependencies sources;
    Dependencies targets;
    for (const auto& node : graph.nodes()) {
      sources.insert(sources.end(), node->dependencies.begin(), node->dependencies.end());
      targets.resize(sources.size(), {node->handle});
    }
    size_t room = *count;
    FARGPU_TRY(listNodes(sources, from, edges, &room));
    return listNodes(targets, to, nullptr, count);
  });
}

CUresult cuGraphNodeGetDependencies(CUgraphNode handle, CUgraphNode* nodes, CUgraphEdgeData* edges, size_t* count) {
  return onGraphPart<GraphNode>(
      handle, [&](Driver&, GraphNode& node) { return listNodes(node.dependencies, nodes, edges, count); });
}

CUresult cuGraphNodeGetDependentNodes(CUgraphNode handle, CUgraphNode* nodes, CUgraphEdgeData* edges, size_t* count) {
  return onGraphPart<GraphNode>(handle, [&](Driver&, GraphNode& node) {
    Dependencies dependents;
    for (const auto& other : node.graph->nodes()) {
      for (const Dependency& dependency : other->dependencies) {
        if (dependency.node == handle) dependents.push_back({other->handle, dependency.data});
      }
    }
    return listNodes(dependents, nodes, edges, count);
  });
}

CUresult cuGraphAddDependencies(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                                const CUgraphEdgeData* edges, size_t count) {
  return changeEdges(handle, from, to, edges, count,
                     [](Graph& graph, Dependencies& all, const Dependency& edge) -> Outcome<> {
                       FARGPU_TRY(graph.check({edge}, all));
                       all.push_back(edge);
                       return Ok{};
                     });
}

CUresult cuGraphRemoveDependencies(CUgraph handle, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData* edges, size_t count) {
  return changeEdges(handle, from, to, edges, count,
                     [](Graph& graph, Dependencies& all, const Dependency& edge) -> Outcome<> {
                       FARGPU_TRY(require(!graph.hasMemoryNodes(), CUDA_ERROR_NOT_SUPPORTED));
                       return require(std::erase(all, edge) != 0);
                     });
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle* out, CUgraph handle, CUcontext contextHandle,
                                        unsigned value, unsigned flags) {
  return onGraphPart<Graph>(handle, [&](Driver& driver, Graph& graph) -> Outcome<> {
    FARGPU_TRY(require(out != nullptr && flags <= CU_GRAPH_COND_ASSIGN_DEFAULT));
    FARGPU_LET(context, driver.context(contextHandle));
    const auto number =
        reinterpret_cast<CUgraphConditionalHandle>(driver.handles().add(std::make_shared<Ok>(), handle));
    graph.conditions[number] = {context->identity().context, flags == 0 ? std::nullopt : std::optional(value)};
    return answer(out, number);
  });
}

// Shows each node's type, and a kernel's name, whatever details the flags ask for.
CUresult cuGraphDebugDotPrint(CUgraph handle, const char* path, unsigned /*flags*/) {
  return onGraphPart<Graph>(handle, [&](Driver&, Graph& graph) -> Outcome<> {
    FARGPU_TRY(require(path != nullptr));
    std::ofstream out(path);
    writeDot(out << "digraph dot {\n", graph);
    return require(static_cast<bool>(out << "}\n" << std::flush), CUDA_ERROR_OPERATING_SYSTEM);
  });
}
