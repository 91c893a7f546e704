#pragma once

#include "backend/softgpu/ptx/lexer.h"

namespace fargpu::soft {

// One variable with no semicolon, as in a parameter list.
Variable parseParameter(Lexer& lexer);
// A statement such as `.reg .b32 a, b<4>;` or `.global .u32 t[2] = {1, 2};`.
std::vector<Variable> parseVariables(Lexer& lexer);

}  // namespace fargpu::soft
