#include "backend/softgpu/ptx/parser.h"

#include <charconv>

#include "backend/softgpu/ptx/declaration.h"

namespace fargpu::soft {
namespace {

constexpr int kDeepestOperand = 8;

bool skipAnnotation(Lexer& lexer) {
  if (lexer.peek() == ".loc" || lexer.peek() == ".file") {
    lexer.skipLine();
  } else if (lexer.accept(".pragma")) {
    lexer.skipPast(";");
  } else if (lexer.accept(".section")) {
    lexer.next();
    lexer.braces();
  } else {
    return false;
  }
  return true;
}

Operand parseOperand(Lexer& lexer, int depth);

std::vector<Operand> parseOperands(Lexer& lexer, std::string_view closer, int depth = 0) {
  std::vector<Operand> operands;
  if (depth > kDeepestOperand) lexer.fail("a simpler operand");
  if (lexer.atEnd() || lexer.accept(closer)) return operands;
  do {
    operands.push_back(parseOperand(lexer, depth));
    if (lexer.accept("|")) {
      operands.back() = {.kind = Operand::kPair, .items = {operands.back(), parseOperand(lexer, depth)}};
    }
  } while (lexer.accept(","));
  lexer.expect(closer);
  return operands;
}

Operand parseOperand(Lexer& lexer, int depth) {
  if (lexer.accept("[")) return {.kind = Operand::kAddress, .items = parseOperands(lexer, "]", depth + 1)};
  if (lexer.accept("{")) return {.kind = Operand::kVector, .items = parseOperands(lexer, "}", depth + 1)};
  if (lexer.accept("(")) return {.kind = Operand::kList, .items = parseOperands(lexer, ")", depth + 1)};
  Operand operand;
  operand.negated = lexer.accept("!");
  if (lexer.atNumber()) {
    operand.literal = lexer.literal();
  } else if (lexer.accept("WARP_SZ")) {
    operand.literal.bits = 32;
  } else {
    operand.kind = Operand::kName;
    operand.name = lexer.name();
    if (lexer.atDirective()) operand.component = lexer.next();
  }
  while (lexer.accept("+") || lexer.peek() == "-") operand.literal.bits += lexer.integer();
  return operand;
}

Label parseLabel(Lexer& lexer, std::string_view name) {
  Label label{name};
  if (lexer.accept(".branchtargets")) {
    label.branchTargets = parseOperands(lexer, ";");
  } else if (lexer.accept(".callprototype") || lexer.accept(".calltargets")) {
    lexer.skipPast(";");
  }
  return label;
}

Statement parseLabelOrOperation(Lexer& lexer) {
  Operation operation;
  if (lexer.accept("@")) operation.guard.push_back(parseOperand(lexer, 0));
  operation.text = operation.opcode = lexer.name();
  if (lexer.accept(":")) return parseLabel(lexer, operation.opcode);
  while (lexer.atDirective()) {
    const std::string_view modifier = operation.modifiers.emplace_back(lexer.next());
    operation.text = {operation.opcode.begin(), modifier.end()};
  }
  operation.operands = parseOperands(lexer, ";");
  return operation;
}

std::vector<Variable> parseParameters(Lexer& lexer, bool allowRegisters) {
  std::vector<Variable> parameters;
  if (!lexer.accept("(") || lexer.accept(")")) return parameters;
  do {
    if (lexer.peek() != ".param" && !(allowRegisters && lexer.peek() == ".reg")) lexer.fail("a parameter");
    parameters.push_back(parseParameter(lexer));
  } while (lexer.accept(","));
  lexer.expect(")");
  return parameters;
}

void parseTuning(Lexer& lexer, FunctionSource& function) {
  while (lexer.atDirective()) {
    if (skipAnnotation(lexer)) continue;
    const std::string_view directive = lexer.next();
    std::vector<std::uint64_t> values;
    std::uint64_t product = 1;
    while (lexer.atNumber() || lexer.accept(",")) product *= values.emplace_back(lexer.integer());
    if (directive == ".maxntid" || directive == ".reqntid") function.maxThreads = product;
    if (directive == ".maxclusterrank") function.maxClusterBlocks = product;
    if (directive == ".explicitcluster") function.needsCluster = true;
    values.resize(3, 1);
    if (directive == ".reqntid") function.requiredBlock = values;
    if (directive == ".reqnctapercluster") function.requiredCluster = values;
  }
}

FunctionSource parseFunction(Lexer& lexer) {
  FunctionSource function;
  function.isKernel = lexer.next() == ".entry";
  function.results = parseParameters(lexer, !function.isKernel);
  function.name = lexer.name();
  function.parameters = parseParameters(lexer, !function.isKernel);
  parseTuning(lexer, function);
  if (!lexer.accept(";")) function.body = lexer.braces();
  return function;
}

Linkage parseLinkage(Lexer& lexer) {
  if (lexer.accept(".visible")) return Linkage::kVisible;
  if (lexer.accept(".weak") || lexer.accept(".common")) return Linkage::kWeak;
  return lexer.accept(".extern") ? Linkage::kExternal : Linkage::kInternal;
}

void parseDefinition(Lexer& lexer, ModuleSource& module) {
  const Linkage linkage = parseLinkage(lexer);
  if (lexer.peek() == ".entry" || lexer.peek() == ".func") {
    FunctionSource function = parseFunction(lexer);
    function.linkage = linkage;
    if (!function.body.empty()) module.functions.push_back(std::move(function));
    return;
  }
  for (Variable& variable : parseVariables(lexer)) {
    variable.linkage = linkage;
    module.variables.push_back(std::move(variable));
  }
}

// `.alias name, original;` becomes a second function with the same text.
void parseAlias(Lexer& lexer, ModuleSource& module) {
  const std::string_view name = lexer.name();
  lexer.expect(",");
  for (FunctionSource original : module.functions) {
    if (!lexer.accept(original.name)) continue;
    original.name = name;
    module.functions.push_back(std::move(original));
    break;
  }
  lexer.expect(";");
}

int parseTarget(Lexer& lexer) {
  int target = 0;
  do {
    const std::string_view name = lexer.name();
    if (name.starts_with("sm_")) std::from_chars(name.data() + 3, name.data() + name.size(), target);
  } while (lexer.accept(","));
  return target;
}

}  // namespace

Outcome<ModuleSource> parseModule(std::string_view text) {
  Lexer lexer(text);
  ModuleSource module;
  while (!lexer.atEnd()) {
    if (lexer.accept(".version")) {
      lexer.literal();
    } else if (lexer.accept(".target")) {
      module.target = parseTarget(lexer);
    } else if (lexer.accept(".address_size")) {
      lexer.expect("64");
    } else if (lexer.accept(".alias")) {
      parseAlias(lexer, module);
    } else if (!lexer.accept(";") && !skipAnnotation(lexer)) {
      parseDefinition(lexer, module);
    }
  }
  if (!lexer.error().empty()) return Failure{CUDA_ERROR_INVALID_PTX, "cannot read the PTX: " + lexer.error()};
  return module;
}

Outcome<std::vector<Statement>> parseBody(const FunctionSource& function) {
  Lexer lexer(function.body);
  std::vector<Statement> statements;
  while (!lexer.atEnd()) {
    if (lexer.accept(";") || skipAnnotation(lexer)) continue;
    if (lexer.accept("{")) {
      statements.emplace_back(ScopeStart{});
    } else if (lexer.accept("}")) {
      statements.emplace_back(ScopeEnd{});
    } else if (lexer.atDirective()) {
      for (Variable& variable : parseVariables(lexer)) statements.emplace_back(std::move(variable));
    } else {
      statements.push_back(parseLabelOrOperation(lexer));
    }
  }
  if (lexer.error().empty()) return statements;
  return Failure{CUDA_ERROR_INVALID_PTX, "cannot read the PTX of " + std::string(function.name) + ": " + lexer.error()};
}

}  // namespace fargpu::soft
