#pragma once

#include "driver-shim/core/call.h"

namespace fargpu::shim {

struct Arguments {
  Bytes bytes;  // Valid until the thread's next launch.
  bool asBuffer = false;
};

// Gathers a kernel's arguments, and lets it reach the pinned memory that they point to.
CuResult<Arguments> collectArguments(Call& call, const Code& code, void** kernelParams, void** extra);

}  // namespace fargpu::shim
