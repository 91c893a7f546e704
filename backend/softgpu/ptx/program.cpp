#include "backend/softgpu/ptx/program.h"

#include <cstring>

#include "backend/softgpu/align.h"
#include "backend/softgpu/ptx/parser.h"

namespace fargpu::soft {
namespace {

// Function addresses only need to be distinct, and to be no address of data.
constexpr std::uint64_t kFirstFunctionAddress = 0x1000;
constexpr std::uint64_t kFunctionSpacing = 16;

}  // namespace

Outcome<std::unique_ptr<Program>> Program::link(std::vector<std::string> texts) {
  std::unique_ptr<Program> program(new Program);
  program->texts_ = std::move(texts);
  for (const std::string& text : program->texts_) {
    FARGPU_LET(module, parseModule(text));
    program->modules_.push_back(std::move(module));
  }
  program->internalNames_.resize(program->modules_.size());
  for (std::size_t module = 0; module < program->modules_.size(); ++module) program->defineAllOf(module);
  return program;
}

void Program::defineAllOf(std::size_t module) {
  for (const Variable& variable : modules_[module].variables) {
    Symbol symbol{.module = module, .variable = &variable, .linkage = variable.linkage};
    if (variable.linkage == Linkage::kExternal) {
      // An external shared array with no size is the launch's dynamic shared memory; anything else is defined
      // elsewhere.
      if (variable.space != Space::kShared) continue;
      if (variable.bytes == 0) symbol.linkage = Linkage::kInternal;
    }
    if (symbol.isGlobalVariable()) {
      std::uint64_t& end = variable.managed ? managedBytes_ : globalBytes_;
      symbol.place = alignUp(end, variable.alignment);
      end = symbol.place + variable.bytes;
      if (variable.space == Space::kConst) constBytes_ += variable.bytes;
    }
    define(variable.name, symbol);
  }
  for (const FunctionSource& function : modules_[module].functions) {
    const std::uint64_t address = kFirstFunctionAddress + kFunctionSpacing * symbols_.size();
    define(function.name, {.module = module, .function = &function, .place = address, .linkage = function.linkage});
  }
}

void Program::define(std::string_view name, const Symbol& symbol) {
  Names& names = symbol.linkage == Linkage::kInternal ? internalNames_[symbol.module] : sharedNames_;
  const auto [entry, isNew] = names.try_emplace(name, symbols_.size());
  if (isNew) {
    symbols_.push_back(symbol);
  } else if (symbol.linkage < symbols_[entry->second].linkage) {  // Linkage runs from strongest to weakest.
    symbols_[entry->second] = symbol;
  }
}

const Program::Symbol* Program::resolve(std::size_t module, std::string_view name) const {
  for (const Names* names : {&internalNames_[module], &sharedNames_}) {
    if (const auto found = names->find(name); found != names->end()) return &symbols_[found->second];
  }
  return nullptr;
}

const Program::Symbol* Program::find(std::string_view name) const {
  for (std::size_t module = 0; module < modules_.size(); ++module) {
    if (const Symbol* symbol = resolve(module, name)) return symbol;
  }
  return nullptr;
}

void Program::initializeBlock(std::span<std::byte> block, bool managed, std::uint64_t globalsAddress,
                              std::uint64_t managedAddress) const {
  for (const Symbol& symbol : symbols_) {
    if (!symbol.isGlobalVariable() || symbol.isManaged() != managed || symbol.variable->initialBytes.empty()) continue;
    std::byte* start = &block[symbol.place];
    std::memcpy(start, symbol.variable->initialBytes.data(), symbol.variable->initialBytes.size());
    for (const Relocation& relocation : symbol.variable->relocations) {
      // A symbol that nothing defines, such as __cxa_pure_virtual, stays null and faults if it is ever used.
      const Symbol* target = resolve(symbol.module, relocation.symbol);
      if (target == nullptr) continue;
      const std::uint64_t base = target->isManaged() ? managedAddress : target->isGlobalVariable() ? globalsAddress : 0;
      const std::uint64_t value = (base + target->place + relocation.addend) >> relocation.shift;
      std::memcpy(start + relocation.offset, &value, relocation.bytes);
    }
  }
}

}  // namespace fargpu::soft
