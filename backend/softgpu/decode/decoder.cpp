#include "backend/softgpu/decode/decoder.h"

#include <algorithm>

#include "backend/softgpu/isa/lanewise.h"
#include "backend/softgpu/isa/opcodes.h"

namespace fargpu::soft {
namespace {

std::size_t elementOf(const Operand& operand) {
  return operand.component.size() == 2 ? std::string_view("xyzwrgba").find(operand.component[1])
                                       : std::string_view::npos;
}

}  // namespace

Decoder::Decoder(RoutineBuilder& routine, const Operation& operation)
    : routine_(routine), operation_(operation), modifiers_(operation.modifiers) {
  if (operation.guard.empty()) return;
  blank_.guard = result(operation.guard[0]);
  blank_.skipIf = operation.guard[0].negated;
}

bool Decoder::has(std::string_view modifier) const {
  return std::find(modifiers_.begin(), modifiers_.end(), modifier) != modifiers_.end();
}

bool Decoder::take(std::string_view modifier) {
  return takeFirst([&](std::string_view candidate) { return candidate == modifier; });
}

int Decoder::takeOneOf(Names modifiers) {
  const auto* found = std::find_if(modifiers.begin(), modifiers.end(), [&](auto modifier) { return take(modifier); });
  return found == modifiers.end() ? kNone : static_cast<int>(found - modifiers.begin());
}

bool Decoder::takeAny(Names modifiers) {
  return std::count_if(modifiers.begin(), modifiers.end(), [&](auto modifier) { return take(modifier); }) > 0;
}

void Decoder::takeStartingWith(std::string_view prefix) {
  std::erase_if(modifiers_, [&](std::string_view modifier) { return modifier.starts_with(prefix); });
}

Type Decoder::takeType() {
  const std::optional<Type> type = takeFirst(typeNamed);
  if (!type || type->bytes > sizeof(std::uint64_t)) refuse();
  return type && type->bytes <= sizeof(std::uint64_t) ? *type : kB32;
}

Space Decoder::takeSpace() { return takeFirst(spaceNamed).value_or(Space::kGeneric); }

unsigned Decoder::takeVectorLength() { return 1U << (takeOneOf({".v2", ".v4", ".v8"}) + 1); }

const Operand& Decoder::operand(std::size_t index) {
  static const Operand* const kMissing = new Operand;
  operandsUsed_ = std::max(operandsUsed_, index + 1);
  return index < operandCount() ? operation_.operands[index] : *kMissing;
}

Binding Decoder::bind(std::string_view name) {
  const std::optional<Binding> binding = routine_.find(name);
  if (!binding)
    refuse(CUDA_ERROR_NOT_SUPPORTED, "uses " + std::string(name) + ", which is not defined or not implemented");
  return binding.value_or(Binding{});
}

Row Decoder::registerOf(const Binding& binding, const Operand& operand) {
  const std::size_t element = elementOf(operand);
  if (binding.isRegister() && operand.component.empty()) return binding.row;
  if (binding.isRegister() && element != std::string_view::npos && element % 4 < binding.variable->vectorLength) {
    return binding.row + element % 4;
  }
  refuse();
  return kDiscardRow;
}

Row Decoder::source(const Operand& operand, Type type) {
  if (operand.kind == Operand::kLiteral) {
    return constant(operand.negated ? operand.literal.bits == 0 : operand.literal.bitsAs(type));
  }
  if (operand.kind != Operand::kName) {
    if (operand.items.size() == 1 && operand.kind != Operand::kAddress) return source(operand.items[0], type);
    refuse();
    return kZeroRow;
  }
  if (!routine_.find(operand.name)) {
    if (operand.name == "%tid" && elementOf(operand) < 3) return kThreadIndexRows + elementOf(operand);
    if (const std::optional<U64> value = findSpecialConstant(operand.name)) return constant(*value);
    if (const Handler special = findSpecialRegister(operand.name, operand.component)) return compute(special, {});
  }
  const Binding binding = bind(operand.name);
  const Row base = binding.isRegister() ? registerOf(binding, operand) : binding.row;
  const std::uint64_t offset = binding.offset + operand.literal.bits;
  if (operand.negated) return compute(kXor, {base, constant(1)});
  if (base == kZeroRow) return constant(offset);
  return offset == 0 ? base : compute(kAdd, {base, constant(offset)});
}

Row Decoder::result(const Operand& operand) {
  if (operand.kind == Operand::kVector && operand.items.size() == 1) return result(operand.items[0]);
  if (operand.kind != Operand::kName) refuse();
  return operand.name == "_" ? kDiscardRow : registerOf(bind(operand.name), operand);
}

std::pair<Row, Row> Decoder::resultPair(std::size_t index) {
  const Operand& pair = operand(index);
  if (pair.kind != Operand::kPair) return {result(pair), kDiscardRow};
  return {result(pair.items[0]), result(pair.items[1])};
}

std::vector<Row> Decoder::vectorRegister(const Operand& vector, unsigned length) {
  if (vector.kind != Operand::kName) refuse();
  const Binding binding = bind(vector.name);
  if (!binding.isRegister() || binding.variable->rowCount() != length) refuse();
  std::vector<Row> rows(length);
  for (unsigned at = 0; at < length; ++at) rows[at] = binding.row + at;
  return rows;
}

std::vector<Row> Decoder::sources(const Operand& vector, Type type, unsigned length) {
  if (length == 1) return {source(vector, type)};
  if (vector.items.size() != length) return vectorRegister(vector, length);
  std::vector<Row> rows(length);
  std::transform(vector.items.begin(), vector.items.end(), rows.begin(),
                 [&](auto& item) { return source(item, type); });
  return rows;
}

std::vector<Row> Decoder::results(const Operand& vector, unsigned length) {
  if (length == 1) return {result(vector)};
  if (vector.items.size() != length) return vectorRegister(vector, length);
  std::vector<Row> rows(length);
  std::transform(vector.items.begin(), vector.items.end(), rows.begin(), [&](auto& item) { return result(item); });
  return rows;
}

std::uint64_t Decoder::windowOf(Space space) const {
  if (space == Space::kShared) return kSharedWindow;
  if (space == Space::kParam && routine_.isKernel()) return kParamWindow;
  return space == Space::kLocal || space == Space::kParam ? kLocalWindow : 0;
}

Address Decoder::address(std::size_t index, Space space) {
  const Operand& brackets = operand(index);
  if (brackets.kind == Operand::kAddress && brackets.items.size() == 1) return addressIn(brackets.items[0], space);
  refuse();
  return {};
}

Address Decoder::addressIn(const Operand& inside, Space space) {
  const Binding binding = inside.kind == Operand::kLiteral ? Binding{} : bind(inside.name);
  const bool named = binding.variable != nullptr && !binding.isRegister();
  return {binding.row, binding.offset + inside.literal.bits, named ? binding.window : windowOf(space)};
}

std::pair<const Operand&, std::vector<Row>> Decoder::objectAndCoordinates(std::size_t index, Type type) {
  const Operand& brackets = operand(index);
  if (brackets.kind == Operand::kAddress && brackets.items.size() == 2) {
    return {brackets.items[0], allSources(brackets.items[1], type)};
  }
  refuse();
  return {brackets, {}};
}

std::vector<Row> Decoder::allSources(const Operand& vector, Type type) {
  return sources(vector, type, vector.kind == Operand::kVector ? vector.items.size() : 1);
}

std::vector<Row> Decoder::allResults(const Operand& vector) {
  return results(vector, vector.kind == Operand::kVector ? vector.items.size() : 1);
}

Instruction& Decoder::emit(Handler handler, std::initializer_list<Row> rows) {
  if (handler == nullptr) refuse();
  justComputed_.reset();
  Instruction& instruction = routine_.kernel().code().instructions.emplace_back(blank_);
  instruction.run = handler;
  std::copy(rows.begin(), rows.end(), instruction.rows.begin());
  return instruction;
}

void Decoder::emitClosure(Closure closure) {
  std::vector<Closure>& closures = routine_.kernel().code().closures;
  const Handler call = [](Warp& warp, const Instruction& instruction, LaneMask lanes) {
    warp.code().closures[instruction.argument](warp, lanes);
  };
  emit(call).argument = closures.size();
  closures.push_back(std::move(closure));
}

Row Decoder::compute(Handler handler, const std::vector<Row>& inputs) {
  const Row output = temporary();
  std::copy(inputs.begin(), inputs.end(), emit(handler, {output}).rows.begin() + 1);
  justComputed_ = output;
  return output;
}

void Decoder::copy(Row to, Row from) {
  emit(lanewise([](std::uint64_t a) { return a; }), {to, from});
}

void Decoder::assign(Row value) {
  const Row destination = result(operand(0));
  if (justComputed_ == value) {
    latest().rows[0] = destination;
  } else {
    copy(destination, value);
  }
}

void Decoder::apply(Handler handler, std::initializer_list<Type> types) {
  std::vector<Row> inputs;
  for (const Type type : types) inputs.push_back(source(inputs.size() + 1, type));
  assign(compute(handler, inputs));
}

void Decoder::ignore() {
  modifiers_.clear();
  operandsUsed_ = operandCount();
}

void Decoder::refuse() { refuse(CUDA_ERROR_NOT_SUPPORTED, "is not implemented in this form"); }

void Decoder::refuse(CUresult code, const std::string& problem) {
  if (failure_) return;
  failure_ = {code, "the PTX instruction " + std::string(operation_.text) + " in " +
                        std::string(routine_.symbol().function->name) + " " + problem +
                        "; run this kernel on an NVIDIA GPU"};
}

Outcome<> Decoder::finish() {
  if (!modifiers_.empty() || operandsUsed_ != operandCount()) refuse();
  if (failure_) return *failure_;
  return Ok{};
}

}  // namespace fargpu::soft
