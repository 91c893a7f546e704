#include "backend/softgpu/decode/kernel_builder.h"

#include <utility>

#include "backend/softgpu/align.h"
#include "backend/softgpu/hardware.h"

namespace fargpu::soft {

KernelBuilder::KernelBuilder(const Program& program, const Program::Symbol& kernel) : program_(program) {
  code_.name = kernel.function->name;
  code_.routines.emplace_back();
  symbols_.push_back(&kernel);
}

std::size_t KernelBuilder::routineFor(const Program::Symbol& function) {
  const auto [entry, isNew] = code_.routineAtAddress.try_emplace(function.place, code_.routines.size());
  if (isNew) {
    code_.routines.emplace_back();
    symbols_.push_back(&function);
  }
  return entry->second;
}

Row KernelBuilder::newRows(unsigned count) { return std::exchange(code_.rowCount, code_.rowCount + count); }

Row KernelBuilder::constant(std::uint64_t value) {
  if (value == 0) return kZeroRow;
  const auto [entry, isNew] = constants_.try_emplace(value, code_.rowCount);
  if (isNew) code_.constants.emplace_back(newRows(1), value);
  return entry->second;
}

// Shared memory starts with a reserve, which cooperative groups use as scratch space.
std::uint64_t KernelBuilder::allocateShared(const Variable& variable) {
  const std::uint64_t offset = alignUp(hardware::kReservedSharedBytes + code_.staticSharedBytes, variable.alignment);
  code_.staticSharedBytes = offset + variable.bytes - hardware::kReservedSharedBytes;
  return offset;
}

std::pair<Row, std::uint64_t> KernelBuilder::sharedAddress(const Variable& variable) {
  if (variable.bytes == 0) {
    dynamicSharedAlignment_ = std::max(dynamicSharedAlignment_, variable.alignment);
    return {kDynamicSharedRow, 0};
  }
  const auto [entry, isNew] = sharedOffsets_.try_emplace(&variable);
  if (isNew) entry->second = allocateShared(variable);
  return {kZeroRow, entry->second};
}

Code KernelBuilder::finish() {
  code_.dynamicSharedStart = alignUp(hardware::kReservedSharedBytes + code_.staticSharedBytes, dynamicSharedAlignment_);
  return std::move(code_);
}

}  // namespace fargpu::soft
