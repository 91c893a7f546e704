// Memory and events shared between processes, whose workers must be on one host.

#include "api/entries.h"
#include "driver-shim/core/request.h"
#include "driver-shim/core/values.h"

namespace fargpu::shim {
namespace {

constexpr std::size_t kMaxTokenBytes = 256;

CUresult addImported(Call& call, CUdeviceptr address, Block block) {
  FARGPU_LET(context, call.context());
  CUdeviceptr base = 0;
  std::size_t size = 0;
  FARGPU_CHECK(remote::cuMemGetAddressRange_v2(call, &base, &size, address));
  block.device = context->device;
  call.client().memory.reserveAndAdd(base, size, block);
  call.client().sharesMemory = true;
  return CUDA_SUCCESS;
}

CUresult checkHandleType(CUmemAllocationHandleType type) {
  if (type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return CUDA_SUCCESS;
  if (type == CU_MEM_HANDLE_TYPE_NONE) return CUDA_ERROR_INVALID_VALUE;
  return unsupported("a shareable handle that is not a file descriptor",
                     "use CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR");
}

// The program gets a file that holds a token, for which the exporting worker gives out the real descriptor.
template <typename Handle>
CUresult exportHandle(Call& call, void* out, Handle handle, CUmemAllocationHandleType type, unsigned long long flags) {
  FARGPU_LET(id, call.idFor(handle));
  FARGPU_CHECK(out != nullptr ? checkHandleType(type) : CUDA_ERROR_INVALID_VALUE);
  Request request(call, wire::Message::EXPORT_HANDLE);
  auto body = request.body<wire::About>();
  body.setId(id);
  body.setFlags(flags);
  FARGPU_CHECK(request.ask());
  const auto token = request.reply<wire::AboutResult>().getBytes();
  Result<Fd> file = sealedMemory("fargpu-handle", token.size());
  if (!file || ::pwrite(file->get(), token.begin(), token.size(), 0) < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  call.client().sharesMemory = true;
  return store(static_cast<int*>(out), file->release());
}

template <typename Handle>
CuResult<Handle> importHandle(Call& call, void* descriptor, CUmemAllocationHandleType type, unsigned long long flags) {
  FARGPU_CHECK(checkHandleType(type));
  std::array<kj::byte, kMaxTokenBytes> token{};
  const ssize_t size =
      ::pread(static_cast<int>(reinterpret_cast<std::intptr_t>(descriptor)), token.data(), token.size(), 0);
  if (size <= 0) return CUDA_ERROR_INVALID_VALUE;
  Request request(call, wire::Message::IMPORT_HANDLE);
  auto body = request.body<wire::ImportHandle>();
  body.setToken({token.data(), static_cast<std::size_t>(size)});
  body.setPool(std::is_same_v<Handle, CUmemoryPool>);
  body.setFlags(flags);
  FARGPU_CHECK(request.ask());
  call.client().sharesMemory = true;
  return handleOf<Handle>(request.reply<wire::ImportHandleResult>().getId());
}

}  // namespace

CUresult front::cuIpcGetMemHandle(Call& call, CUipcMemHandle* pHandle, CUdeviceptr dptr) {
  const auto* range = call.client().memory.find(dptr);
  if (range == nullptr || range->value.onHost()) return CUDA_ERROR_INVALID_VALUE;
  call.client().sharesMemory = true;
  return remote::cuIpcGetMemHandle(call, pHandle, dptr);
}

// A block's flags count how often it is open.
CUresult front::cuIpcOpenMemHandle_v2(Call& call, CUdeviceptr* pdptr, CUipcMemHandle handle, unsigned Flags) {
  FARGPU_LET(context, call.context());
  FARGPU_CHECK(remote::cuIpcOpenMemHandle_v2(call, pdptr, handle, Flags));
  auto* open = call.client().memory.find(*pdptr);
  if (open == nullptr || open->value.kind != Block::Kind::kImported)
    return addImported(call, *pdptr, {.kind = Block::Kind::kImported, .context = context->ownerId(), .flags = 1});
  ++open->value.flags;
  return CUDA_SUCCESS;
}

CUresult front::cuIpcCloseMemHandle(Call& call, CUdeviceptr dptr) {
  FARGPU_CHECK(remote::cuIpcCloseMemHandle(call, dptr));
  auto* open = call.client().memory.find(dptr);
  if (open != nullptr && open->value.kind == Block::Kind::kImported && --open->value.flags == 0)
    call.client().memory.remove(*open);
  return CUDA_SUCCESS;
}

CUresult front::cuIpcGetEventHandle(Call& call, CUipcEventHandle* pHandle, CUevent event) {
  FARGPU_LET(shared, call.find(event));
  FARGPU_CHECK(remote::cuIpcGetEventHandle(call, pHandle, event));
  shared->external = true;
  return CUDA_SUCCESS;
}

CUresult front::cuIpcOpenEventHandle(Call& call, CUevent* phEvent, CUipcEventHandle handle) {
  FARGPU_LET(context, call.context());
  if (phEvent == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const Ref<Event> event = call.client().make<CUevent>(context);
  event->external = true;
  FARGPU_CHECK(remote::cuIpcOpenEventHandle(call, *event, handle));
  FARGPU_CHECK(call.client().add(event));
  return store(phEvent, handleOf<CUevent>(event->id));
}

CUresult front::cuMemExportToShareableHandle(Call& call, void* shareableHandle, CUmemGenericAllocationHandle handle,
                                             CUmemAllocationHandleType handleType, unsigned long long flags) {
  return exportHandle(call, shareableHandle, reinterpret_cast<wire::Allocation>(handle), handleType, flags);
}

CUresult front::cuMemImportFromShareableHandle(Call& call, CUmemGenericAllocationHandle* handle, void* osHandle,
                                               CUmemAllocationHandleType shHandleType) {
  if (handle == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(allocation, importHandle<wire::Allocation>(call, osHandle, shHandleType, 0));
  return store(handle, reinterpret_cast<CUmemGenericAllocationHandle>(allocation));
}

CUresult front::cuMemPoolExportToShareableHandle(Call& call, void* handle, CUmemoryPool pool,
                                                 CUmemAllocationHandleType handleType, unsigned long long flags) {
  return exportHandle(call, handle, pool, handleType, flags);
}

CUresult front::cuMemPoolImportFromShareableHandle(Call& call, CUmemoryPool* pool, void* handle,
                                                   CUmemAllocationHandleType handleType, unsigned long long flags) {
  if (pool == nullptr) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_LET(imported, importHandle<CUmemoryPool>(call, handle, handleType, flags));
  return store(pool, imported);
}

CUresult front::cuMemPoolImportPointer(Call& call, CUdeviceptr* address, CUmemoryPool pool,
                                       CUmemPoolPtrExportData* shareData) {
  FARGPU_CHECK(remote::cuMemPoolImportPointer(call, address, pool, shareData));
  return addImported(call, *address, {.kind = Block::Kind::kPooled, .pool = idOf(pool)});
}

}  // namespace fargpu::shim
