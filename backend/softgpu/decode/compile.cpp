#include "backend/softgpu/decode/compile.h"

#include "backend/softgpu/align.h"
#include "backend/softgpu/decode/decoder.h"
#include "backend/softgpu/isa/opcodes.h"
#include "backend/softgpu/ptx/parser.h"

namespace fargpu::soft {
namespace {

constexpr std::uint64_t kLargestFrame = 512 << 10;

Outcome<> decodeOperation(RoutineBuilder& routine, const Operation& operation) {
  Decoder decoder(routine, operation);
  if (const DecodeFunction decode = findOpcode(operation)) {
    decode(decoder);
  } else {
    decoder.refuse();
  }
  return decoder.finish();
}

Outcome<> decodeRoutine(KernelBuilder& kernel, std::size_t index) {
  FARGPU_LET(statements, parseBody(*kernel.symbolOf(index).function));
  RoutineBuilder routine(kernel, index, statements);
  for (std::size_t at = 0; at < statements.size(); ++at) {
    const Statement& statement = statements[at];
    if (const auto* operation = std::get_if<Operation>(&statement)) {
      FARGPU_TRY(decodeOperation(routine, *operation));
    } else if (const auto* variable = std::get_if<Variable>(&statement)) {
      routine.declare(*variable);
    } else if (const auto* label = std::get_if<Label>(&statement)) {
      routine.place(*label);
    } else if (std::holds_alternative<ScopeStart>(statement)) {
      routine.openScope(std::span(statements).subspan(at + 1));
    } else {
      routine.closeScope();
    }
  }
  FARGPU_TRY(decodeOperation(routine, {.text = "ret", .opcode = "ret"}));
  if (routine.finish().frameBytes > kLargestFrame) {
    return Failure{CUDA_ERROR_INVALID_PTX, "kernel " + kernel.code().name + " needs over 512 KiB of local memory"};
  }
  return Ok{};
}

Outcome<Code> compileKernelAt(const Program& program, std::uint64_t address) {
  for (const Program::Symbol& symbol : program.symbols()) {
    if (symbol.function == nullptr || !symbol.function->isKernel || symbol.place != address) continue;
    if (symbol.function->requiredCluster.empty()) return compile(program, symbol);
    return Failure{CUDA_ERROR_NOT_SUPPORTED, "a kernel's launch of a kernel with clusters is not implemented"};
  }
  return Failure{CUDA_ERROR_INVALID_PC, "a kernel launched something that is no kernel of its module"};
}

}  // namespace

std::vector<Slot> parameterLayout(const FunctionSource& kernel) {
  std::vector<Slot> layout;
  std::uint64_t end = 0;
  for (const Variable& parameter : kernel.parameters) {
    const std::uint64_t offset = alignUp(end, parameter.alignment);
    layout.push_back(
        {.place = static_cast<std::uint32_t>(offset), .bytes = static_cast<std::uint32_t>(parameter.bytes)});
    end = offset + parameter.bytes;
  }
  return layout;
}

Outcome<Code> compile(const Program& program, const Program::Symbol& kernel) {
  KernelBuilder builder(program, kernel);
  Code& code = builder.code();
  code.compileKernelAt = [&program](std::uint64_t address) { return compileKernelAt(program, address); };
  std::size_t next = 0;
  for (; next < code.routines.size(); ++next) FARGPU_TRY(decodeRoutine(builder, next));

  // A pointer may lead to any function, but one that cannot be decoded matters only if it is really called.
  if (builder.callsThroughPointers) {
    for (const Program::Symbol& symbol : program.symbols()) {
      if (symbol.function != nullptr && !symbol.function->isKernel) builder.routineFor(symbol);
    }
    for (; next < code.routines.size(); ++next) {
      if (const Outcome<> decoded = decodeRoutine(builder, next); !decoded)
        code.routines[next].refusal = decoded.error();
    }
  }
  return builder.finish();
}

}  // namespace fargpu::soft
