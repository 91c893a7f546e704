#pragma once

#include <cstddef>

namespace fargpu::fuzz {

inline constexpr std::size_t kPrograms = 6;

// Returns whether every call succeeded. It goes on after a failure, and uses what a call gives it only in other calls,
// so that any crash is the shim's.
bool runProgram(std::size_t which);

}  // namespace fargpu::fuzz
