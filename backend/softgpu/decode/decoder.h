#pragma once

#include <initializer_list>

#include "backend/softgpu/decode/routine_builder.h"

namespace fargpu::soft {

// A memory operand: `row + offset` within a window.
struct Address {
  Row row = kZeroRow;
  std::uint64_t offset = 0;
  std::uint64_t window = 0;

  // The generic address, given what `row` holds.
  std::uint64_t from(std::uint64_t base) const {
    return window + ((base + offset) & (window == 0 ? ~std::uint64_t{0} : kWindowBytes - 1));
  }
};

// Turns one PTX instruction into one or more steps. An opcode's function takes the modifiers and operands that it
// understands; whatever is left over makes the instruction unsupported, so nothing is ever ignored by accident.
// The first problem sticks and later calls stay harmless, so those functions need no error handling.
class Decoder {
 public:
  using Names = std::initializer_list<std::string_view>;
  static constexpr int kNone = -1;

  Decoder(RoutineBuilder& routine, const Operation& operation);

  RoutineBuilder& routine() const { return routine_; }

  // Modifiers.
  bool has(std::string_view modifier) const;
  bool endsWith(std::string_view modifier) const { return operation_.text.ends_with(modifier); }
  bool take(std::string_view modifier);
  int takeOneOf(Names modifiers);  // Its index, or kNone.
  bool takeAny(Names modifiers);
  void takeStartingWith(std::string_view prefix);
  Type takeType();
  Space takeSpace();
  unsigned takeVectorLength();
  // Removes the first modifier that `parse` makes something of, and returns that.
  template <typename Parse>
  auto takeFirst(Parse parse) {
    for (auto modifier = modifiers_.begin(); modifier != modifiers_.end(); ++modifier) {
      if (const auto parsed = parse(*modifier)) {
        modifiers_.erase(modifier);
        return parsed;
      }
    }
    return decltype(parse({})){};
  }

  // Operands.
  std::size_t operandCount() const { return operation_.operands.size(); }
  const Operand& operand(std::size_t index);
  Row source(std::size_t index, Type type) { return source(operand(index), type); }
  Row source(const Operand& operand, Type type);
  Row result(const Operand& operand);
  std::vector<Row> sources(const Operand& vector, Type type, unsigned length);
  std::vector<Row> results(const Operand& vector, unsigned length);
  std::pair<Row, Row> resultPair(std::size_t index);  // `d` or `d|p`.
  Binding bind(std::string_view name);
  Address address(std::size_t index, Space space);
  Address addressIn(const Operand& inside, Space space);
  // The two parts of `[object, {coordinates}]`.
  std::pair<const Operand&, std::vector<Row>> objectAndCoordinates(std::size_t index, Type type);
  // Those of `{a, b, ...}`, whatever its length, or of a lone operand.
  std::vector<Row> allSources(const Operand& vector, Type type);
  std::vector<Row> allResults(const Operand& vector);
  std::uint64_t windowOf(Space space) const;

  // Steps. A null handler refuses the instruction.
  Row constant(std::uint64_t value) { return routine_.kernel().constant(value); }
  Row temporary() { return routine_.temporary(temporaries_++); }
  Instruction& emit(Handler handler, std::initializer_list<Row> rows = {});
  void emitClosure(Closure closure);
  Instruction& latest() { return routine_.kernel().code().instructions.back(); }
  Row compute(Handler handler, const std::vector<Row>& inputs);  // Into a temporary.
  void copy(Row to, Row from);
  // Makes `value` the instruction's result, which is its first operand. Must be the last use of `value`.
  void assign(Row value);
  // The common case: one step from operands 1 and up, which have the given types.
  void apply(Handler handler, std::initializer_list<Type> types);

  // For a hint that changes no result: takes every modifier and operand.
  void ignore();
  void refuse();
  void refuse(CUresult code, const std::string& problem);
  Outcome<> finish();

 private:
  Row registerOf(const Binding& binding, const Operand& operand);
  std::vector<Row> vectorRegister(const Operand& vector, unsigned length);

  RoutineBuilder& routine_;
  const Operation& operation_;
  std::vector<std::string_view> modifiers_;  // Those not yet taken.
  std::size_t operandsUsed_ = 0;
  std::size_t temporaries_ = 0;
  std::optional<Row> justComputed_;
  Instruction blank_;  // Carries the guard, which every step shares.
  std::optional<Failure> failure_;
};

}  // namespace fargpu::soft
