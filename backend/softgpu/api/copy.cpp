#include "backend/softgpu/work/copy.h"

#include "backend/softgpu/api/enqueue.h"
#include "backend/softgpu/device/array.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// A pageable source up to this size is set aside, so that the call need not wait. A larger one waits for the stream.
constexpr size_t kLargestStaged = 1 << 20;

enum class Return : std::uint8_t { kWhenQueued, kWhenHostIsDone };

CUresult copyBox(const CUDA_MEMCPY3D& box, CUstream handle, Return when) {
  return onStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    if (Transfer::isEmpty(box)) return Ok{};
    FARGPU_LET(capturing, driver.captures().isCapturing(stream));
    if (capturing) {
      FARGPU_LET(command, copyCommand(driver, {.copyCtx = stream.context->identity().context, .copyParams = box}));
      return enqueue(driver, stream, command);
    }
    FARGPU_LET(transfer, Transfer::of(driver, box));
    using enum Transfer::Place;
    Transfer::Side& from = transfer.from;
    const bool withinDevices = from.place == kDevice && transfer.to.place == kDevice;
    if ((when == Return::kWhenHostIsDone && !withinDevices) || transfer.to.place == kPageable ||
        (from.place == kPageable && from.bytes.size() > kLargestStaged)) {
      return stream.submitAndWait(std::move(transfer));
    }
    if (from.place == kPageable) from.bytes = from.bytes.snapshot();
    stream.submit(std::move(transfer));
    return Ok{};
  });
}

// One end of a copy of one row.
struct RowEnd {
  CUmemorytype type;
  CUdeviceptr device = 0;
  void* host = nullptr;
  CUarray array = nullptr;
  size_t offset = 0;

  static RowEnd onDevice(CUdeviceptr address) { return {CU_MEMORYTYPE_DEVICE, address}; }
  static RowEnd anywhere(CUdeviceptr address) { return {CU_MEMORYTYPE_UNIFIED, address}; }
  static RowEnd onHost(const void* pointer) { return {CU_MEMORYTYPE_HOST, 0, const_cast<void*>(pointer)}; }
  static RowEnd in(CUarray array, size_t offset) { return {CU_MEMORYTYPE_ARRAY, 0, nullptr, array, offset}; }
};

CUDA_MEMCPY3D rowAsBox(const RowEnd& to, const RowEnd& from, size_t bytes) {
  return {.srcXInBytes = from.offset,
          .srcMemoryType = from.type,
          .srcHost = from.host,
          .srcDevice = from.device,
          .srcArray = from.array,
          .dstXInBytes = to.offset,
          .dstMemoryType = to.type,
          .dstHost = to.host,
          .dstDevice = to.device,
          .dstArray = to.array,
          .WidthInBytes = bytes,
          .Height = 1,
          .Depth = 1};
}

CUresult copyRow(const RowEnd& to, const RowEnd& from, size_t bytes) {
  return copyBox(rowAsBox(to, from, bytes), nullptr, Return::kWhenHostIsDone);
}
CUresult copyRow(const RowEnd& to, const RowEnd& from, size_t bytes, CUstream stream) {
  return copyBox(rowAsBox(to, from, bytes), stream, Return::kWhenQueued);
}

// `Given` is any of the three structures that describe a copy.
template <typename Given>
CUresult copyDescribed(const Given* given, CUstream stream, Return when) {
  if (given == nullptr) return CUDA_ERROR_INVALID_VALUE;
  CUDA_MEMCPY3D box = rowAsBox(
      {given->dstMemoryType, given->dstDevice, given->dstHost, given->dstArray, given->dstXInBytes},
      {given->srcMemoryType, given->srcDevice, const_cast<void*>(given->srcHost), given->srcArray, given->srcXInBytes},
      given->WidthInBytes);
  std::tie(box.srcY, box.srcPitch, box.dstY, box.dstPitch, box.Height) =
      std::tie(given->srcY, given->srcPitch, given->dstY, given->dstPitch, given->Height);
  if constexpr (requires { given->Depth; }) {
    std::tie(box.srcZ, box.srcLOD, box.srcHeight, box.dstZ, box.dstLOD, box.dstHeight, box.Depth) = std::tie(
        given->srcZ, given->srcLOD, given->srcHeight, given->dstZ, given->dstLOD, given->dstHeight, given->Depth);
  }
  return copyBox(box, stream, when);
}

// A batch is checked whole before any of it is queued. Unlike other copies, it reads pageable memory in stream order.
template <typename AddAll>
CUresult copyBatch(CUstream handle, const AddAll& addAll) {
  return onLiveStream(handle, [&](Driver& driver, const Stream& stream) -> Outcome<> {
    FARGPU_TRY(require(!stream.isLegacy()));
    Schedule schedule(driver, stream.context);
    FARGPU_TRY(addAll(schedule));
    schedule.submit(stream);
    return Ok{};
  });
}

