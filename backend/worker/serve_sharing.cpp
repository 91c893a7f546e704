// Memory and events that programs of one invite share. A program gets a token in place of the driver's handle, and the
// driver is never given a handle from the wire, which might name another tenant's memory.

#include <bit>

#include "api/hosted.h"

namespace fargpu::worker {
namespace {

using Offer = HandleBroker::Offer;

// The first token for something is its token for good: programs tell blocks apart by their handles.
CuResult<HandleBroker::Token> offerFor(Job& job, wire::Id id, const HandleBroker::Terms& terms, Fd descriptor = {}) {
  const auto offer = job.session().broker.offer(terms, std::move(descriptor));
  if (!offer) return job.session().refuse(CUDA_ERROR_OPERATING_SYSTEM, offer.error().message);
  const std::lock_guard lock(job.session().mutex);
  Object* object = job.session().objects.find(id);
  if (object == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!object->offer) object->offer = *offer;
  return static_cast<Offer*>(object->offer.get())->token;
}

CuResult<Offer> fetchOffer(Job& job, const HandleBroker::Token& token, HandleBroker::Use use, CUresult ifUnknown) {
  Result<Offer> offer = job.session().broker.fetch(token);
  if (offer && offer->terms.use == use) return std::move(*offer);
  return job.session().refuse(ifUnknown,
                              "a shared handle opens only on the same host, under the same invite, and while its "
                              "exporter has what it names");
}

CuResult<std::shared_ptr<Counted>> countImported(Job& job, Claim claim) {
  std::shared_ptr<Counted> counted = Counted::join(job.session().quota, claim);
  if (!counted && job.session().reserves.makeRoom(claim.bytes)) counted = Counted::join(job.session().quota, claim);
  if (!counted) return CUDA_ERROR_OUT_OF_MEMORY;
  return counted;
}

CUresult addOthersMemory(Job& job, CUdeviceptr address, Allocation allocation) {
  std::size_t size = 0;
  FARGPU_CHECK(job.driver().cuMemGetAddressRange_v2(&address, &size, address));
  job.addMemory(address, size, std::move(allocation));
  return CUDA_SUCCESS;
}

// Each of the driver's opaque handles has room for a token.
template <typename Opaque>
CUresult writeToken(Opaque* out, const HandleBroker::Token& token) {
  *out = {};
  copyBytes(out, bytesOf(token));
  return CUDA_SUCCESS;
}

template <typename Opaque>
HandleBroker::Terms termsOf(HandleBroker::Use use, const Opaque& handle) {
  return {.use = use, .handle = std::bit_cast<decltype(HandleBroker::Terms::handle)>(handle)};
}

// Puts a token in place of the handle that the driver has given for the block at `address`.
template <typename Opaque>
CUresult offerBlock(Job& job, Opaque* handle, CUdeviceptr address, HandleBroker::Use use) {
  Session& session = job.session();
  HandleBroker::Terms terms = termsOf(use, std::exchange(*handle, {}));
  std::unique_lock lock(session.mutex);
  auto* block = session.memory.find(address);
  if (block == nullptr) return CUDA_ERROR_INVALID_VALUE;
  if (!block->value.offer) {
    const std::shared_ptr<Counted>& counted = block->value.counted;
    terms.claim = counted ? counted->publish() : Claim{.bytes = static_cast<std::int64_t>(block->size)};
    const auto offer = session.broker.offer(terms, {});
    if (!offer) {
      lock.unlock();
      return session.refuse(CUDA_ERROR_OPERATING_SYSTEM, offer.error().message);
    }
    block->value.offer = *offer;
  }
  return writeToken(handle, block->value.offer->token);
}

}  // namespace

CUresult hosted::cuIpcGetMemHandle(Job& job, CUipcMemHandle* pHandle, CUdeviceptr dptr) {
  FARGPU_CHECK(job.driver().cuIpcGetMemHandle(pHandle, dptr));
  return offerBlock(job, pHandle, dptr, HandleBroker::Use::kMemory);
}

CUresult hosted::cuIpcOpenMemHandle_v2(Job& job, CUdeviceptr* pdptr, CUipcMemHandle handle, unsigned Flags) {
  FARGPU_CHECK(job.checkRoomForBlock());
  FARGPU_LET(offer, fetchOffer(job, loadAt<HandleBroker::Token>(&handle), HandleBroker::Use::kMemory,
                               CUDA_ERROR_INVALID_HANDLE));
  FARGPU_LET(counted, countImported(job, offer.terms.claim));
  FARGPU_CHECK(job.driver().cuIpcOpenMemHandle_v2(pdptr, std::bit_cast<CUipcMemHandle>(offer.terms.handle), Flags));
  return addOthersMemory(job, *pdptr,
                         {.kind = Allocation::Kind::kFixed, .context = job.ownersHeader().context, .counted = counted});
}

// It may have been opened more than once.
CUresult hosted::cuIpcCloseMemHandle(Job& job, CUdeviceptr dptr) {
  CUdeviceptr base = 0;
  std::size_t size = 0;
  job.driver().cuMemGetAddressRange_v2(&base, &size, dptr);
  FARGPU_CHECK(job.driver().cuIpcCloseMemHandle(dptr));
  if (job.driver().cuMemGetAddressRange_v2(nullptr, &size, dptr) == CUDA_SUCCESS) return CUDA_SUCCESS;
  const std::lock_guard lock(job.session().mutex);
  job.session().memory.erase(base);
  return CUDA_SUCCESS;
}

CUresult hosted::cuIpcGetEventHandle(Job& job, CUipcEventHandle* pHandle, CUevent event) {
  FARGPU_CHECK(job.driver().cuIpcGetEventHandle(pHandle, event));
  FARGPU_LET(token, offerFor(job, job.adopt(event, 0, false), termsOf(HandleBroker::Use::kEvent, *pHandle)));
  return writeToken(pHandle, token);
}

CUresult hosted::cuIpcOpenEventHandle(Job& job, CUevent* phEvent, CUipcEventHandle handle) {
  FARGPU_LET(offer, fetchOffer(job, loadAt<HandleBroker::Token>(&handle), HandleBroker::Use::kEvent,
                               CUDA_ERROR_INVALID_HANDLE));
  return job.driver().cuIpcOpenEventHandle(phEvent, std::bit_cast<CUipcEventHandle>(offer.terms.handle));
}

CUresult hosted::cuMemPoolExportPointer(Job& job, CUmemPoolPtrExportData* shareData, CUdeviceptr ptr) {
  FARGPU_CHECK(job.driver().cuMemPoolExportPointer(shareData, ptr));
  return offerBlock(job, shareData, ptr, HandleBroker::Use::kPoolMemory);
}

CUresult hosted::cuMemPoolImportPointer(Job& job, CUdeviceptr* address, CUmemoryPool pool,
                                        CUmemPoolPtrExportData* shareData) {
  FARGPU_CHECK(job.checkRoomForBlock());
  FARGPU_LET(offer, fetchOffer(job, loadAt<HandleBroker::Token>(shareData), HandleBroker::Use::kPoolMemory,
                               CUDA_ERROR_INVALID_VALUE));
  FARGPU_LET(counted, countImported(job, offer.terms.claim));
  auto exported = std::bit_cast<CUmemPoolPtrExportData>(offer.terms.handle);
  FARGPU_CHECK(job.driver().cuMemPoolImportPointer(address, pool, &exported));
  return addOthersMemory(job, *address, {.counted = counted});
}

CUresult serve::exportHandle(Job& job) {
  const auto in = job.body<wire::About>();
  const Driver& driver = job.driver();
  constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  HandleBroker::Terms terms{HandleBroker::Use::kPool};
  int descriptor = -1;
  if (const auto pool = job.find<CUmemoryPool>(in.getId())) {
    FARGPU_CHECK(driver.cuMemPoolExportToShareableHandle(&descriptor, *pool, kType, in.getFlags()));
  } else {
    FARGPU_LET(allocation, job.find<wire::Allocation>(in.getId()));
    FARGPU_CHECK(driver.cuMemExportToShareableHandle(
        &descriptor, reinterpret_cast<CUmemGenericAllocationHandle>(allocation), kType, in.getFlags()));
    terms.use = HandleBroker::Use::kAllocation;
    if (const auto counted = job.object(in.getId()).value_or(Object{}).counted) terms.claim = counted->publish();
  }
  FARGPU_LET(token, offerFor(job, in.getId(), terms, Fd(descriptor)));
  job.reply<wire::AboutResult>().setBytes(wire::toData(token));
  return CUDA_SUCCESS;
}

CUresult serve::importHandle(Job& job) {
  const auto in = job.body<wire::ImportHandle>();
  if (in.getToken().size() != sizeof(HandleBroker::Token)) return CUDA_ERROR_INVALID_VALUE;
  FARGPU_CHECK(job.checkRoomForHandle());
  FARGPU_LET(offer, fetchOffer(job, wire::fromData<HandleBroker::Token>(in.getToken()),
                               in.getPool() ? HandleBroker::Use::kPool : HandleBroker::Use::kAllocation,
                               CUDA_ERROR_INVALID_VALUE));
  void* const given = reinterpret_cast<void*>(std::intptr_t{offer.descriptor.get()});
  constexpr auto kType = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  if (in.getPool()) {
    CUmemoryPool pool = nullptr;
    FARGPU_CHECK(job.driver().cuMemPoolImportFromShareableHandle(&pool, given, kType, in.getFlags()));
    job.reply<wire::ImportHandleResult>().setId(job.adopt(pool, 0, false));
    return CUDA_SUCCESS;
  }
  FARGPU_LET(counted, countImported(job, offer.terms.claim));
  CUmemGenericAllocationHandle imported = 0;
  FARGPU_CHECK(job.driver().cuMemImportFromShareableHandle(&imported, given, kType));
  const auto allocation = reinterpret_cast<wire::Allocation>(imported);
  std::unique_lock lock(job.session().mutex);
  Objects& objects = job.session().objects;
  Object* const own = objects.find(objects.idOf(wire::ObjectKind::kAllocation, allocation));
  if (own != nullptr) ++own->references;
  lock.unlock();
  job.keepCounted(counted);
  job.reply<wire::ImportHandleResult>().setId(job.adopt(allocation, 0, own == nullptr));
  return CUDA_SUCCESS;
}

}  // namespace fargpu::worker
