#pragma once

#include <string>
#include <vector>

#include "transport/wire/cuda_api.h"

namespace fargpu::worker {

// A library with NVIDIA's ABI. A function that it lacks returns CUDA_ERROR_NOT_SUPPORTED.
struct Driver {
  // Never unloaded.
  static Result<Driver> load(const std::string& path);

  // Call these after cuInit.
  CuResult<std::string> nameOf(CUdevice device) const;
  CuResult<CUuuid> uuidOf(CUdevice device) const;

  int version = 0;
  std::vector<bool> present;  // By id in the API table.

// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator.
#define FARGPU_FUNCTION(id, name) decltype(&::name) name = nullptr;
#include "api/driver_functions.inc"
#undef FARGPU_FUNCTION
};

std::string describe(CUresult result);

}  // namespace fargpu::worker