Outcome<> addToBatch(Schedule& schedule, const CUDA_MEMCPY3D& box, CUmemcpySrcAccessOrder order, unsigned flags) {
  FARGPU_TRY(require(order >= CU_MEMCPY_SRC_ACCESS_ORDER_STREAM && order <= CU_MEMCPY_SRC_ACCESS_ORDER_ANY &&
                     flags <= CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE));
  FARGPU_LET(transfer, Transfer::of(schedule.driver, box));
  if (order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) transfer.from.bytes = transfer.from.bytes.snapshot();
  schedule.run(std::move(transfer));
  return Ok{};
}

// A batch of boxes counts in elements, whose size is that of the arrays in a copy, or else one.
Outcome<CUDA_MEMCPY3D> batchEntryAsBox(Driver& driver, const CUDA_MEMCPY3D_BATCH_OP& entry) {
  size_t element = 0;
  for (const CUmemcpy3DOperand& operand : {entry.src, entry.dst}) {
    if (operand.type == CU_MEMCPY_OPERAND_TYPE_POINTER) continue;
    FARGPU_TRY(require(operand.type == CU_MEMCPY_OPERAND_TYPE_ARRAY));
    FARGPU_LET(array, driver.handles().find<Array>(operand.op.array.array));
    FARGPU_TRY(require(element == 0 || element == array->format.bytes()));
    element = array->format.bytes();
  }
  const auto inBytes = [&](size_t count) {
    return element == 0 ? count : std::min(count, SIZE_MAX / element) * element;
  };
  const auto endOf = [&](const CUmemcpy3DOperand& operand) {
    return operand.type == CU_MEMCPY_OPERAND_TYPE_POINTER
               ? RowEnd::anywhere(operand.op.ptr.ptr)
               : RowEnd::in(operand.op.array.array, inBytes(operand.op.array.offset.x));
  };
  const auto layoutOf = [&](const CUmemcpy3DOperand& operand) -> std::tuple<size_t, size_t, size_t, size_t> {
    if (operand.type == CU_MEMCPY_OPERAND_TYPE_ARRAY)
      return {operand.op.array.offset.y, operand.op.array.offset.z, 0, 0};
    const auto& linear = operand.op.ptr;
    return {0, 0, inBytes(linear.rowLength == 0 ? entry.extent.width : linear.rowLength),
            linear.layerHeight == 0 ? entry.extent.height : linear.layerHeight};
  };
  CUDA_MEMCPY3D box = rowAsBox(endOf(entry.dst), endOf(entry.src), inBytes(entry.extent.width));
  std::tie(box.srcY, box.srcZ, box.srcPitch, box.srcHeight) = layoutOf(entry.src);
  std::tie(box.dstY, box.dstZ, box.dstPitch, box.dstHeight) = layoutOf(entry.dst);
  box.Height = entry.extent.height;
  box.Depth = entry.extent.depth;
  return box;
}

// A peer copy with no stream follows the earlier work of both contexts, and comes before their later work.
template <typename Copy>
CUresult betweenPeers(std::array<CUcontext, 2> peers, Copy copy) {
  return inContext([&](Driver& driver, Context& current) -> Outcome<> {
    FARGPU_LET(first, driver.context(peers[0]));
    FARGPU_LET(second, driver.context(peers[1]));
    for (const auto& peer : {first, second}) {
      for (const Marker& earlier : peer->unfinished(false)) current.holdUntil(earlier);
    }
    FARGPU_TRY(asOutcome(copy()));
    for (const Marker& copying : current.unfinished(true)) {
      for (const auto& peer : {first, second}) peer->holdUntil(copying);
    }
    return Ok{};
  });
}

