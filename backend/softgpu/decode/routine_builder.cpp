#include "backend/softgpu/decode/routine_builder.h"

#include <algorithm>
#include <charconv>

#include "backend/softgpu/align.h"
#include "backend/softgpu/decode/compile.h"
#include "backend/softgpu/decode/register_sharing.h"

namespace fargpu::soft {

Slot Binding::slot() const {
  return {.inFrame = !isRegister(),
          .place = static_cast<std::uint32_t>(isRegister() ? row : offset),
          .bytes = static_cast<std::uint32_t>(variable->bytes),
          .bytesPerRow = std::min<std::uint32_t>(variable->type.bytes, sizeof(std::uint64_t))};
}

RoutineBuilder::RoutineBuilder(KernelBuilder& kernel, std::size_t index, std::span<const Statement> body)
    : kernel_(kernel), index_(index), scopes_(1), sharingNumbers_(shareRegisters(body)) {
  routine_.entry = kernel.code().instructions.size();
  routine_.frameRow = kernel.newRows(2);
  routine_.frameBytes = 1;  // Every call takes some stack, so that endless recursion is caught.

  const FunctionSource& function = *symbol().function;
  auto& names = scopes_.back().names;
  if (isKernel()) {
    const std::vector<Slot> layout = parameterLayout(function);
    for (std::size_t at = 0; at < layout.size(); ++at) {
      names[function.parameters[at].name] = {&function.parameters[at], kZeroRow, layout[at].place, kParamWindow};
      kernel.code().parameterBytes = layout[at].place + function.parameters[at].bytes;
    }
    return;
  }
  for (const Variable& result : function.results) {
    routine_.signature.results.push_back((names[result.name] = allocate(result)).slot());
  }
  for (const Variable& parameter : function.parameters) {
    routine_.signature.parameters.push_back((names[parameter.name] = allocate(parameter)).slot());
  }
}

void RoutineBuilder::openScope(std::span<const Statement> ahead) {
  Scope& scope = scopes_.emplace_back(Scope{.frameStart = frameTop_});
  int depth = 0;
  for (const Statement& statement : ahead) {
    if (std::holds_alternative<ScopeStart>(statement)) ++depth;
    if (std::holds_alternative<ScopeEnd>(statement) && --depth < 0) return;
    if (const auto* label = std::get_if<Label>(&statement); label != nullptr && depth == 0) {
      scope.labels[label->name] = label;
    }
  }
}

void RoutineBuilder::closeScope() {
  if (scopes_.size() == 1) return;
  frameTop_ = scopes_.back().frameStart;
  scopes_.pop_back();
}

Binding RoutineBuilder::allocate(const Variable& variable) {
  if (variable.space == Space::kRegister) return {&variable, kernel_.newRows(variable.rowCount())};
  if (variable.space == Space::kShared) return {&variable, kZeroRow, kernel_.allocateShared(variable), kSharedWindow};
  const std::uint64_t offset = alignUp(frameTop_, variable.alignment);
  frameTop_ = offset + variable.bytes;
  routine_.frameBytes = std::max(routine_.frameBytes, frameTop_);
  routine_.frameAlignment = std::max(routine_.frameAlignment, variable.alignment);
  return {&variable, routine_.frameRow, offset, kLocalWindow};
}

void RoutineBuilder::declare(const Variable& variable) {
  // Left undeclared, a .global or .const variable inside a function is refused by name where it is used.
  if (variable.space == Space::kGlobal || variable.space == Space::kConst) return;
  if (variable.nameCount > 0) {
    scopes_.back().numberedNames[variable.name] = &variable;
  } else {
    scopes_.back().names[variable.name] = allocate(variable);
  }
}

void RoutineBuilder::place(const Label& label) { labelPositions_[&label] = kernel_.code().instructions.size(); }

// Sharing goes by name, so it is only for the function's outermost scope, where a name has one meaning.
Binding RoutineBuilder::allocateNumbered(const Scope& scope, const Variable& family, std::string_view name) {
  const auto number = sharingNumbers_.find(name);
  if (number == sharingNumbers_.end() || &scope != &scopes_[1] || family.rowCount() != 1) return allocate(family);
  const auto [shared, isNew] = sharedRows_.try_emplace(number->second);
  if (isNew) shared->second = kernel_.newRows(1);
  return {&family, shared->second};
}

// Members of a family such as %r<900> get their registers on first use, as many are never used.
std::optional<Binding> RoutineBuilder::findIn(Scope& scope, std::string_view name) {
  if (const auto found = scope.names.find(name); found != scope.names.end()) return found->second;
  for (std::size_t stem = name.find_last_not_of("0123456789") + 1; stem < name.size(); ++stem) {
    const auto family = scope.numberedNames.find(name.substr(0, stem));
    std::uint64_t number = 0;
    std::from_chars(name.data() + stem, name.data() + name.size(), number);
    if (family != scope.numberedNames.end() && number < family->second->nameCount) {
      return scope.names[name] = allocateNumbered(scope, *family->second, name);
    }
  }
  return std::nullopt;
}

std::optional<Binding> RoutineBuilder::findInProgram(std::string_view name) {
  const Program::Symbol* found = kernel_.program().resolve(symbol().module, name);
  if (found == nullptr) return std::nullopt;
  if (found->function != nullptr) return Binding{.offset = found->place};
  if (found->isGlobalVariable()) {
    return Binding{found->variable, found->isManaged() ? kManagedRow : kGlobalsRow, found->place};
  }
  if (found->variable->space != Space::kShared) return std::nullopt;
  const auto [row, offset] = kernel_.sharedAddress(*found->variable);
  return Binding{found->variable, row, offset, kSharedWindow};
}

std::optional<Binding> RoutineBuilder::find(std::string_view name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const std::optional<Binding> binding = findIn(*scope, name)) return binding;
  }
  return findInProgram(name);
}

const Label* RoutineBuilder::findLabel(std::string_view name) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->labels.find(name); found != scope->labels.end()) return found->second;
  }
  return nullptr;
}

void RoutineBuilder::aimAt(const Label& label) {
  branches_.emplace_back(kernel_.code().instructions.size() - 1, &label);
}

Row RoutineBuilder::temporary(std::size_t number) {
  while (temporaries_.size() <= number) temporaries_.push_back(kernel_.newRows(1));
  return temporaries_[number];
}

const Routine& RoutineBuilder::finish() {
  Code& code = kernel_.code();
  for (const auto& [position, label] : branches_) code.instructions[position].argument = labelPositions_[label];
  routine_.endRow = code.rowCount;
  return code.routines[index_] = std::move(routine_);
}

}  // namespace fargpu::soft
