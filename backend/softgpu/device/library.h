#pragma once

#include <algorithm>

#include "backend/softgpu/device/context.h"
#include "backend/softgpu/device/settings.h"
#include "backend/softgpu/exec/launch.h"
#include "backend/softgpu/ptx/program.h"

namespace fargpu::soft {

// The attributes that a program may set. Those of a Function override those of its Kernel on that device.
struct Tuning {
  static constexpr int kUnset = -2;
  Tuning() { std::ranges::fill(values, kUnset); }
  std::array<std::atomic<int>, CU_FUNC_ATTRIBUTE_MAX> values;
};

// An entry point, in no particular context.
class Kernel {
 public:
  Kernel(std::shared_ptr<const Program> program, const Program::Symbol& symbol);

  const FunctionSource& source() const { return *symbol_.function; }
  const std::string& name() const { return name_; }
  const std::vector<Slot>& parameters() const { return parameters_; }
  Tuning& tuningOn(int device) { return tuning_[device]; }

  // Decodes the kernel on first use.
  Outcome<const Code*> code();
  // `own` is the Function's tuning, or else the same as tuningOn(device).
  Outcome<int> attribute(CUfunction_attribute which, const Tuning& own, int device, int capability);
  Outcome<> setAttribute(CUfunction_attribute which, int value, Tuning& tuning, int capability);

 private:
  std::shared_ptr<const Program> program_;
  const Program::Symbol& symbol_;
  std::string name_;
  std::vector<Slot> parameters_;
  std::array<Tuning, kMostDevices> tuning_;
  std::mutex mutex_;
  std::optional<Code> code_;  // Guarded by mutex_.
};

// A loaded image, in no particular context. All contexts share its managed variables.
class Library {
 public:
  static Outcome<std::shared_ptr<Library>> load(const void* image, int capability, Memory& memory);
  Library(const Library&) = delete;
  ~Library();

  const Program& program() const { return *program_; }
  Outcome<std::shared_ptr<Kernel>> kernel(std::string_view name);
  std::vector<std::string_view> kernelNames() const;
  std::uint64_t managedAddress() const { return managed_ == nullptr ? 0 : managed_->address; }

 private:
  Library(std::shared_ptr<const Program> program, Memory& memory) : program_(std::move(program)), memory_(memory) {}

  std::shared_ptr<const Program> program_;
  Memory& memory_;
  std::shared_ptr<Allocation> managed_;
  std::mutex mutex_;
  std::unordered_map<const Program::Symbol*, std::shared_ptr<Kernel>> kernels_;  // Guarded by mutex_.
};

// A library in one context, where it has its own variables.
class Module {
 public:
  static Outcome<std::shared_ptr<Module>> create(std::shared_ptr<Library> library, Owner owner, Memory& memory);
  Module(const Module&) = delete;
  ~Module();

  Library& library() const { return *library_; }
  const Owner& owner() const { return owner_; }
  std::uint64_t variablesAddress() const { return variables_ == nullptr ? 0 : variables_->address; }
  // The address and size of a variable.
  Outcome<std::pair<std::uint64_t, std::uint64_t>> variable(std::string_view name) const;

 private:
  Module(std::shared_ptr<Library> library, Owner owner, Memory& memory)
      : library_(std::move(library)), owner_(owner), memory_(memory) {}

  std::shared_ptr<Library> library_;
  Owner owner_;
  Memory& memory_;
  std::shared_ptr<Allocation> variables_;
};

// A kernel in one context.
struct Function {
  Function(std::shared_ptr<Module> home, std::shared_ptr<Kernel> entry)
      : module(std::move(home)), kernel(std::move(entry)) {}

  Outcome<int> attribute(CUfunction_attribute which, int capability) const {
    return kernel->attribute(which, tuning, module->owner().device, capability);
  }

  std::shared_ptr<Module> module;
  std::shared_ptr<Kernel> kernel;
  Tuning tuning;
};

}  // namespace fargpu::soft
