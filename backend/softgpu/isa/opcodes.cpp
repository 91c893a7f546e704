#include "backend/softgpu/isa/opcodes.h"

#include <algorithm>

namespace fargpu::soft {

DecodeFunction findOpcode(const Operation& operation) {
  // Names such as `add` belong to two families, and the type decides.
  const bool floating = std::ranges::any_of(
      operation.modifiers, [](std::string_view modifier) { return typeNamed(modifier).value_or(kB32).isFloating(); });
  for (const std::span<const Opcode> family :
       {floating ? floatingOpcodes() : integerOpcodes(), movementOpcodes(), bitOpcodes(), comparisonOpcodes(),
        conversionOpcodes(), controlOpcodes(), atomicOpcodes(), collectiveOpcodes(), mbarrierOpcodes(),
        asyncCopyOpcodes(), textureOpcodes(), matrixOpcodes(), videoOpcodes()}) {
    for (const Opcode& opcode : family) {
      if (opcode.name == operation.opcode) return opcode.decode;
    }
  }
  return nullptr;
}

}  // namespace fargpu::soft
