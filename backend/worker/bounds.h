#pragma once

#include <cstddef>

// The most that one session may have, so that no program can grow a worker's tables without end. docs/limits.md states
// them.
namespace fargpu::worker {

inline constexpr std::size_t kMaxContexts = 256;
inline constexpr std::size_t kMaxHandles = 1 << 20;
inline constexpr std::size_t kMaxBlocks = 1 << 20;  // Allocations, mappings, mirrors and variables.
inline constexpr std::size_t kMaxHeldSpans = 1 << 22;

}  // namespace fargpu::worker
