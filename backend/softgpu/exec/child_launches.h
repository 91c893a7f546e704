#pragma once

#include "backend/softgpu/exec/grid.h"

namespace fargpu::soft {

// The work that kernels queue, for one launch by the host. A parent may not wait for its children, so they run once it
// has ended: in order, each followed by its own. That order satisfies every stream and event.
class ChildLaunches {
 public:
  explicit ChildLaunches(Environment& environment) : environment_(environment) {}
  ChildLaunches(const ChildLaunches&) = delete;

  // A launch is first described, then given its parameters in a buffer of the parent's, and then queued.
  // This returns that buffer, or zero for a shape that the kernel cannot have.
  Outcome<std::uint64_t> describe(Grid& parent, std::uint64_t kernelAddress, Launch shape);
  // False for an unknown buffer. What goes to the `tail` waits for all other work of its parent.
  bool queueLaunch(Grid& parent, std::uint64_t buffer, bool tail);
  void queueCopy(std::uint64_t to, std::uint64_t from, std::uint64_t bytes, bool tail);

  // To be called once the host's grid has ended.
  Outcome<> runAll();

 private:
  using Work = std::function<Outcome<>()>;

  Environment& environment_;
  std::unordered_map<std::uint64_t, Code> kernels_;      // By address.
  std::unordered_map<std::uint64_t, Launch> described_;  // By buffer.
  std::vector<Work> queued_;                             // By the running grid, like tails_.
  std::vector<Work> tails_;
};

}  // namespace fargpu::soft
