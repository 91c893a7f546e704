#pragma once

#include <span>
#include <unordered_map>

#include "backend/softgpu/ptx/syntax.h"

namespace fargpu::soft {

// Compilers give each value a register of its own, thousands in a large kernel, and every warp would have to clear and
// cache them all. This numbers the names such as %r7 so that those with one number are never needed at the same time.
std::unordered_map<std::string_view, std::size_t> shareRegisters(std::span<const Statement> body);

}  // namespace fargpu::soft
