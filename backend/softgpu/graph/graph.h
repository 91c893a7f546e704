#pragma once

#include <bit>
#include <optional>

#include "backend/softgpu/work/command.h"

// Graphs as the program builds them. Driver::graphMutex guards all of them.
namespace fargpu::soft {

class Graph;

struct Dependency {
  CUgraphNode node;
  CUgraphEdgeData data{};

  bool isPlain() const { return std::bit_cast<std::uint64_t>(data) == 0; }
  bool operator==(const Dependency& other) const {
    return node == other.node && std::bit_cast<std::uint64_t>(data) == std::bit_cast<std::uint64_t>(other.data);
  }
};
using Dependencies = std::vector<Dependency>;

// `data` may be null.
Outcome<Dependencies> dependenciesFrom(const CUgraphNode* nodes, const CUgraphEdgeData* data, std::size_t count);

struct GraphNode {
  CUgraphNode handle = nullptr;
  Graph* graph = nullptr;  // Which outlives the node's handle.
  SharedCommand command;
  Dependencies dependencies;
  std::vector<std::shared_ptr<Graph>> bodies;  // A child graph, or the branches of a conditional.
  std::vector<CUgraph> bodyHandles;
  CUgraphNode original = nullptr;  // What this is a clone of.
};

// What a CUgraphConditionalHandle stands for.
struct ConditionRule {
  CUcontext context;
  std::optional<unsigned> valueAtLaunch;
};

class Graph {
 public:
  static std::shared_ptr<Graph> create(Handles& handles);
  explicit Graph(Handles& handles) : handles_(handles) {}
  // Ends the handles of the graph and of all that is in it.
  void destroy();
  Outcome<std::shared_ptr<Graph>> clone() const;

  const std::vector<std::shared_ptr<GraphNode>>& nodes() const { return nodes_; }
  // Fails for a node of another graph.
  Outcome<GraphNode*> node(CUgraphNode which) const;
  Outcome<GraphNode*> add(SharedCommand command, const Dependencies& dependencies);
  Outcome<> remove(const GraphNode& node);
  // Makes `body` the node's own.
  void embed(GraphNode& node, std::shared_ptr<Graph> body);

  // Whether `more` are distinct nodes of this graph that `existing` does not list.
  Outcome<> check(const Dependencies& more, const Dependencies& existing = {}) const;
  // These look into embedded graphs too.
  bool contains(CUgraphNodeType type) const;
  bool hasMemoryNodes() const {
    return contains(CU_GRAPH_NODE_TYPE_MEM_ALLOC) || contains(CU_GRAPH_NODE_TYPE_MEM_FREE);
  }
  // A graph with memory or conditional nodes has no clones, and at most one executable.
  bool isUnique() const { return hasMemoryNodes() || contains(CU_GRAPH_NODE_TYPE_CONDITIONAL); }

  CUgraph handle = nullptr;  // Null again once destroyed.
  Graph* parent = nullptr;
  std::weak_ptr<void> executable;
  std::map<CUgraphConditionalHandle, ConditionRule> conditions;
  std::map<std::shared_ptr<void>, std::uint64_t> userObjects;  // With the number of references to each.

 private:
  GraphNode& append(SharedCommand command);

  Handles& handles_;
  std::vector<std::shared_ptr<GraphNode>> nodes_;
  std::set<CUdeviceptr> freed_;
};

}  // namespace fargpu::soft
