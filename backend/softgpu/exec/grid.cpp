#include "backend/softgpu/exec/grid.h"

#include <algorithm>
#include <list>
#include <thread>

#include "backend/softgpu/exec/child_launches.h"
#include "backend/softgpu/exec/cluster.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {
namespace {

constexpr std::size_t kWorkspaceBytes = 64;
// How often the resident clusters may all give way, with none finishing, before another joins them.
constexpr unsigned kPatience = 64;

template <typename Objects, typename Find>
auto cachedObject(Objects& objects, std::uint64_t handle, Find find) {
  const auto [entry, isNew] = objects.try_emplace(handle);
  if (isNew) entry->second = find();
  return entry->second.get();
}

}  // namespace

Grid::Grid(Launch& launch, Environment& environment, ChildLaunches& children)
    : launch_(launch),
      environment_(environment),
      children_(children),
      clusterSize_(launch.cluster.value_or(Extent{})),
      clusterCount_{launch.grid.x / clusterSize_.x, launch.grid.y / clusterSize_.y, launch.grid.z / clusterSize_.z} {
  if (launch.cooperative) addBuffer(std::vector<std::byte>(kWorkspaceBytes));
}

std::uint64_t Grid::mostResidentClusters() const {
  if (launch_.cooperative) return clusterCount_.volume();
  const std::uint64_t blocksEach = std::min<std::uint64_t>(
      hardware::kBlocksPerMultiprocessor, hardware::kThreadsPerMultiprocessor / launch_.block.volume());
  return hardware::kMultiprocessors * blocksEach / clusterSize_.volume();
}

// Running one cluster at a time is fastest. But blocks may wait for later ones, as many as a GPU would hold at once,
// so more are let in for as long as none finishes.
Outcome<> Grid::run() {
  std::list<Cluster> resident;
  std::uint64_t started = 0;
  const auto startNext = [&](Cluster& cluster) { cluster.start(clusterCount_.positionOf(started++)); };
  for (unsigned stalls = 0; started < clusterCount_.volume() || !resident.empty(); ++stalls) {
    const bool impatient = (launch_.cooperative || stalls >= kPatience) && resident.size() < mostResidentClusters();
    if (started < clusterCount_.volume() && (resident.empty() || impatient)) startNext(resident.emplace_back(*this));

    auto firstWake = Warp::kNever;
    for (auto cluster = resident.begin(); cluster != resident.end();) {
      const Warp::Clock::time_point wake = cluster->runTurn();
      if (fault_) return *fault_;
      if (environment_.cancelled()) return Failure{CUDA_ERROR_LAUNCH_FAILED};
      if (wake != Warp::kNever) {
        firstWake = std::min(firstWake, wake);
        ++cluster;
        continue;
      }
      if (!cluster->finished()) {
        return Failure{CUDA_ERROR_LAUNCH_FAILED,
                       "kernel " + launch_.code->name + ": deadlock, as every thread of a block waits for another"};
      }
      stalls = 0;
      firstWake = Warp::kAwake;
      if (started < clusterCount_.volume()) {
        startNext(*cluster++);
      } else {
        cluster = resident.erase(cluster);
      }
    }
    if (firstWake != Warp::kAwake) std::this_thread::sleep_until(firstWake);
  }
  return Ok{};
}

Region Grid::regionAt(std::uint64_t address) {
  if (address < kSharedWindow) return environment_.regionAt(address);
  if (address < kDriverWindow) return {kParamWindow, launch_.parameters.size(), launch_.parameters.data()};
  const std::uint64_t index = (address - kDriverWindow) / kWindowBytes;
  if (index >= buffers_.size()) return {};
  return {kDriverWindow + index * kWindowBytes, buffers_[index].size(), buffers_[index].data()};
}

std::uint64_t Grid::addBuffer(std::vector<std::byte> bytes) {
  buffers_.push_back(std::move(bytes));
  return kDriverWindow + (buffers_.size() - 1) * kWindowBytes;
}

const Texture* Grid::texture(std::uint64_t handle) {
  return cachedObject(textures_, handle, [&] { return environment_.texture(handle); });
}

const Surface* Grid::surface(std::uint64_t handle) {
  return cachedObject(surfaces_, handle, [&] { return environment_.surface(handle); });
}

void Grid::fail(Failure failure) {
  if (!fault_) fault_ = std::move(failure);
}

Outcome<> runGrid(Launch& launch, Environment& environment) {
  if (launch.code->instructions.size() == 1) return Ok{};  // Only the return that ends every routine.
  ChildLaunches children(environment);
  FARGPU_TRY(Grid(launch, environment, children).run());
  return children.runAll();
}

}  // namespace fargpu::soft
