#include "backend/softgpu/work/copy.h"

#include "backend/softgpu/device/array.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {
namespace {

// One half of a CUDA_MEMCPY3D.
struct CopyEnd {
  CUoffset3D at;
  std::size_t level;
  CUmemorytype type;
  const void* host;
  CUdeviceptr device;
  CUarray array;
  std::size_t pitch;
  std::size_t rows;
};

bool fitsWithin(std::size_t offset, std::size_t length, std::size_t room) {
  return offset <= room && length <= room - offset;
}

Outcome<std::size_t> offsetOf(const CUoffset3D& at, const Transfer::Side& side) {
  std::size_t rows = 0;
  std::size_t sum = 0;
  FARGPU_TRY(require(!__builtin_mul_overflow(at.y, side.rowPitch, &rows) &&
                     !__builtin_mul_overflow(at.z, side.slicePitch, &sum) && !__builtin_add_overflow(sum, rows, &sum) &&
                     !__builtin_add_overflow(sum, at.x, &sum)));
  return sum;
}

Outcome<std::size_t> spanOf(const CUextent3D& extent, const Transfer::Side& side) {
  return offsetOf({extent.width, extent.height - 1, extent.depth - 1}, side);
}

Outcome<Transfer::Side> arraySide(Driver& driver, const CopyEnd& end, const CUextent3D& extent) {
  FARGPU_LET(array, driver.handles().find<Array>(end.array));
  FARGPU_TRY(require(fitsWithin(end.at.x, extent.width, array->rowBytes()) &&
                     fitsWithin(end.at.y, extent.height, array->rows()) &&
                     fitsWithin(end.at.z, extent.depth, array->slices())));
  Transfer::Side side{{}, array->rowBytes(), array->rowBytes() * array->rows(), Transfer::Place::kDevice};
  side.bytes.append(SharedBytes(array->data, array->data.get() + *offsetOf(end.at, side)), *spanOf(extent, side));
  return side;
}

Outcome<Transfer::Side> linearSide(Memory& memory, const CopyEnd& end, const CUextent3D& extent,
                                   CUmemAccess_flags need) {
  Transfer::Side side{{}, end.pitch, 0, Transfer::Place::kPageable};
  const bool hasSlices = extent.depth > 1 || end.at.z > 0;
  if (hasSlices || extent.height > 1) {
    FARGPU_TRY(require(fitsWithin(end.at.x, extent.width, end.pitch) && end.pitch <= hardware::kLargestPitch));
  }
  if (hasSlices) {
    FARGPU_TRY(require(fitsWithin(end.at.y, extent.height, end.rows) &&
                       !__builtin_mul_overflow(end.pitch, end.rows, &side.slicePitch)));
  }
  FARGPU_LET(offset, offsetOf(end.at, side));
  FARGPU_LET(span, spanOf(extent, side));
  const std::uint64_t base = end.type == CU_MEMORYTYPE_HOST ? reinterpret_cast<std::uint64_t>(end.host) : end.device;
  const std::uint64_t address = base + offset;
  FARGPU_TRY(require(base != 0 && address >= base && address + span > address));

  if (const std::shared_ptr<Allocation> allocation = memory.find(address)) {
    FARGPU_LET(view, memory.view(address, span, need));
    side.bytes = std::move(view);
    side.place = allocation->onHost() ? Transfer::Place::kHost : Transfer::Place::kDevice;
  } else {
    FARGPU_TRY(require(end.type != CU_MEMORYTYPE_DEVICE && !memory.isDeviceAddress(address)));
    side.bytes.append(borrowBytes(address), span);
  }
  return side;
}

Outcome<Transfer::Side> sideOf(Driver& driver, const CopyEnd& end, const CUextent3D& extent, CUmemAccess_flags need) {
  FARGPU_TRY(require(end.level == 0 && end.type >= CU_MEMORYTYPE_HOST && end.type <= CU_MEMORYTYPE_UNIFIED));
  return end.type == CU_MEMORYTYPE_ARRAY ? arraySide(driver, end, extent)
                                         : linearSide(driver.memory(), end, extent, need);
}

class CopyCommand final : public Command {
 public:
  CopyCommand(const CUDA_MEMCPY_NODE_PARAMS& params, const Transfer& transfer)
      : Command(CU_GRAPH_NODE_TYPE_MEMCPY),
        residence_{transfer.from.place == Transfer::Place::kDevice, transfer.to.place == Transfer::Place::kDevice,
                   params.copyParams.srcMemoryType == CU_MEMORYTYPE_ARRAY,
                   params.copyParams.dstMemoryType == CU_MEMORYTYPE_ARRAY} {
    params_.memcpy = params;
  }

  Outcome<> addTo(Schedule& schedule) const override {
    FARGPU_LET(transfer, Transfer::of(schedule.driver, params_.memcpy.copyParams));
    schedule.run(std::move(transfer));
    return Ok{};
  }

  CUgraphExecUpdateResult checkUpdate(const Command& next) const override {
    return residence_ == static_cast<const CopyCommand&>(next).residence_
               ? CU_GRAPH_EXEC_UPDATE_SUCCESS
               : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
  }

 private:
  std::array<bool, 4> residence_;  // The kinds of memory at the two ends, which an update may not change.
};

}  // namespace

Outcome<Transfer> Transfer::of(Driver& driver, const CUDA_MEMCPY3D& copy) {
  FARGPU_TRY(require(!isEmpty(copy)));
  const CUextent3D extent{copy.WidthInBytes, copy.Height, copy.Depth};
  const CopyEnd source{{copy.srcXInBytes, copy.srcY, copy.srcZ},
                       copy.srcLOD,
                       copy.srcMemoryType,
                       copy.srcHost,
                       copy.srcDevice,
                       copy.srcArray,
                       copy.srcPitch,
                       copy.srcHeight};
  const CopyEnd target{{copy.dstXInBytes, copy.dstY, copy.dstZ},
                       copy.dstLOD,
                       copy.dstMemoryType,
                       copy.dstHost,
                       copy.dstDevice,
                       copy.dstArray,
                       copy.dstPitch,
                       copy.dstHeight};
  FARGPU_LET(from, sideOf(driver, source, extent, CU_MEM_ACCESS_FLAGS_PROT_READ));
  FARGPU_LET(to, sideOf(driver, target, extent, CU_MEM_ACCESS_FLAGS_PROT_READWRITE));
  return Transfer{std::move(from), std::move(to), extent};
}

Outcome<> Transfer::operator()() const {
  for (std::size_t slice = 0; slice < extent.depth; ++slice) {
    for (std::size_t row = 0; row < extent.height; ++row) {
      from.bytes.copyTo(slice * from.slicePitch + row * from.rowPitch, to.bytes,
                        slice * to.slicePitch + row * to.rowPitch, extent.width);
    }
  }
  return Ok{};
}

Outcome<SharedCommand> copyCommand(Driver& driver, const CUDA_MEMCPY_NODE_PARAMS& params) {
  FARGPU_TRY(require(params.flags == 0));
  FARGPU_LET(transfer, Transfer::of(driver, params.copyParams));
  return SharedCommand(std::make_shared<CopyCommand>(params, transfer));
}

}  // namespace fargpu::soft
