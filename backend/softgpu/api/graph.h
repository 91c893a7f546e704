#pragma once

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/graph/graph.h"

namespace fargpu::soft {

// Runs `body` on a Graph or a GraphNode, with the graph mutex held.
template <typename T, typename Body>
CUresult onGraphPart(Handles::Handle handle, const Body& body) noexcept {
  return withDriver([&](Driver& driver) -> Outcome<> {
    const std::lock_guard lock(driver.graphMutex());
    FARGPU_LET(part, driver.handles().find<T>(handle, CUDA_ERROR_INVALID_VALUE));
    return body(driver, *part);
  });
}

inline Outcome<std::shared_ptr<Graph>> graphNamed(Driver& driver, CUgraph handle) {
  return driver.handles().find<Graph>(handle, CUDA_ERROR_INVALID_VALUE);
}

// The command for a node with these parameters. A child graph's is only a marker: its node holds the graph.
// One that takes the place of another must have its type, and keeps its attributes.
Outcome<SharedCommand> commandFor(Driver& driver, const CUgraphNodeParams& params, const Command* replaced = nullptr);

}  // namespace fargpu::soft
