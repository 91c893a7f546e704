#include "backend/softgpu/graph/graph.h"

#include <algorithm>

namespace fargpu::soft {

Outcome<Dependencies> dependenciesFrom(const CUgraphNode* nodes, const CUgraphEdgeData* data, std::size_t count) {
  if (nodes == nullptr && count > 0) return Failure{CUDA_ERROR_INVALID_VALUE};
  Dependencies all;
  for (std::size_t at = 0; at < count; ++at) all.push_back({nodes[at], data == nullptr ? CUgraphEdgeData{} : data[at]});
  return all;
}

std::shared_ptr<Graph> Graph::create(Handles& handles) {
  auto graph = std::make_shared<Graph>(handles);
  graph->handle = static_cast<CUgraph>(handles.add(graph));
  return graph;
}

void Graph::destroy() {
  for (const auto& node : nodes_) {
    for (const auto& body : node->bodies) body->destroy();
  }
  nodes_.clear();
  parent = nullptr;
  static_cast<void>(handles_.remove<Graph>(std::exchange(handle, nullptr)));
}

Outcome<std::shared_ptr<Graph>> Graph::clone() const {
  FARGPU_TRY(require(!isUnique(), CUDA_ERROR_NOT_SUPPORTED));
  std::shared_ptr<Graph> copy = create(handles_);
  copy->userObjects = userObjects;
  std::map<CUgraphNode, CUgraphNode> twins;
  for (const auto& node : nodes_) {
    GraphNode& twin = copy->append(node->command);
    twin.original = node->handle;
    twin.dependencies = node->dependencies;
    for (const auto& body : node->bodies) copy->embed(twin, *body->clone());
    twins[node->handle] = twin.handle;
  }
  for (const auto& twin : copy->nodes_) {
    for (Dependency& dependency : twin->dependencies) dependency.node = twins[dependency.node];
  }
  return copy;
}

Outcome<GraphNode*> Graph::node(CUgraphNode which) const {
  FARGPU_LET(found, handles_.find<GraphNode>(which, CUDA_ERROR_INVALID_VALUE));
  FARGPU_TRY(require(found->graph == this));
  return found.get();
}

Outcome<> Graph::check(const Dependencies& more, const Dependencies& existing) const {
  std::set<CUgraphNode> seen;
  for (const Dependency& dependency : existing) seen.insert(dependency.node);
  for (const Dependency& dependency : more) {
    FARGPU_LET(from, node(dependency.node));
    FARGPU_TRY(require(seen.insert(dependency.node).second));
    const CUgraphEdgeData& data = dependency.data;
    FARGPU_TRY(
        require(dependency.isPlain() || (from->command->type() == CU_GRAPH_NODE_TYPE_KERNEL && data.to_port == 0 &&
                                         data.from_port <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER &&
                                         data.type <= CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)));
  }
  return Ok{};
}

GraphNode& Graph::append(SharedCommand command) {
  const auto node = std::make_shared<GraphNode>(GraphNode{.graph = this, .command = std::move(command)});
  node->handle = static_cast<CUgraphNode>(handles_.add(node, handle));
  return *nodes_.emplace_back(node);
}

Outcome<GraphNode*> Graph::add(SharedCommand command, const Dependencies& dependencies) {
  FARGPU_TRY(check(dependencies));
  const bool frees = command->type() == CU_GRAPH_NODE_TYPE_MEM_FREE;
  FARGPU_TRY(require(parent == nullptr || (!frees && command->type() != CU_GRAPH_NODE_TYPE_MEM_ALLOC),
                     CUDA_ERROR_NOT_SUPPORTED));
  FARGPU_TRY(require(!frees || freed_.insert(command->params().free.dptr).second));
  GraphNode& node = append(std::move(command));
  node.dependencies = dependencies;
  return &node;
}

Outcome<> Graph::remove(const GraphNode& node) {
  FARGPU_TRY(require(!hasMemoryNodes(), CUDA_ERROR_NOT_SUPPORTED));
  const CUgraphNode gone = node.handle;
  for (const auto& body : node.bodies) body->destroy();
  std::erase_if(nodes_, [&](const auto& each) { return each->handle == gone; });
  for (const auto& other : nodes_) {
    std::erase_if(other->dependencies, [&](const Dependency& dependency) { return dependency.node == gone; });
  }
  return handles_.remove<GraphNode>(gone);
}

void Graph::embed(GraphNode& node, std::shared_ptr<Graph> body) {
  body->parent = this;
  node.bodyHandles.push_back(body->handle);
  node.bodies.push_back(std::move(body));
}

bool Graph::contains(CUgraphNodeType type) const {
  return std::ranges::any_of(nodes_, [&](const auto& node) {
    return node->command->type() == type ||
           std::ranges::any_of(node->bodies, [&](const auto& body) { return body->contains(type); });
  });
}

}  // namespace fargpu::soft
