#include <algorithm>

#include "backend/softgpu/exec/builtins.h"
#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

void branch(Warp& warp, const Instruction& instruction, LaneMask lanes) { warp.jump(lanes, instruction.argument); }

// Branches the lanes whose row 0 equals row 1.
void branchIfEqual(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  lanes = lanesWhere(lanes, [&](unsigned lane) {
    return fromBits<U32>(warp.row(instruction.rows[0])[lane]) == warp.row(instruction.rows[1])[lane];
  });
  if (lanes != 0) branch(warp, instruction, lanes);
}

const Label* labelOf(Decoder& d, const Operand& operand) {
  const Label* label = d.routine().findLabel(operand.name);
  if (label == nullptr) d.refuse(CUDA_ERROR_INVALID_PTX, "names no label");
  return label;
}

void emitBranch(Decoder& d, Handler handler, std::initializer_list<Row> rows, const Operand& target) {
  d.emit(handler, rows);
  if (const Label* label = labelOf(d, target)) d.routine().aimAt(*label);
}

void decodeBranch(Decoder& d) {
  d.take(".uni");
  emitBranch(d, branch, {}, d.operand(0));
}

void decodeIndexedBranch(Decoder& d) {
  d.takeAny({".idx", ".uni"});
  const Row index = d.source(0, kB32);
  const Label* table = labelOf(d, d.operand(1));
  for (std::size_t at = 0; table != nullptr && at < table->branchTargets.size(); ++at) {
    emitBranch(d, branchIfEqual, {index, d.constant(at)}, table->branchTargets[at]);
  }
}

// Row 0 holds the function's address, whether or not the call is direct.
void call(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Code& code = warp.code();
  forEachLane(lanes, [&](unsigned lane) {
    const auto callee = code.routineAtAddress.find(warp.row(instruction.rows[0])[lane]);
    if (callee == code.routineAtAddress.end()) {
      return warp.fault(lane, CUDA_ERROR_INVALID_PC, "a call through a pointer to no function of this module");
    }
    warp.callStack(lane).call(warp, lane, code.callSites[instruction.argument], code.routines[callee->second]);
  });
}

std::vector<Slot> slotsOf(Decoder& d, const Operand& list, bool written) {
  std::vector<Slot> slots;
  for (const Operand& item : list.items) {
    const Binding binding = item.kind == Operand::kName ? d.bind(item.name) : Binding{};
    if (binding.isRegister() || binding.window == kLocalWindow) {
      slots.push_back(binding.slot());
    } else {
      slots.push_back({.place = written ? d.result(item) : d.source(item, kB64), .bytes = sizeof(U64)});
    }
  }
  return slots;
}

// call (results), function, (arguments), prototype
void decodeCall(Decoder& d) {
  d.take(".uni");
  RoutineBuilder& routine = d.routine();
  KernelBuilder& kernel = routine.kernel();
  CallSite site{.caller = routine.index()};
  std::size_t next = 0;
  if (d.operand(next).kind == Operand::kList) site.signature.results = slotsOf(d, d.operand(next++), true);
  const Operand& target = d.operand(next++);
  if (next < d.operandCount()) site.signature.parameters = slotsOf(d, d.operand(next++), false);
  if (next < d.operandCount()) d.operand(next);

  const Program::Symbol* symbol = kernel.program().resolve(routine.symbol().module, target.name);
  if (const Handler builtin = builtinNamed(target.name, symbol != nullptr)) {
    d.emit(builtin);
  } else {
    d.emit(call, {d.source(target, kB64)});
    if (symbol != nullptr && symbol->function != nullptr && !symbol->function->isKernel) {
      kernel.routineFor(*symbol);
    } else {
      kernel.callsThroughPointers = true;
    }
  }
  d.latest().argument = kernel.code().callSites.size();
  kernel.code().callSites.push_back(std::move(site));
}

void decodeStackAllocation(Decoder& d) {
  const Type type = d.takeType();
  const Row result = d.result(d.operand(0));
  const Row size = d.source(1, type);
  const U64 alignment = d.operandCount() > 2 ? d.operand(2).literal.bits : 8;
  if (!std::has_single_bit(alignment)) return d.refuse();
  d.routine().kernel().code().growsStack = true;
  d.emitClosure([=, index = d.routine().index()](Warp& warp, LaneMask lanes) {
    const Routine& owner = warp.code().routines[index];
    forEachLane(lanes, [&](unsigned lane) {
      const U64 bytes = warp.row(size)[lane] & lowBits(type.bits());
      const U64 address = reserveStack(warp, lane, owner, bytes, alignment);
      warp.row(owner.growthRow())[lane] = address + bytes - warp.row(owner.frameRow)[lane] - owner.frameBytes;
      warp.row(result)[lane] = address;
    });
  });
}

void decodeStackSave(Decoder& d) {
  d.takeType();
  d.assign(d.routine().growthRow());
}

void decodeStackRestore(Decoder& d) {
  d.emit(kAnd, {d.routine().growthRow(), d.source(0, d.takeType()), d.constant(kWindowBytes - 1)});
}

void decodeExit(Decoder& d) {
  d.emit([](Warp& warp, const Instruction&, LaneMask lanes) { warp.exit(lanes); });
}

void decodeReturn(Decoder& d) {
  d.take(".uni");
  if (d.routine().isKernel()) return decodeExit(d);
  d.emit([](Warp& warp, const Instruction&, LaneMask lanes) {
    forEachLane(lanes, [&](unsigned lane) { warp.callStack(lane).returnToCaller(warp, lane); });
  });
}

void decodeTrap(Decoder& d) {
  d.emit([](Warp& warp, const Instruction&, LaneMask lanes) {
    warp.fault(firstLane(lanes), CUDA_ERROR_LAUNCH_FAILED, "it executed a trap");
  });
}

void sleep(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  constexpr U32 kLongestNanoseconds = 1'000'000;
  const U32 asked = fromBits<U32>(warp.row(instruction.rows[0])[firstLane(lanes)]);
  warp.sleep(std::chrono::nanoseconds(std::min(asked, kLongestNanoseconds)));
}

void decodeSleep(Decoder& d) { d.emit(sleep, {d.source(0, d.takeType())}); }

constexpr Opcode kControlOpcodes[] = {
    {"bra", decodeBranch},
    {"brx", decodeIndexedBranch},
    {"call", decodeCall},
    {"ret", decodeReturn},
    {"exit", decodeExit},
    {"trap", decodeTrap},
    {"brkpt", decodeTrap},
    {"nanosleep", decodeSleep},
    {"alloca", decodeStackAllocation},
    {"stacksave", decodeStackSave},
    {"stackrestore", decodeStackRestore},
};

}  // namespace

std::span<const Opcode> controlOpcodes() { return kControlOpcodes; }

}  // namespace fargpu::soft
