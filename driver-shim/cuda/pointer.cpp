#include "api/entries.h"

namespace fargpu::shim {
namespace {

// An address that we do not know gives zeroes, as cuPointerGetAttributes requires.
CUresult pointerAttribute(AddressSpace& memory, void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  if (data == nullptr) return CUDA_ERROR_INVALID_VALUE;
  static const AddressSpace::Range unknown;
  const AddressSpace::Range* found = memory.find(address);
  const bool known = found != nullptr;
  const AddressSpace::Range& range = known ? *found : unknown;
  const Block& block = range.value;
  const auto put = [&](auto value) {
    copyBytes(data, bytesOf(value));
    return CUDA_SUCCESS;
  };
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return put(handleOf<CUcontext>(block.context));
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return put(!known ? 0U : unsigned{block.pinned() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
      return put(known ? memory.deviceAddressOf(address) : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return put(block.onHost() ? memory.hostAddressOf(address) : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
      return put(block.serial);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return put(known ? block.device : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
      return put(range.base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
      return put(range.size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
      return put(known);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return put(unsigned{block.kind == Block::Kind::kManaged});
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
      return put(block.syncsOperations);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
      return put(known && block.kind == Block::Kind::kDevice);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
      return put(false);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
      return put(block.kind == Block::Kind::kMapped ? block.flags : 0U);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
      return put(unsigned{known ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_NONE});
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
      return put(handleOf<CUmemoryPool>(block.pool));
    case CU_POINTER_ATTRIBUTE_P2P_TOKENS:
      return unsupported("the pointer attribute P2P_TOKENS", "it is for kernel modules of the GPU host");
  }
  return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

CUresult front::cuPointerGetAttribute(Call& call, void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
  AddressSpace& memory = call.client().memory;
  const auto* range = memory.find(ptr);
  if (range == nullptr || (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && !range->value.onHost()))
    return CUDA_ERROR_INVALID_VALUE;
  return pointerAttribute(memory, data, attribute, ptr);
}

CUresult front::cuPointerGetAttributes(Call& call, unsigned numAttributes, CUpointer_attribute* attributes, void** data,
                                       CUdeviceptr ptr) {
  if (attributes == nullptr || data == nullptr) return CUDA_ERROR_INVALID_VALUE;
  for (unsigned i = 0; i < numAttributes; ++i)
    FARGPU_CHECK(pointerAttribute(call.client().memory, data[i], attributes[i], ptr));
  return CUDA_SUCCESS;
}

// The setting is for devices that read the memory behind CUDA's back, and none here can.
CUresult front::cuPointerSetAttribute(Call& call, const void* value, CUpointer_attribute attribute, CUdeviceptr ptr) {
  auto* range = call.client().memory.find(ptr);
  if (range == nullptr || value == nullptr || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
    return CUDA_ERROR_INVALID_VALUE;
  range->value.syncsOperations = loadAt<std::uint8_t>(value) != 0;
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