// So does any such copy between the memory of two contexts.
template <typename Copy>
CUresult betweenOwners(CUdeviceptr to, CUdeviceptr from, Copy copy) {
  const auto ownerOf = [](CUdeviceptr address) {
    CUcontext owner = nullptr;
    CUmemorytype kind{};
    cuPointerGetAttribute(&kind, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    if (kind == CU_MEMORYTYPE_DEVICE) cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, address);
    return owner;
  };
  const std::array owners{ownerOf(to), ownerOf(from)};
  return owners[0] != nullptr && owners[1] != nullptr && owners[0] != owners[1] ? betweenPeers(owners, copy) : copy();
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return betweenOwners(to, from, [&] { return copyRow(RowEnd::anywhere(to), RowEnd::anywhere(from), bytes); });
}
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copyRow(RowEnd::anywhere(to), RowEnd::anywhere(from), bytes, stream);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return copyRow(RowEnd::onDevice(to), RowEnd::onHost(from), bytes);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return copyRow(RowEnd::onDevice(to), RowEnd::onHost(from), bytes, stream);
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return copyRow(RowEnd::onHost(to), RowEnd::onDevice(from), bytes);
}
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copyRow(RowEnd::onHost(to), RowEnd::onDevice(from), bytes, stream);
}
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return betweenOwners(to, from, [&] { return copyRow(RowEnd::onDevice(to), RowEnd::onDevice(from), bytes); });
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copyRow(RowEnd::onDevice(to), RowEnd::onDevice(from), bytes, stream);
}
CUresult cuMemcpyHtoA(CUarray to, size_t toOffset, const void* from, size_t bytes) {
  return copyRow(RowEnd::in(to, toOffset), RowEnd::onHost(from), bytes);
}
CUresult cuMemcpyHtoAAsync(CUarray to, size_t toOffset, const void* from, size_t bytes, CUstream stream) {
  return copyRow(RowEnd::in(to, toOffset), RowEnd::onHost(from), bytes, stream);
}
CUresult cuMemcpyAtoH(void* to, CUarray from, size_t fromOffset, size_t bytes) {
  return copyRow(RowEnd::onHost(to), RowEnd::in(from, fromOffset), bytes);
}
CUresult cuMemcpyAtoHAsync(void* to, CUarray from, size_t fromOffset, size_t bytes, CUstream stream) {
  return copyRow(RowEnd::onHost(to), RowEnd::in(from, fromOffset), bytes, stream);
}
CUresult cuMemcpyDtoA(CUarray to, size_t toOffset, CUdeviceptr from, size_t bytes) {
  return copyRow(RowEnd::in(to, toOffset), RowEnd::onDevice(from), bytes);
}
CUresult cuMemcpyAtoD(CUdeviceptr to, CUarray from, size_t fromOffset, size_t bytes) {
  return copyRow(RowEnd::onDevice(to), RowEnd::in(from, fromOffset), bytes);
}
CUresult cuMemcpyAtoA(CUarray to, size_t toOffset, CUarray from, size_t fromOffset, size_t bytes) {
  return copyRow(RowEnd::in(to, toOffset), RowEnd::in(from, fromOffset), bytes);
}

// An address tells which context it belongs to.
CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext toContext, CUdeviceptr from, CUcontext fromContext, size_t bytes) {
  return betweenPeers({toContext, fromContext},
                      [&] { return copyRow(RowEnd::onDevice(to), RowEnd::onDevice(from), bytes); });
}
CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext /*toContext*/, CUdeviceptr from, CUcontext /*fromContext*/,
                           size_t bytes, CUstream stream) {
  return copyRow(RowEnd::onDevice(to), RowEnd::onDevice(from), bytes, stream);
}

CUresult cuMemcpy2D(const CUDA_MEMCPY2D* given) { return copyDescribed(given, nullptr, Return::kWhenHostIsDone); }
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* given, CUstream stream) {
  return copyDescribed(given, stream, Return::kWhenQueued);
}
CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D* given) { return cuMemcpy2D(given); }
CUresult cuMemcpy3D(const CUDA_MEMCPY3D* given) { return copyDescribed(given, nullptr, Return::kWhenHostIsDone); }
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* given, CUstream stream) {
  return copyDescribed(given, stream, Return::kWhenQueued);
}
CUresult cuMemcpy3DPeer(const CUDA_MEMCPY3D_PEER* given) {
  if (given == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return betweenPeers({given->dstContext, given->srcContext},
                      [&] { return copyDescribed(given, nullptr, Return::kWhenHostIsDone); });
}
CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* given, CUstream stream) {
  return copyDescribed(given, stream, Return::kWhenQueued);
}

CUresult cuMemcpyBatchAsync(CUdeviceptr* to, CUdeviceptr* from, size_t* bytes, size_t count,
                            CUmemcpyAttributes* attributes, size_t* firstCopies, size_t attributeCount,
                            CUstream stream) {
  if (to == nullptr || from == nullptr || bytes == nullptr || attributes == nullptr || firstCopies == nullptr ||
      attributeCount == 0 || firstCopies[0] != 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  return copyBatch(stream, [&](Schedule& schedule) -> Outcome<> {
    for (size_t group = 0; group < attributeCount; ++group) {
      const size_t end = group + 1 < attributeCount ? firstCopies[group + 1] : count;
      FARGPU_TRY(require(firstCopies[group] < end && end <= count));
      for (size_t at = firstCopies[group]; at < end; ++at) {
        FARGPU_TRY(addToBatch(schedule, rowAsBox(RowEnd::anywhere(to[at]), RowEnd::anywhere(from[at]), bytes[at]),
                              attributes[group].srcAccessOrder, attributes[group].flags));
      }
    }
    return Ok{};
  });
}

CUresult cuMemcpy3DBatchAsync(size_t count, CUDA_MEMCPY3D_BATCH_OP* entries, unsigned long long flags,
                              CUstream stream) {
  return copyBatch(stream, [&](Schedule& schedule) -> Outcome<> {
    FARGPU_TRY(require(count > 0 && entries != nullptr && flags == 0));
    for (const CUDA_MEMCPY3D_BATCH_OP& entry : std::span(entries, count)) {
      FARGPU_LET(box, batchEntryAsBox(schedule.driver, entry));
      FARGPU_TRY(addToBatch(schedule, box, entry.srcAccessOrder, entry.flags));
    }
    return Ok{};
  });
}
