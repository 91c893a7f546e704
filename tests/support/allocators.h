#pragma once

#include <cuda.h>

#include <functional>
#include <string_view>

namespace fargpu::test {

struct Allocation {
  CUresult result;
  std::function<void()> giveBack;  // To the device, and not only to a pool.
  CUdeviceptr address = 0;         // An array has none.
};

// `allocator` is plain, pitch, async, pool, managed, virtual, array, graph, module or library. `bytes` is a multiple of
// 2 MiB.
Allocation allocateBy(std::string_view allocator, std::size_t bytes);

}  // namespace fargpu::test
