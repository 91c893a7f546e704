#pragma once

// PTX as written. Every string_view points into the module's text.

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "backend/softgpu/ptx/type.h"

namespace fargpu::soft {

struct Literal {
  enum Kind : std::uint8_t { kInteger, kSingle, kDouble };
  Kind kind = kInteger;
  std::uint64_t bits = 0;

  std::uint64_t bitsAs(Type type) const;
};

struct Operand {
  enum Kind : std::uint8_t {
    kLiteral,
    kName,     // name, name.component, name+literal, !name
    kAddress,  // [items]
    kVector,   // {items}
    kList,     // (items)
    kPair,     // item|item
  };
  Kind kind = kLiteral;
  bool negated = false;
  std::string_view name;
  std::string_view component;
  Literal literal;
  std::vector<Operand> items;
};

struct Operation {
  std::string_view text;  // The opcode and its modifiers.
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Operand> guard;  // None or one.
  std::vector<Operand> operands;
};

// A place in an initialiser that takes some bytes of a symbol's address.
struct Relocation {
  std::uint64_t offset = 0;
  unsigned bytes = 0;
  unsigned shift = 0;
  std::string_view symbol;
  std::uint64_t addend = 0;
};

enum class Linkage : std::uint8_t { kInternal, kVisible, kWeak, kExternal };

struct Variable {
  std::string_view name;
  Linkage linkage = Linkage::kInternal;
  Space space = Space::kRegister;
  Type type;
  bool managed = false;
  unsigned vectorLength = 1;
  std::uint64_t nameCount = 0;  // The N of %r<N>.
  std::uint64_t alignment = 0;
  std::uint64_t bytes = 0;
  std::vector<char> initialBytes;
  std::vector<Relocation> relocations;

  // The 64-bit registers that it takes.
  unsigned rowCount() const { return vectorLength * (type.bytes > 8 ? 2 : 1); }
};

struct Label {
  std::string_view name;
  std::vector<Operand> branchTargets;
};
struct ScopeStart {};
struct ScopeEnd {};
using Statement = std::variant<Operation, Variable, Label, ScopeStart, ScopeEnd>;

struct FunctionSource {
  std::string_view name;
  Linkage linkage = Linkage::kInternal;
  bool isKernel = false;
  std::vector<Variable> results;
  std::vector<Variable> parameters;
  std::uint64_t maxThreads = 0;  // Zero if the source sets no bound.
  std::vector<std::uint64_t> requiredBlock;
  std::vector<std::uint64_t> requiredCluster;  // Like requiredBlock, three sizes or none.
  bool needsCluster = false;                   // It must not be launched without a cluster size.
  std::uint64_t maxClusterBlocks = 0;          // Zero if the source sets no bound.
  std::string_view body;                       // Parsed only when a launch needs it.
};

struct ModuleSource {
  int target = 0;  // 75 for sm_75.
  std::vector<Variable> variables;
  std::vector<FunctionSource> functions;
};

}  // namespace fargpu::soft
