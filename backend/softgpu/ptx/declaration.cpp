#include "backend/softgpu/ptx/declaration.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

namespace fargpu::soft {
namespace {

constexpr std::uint64_t kLargestVariable = std::uint64_t{1} << 36;
constexpr std::uint64_t kLargestAlignment = 1 << 16;
constexpr std::size_t kMostDimensions = 16;

// The state space, alignment and type that come before the names.
Variable parseQualifiers(Lexer& lexer) {
  Variable variable;
  const std::optional<Space> space = spaceNamed(lexer.peek());
  if (!space) lexer.fail("a declaration");
  variable.space = space.value_or(Space::kRegister);
  lexer.next();
  bool describesPointee = false;
  while (lexer.atDirective()) {
    if (lexer.accept(".align")) {
      const std::uint64_t alignment = lexer.integer();
      if (!std::has_single_bit(alignment) || alignment > kLargestAlignment) lexer.fail("a valid alignment");
      if (!describesPointee) variable.alignment = alignment;
    } else if (lexer.accept(".ptr")) {
      describesPointee = true;
      if (spaceNamed(lexer.peek())) lexer.next();
    } else if (lexer.accept(".attribute")) {
      lexer.expect("(");
      variable.managed = lexer.accept(".managed");
      lexer.skipPast(")");
    } else if (lexer.peek() == ".v2" || lexer.peek() == ".v4" || lexer.peek() == ".v8") {
      variable.vectorLength = lexer.next()[2] - '0';
    } else if (const std::optional<Type> type = typeNamed(lexer.peek())) {
      variable.type = *type;
      lexer.next();
    } else {
      lexer.fail("a supported type");
    }
  }
  variable.bytes = std::uint64_t{variable.type.bytes} * variable.vectorLength;
  variable.alignment = std::max(variable.alignment, variable.bytes);
  return variable;
}

Relocation parseAddress(Lexer& lexer) {
  Relocation relocation{.symbol = lexer.name()};
  if (relocation.symbol == "generic" && lexer.accept("(")) {
    relocation.symbol = lexer.name();
    lexer.expect(")");
  }
  if (lexer.accept("+")) relocation.addend = lexer.integer();
  return relocation;
}

void parseElement(Lexer& lexer, Variable& variable, std::uint64_t offset) {
  const unsigned bytes = std::min<unsigned>(variable.type.bytes, sizeof(std::uint64_t));
  variable.initialBytes.resize(std::max<std::uint64_t>(variable.initialBytes.size(), offset + variable.type.bytes));
  Relocation relocation;
  if (lexer.atNumber()) {
    const std::uint64_t bits = lexer.literal().bitsAs(variable.type);
    if (!lexer.accept("(")) {
      std::memcpy(&variable.initialBytes[offset], &bits, bytes);
      return;
    }
    relocation = parseAddress(lexer);  // `0xFF00(symbol)` is the second byte of an address.
    relocation.shift = std::countr_zero(bits) % 64;
    lexer.expect(")");
  } else {
    relocation = parseAddress(lexer);
  }
  relocation.offset = offset;
  relocation.bytes = bytes;
  variable.relocations.push_back(relocation);
}

// `strides` holds the distance between neighbours at each level of braces.
void parseInitializer(Lexer& lexer, Variable& variable, std::uint64_t offset, std::span<const std::uint64_t> strides) {
  if (strides.empty() || !lexer.accept("{")) return parseElement(lexer, variable, offset);
  do {
    const bool nested = lexer.peek() == "{";
    if (offset >= kLargestVariable) lexer.fail("a smaller initialiser");
    if (lexer.atEnd()) return;
    parseInitializer(lexer, variable, offset, strides.subspan(1));
    offset += nested ? strides.front() : variable.type.bytes;
  } while (lexer.accept(","));
  lexer.expect("}");
}

Variable parseDeclarator(Lexer& lexer, Variable variable) {
  variable.name = lexer.name();
  if (variable.space == Space::kRegister && lexer.accept("<")) {
    variable.nameCount = lexer.integer();
    lexer.expect(">");
  }
  std::vector<std::uint64_t> extents;
  while (variable.space != Space::kRegister && extents.size() < kMostDimensions && lexer.accept("[")) {
    extents.push_back(lexer.atNumber() ? lexer.integer() : 0);
    lexer.expect("]");
  }
  if (variable.vectorLength > 1) extents.push_back(variable.vectorLength);
  std::vector<std::uint64_t> strides(extents.size());
  variable.bytes = variable.type.bytes;
  for (std::size_t level = extents.size(); level-- > 0;) {
    strides[level] = variable.bytes;
    if (__builtin_mul_overflow(variable.bytes, extents[level], &variable.bytes) || variable.bytes > kLargestVariable) {
      lexer.fail("a smaller array");
    }
  }
  if (lexer.accept("=")) parseInitializer(lexer, variable, 0, strides);
  if (variable.bytes == 0) variable.bytes = variable.initialBytes.size();
  if (variable.initialBytes.size() > variable.bytes) lexer.fail("no more values than the array holds");
  return variable;
}

}  // namespace

Variable parseParameter(Lexer& lexer) { return parseDeclarator(lexer, parseQualifiers(lexer)); }

std::vector<Variable> parseVariables(Lexer& lexer) {
  const Variable common = parseQualifiers(lexer);
  std::vector<Variable> variables;
  do {
    variables.push_back(parseDeclarator(lexer, common));
  } while (lexer.accept(","));
  lexer.expect(";");
  return variables;
}

}  // namespace fargpu::soft
