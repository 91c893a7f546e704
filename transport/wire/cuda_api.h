#pragma once

// Every entry point under its exported name, old versions included, with none of cuda.h's renaming.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaProfiler.h>

#include <cstdint>

#include "transport/base/result.h"

// Returns a CUresult from the enclosing function unless it is success.
#define FARGPU_CHECK(expression)                                                                 \
  do {                                                                                           \
    if (const CUresult fargpuCode = (expression); fargpuCode != CUDA_SUCCESS) return fargpuCode; \
  } while (false)

namespace fargpu {

template <typename T>
using CuResult = Result<T, CUresult>;

// After one of these, every call in the context fails the same way.
constexpr bool isSticky(CUresult result) {
  const int code = result;
  return code == 226 || code == 700 || code == 702 || code == 710 || (code >= 714 && code <= 719) || code == 721 ||
         code == 810 || code == 911;
}

namespace wire {

enum class ObjectKind : std::uint8_t { kContext, kStream, kEvent, kModule, kLibrary, kFunction, kKernel };

template <typename Handle>
struct KindOf;
#define FARGPU_HANDLE(Handle, kind) \
  template <>                       \
  struct KindOf<Handle> : std::integral_constant<ObjectKind, ObjectKind::kind> {}
FARGPU_HANDLE(CUcontext, kContext);
FARGPU_HANDLE(CUstream, kStream);
FARGPU_HANDLE(CUevent, kEvent);
FARGPU_HANDLE(CUmodule, kModule);
FARGPU_HANDLE(CUlibrary, kLibrary);
FARGPU_HANDLE(CUfunction, kFunction);
FARGPU_HANDLE(CUkernel, kKernel);
#undef FARGPU_HANDLE

// The driver takes a CUkernel wherever it takes a CUfunction.
template <typename Handle>
constexpr bool accepts(ObjectKind kind) {
  return kind == KindOf<Handle>::value || (std::is_same_v<Handle, CUfunction> && kind == ObjectKind::kKernel);
}

template <typename Handle>
inline constexpr CUresult kBadHandle =
    std::is_same_v<Handle, CUcontext> ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_HANDLE;

// Whether a launch attribute is plain data, with no handle in it and no result to return.
constexpr bool isPlainLaunchAttribute(unsigned id) {
  return id <= CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING && id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT &&
         id != CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT && id != CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
}

// Whether a JIT option's value is a number, and not the address of something.
constexpr bool isPlainJitOption(unsigned option) {
  return option < CU_JIT_NUM_OPTIONS && option != CU_JIT_INFO_LOG_BUFFER && option != CU_JIT_ERROR_LOG_BUFFER &&
         option != CU_JIT_GLOBAL_SYMBOL_NAMES && option != CU_JIT_GLOBAL_SYMBOL_ADDRESSES &&
         option != CU_JIT_REFERENCED_KERNEL_NAMES && option != CU_JIT_REFERENCED_VARIABLE_NAMES;
}

}  // namespace wire
}  // namespace fargpu
