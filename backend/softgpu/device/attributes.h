#pragma once

#include "backend/softgpu/device/settings.h"

namespace fargpu::soft {

Outcome<int> deviceAttribute(CUdevice_attribute attribute, const Settings& settings, int physicalIndex);

constexpr int pciBusOf(int physicalIndex) { return physicalIndex + 1; }

}  // namespace fargpu::soft
