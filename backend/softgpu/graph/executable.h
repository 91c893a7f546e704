#pragma once

#include "backend/softgpu/graph/frozen.h"

namespace fargpu::soft {

// What a CUgraphExec names. A change affects only the launches that follow it.
class Executable {
 public:
  Executable(FrozenGraph graph, std::uint64_t itsFlags) : flags(itsFlags) { adopt(std::move(graph)); }

  Outcome<> launch(Driver& driver, const Stream& stream);
  // Has the pools reserve what a launch would need.
  Outcome<> reserveMemory(Driver& driver, const Stream& stream);
  CUgraphExecUpdateResultInfo update(const FrozenGraph& next);

  // Runs `body` on the item that was made from `source`.
  template <typename Body>
  Outcome<> withItem(CUgraphNode source, const Body& body) {
    const std::lock_guard lock(mutex_);
    FrozenGraph::Item* item = graph_.find(source);
    return item == nullptr ? Failure{CUDA_ERROR_INVALID_VALUE} : body(*item);
  }

  const std::uint64_t flags;

 private:
  void adopt(FrozenGraph graph);

  std::mutex mutex_;  // Guards everything below.
  FrozenGraph graph_;
  std::shared_ptr<Schedule::Conditions> conditions_;
  Marker lastLaunch_;
};

}  // namespace fargpu::soft
