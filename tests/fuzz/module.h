#pragma once

#include <cuda.h>

#include <algorithm>

#include "tests/fuzz/target.h"

namespace fargpu::fuzz {

// Loads an image on the software device and decodes every kernel. Runs none, since a sound kernel may never end.
inline bool loadAndDecode(const void* image) {
  static const bool started = [] {
    ::setenv("FARGPU_SOFT_MEMORY", "16M", 1);
    ::setenv("FARGPU_SOFT_CAPABILITY", "9.0", 1);
    CUcontext context = nullptr;
    return ::cuInit(0) == CUDA_SUCCESS && ::cuDevicePrimaryCtxRetain(&context, 0) == CUDA_SUCCESS &&
           ::cuCtxSetCurrent(context) == CUDA_SUCCESS;
  }();
  insist(started, "the software device starts");

  CUmodule module = nullptr;
  if (::cuModuleLoadData(&module, image) != CUDA_SUCCESS) return false;
  unsigned count = 0;
  ::cuModuleGetFunctionCount(&count, module);
  std::vector<CUfunction> kernels(count);
  bool sound = count > 0 && ::cuModuleEnumerateFunctions(kernels.data(), count, module) == CUDA_SUCCESS;
  for (CUfunction kernel : kernels) {
    int bytes = 0;
    sound &= ::cuFuncGetAttribute(&bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, kernel) == CUDA_SUCCESS;
  }
  insist(::cuModuleUnload(module) == CUDA_SUCCESS, "a module that loaded unloads");
  return sound;
}

}  // namespace fargpu::fuzz
