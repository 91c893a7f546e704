#pragma once

#include <deque>
#include <span>

#include "backend/softgpu/decode/kernel_builder.h"

namespace fargpu::soft {

// What a name stands for: registers, or the address `row + offset` within a window.
struct Binding {
  const Variable* variable = nullptr;  // Null for a function.
  Row row = kZeroRow;
  std::uint64_t offset = 0;
  std::uint64_t window = 0;

  bool isRegister() const { return variable != nullptr && variable->space == Space::kRegister; }
  Slot slot() const;
};

// The names, labels and frame of the one function that is being decoded.
class RoutineBuilder {
 public:
  RoutineBuilder(KernelBuilder& kernel, std::size_t index, std::span<const Statement> body);

  KernelBuilder& kernel() const { return kernel_; }
  std::size_t index() const { return index_; }
  bool isKernel() const { return index_ == 0; }
  Row growthRow() const { return routine_.growthRow(); }
  const Program::Symbol& symbol() const { return kernel_.symbolOf(index_); }

  // `ahead` is what follows the brace, where the scope's labels are found before any branch names them.
  void openScope(std::span<const Statement> ahead);
  void closeScope();
  void declare(const Variable& variable);
  void place(const Label& label);

  std::optional<Binding> find(std::string_view name);
  const Label* findLabel(std::string_view name) const;
  // Makes the latest instruction's argument the position of `label`, once that is known.
  void aimAt(const Label& label);

  // Scratch registers for the steps of one PTX instruction; each instruction counts from zero.
  Row temporary(std::size_t number);

  const Routine& finish();

 private:
  struct Scope {
    std::unordered_map<std::string_view, Binding> names;
    std::unordered_map<std::string_view, const Variable*> numberedNames;
    std::unordered_map<std::string_view, const Label*> labels;
    std::uint64_t frameStart = 0;
  };

  Binding allocate(const Variable& variable);
  Binding allocateNumbered(const Scope& scope, const Variable& family, std::string_view name);
  std::optional<Binding> findIn(Scope& scope, std::string_view name);
  std::optional<Binding> findInProgram(std::string_view name);

  KernelBuilder& kernel_;
  std::size_t index_;
  Routine routine_;
  std::deque<Scope> scopes_;
  std::uint64_t frameTop_ = 0;
  std::unordered_map<std::string_view, std::size_t> sharingNumbers_;
  std::unordered_map<std::size_t, Row> sharedRows_;  // By those numbers.
  std::vector<Row> temporaries_;
  std::unordered_map<const Label*, std::size_t> labelPositions_;
  std::vector<std::pair<std::size_t, const Label*>> branches_;
};

}  // namespace fargpu::soft
