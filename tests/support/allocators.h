#pragma once

#include <cuda.h>

#include <functional>
#include <string_view>

namespace fargpu::test {

struct Allocation {
  CUresult result;
  std::function<void()> giveBack;  // To the device, and not only to a pool.
};

// `allocator` is pitch, async, pool, managed, virtual, array or graph. `bytes` is a multiple of 2 MiB.
Allocation allocateBy(std::string_view allocator, std::size_t bytes);

}  // namespace fargpu::test
