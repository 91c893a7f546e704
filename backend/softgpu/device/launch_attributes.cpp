#include "backend/softgpu/device/launch_attributes.h"

#include <algorithm>
#include <span>

#include "backend/softgpu/hardware.h"

namespace fargpu::soft {

Outcome<LaunchAttributes> LaunchAttributes::of(const CUlaunchConfig& config) {
  FARGPU_TRY(require(config.numAttrs == 0 || config.attrs != nullptr));
  LaunchAttributes attributes;
  for (const CUlaunchAttribute& given : std::span(config.attrs, config.numAttrs)) {
    FARGPU_TRY(attributes.set(given.id, given.value));
  }
  return attributes;
}

bool LaunchAttributes::appliesToStreams(CUlaunchAttributeID which) {
  return which == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW || which == CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY ||
         (which >= CU_LAUNCH_ATTRIBUTE_PRIORITY && which <= CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN) ||
         which == CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING;
}

bool LaunchAttributes::appliesToNodes(CUlaunchAttributeID which) {
  constexpr CUlaunchAttributeID kOthers[] = {
      CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
      CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT, CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT};
  return which > CU_LAUNCH_ATTRIBUTE_IGNORE && which <= CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING &&
         std::ranges::count(kOthers, which) == 0;
}

CUlaunchAttributeValue LaunchAttributes::get(CUlaunchAttributeID which) const {
  if (const auto found = values_.find(which); found != values_.end()) return found->second;
  CUlaunchAttributeValue unset{};
  if (which == CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY) unset.syncPolicy = CU_SYNC_POLICY_AUTO;
  return unset;
}

Outcome<> LaunchAttributes::set(CUlaunchAttributeID which, CUlaunchAttributeValue value) {
  FARGPU_TRY(require(static_cast<unsigned>(which) <= CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING));
  if (which == CU_LAUNCH_ATTRIBUTE_PRIORITY) value.priority = std::clamp(value.priority, hardware::kHighestPriority, 0);
  if (which == CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY) {
    FARGPU_TRY(require(value.syncPolicy >= CU_SYNC_POLICY_AUTO && value.syncPolicy <= CU_SYNC_POLICY_BLOCKING_SYNC));
  }
  if (which == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE &&
      value.deviceUpdatableKernelNode.deviceUpdatable != 0) {
    return Failure{CUDA_ERROR_NOT_SUPPORTED, "kernel nodes that the device updates are not implemented"};
  }
  values_[which] = value;
  return Ok{};
}

}  // namespace fargpu::soft
