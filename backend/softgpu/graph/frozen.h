#pragma once

#include "backend/softgpu/graph/graph.h"

namespace fargpu::soft {

// A graph as it was at one moment, with an order in which its nodes can run one at a time.
struct FrozenGraph {
  struct Item {
    CUgraphNode source;
    SharedCommand command;
    std::vector<std::size_t> after;
    std::vector<FrozenGraph> bodies;
    bool enabled = true;
  };

  // On failure, `verdict` says which node is to blame, and for what.
  static Outcome<FrozenGraph> of(const Graph& graph, CUDA_GRAPH_INSTANTIATE_PARAMS& verdict,
                                 bool inConditional = false);

  Outcome<> addTo(Schedule& schedule) const;
  // The item made from this node, at any depth, or null.
  Item* find(CUgraphNode source);
  // Takes over the commands of a graph with the same shape. A failure may leave some of them changed.
  CUgraphExecUpdateResultInfo updateFrom(const FrozenGraph& next);

  std::vector<Item> items;
  std::vector<std::size_t> order;
  // These two include those of embedded graphs.
  std::map<CUgraphConditionalHandle, ConditionRule> conditions;
  std::vector<std::shared_ptr<void>> userObjects;
};

}  // namespace fargpu::soft
