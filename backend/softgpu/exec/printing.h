#pragma once

#include "backend/softgpu/exec/warp.h"

namespace fargpu::soft {

// vprintf and __assertfail for one lane. Their arguments are as the PTX passes them.
std::uint64_t printFormatted(Warp& warp, unsigned lane, const Words& arguments);
std::uint64_t printFailedAssertion(Warp& warp, unsigned lane, const Words& arguments);

}  // namespace fargpu::soft
