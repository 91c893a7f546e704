#pragma once

#include <map>

#include "backend/softgpu/failure.h"

namespace fargpu::soft {

// The attributes of a launch, a kernel node or a stream. Most are hints, which are kept and have no effect.
class LaunchAttributes {
 public:
  static Outcome<LaunchAttributes> of(const CUlaunchConfig& config);
  static bool appliesToStreams(CUlaunchAttributeID which);
  static bool appliesToNodes(CUlaunchAttributeID which);

  CUlaunchAttributeValue get(CUlaunchAttributeID which) const;
  Outcome<> set(CUlaunchAttributeID which, CUlaunchAttributeValue value);

 private:
  std::map<CUlaunchAttributeID, CUlaunchAttributeValue> values_;
};

}  // namespace fargpu::soft
