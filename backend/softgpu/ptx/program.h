#pragma once

#include <memory>
#include <span>
#include <unordered_map>

#include "backend/softgpu/failure.h"
#include "backend/softgpu/ptx/syntax.h"

namespace fargpu::soft {

// PTX modules linked together. Immutable, and independent of any context: its .global and .const variables lie at
// fixed offsets in one block, which each context allocates for itself. Managed variables lie in a second block, which
// the host can reach and contexts can share.
class Program {
 public:
  struct Symbol {
    std::size_t module = 0;
    const Variable* variable = nullptr;
    const FunctionSource* function = nullptr;
    std::uint64_t place = 0;  // A variable's offset in its block, or a function's address.
    Linkage linkage = Linkage::kInternal;

    bool isGlobalVariable() const {
      return variable != nullptr && (variable->space == Space::kGlobal || variable->space == Space::kConst);
    }
    bool isManaged() const { return isGlobalVariable() && variable->managed; }
  };

  static Outcome<std::unique_ptr<Program>> link(std::vector<std::string> texts);

  // What `name` means to the code of one module, or null.
  const Symbol* resolve(std::size_t module, std::string_view name) const;
  // What `name` means to the host, which also sees internal symbols, or null.
  const Symbol* find(std::string_view name) const;

  const std::vector<Symbol>& symbols() const { return symbols_; }
  int targetOf(const Symbol& symbol) const { return modules_[symbol.module].target; }
  std::uint64_t globalBytes() const { return globalBytes_; }
  std::uint64_t managedBytes() const { return managedBytes_; }
  std::uint64_t constBytes() const { return constBytes_; }

  // Each writes the initial values into a zeroed block that the device sees at `address`.
  void initialize(std::span<std::byte> block, std::uint64_t address, std::uint64_t managedAddress = 0) const {
    initializeBlock(block, false, address, managedAddress);
  }
  void initializeManaged(std::span<std::byte> block, std::uint64_t address) const {
    initializeBlock(block, true, 0, address);
  }

 private:
  using Names = std::unordered_map<std::string_view, std::size_t>;  // To an index in symbols_.

  Program() = default;
  void define(std::string_view name, const Symbol& symbol);
  void defineAllOf(std::size_t module);
  void initializeBlock(std::span<std::byte> block, bool managed, std::uint64_t globalsAddress,
                       std::uint64_t managedAddress) const;

  std::vector<std::string> texts_;
  std::vector<ModuleSource> modules_;
  std::vector<Symbol> symbols_;
  std::vector<Names> internalNames_;
  Names sharedNames_;
  std::uint64_t globalBytes_ = 0;
  std::uint64_t managedBytes_ = 0;
  std::uint64_t constBytes_ = 0;
};

}  // namespace fargpu::soft
