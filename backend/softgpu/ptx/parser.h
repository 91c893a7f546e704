#pragma once

#include "backend/softgpu/failure.h"
#include "backend/softgpu/ptx/syntax.h"

namespace fargpu::soft {

// Reads the declarations of a module and skips the bodies of its functions.
Outcome<ModuleSource> parseModule(std::string_view text);
Outcome<std::vector<Statement>> parseBody(const FunctionSource& function);

}  // namespace fargpu::soft
