#include "backend/softgpu/graph/frozen.h"

#include <algorithm>

namespace fargpu::soft {
namespace {

using FrozenItems = std::vector<FrozenGraph::Item>;

bool mayBeInConditional(CUgraphNodeType type) {
  return type <= CU_GRAPH_NODE_TYPE_EMPTY ? type != CU_GRAPH_NODE_TYPE_HOST : type == CU_GRAPH_NODE_TYPE_CONDITIONAL;
}

// The oldest node that is ready goes first, so captured work runs in the order of its calls. Leaves out any cycle.
std::vector<std::size_t> runningOrder(const FrozenItems& items) {
  std::vector<std::size_t> awaited;
  std::vector<std::vector<std::size_t>> followers(items.size());
  std::set<std::size_t> ready;
  for (std::size_t at = 0; at < items.size(); ++at) {
    for (const std::size_t earlier : items[at].after) followers[earlier].push_back(at);
    if (awaited.emplace_back(items[at].after.size()) == 0) ready.insert(at);
  }
  std::vector<std::size_t> order;
  while (!ready.empty()) {
    for (const std::size_t follower : followers[order.emplace_back(ready.extract(ready.begin()).value())]) {
      if (--awaited[follower] == 0) ready.insert(follower);
    }
  }
  return order;
}

bool usesCondition(const FrozenItems& items, CUgraphConditionalHandle handle) {
  return std::ranges::any_of(items, [&](const FrozenGraph::Item& item) {
    const CUgraphNodeParams& params = item.command->params();
    return (params.type == CU_GRAPH_NODE_TYPE_CONDITIONAL && params.conditional.handle == handle) ||
           std::ranges::any_of(item.bodies, [&](const FrozenGraph& body) { return usesCondition(body.items, handle); });
  });
}

Outcome<> addConditional(Schedule& schedule, const FrozenGraph::Item& item) {
  std::vector<Work> bodies;
  for (const FrozenGraph& body : item.bodies) {
    Schedule inner(schedule.driver, schedule.context, schedule.conditions);
    FARGPU_TRY(body.addTo(inner));
    bodies.push_back(inner.joined());
  }
  schedule.run([bodies = std::move(bodies), node = item.command->params().conditional, conditions = schedule.conditions,
                context = schedule.context]() -> Outcome<> {
    const std::atomic<unsigned>& value = conditions->at(node.handle);
    if (node.type == CU_GRAPH_COND_TYPE_WHILE) {
      while (value != 0 && !context->faulted()) FARGPU_TRY(bodies.front()());
      return Ok{};
    }
    const unsigned branch = node.type == CU_GRAPH_COND_TYPE_SWITCH ? value.load() : unsigned{value == 0};
    return branch < bodies.size() ? bodies[branch]() : Ok{};
  });
  return Ok{};
}

std::vector<std::size_t> exitsOf(const FrozenItems& items) {
  std::vector<bool> followed(items.size());
  for (const FrozenGraph::Item& item : items) {
    for (const std::size_t earlier : item.after) followed[earlier] = true;
  }
  std::vector<std::size_t> exits;
  for (std::size_t at = 0; at < items.size(); ++at) {
    if (!followed[at]) exits.push_back(at);
  }
  return exits;
}

CUgraphExecUpdateResultInfo updateItem(FrozenGraph::Item& item, const FrozenGraph::Item& next) {
  if (item.command->type() != next.command->type()) return {CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, next.source};
  if (const auto result = item.command->checkUpdate(*next.command); result != CU_GRAPH_EXEC_UPDATE_SUCCESS) {
    return {result, next.source};
  }
  item.command = next.command;
  for (std::size_t at = 0; at < item.bodies.size(); ++at) {
    if (const auto info = item.bodies[at].updateFrom(next.bodies[at]); info.result != CU_GRAPH_EXEC_UPDATE_SUCCESS)
      return info;
  }
  return {};
}

}  // namespace

Outcome<FrozenGraph> FrozenGraph::of(const Graph& graph, CUDA_GRAPH_INSTANTIATE_PARAMS& verdict, bool inConditional) {
  const auto refuse = [&](CUgraphInstantiateResult result, CUgraphNode node = nullptr) {
    verdict.result_out = result;
    verdict.hErrNode_out = node;
    return Failure{CUDA_ERROR_INVALID_VALUE};
  };
  FrozenGraph frozen{.conditions = graph.conditions};
  for (const auto& [object, references] : graph.userObjects) frozen.userObjects.push_back(object);
  std::map<CUgraphNode, std::size_t> indices;
  for (const auto& node : graph.nodes()) indices.emplace(node->handle, indices.size());
  for (const auto& node : graph.nodes()) {
    const CUgraphNodeType type = node->command->type();
    if (inConditional && !mayBeInConditional(type)) {
      return refuse(CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED, node->handle);
    }
    Item& item = frozen.items.emplace_back(Item{node->handle, node->command});
    for (const Dependency& dependency : node->dependencies) item.after.push_back(indices[dependency.node]);
    for (const auto& source : node->bodies) {
      FARGPU_LET(body, of(*source, verdict, inConditional || type == CU_GRAPH_NODE_TYPE_CONDITIONAL));
      frozen.conditions.insert(body.conditions.begin(), body.conditions.end());
      frozen.userObjects.insert(frozen.userObjects.end(), body.userObjects.begin(), body.userObjects.end());
      item.bodies.push_back(std::move(body));
    }
  }
  frozen.order = runningOrder(frozen.items);
  if (frozen.order.size() < frozen.items.size()) return refuse(CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE);
  for (const auto& [handle, rule] : graph.conditions) {
    if (!usesCondition(frozen.items, handle)) return refuse(CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED);
  }
  return frozen;
}

Outcome<> FrozenGraph::addTo(Schedule& schedule) const {
  for (const std::size_t at : order) {
    const Item& item = items[at];
    if (!item.enabled) continue;
    FARGPU_TRY(item.command->type() == CU_GRAPH_NODE_TYPE_CONDITIONAL ? addConditional(schedule, item)
               : item.command->type() == CU_GRAPH_NODE_TYPE_GRAPH     ? item.bodies.front().addTo(schedule)
                                                                      : item.command->addTo(schedule));
  }
  return Ok{};
}

FrozenGraph::Item* FrozenGraph::find(CUgraphNode source) {
  for (Item& item : items) {
    if (item.source == source) return &item;
    for (FrozenGraph& body : item.bodies) {
      if (Item* found = body.find(source)) return found;
    }
  }
  return nullptr;
}

// As CUDA does, this pairs the last nodes in the order of their creation, and then each pair's dependencies in theirs.
CUgraphExecUpdateResultInfo FrozenGraph::updateFrom(const FrozenGraph& next) {
  constexpr auto kReshaped = CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  if (items.size() != next.items.size()) return {kReshaped};
  const std::vector<std::size_t> exits = exitsOf(items);
  const std::vector<std::size_t> nextExits = exitsOf(next.items);
  if (exits.size() != nextExits.size()) return {kReshaped, next.items[nextExits.back()].source};

  std::vector<std::pair<std::size_t, std::size_t>> pairs;
  std::map<std::size_t, std::size_t> partners;
  std::set<std::size_t> taken;
  const auto pairUp = [&](std::size_t own, std::size_t other) {
    if (const auto known = partners.find(own); known != partners.end()) return known->second == other;
    pairs.emplace_back(own, partners[own] = other);
    return taken.insert(other).second;
  };
  for (std::size_t at = 0; at < exits.size(); ++at) pairUp(exits[at], nextExits[at]);
  for (std::size_t done = 0; done < pairs.size(); ++done) {
    Item& item = items[pairs[done].first];
    const Item& other = next.items[pairs[done].second];
    if (item.after.size() != other.after.size()) return {kReshaped, other.source};
    for (std::size_t at = 0; at < item.after.size(); ++at) {
      if (!pairUp(item.after[at], other.after[at]))
        return {kReshaped, other.source, next.items[other.after[at]].source};
    }
    if (const auto info = updateItem(item, other); info.result != CU_GRAPH_EXEC_UPDATE_SUCCESS) return info;
  }
  conditions = next.conditions;
  userObjects = next.userObjects;
  return {};
}

}  // namespace fargpu::soft
