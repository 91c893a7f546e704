#pragma once

#include "backend/softgpu/exec/code.h"
#include "backend/softgpu/ptx/program.h"

namespace fargpu::soft {

// Where each parameter lies in a launch's parameter buffer.
std::vector<Slot> parameterLayout(const FunctionSource& kernel);

// Decodes a kernel and every function that it can reach. The code must not outlive the program.
Outcome<Code> compile(const Program& program, const Program::Symbol& kernel);

}  // namespace fargpu::soft
