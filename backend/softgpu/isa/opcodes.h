#pragma once

#include <span>

#include "backend/softgpu/decode/decoder.h"

namespace fargpu::soft {

using DecodeFunction = void (*)(Decoder&);

struct Opcode {
  std::string_view name;
  DecodeFunction decode;
};

// The instruction set: each family lists its opcodes in a table at the end of its file.
std::span<const Opcode> floatingOpcodes();
std::span<const Opcode> integerOpcodes();
std::span<const Opcode> bitOpcodes();
std::span<const Opcode> comparisonOpcodes();
std::span<const Opcode> conversionOpcodes();
std::span<const Opcode> movementOpcodes();
std::span<const Opcode> atomicOpcodes();
std::span<const Opcode> controlOpcodes();
std::span<const Opcode> collectiveOpcodes();
std::span<const Opcode> mbarrierOpcodes();
std::span<const Opcode> asyncCopyOpcodes();
std::span<const Opcode> textureOpcodes();
std::span<const Opcode> matrixOpcodes();
std::span<const Opcode> videoOpcodes();

// Each returns nothing for what is not implemented.
DecodeFunction findOpcode(const Operation& operation);
Handler findSpecialRegister(std::string_view name, std::string_view component);
std::optional<std::uint64_t> findSpecialConstant(std::string_view name);

// The step of bar.warp.sync.
void emitWarpBarrier(Decoder& d, Row members);

}  // namespace fargpu::soft
