#pragma once

// Every entry point under its exported name, old versions included, with none of cuda.h's renaming.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <cudaProfiler.h>

#include <cstdint>
#include <type_traits>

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

// The client numbers the kinds up to kKernel, so that it need not wait to create one. The worker numbers the rest.
enum class ObjectKind : std::uint8_t {
  kContext,
  kStream,
  kEvent,
  kModule,
  kLibrary,
  kFunction,
  kKernel,
  kGraph,
  kNode,
  kExecutable,
  kGreenContext,
  kLink,
  kArray,  // From here on, the client keeps nothing but the id.
  kMipmappedArray,
  kTextureReference,
  kSurfaceReference,
  kPool,
  kAllocation,
  kUserObject,
  kResources,
  kNotification,
  kLogCallback,
};

// CUmemGenericAllocationHandle, which is an integer, as a type of its own.
using Allocation = struct AllocationTag*;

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
FARGPU_HANDLE(CUgraph, kGraph);
FARGPU_HANDLE(CUgraphNode, kNode);
FARGPU_HANDLE(CUgraphExec, kExecutable);
FARGPU_HANDLE(CUgreenCtx, kGreenContext);
FARGPU_HANDLE(CUlinkState, kLink);
FARGPU_HANDLE(CUarray, kArray);
FARGPU_HANDLE(CUmipmappedArray, kMipmappedArray);
FARGPU_HANDLE(CUtexref, kTextureReference);
FARGPU_HANDLE(CUsurfref, kSurfaceReference);
FARGPU_HANDLE(CUmemoryPool, kPool);
FARGPU_HANDLE(Allocation, kAllocation);
FARGPU_HANDLE(CUuserObject, kUserObject);
FARGPU_HANDLE(CUdevResourceDesc, kResources);
FARGPU_HANDLE(CUasyncCallbackHandle, kNotification);
FARGPU_HANDLE(CUlogsCallbackHandle, kLogCallback);
#undef FARGPU_HANDLE

template <typename T>
concept AnyHandle = requires { KindOf<T>::value; };

constexpr bool numberedByWorker(ObjectKind kind) { return kind > ObjectKind::kKernel; }
constexpr bool keptByClient(ObjectKind kind) { return kind < ObjectKind::kArray; }

// Whether it is destroyed with the context that it was made in.
constexpr bool livesInContext(ObjectKind kind) {
  using enum ObjectKind;
  return kind == kStream || kind == kEvent || kind == kModule || kind == kFunction ||
         (kind >= kArray && kind <= kSurfaceReference);
}

// The owner of an object that a call about `named` hands out. A node's neighbours belong to its graph.
constexpr std::uint32_t ownerFor(ObjectKind kind, std::uint32_t named, ObjectKind namedKind, std::uint32_t itsOwner) {
  if (kind == ObjectKind::kExecutable) return 0;
  return kind == ObjectKind::kNode && namedKind == ObjectKind::kNode ? itsOwner : named;
}

// The driver takes a CUkernel wherever it takes a CUfunction.
template <typename Handle>
constexpr bool accepts(ObjectKind kind) {
  return kind == KindOf<Handle>::value || (std::is_same_v<Handle, CUfunction> && kind == ObjectKind::kKernel);
}

constexpr CUresult badHandle(ObjectKind kind) {
  using enum ObjectKind;
  if (kind == kContext || kind == kGreenContext) return CUDA_ERROR_INVALID_CONTEXT;
  const bool isValue = (kind >= kGraph && kind <= kExecutable) || (kind >= kPool && kind != kNotification);
  return isValue ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
}
template <typename Handle>
inline constexpr CUresult kBadHandle = badHandle(KindOf<Handle>::value);

constexpr std::size_t poolAttributeBytes(CUmemPool_attribute attribute) {
  return attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? sizeof(int) : sizeof(cuuint64_t);
}

// Of an array's element. Compressed and planar formats have no such size, and get an upper bound.
constexpr std::size_t elementBytes(CUarray_format format, unsigned channels) {
  const unsigned code = format;
  const bool normalized = code >= CU_AD_FORMAT_UNORM_INT8X1 && code <= CU_AD_FORMAT_SNORM_INT16X4;
  const bool narrow = code == CU_AD_FORMAT_UNSIGNED_INT8 || code == CU_AD_FORMAT_SIGNED_INT8 ||
                      code == CU_AD_FORMAT_UNORM_INT_101010_2 ||
                      (normalized && (code - CU_AD_FORMAT_UNORM_INT8X1) % 6 < 3);
  const bool wide =
      code == CU_AD_FORMAT_UNSIGNED_INT32 || code == CU_AD_FORMAT_SIGNED_INT32 || code == CU_AD_FORMAT_FLOAT;
  return std::size_t{channels} * (narrow ? 1 : wide ? 4 : 2);
}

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
