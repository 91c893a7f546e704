#pragma once

#include <cstdint>

namespace fargpu::soft {

constexpr std::uint64_t alignUp(std::uint64_t value, std::uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

}  // namespace fargpu::soft
