#include <cstring>

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/device/event.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

using ExportUse = Exports::Use;

template <typename Opaque>
Outcome<> lendAs(Opaque* out, Driver& driver, const SharedBytes& data, std::uint64_t bytes, int device, ExportUse use) {
  static_assert(sizeof(Opaque) >= sizeof(Exports::Ticket));
  FARGPU_TRY(answer(out, Opaque{}));
  FARGPU_LET(ticket, driver.exports().lend({data, bytes, *driver.physicalIndexOf(device)}, use));
  std::memcpy(out, &ticket, sizeof ticket);
  return Ok{};
}

template <typename Opaque>
Exports::Ticket ticketIn(const Opaque& handle) {
  Exports::Ticket ticket{};
  std::memcpy(&ticket, &handle, sizeof ticket);
  return ticket;
}

// A context that opens the same memory again gets the same address, and must close it as often.
struct OpenedMemory {
  std::weak_ptr<Allocation> allocation;
  unsigned count = 0;
};

constinit std::mutex openedMutex;  // Guards every OpenedMemory.

}  // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr address) {
  return inContext([&](Driver& driver, Context&) -> Outcome<> {
    const std::shared_ptr<Allocation> found = driver.memory().find(address);
    FARGPU_TRY(require(found != nullptr && found->kind == Allocation::kDevice));
    return lendAs(handle, driver, found->data, found->bytes, found->owner.device, ExportUse::kMemory);
  });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* address, CUipcMemHandle handle, unsigned flags) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_TRY(require(address != nullptr && flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    FARGPU_LET(piece, driver.exports().borrow(ticketIn(handle), ExportUse::kMemory));
    const Handles::Origin origin{context.identity().context, nullptr,
                                 std::string(handle.reserved, sizeof(Exports::Ticket))};
    const std::lock_guard lock(openedMutex);
    FARGPU_LET(name, driver.handles().intern(origin, []() -> Outcome<std::shared_ptr<OpenedMemory>> {
      return std::make_shared<OpenedMemory>();
    }));
    FARGPU_LET(opened, driver.handles().find<OpenedMemory>(name));
    std::shared_ptr<Allocation> allocation = opened->allocation.lock();
    if (allocation == nullptr) {
      allocation = std::make_shared<Allocation>(Allocation::kImported, context.identity(), piece.data, piece.bytes);
      allocation->detail = std::make_shared<Handles::Handle>(name);
      FARGPU_TRY(driver.memory().add(allocation));
      opened->allocation = allocation;
    }
    ++opened->count;
    return answer(address, allocation->address);
  });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    const std::shared_ptr<Allocation> found = driver.memory().find(address);
    FARGPU_TRY(require(found != nullptr && found->kind == Allocation::kImported && found->address == address));
    FARGPU_TRY(context.synchronize());
    const Handles::Handle name = *static_cast<Handles::Handle*>(found->detail.get());
    const std::lock_guard lock(openedMutex);
    FARGPU_LET(opened, driver.handles().find<OpenedMemory>(name, CUDA_ERROR_INVALID_VALUE));
    if (--opened->count > 0) return Ok{};
    driver.memory().free(*found);
    return driver.handles().remove<OpenedMemory>(name);
  });
}

CUresult cuIpcGetEventHandle(CUipcEventHandle* out, CUevent handle) {
  return onObject<Event>(handle, [&](Driver& driver, Event& event) -> Outcome<> {
    FARGPU_TRY(require(event.shared != nullptr && !event.imported, CUDA_ERROR_INVALID_HANDLE));
    return lendAs(out, driver, event.shared, sizeof(Event::Progress), event.context->identity().device,
                  ExportUse::kEvent);
  });
}

CUresult cuIpcOpenEventHandle(CUevent* out, CUipcEventHandle handle) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_TRY(require(out != nullptr));
    FARGPU_LET(piece, driver.exports().borrow(ticketIn(handle), ExportUse::kEvent));
    const auto event = std::make_shared<Event>(context.shared_from_this(), CU_EVENT_DISABLE_TIMING, piece.data, true);
    return answer(out, driver.handles().add(event, context.identity().context));
  });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* out, CUdeviceptr address) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    const Pool::Block block = PoolBlock::at(driver.memory(), address);
    FARGPU_TRY(require(block != nullptr && block->pool->shared.file));
    const Allocation& found = *block->allocation;
    return lendAs(out, driver, found.data, found.bytes, found.owner.device, ExportUse::kPoolMemory);
  });
}

CUresult cuMemPoolImportPointer(CUdeviceptr* address, CUmemoryPool handle, CUmemPoolPtrExportData* exported) {
  if (address == nullptr || exported == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return onObject<Pool, CUDA_ERROR_INVALID_VALUE>(handle, [&](Driver& driver, Pool& pool) -> Outcome<> {
    const Owner owner{nullptr, pool.properties.location.id};
    const Outcome<Exports::Piece> piece = driver.exports().borrow(ticketIn(*exported), ExportUse::kPoolMemory);
    FARGPU_TRY(require(pool.imported && piece && piece->physicalIndex == *driver.physicalIndexOf(owner.device)));
    const auto allocation =
        std::make_shared<Allocation>(Allocation::kImportedFromPool, owner, piece->data, piece->bytes);
    allocation->permissions = pool.permissions;
    allocation->pool = handle;
    FARGPU_TRY(driver.memory().add(allocation));
    return answer(address, allocation->address);
  });
}
