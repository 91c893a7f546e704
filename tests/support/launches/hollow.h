#pragma once

#include "backend/softgpu/image/image.h"

namespace fargpu::test {

// PTX with the kernels, parameters and variables of the part of `image` that a GPU would load, and no instructions.
// `image` is a cubin, a fatbin or the runtime's wrapper. Adds the names of the kernels to `kernels`.
soft::Outcome<std::string> hollowPtx(const void* image, int capability, std::vector<std::string>& kernels);

bool isPtxText(const void* image);

}  // namespace fargpu::test
