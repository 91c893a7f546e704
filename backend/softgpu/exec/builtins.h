#pragma once

#include <string_view>

#include "backend/softgpu/exec/code.h"

namespace fargpu::soft {

// The handler for a call to a function that the driver provides, or null. The instruction's argument is its CallSite.
Handler builtinNamed(std::string_view name, bool definedByProgram);

}  // namespace fargpu::soft
