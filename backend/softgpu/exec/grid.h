#pragma once

#include "backend/softgpu/exec/launch.h"

namespace fargpu::soft {

class ChildLaunches;

// One run of a launch, and what its blocks have in common.
class Grid {
 public:
  // Where %envreg1 and %envreg2 point in a cooperative launch: the first of the driver's buffers.
  static constexpr std::uint64_t kWorkspace = kDriverWindow;

  Grid(Launch& launch, Environment& environment, ChildLaunches& children);
  Grid(const Grid&) = delete;

  Outcome<> run();

  const Launch& launch() const { return launch_; }
  Environment& environment() const { return environment_; }
  ChildLaunches& children() const { return children_; }
  const Extent& clusterSize() const { return clusterSize_; }
  const Extent& clusterCount() const { return clusterCount_; }
  Region regionAt(std::uint64_t address);

  // Both return null for an unknown handle.
  const Texture* texture(std::uint64_t handle);
  const Surface* surface(std::uint64_t handle);

  // Memory of the driver's that kernels can reach for as long as this grid runs. Returns its address.
  std::uint64_t addBuffer(std::vector<std::byte> bytes);

  void fail(Failure failure);
  bool faulted() const { return fault_.has_value(); }

 private:
  std::uint64_t mostResidentClusters() const;

  Launch& launch_;
  Environment& environment_;
  ChildLaunches& children_;
  Extent clusterSize_;
  Extent clusterCount_;
  std::vector<std::vector<std::byte>> buffers_;
  std::unordered_map<std::uint64_t, std::shared_ptr<const Texture>> textures_;
  std::unordered_map<std::uint64_t, std::shared_ptr<const Surface>> surfaces_;
  std::optional<Failure> fault_;
};

}  // namespace fargpu::soft
