// Each copy of a batch is routed by itself, as its memory may be of any kind.

#include "driver-shim/cuda/batch.h"

#include "api/entries.h"
#include "driver-shim/core/route.h"

namespace fargpu::shim {
namespace {

bool isAccessOrder(CUmemcpySrcAccessOrder order) {
  return order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY;
}

CUresult copyOfBatch(Call& call, const Place& to, Place from, Shape shape, CUmemcpySrcAccessOrder order,
                     CUstream stream) {
  from.readInOrder = order == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  FARGPU_CHECK(copy(call, to, from, shape, stream, Return::kWhenQueued));
  if (order != CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) return CUDA_SUCCESS;
  // The program may reuse the source at once. Only a mirror or a deferred upload would still be reading it.
  Client& client = call.client();
  const bool reading =
      client.mirrors.find(client.memory.deviceAddressOf(from.address)) || client.callbacks.reads({from.address, 1});
  return reading ? awaitStream(call, stream) : CUDA_SUCCESS;
}

// 0 for a pointer.
CuResult<std::size_t> elementBytesOf(Call& call, const CUmemcpy3DOperand& operand) {
  if (operand.type == CU_MEMCPY_OPERAND_TYPE_POINTER) return std::size_t{0};
  if (operand.type != CU_MEMCPY_OPERAND_TYPE_ARRAY) return CUDA_ERROR_INVALID_VALUE;
  CUDA_ARRAY3D_DESCRIPTOR array{};
  FARGPU_CHECK(remote::cuArray3DGetDescriptor_v2(call, &array, operand.op.array.array));
  return wire::elementBytes(array.Format, array.NumChannels);
}

CuResult<Place> placeOfOperand(const CUmemcpy3DOperand& operand, const CUextent3D& extent, std::size_t element) {
  if (operand.type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
    const auto [x, y, z] = operand.op.array.offset;
    return Place{.side = Side::kArray, .array = operand.op.array.array, .origin = {x * element, y, z}};
  }
  const std::size_t length = operand.op.ptr.rowLength != 0 ? operand.op.ptr.rowLength : extent.width;
  const std::size_t height = operand.op.ptr.layerHeight != 0 ? operand.op.ptr.layerHeight : extent.height;
  if (length < extent.width || height < extent.height) return CUDA_ERROR_INVALID_VALUE;
  return Place{operand.op.ptr.ptr, Side::kEither, length * element, length * element * height};
}

CUresult copyOperation(Call& call, const CUDA_MEMCPY3D_BATCH_OP& operation, CUstream stream) {
  FARGPU_LET(ofSource, elementBytesOf(call, operation.src));
  FARGPU_LET(ofTarget, elementBytesOf(call, operation.dst));
  const CUextent3D& extent = operation.extent;
  if ((ofSource != 0 && ofTarget != 0 && ofSource != ofTarget) || !isAccessOrder(operation.srcAccessOrder) ||
      extent.width == 0 || extent.height == 0 || extent.depth == 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const std::size_t element = std::max({ofSource, ofTarget, std::size_t{1}});
  FARGPU_LET(to, placeOfOperand(operation.dst, extent, element));
  FARGPU_LET(from, placeOfOperand(operation.src, extent, element));
  return copyOfBatch(call, to, from, {extent.width * element, extent.height, extent.depth}, operation.srcAccessOrder,
                     stream);
}

}  // namespace

CUresult checkBatchStream(Call& call, CUstream handle) {
  FARGPU_LET(stream, call.stream(handle));
  return stream->id != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult front::cuMemcpyBatchAsync(Call& call, CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes, size_t count,
                                   CUmemcpyAttributes* attrs, size_t* attrsIdxs, size_t numAttrs, size_t* failIdx,
                                   CUstream hStream) {
  storeIfWanted(failIdx, SIZE_MAX);
  FARGPU_CHECK(checkBatchStream(call, hStream));
  if (dsts == nullptr || srcs == nullptr || sizes == nullptr || attrs == nullptr || numAttrs > count ||
      !std::all_of(attrs, attrs + numAttrs, [](const auto& each) { return isAccessOrder(each.srcAccessOrder); })) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return forEachInRuns(count, attrsIdxs, numAttrs, [&](std::size_t item, std::size_t run) {
    const CUresult result =
        copyOfBatch(call, {dsts[item]}, {srcs[item]}, {sizes[item]}, attrs[run].srcAccessOrder, hStream);
    if (result != CUDA_SUCCESS) storeIfWanted(failIdx, item);
    return result;
  });
}

CUresult front::cuMemcpy3DBatchAsync(Call& call, size_t numOps, CUDA_MEMCPY3D_BATCH_OP* opList, size_t* failIdx,
                                     unsigned long long flags, CUstream hStream) {
  storeIfWanted(failIdx, SIZE_MAX);
  FARGPU_CHECK(checkBatchStream(call, hStream));
  if (numOps == 0 || opList == nullptr || flags != 0) return CUDA_ERROR_INVALID_VALUE;
  for (std::size_t item = 0; item < numOps; ++item) {
    const CUresult result = copyOperation(call, opList[item], hStream);
    if (result != CUDA_SUCCESS) storeIfWanted(failIdx, item);
    FARGPU_CHECK(result);
  }
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
