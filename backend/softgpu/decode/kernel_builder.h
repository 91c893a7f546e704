#pragma once

#include "backend/softgpu/exec/code.h"
#include "backend/softgpu/ptx/program.h"

namespace fargpu::soft {

// Hands out what all routines of one kernel share: registers, constants and shared memory.
class KernelBuilder {
 public:
  KernelBuilder(const Program& program, const Program::Symbol& kernel);

  const Program& program() const { return program_; }
  Code& code() { return code_; }
  const Program::Symbol& symbolOf(std::size_t routine) const { return *symbols_[routine]; }

  // Adds the function to code().routines, still undecoded, the first time that it is named.
  std::size_t routineFor(const Program::Symbol& function);
  Row newRows(unsigned count);
  Row constant(std::uint64_t value);
  // The base register and the offset of a shared variable.
  std::pair<Row, std::uint64_t> sharedAddress(const Variable& variable);
  std::uint64_t allocateShared(const Variable& variable);

  Code finish();

  bool callsThroughPointers = false;

 private:
  const Program& program_;
  Code code_;
  std::vector<const Program::Symbol*> symbols_;
  std::unordered_map<std::uint64_t, Row> constants_;
  std::unordered_map<const Variable*, std::uint64_t> sharedOffsets_;
  std::uint64_t dynamicSharedAlignment_ = 16;
};

}  // namespace fargpu::soft
