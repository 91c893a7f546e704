#pragma once

#include <optional>

#include "transport/wire/cuda_api.h"
#include "transport/wire/rows.h"

// Where the handles and addresses lie in the structs that cross the wire whole. Both ends walk a struct with a visitor,
// to turn handles into ids and back:
//   handle(Handle&)        one that may be null
//   reaches(address)       device code may use this address
//   copies(rows)           the driver will copy these bytes itself
//   refuse(what, why)
// The generator refuses a struct that holds a pointer, unless it has an overload here.
namespace fargpu::wire {

// For a visitor of what the driver has returned.
struct OnlyHandles {
  static CUresult reaches(std::uint64_t) { return CUDA_SUCCESS; }
  static CUresult copies(const Rows&) { return CUDA_SUCCESS; }
  static CUresult refuse(std::string_view, std::string_view) { return CUDA_SUCCESS; }
};

// The bytes from the first to the last that one side of a copy touches, as one row. Empty if the sums overflow.
inline std::optional<Rows> spanOf(const CUDA_MEMCPY3D& box, bool source) {
  const bool onHost = (source ? box.srcMemoryType : box.dstMemoryType) == CU_MEMORYTYPE_HOST;
  const std::uint64_t base = onHost   ? reinterpret_cast<std::uint64_t>(source ? box.srcHost : box.dstHost)
                             : source ? box.srcDevice
                                      : box.dstDevice;
  const std::uint64_t pitch = source ? box.srcPitch : box.dstPitch, height = source ? box.srcHeight : box.dstHeight;
  bool overflow = false;
  const auto multiplyAdd = [&](std::uint64_t a, std::uint64_t b, std::uint64_t c) {
    overflow |= __builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(a, c, &a);
    return a;
  };
  const auto offset = [&](std::uint64_t x, std::uint64_t y, std::uint64_t z) {
    return multiplyAdd(multiplyAdd(z, height, y), pitch, x);
  };
  const std::uint64_t origin =
      source ? offset(box.srcXInBytes, box.srcY, box.srcZ) : offset(box.dstXInBytes, box.dstY, box.dstZ);
  const bool empty = box.WidthInBytes == 0 || box.Height == 0 || box.Depth == 0;
  const Rows span{multiplyAdd(base, 1, origin), empty ? 0 : offset(box.WidthInBytes, box.Height - 1, box.Depth - 1)};
  return overflow ? std::nullopt : std::optional(span);
}

template <typename T, typename Visitor>
CUresult walk([[maybe_unused]] T& value, [[maybe_unused]] Visitor& visitor) {
  if constexpr (AnyHandle<T>) return visitor.handle(value);
  return CUDA_SUCCESS;
}

template <typename Visitor>
CUresult walk(CUDA_MEMCPY3D& box, Visitor& visitor) {
  box.reserved0 = box.reserved1 = nullptr;
  for (const bool source : {true, false}) {
    CUarray& array = source ? box.srcArray : box.dstArray;
    if ((source ? box.srcMemoryType : box.dstMemoryType) == CU_MEMORYTYPE_ARRAY) {
      FARGPU_CHECK(visitor.handle(array));
      continue;
    }
    array = nullptr;
    const std::optional<Rows> span = spanOf(box, source);
    if (!span) return CUDA_ERROR_INVALID_VALUE;
    if (span->width != 0) FARGPU_CHECK(visitor.copies(*span));
  }
  return CUDA_SUCCESS;
}

// A peer copy is a plain one with contexts in the reserved fields.
inline CUDA_MEMCPY3D withoutContexts(const CUDA_MEMCPY3D_PEER& peer) {
  auto box = __builtin_bit_cast(CUDA_MEMCPY3D, peer);
  box.reserved0 = box.reserved1 = nullptr;
  return box;
}

template <typename Visitor>
CUresult walk(CUDA_MEMCPY3D_PEER& peer, Visitor& visitor) {
  CUDA_MEMCPY3D box = withoutContexts(peer);
  FARGPU_CHECK(walk(box, visitor));
  peer.srcArray = box.srcArray;
  peer.dstArray = box.dstArray;
  FARGPU_CHECK(visitor.handle(peer.srcContext));
  return visitor.handle(peer.dstContext);
}

template <typename Visitor>
CUresult walk(CUDA_RESOURCE_DESC& resource, Visitor& visitor) {
  if (resource.resType == CU_RESOURCE_TYPE_ARRAY) return visitor.handle(resource.res.array.hArray);
  if (resource.resType == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY) return visitor.handle(resource.res.mipmap.hMipmappedArray);
  return visitor.reaches(resource.res.linear.devPtr);
}

template <typename Visitor>
CUresult walk(CUarrayMapInfo& info, Visitor& visitor) {
  FARGPU_CHECK(info.resourceType == CU_RESOURCE_TYPE_ARRAY ? visitor.handle(info.resource.array)
                                                           : visitor.handle(info.resource.mipmap));
  auto allocation = reinterpret_cast<Allocation>(info.memHandle.memHandle);
  FARGPU_CHECK(visitor.handle(allocation));
  info.memHandle.memHandle = reinterpret_cast<CUmemGenericAllocationHandle>(allocation);
  return CUDA_SUCCESS;
}

template <typename Visitor>
CUresult checkOnDevice(const CUmemLocation& location, CUmemAllocationType type, Visitor& visitor) {
  if (location.type <= CU_MEM_LOCATION_TYPE_DEVICE && type != CU_MEM_ALLOCATION_TYPE_MANAGED) return CUDA_SUCCESS;
  return visitor.refuse("a pool or a mapping of host or managed memory", "use cuMemHostAlloc or cuMemAllocManaged");
}

template <typename Visitor>
CUresult walk(CUmemAllocationProp& properties, Visitor& visitor) {
  if (properties.win32HandleMetaData != nullptr) return CUDA_ERROR_INVALID_VALUE;
  return checkOnDevice(properties.location, properties.type, visitor);
}

template <typename Visitor>
CUresult walk(CUmemPoolProps& properties, Visitor& visitor) {
  if (properties.win32SecurityAttributes != nullptr) return CUDA_ERROR_INVALID_VALUE;
  return checkOnDevice(properties.location, properties.allocType, visitor);
}

template <typename Visitor>
CUresult walk(CUmemDecompressParams& job, Visitor& visitor) {
  for (const void* address : std::initializer_list<const void*>{job.src, job.dst, job.dstActBytes}) {
    FARGPU_CHECK(visitor.reaches(reinterpret_cast<std::uint64_t>(address)));
  }
  return CUDA_SUCCESS;
}

template <typename Visitor>
CUresult walk(CUstreamBatchMemOpParams& operation, Visitor& visitor) {
  return visitor.reaches(operation.waitValue.address);  // A write has it in the same place.
}

// A stream's or a node's attribute. Its row allows only those that are plain data.
template <typename Visitor>
CUresult walk(CUlaunchAttributeValue&, Visitor&) {
  return CUDA_SUCCESS;
}

inline CUevent* eventIn(CUlaunchAttribute& attribute) {
  return attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT        ? &attribute.value.programmaticEvent.event
         : attribute.id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT ? &attribute.value.launchCompletionEvent.event
                                                                       : nullptr;
}

template <typename Visitor>
CUresult walk(CUlaunchAttribute& attribute, Visitor& visitor) {
  if (CUevent* event = eventIn(attribute)) return visitor.handle(*event);
  if (isPlainLaunchAttribute(attribute.id)) return CUDA_SUCCESS;
  return visitor.refuse("a device-updatable kernel node, or an unknown launch attribute", "launch without it");
}

template <typename Visitor>
CUresult walk(CUDA_GRAPH_INSTANTIATE_PARAMS& parameters, Visitor& visitor) {
  FARGPU_CHECK(visitor.handle(parameters.hUploadStream));
  return visitor.handle(parameters.hErrNode_out);
}

template <typename Visitor>
CUresult walk(CUgraphExecUpdateResultInfo& info, Visitor& visitor) {
  FARGPU_CHECK(visitor.handle(info.errorNode));
  return visitor.handle(info.errorFromNode);
}

// Its arrays and callbacks cross beside it, and each end sets those pointers itself.
template <typename Visitor>
CUresult walk(CUgraphNodeParams& node, Visitor& visitor) {
  switch (node.type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
      FARGPU_CHECK(visitor.handle(node.kernel.func));
      FARGPU_CHECK(visitor.handle(node.kernel.kern));
      return visitor.handle(node.kernel.ctx);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
      FARGPU_CHECK(visitor.handle(node.memcpy.copyCtx));
      return walk(node.memcpy.copyParams, visitor);
    case CU_GRAPH_NODE_TYPE_MEMSET:
      FARGPU_CHECK(visitor.reaches(node.memset.dst));
      return visitor.handle(node.memset.ctx);
    case CU_GRAPH_NODE_TYPE_GRAPH:
      return visitor.handle(node.graph.graph);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
      return visitor.handle(node.eventWait.event);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
      return visitor.handle(node.eventRecord.event);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
      return walk(node.alloc.poolProps, visitor);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
      return visitor.handle(node.memOp.ctx);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
      return visitor.handle(node.conditional.ctx);
    case CU_GRAPH_NODE_TYPE_HOST:
    case CU_GRAPH_NODE_TYPE_EMPTY:
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
      return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
      return visitor.refuse("an external semaphore node", "those semaphores belong to the client machine");
  }
  return CUDA_ERROR_INVALID_VALUE;
}

// The older parameter structs are the starts of the newer ones.
template <typename To, typename From>
To resized(const From& from) {
  To to{};
  __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
  return to;
}

}  // namespace fargpu::wire
