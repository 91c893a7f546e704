#include "backend/softgpu/exec/child_launches.h"

#include <algorithm>
#include <iterator>

#include "backend/softgpu/align.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {
namespace {

bool isPossibleChild(const Launch& launch) {
  const auto fits = [](const Extent& extent, const Extent& most) {
    return extent.x - 1 < most.x && extent.y - 1 < most.y && extent.z - 1 < most.z;
  };
  using namespace hardware;
  return fits(launch.grid, {kGridWidth, kGridHeightAndDepth, kGridHeightAndDepth}) &&
         fits(launch.block, {kThreadsPerBlock, kThreadsPerBlock, kBlockDepth}) &&
         launch.block.volume() <= kThreadsPerBlock && launch.code->parameterBytes <= kParameterBytes &&
         launch.code->staticSharedBytes + launch.dynamicSharedBytes <= kSharedBytesPerBlock;
}

}  // namespace

Outcome<std::uint64_t> ChildLaunches::describe(Grid& parent, std::uint64_t kernelAddress, Launch shape) {
  if (!kernels_.contains(kernelAddress)) {
    FARGPU_LET(code, parent.launch().code->compileKernelAt(kernelAddress));
    kernels_[kernelAddress] = std::move(code);
  }
  shape.code = &kernels_[kernelAddress];
  if (!isPossibleChild(shape)) return 0;
  shape.stackBytes = parent.launch().stackBytes;
  shape.globalsAddress = parent.launch().globalsAddress;
  shape.managedAddress = parent.launch().managedAddress;
  const std::uint64_t buffer = parent.addBuffer(std::vector<std::byte>(alignUp(shape.code->parameterBytes, 16)));
  described_[buffer] = std::move(shape);
  return buffer;
}

bool ChildLaunches::queueLaunch(Grid& parent, std::uint64_t buffer, bool tail) {
  auto entry = described_.extract(buffer);
  if (entry.empty()) return false;
  const Region parameters = parent.regionAt(buffer);
  entry.mapped().parameters.assign(parameters.data, parameters.data + parameters.bytes);
  (tail ? tails_ : queued_).emplace_back([this, launch = std::move(entry.mapped())]() mutable {
    return Grid(launch, environment_, *this).run();
  });
  return true;
}

void ChildLaunches::queueCopy(std::uint64_t to, std::uint64_t from, std::uint64_t bytes, bool tail) {
  if (bytes == 0) return;
  (tail ? tails_ : queued_).emplace_back([=, this]() -> Outcome<> {
    const Failure outside{CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel's cudaMemcpyAsync is out of bounds"};
    const Region source = environment_.regionAt(from);
    if (!source.holds(from, bytes)) return outside;
    const std::byte* first = source.data + (from - source.start);
    const std::vector<std::byte> staged(first, first + bytes);  // The next look-up ends this region's validity.
    const Region destination = environment_.regionAt(to);
    if (!destination.holds(to, bytes)) return outside;
    std::ranges::copy(staged, destination.data + (to - destination.start));
    return Ok{};
  });
}

Outcome<> ChildLaunches::runAll() {
  for (std::vector<Work> pending;;) {  // The next one is last.
    described_.clear();
    for (std::vector<Work>* works : {&tails_, &queued_}) {
      std::move(works->rbegin(), works->rend(), std::back_inserter(pending));
      works->clear();
    }
    if (pending.empty()) return Ok{};
    FARGPU_TRY(pending.back()());
    pending.pop_back();
  }
}

}  // namespace fargpu::soft
