#include "backend/softgpu/device/library.h"

#include <utility>

#include "backend/softgpu/decode/compile.h"
#include "backend/softgpu/hardware.h"
#include "backend/softgpu/image/image.h"

namespace fargpu::soft {

Kernel::Kernel(std::shared_ptr<const Program> program, const Program::Symbol& symbol)
    : program_(std::move(program)), symbol_(symbol), name_(source().name), parameters_(parameterLayout(source())) {}

Outcome<const Code*> Kernel::code() {
  const std::lock_guard lock(mutex_);
  if (!code_) {
    FARGPU_LET(compiled, compile(*program_, symbol_));
    if (compiled.staticSharedBytes > hardware::kSharedBytesPerBlock) {
      return Failure{CUDA_ERROR_INVALID_PTX, "kernel " + compiled.name + " has over 48 KiB of static shared memory"};
    }
    code_ = std::move(compiled);
  }
  return &*code_;
}

Outcome<int> Kernel::attribute(CUfunction_attribute which, const Tuning& own, int device, int capability) {
  FARGPU_LET(compiled, code());
  const int staticShared = static_cast<int>(compiled->staticSharedBytes);
  FARGPU_TRY(require(static_cast<unsigned>(which) < CU_FUNC_ATTRIBUTE_MAX));
  for (const int value : {own.values[which].load(), tuning_[device].values[which].load()}) {
    if (value != Tuning::kUnset) return value;
  }
  const std::vector<std::uint64_t>& cluster = source().requiredCluster;
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: {
      const std::uint64_t bound = source().maxThreads;
      return bound == 0 || bound > hardware::kThreadsPerBlock ? hardware::kThreadsPerBlock : static_cast<int>(bound);
    }
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return staticShared;
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
      return static_cast<int>(program_->constBytes());
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
      return static_cast<int>(compiled->routines.front().frameBytes);
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
      return hardware::kRegistersPerThread;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
      return program_->targetOf(symbol_);
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
      return capability;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return hardware::kSharedBytesPerBlock - staticShared;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      return CU_SHAREDMEM_CARVEOUT_DEFAULT;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET:
      return source().needsCluster ? 1 : 0;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      return cluster.empty() ? 0 : static_cast<int>(cluster[which - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH]);
    default:
      return 0;
  }
}

Outcome<> Kernel::setAttribute(CUfunction_attribute which, int value, Tuning& tuning, int capability) {
  FARGPU_LET(compiled, code());
  switch (which) {
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      FARGPU_TRY(require(value >= 0 && std::cmp_less_equal(value + compiled->staticSharedBytes,
                                                           hardware::sharedBytesPerBlockOptIn(capability))));
      break;
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      FARGPU_TRY(require(value >= -1 && value <= 100));
      break;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      FARGPU_TRY(require(source().requiredCluster.empty(), CUDA_ERROR_NOT_PERMITTED));
      [[fallthrough]];
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
      FARGPU_TRY(require(value >= 0));
      break;
    default:
      return Failure{CUDA_ERROR_INVALID_VALUE};
  }
  tuning.values[which] = value;
  return Ok{};
}

Outcome<std::shared_ptr<Library>> Library::load(const void* image, int capability, Memory& memory) {
  FARGPU_TRY(require(image != nullptr));
  FARGPU_LET(texts, extractPtx(image, capability));
  FARGPU_LET(program, Program::link(std::move(texts)));
  std::shared_ptr<Library> library(new Library(std::move(program), memory));
  if (const std::uint64_t bytes = library->program().managedBytes(); bytes > 0) {
    FARGPU_LET(managed, memory.allocate(Allocation::kManagedVariables, {}, bytes));
    library->managed_ = managed;
    library->program().initializeManaged({managed->data.get(), bytes}, managed->address);
  }
  return library;
}

Library::~Library() {
  if (managed_ != nullptr) memory_.free(*managed_);
}

std::vector<std::string_view> Library::kernelNames() const {
  std::vector<std::string_view> names;
  for (const Program::Symbol& symbol : program_->symbols()) {
    if (symbol.function != nullptr && symbol.function->isKernel) names.emplace_back(symbol.function->name);
  }
  return names;
}

Outcome<std::shared_ptr<Kernel>> Library::kernel(std::string_view name) {
  const Program::Symbol* symbol = program_->find(name);
  if (symbol == nullptr || symbol->function == nullptr || !symbol->function->isKernel) {
    return Failure{CUDA_ERROR_NOT_FOUND};
  }
  for (const Variable& parameter : symbol->function->parameters) {
    if (parameter.bytes > hardware::kParameterBytes) {
      return Failure{CUDA_ERROR_INVALID_PTX, "a parameter of kernel " + std::string(name) + " is too large"};
    }
  }
  const std::lock_guard lock(mutex_);
  std::shared_ptr<Kernel>& kernel = kernels_[symbol];
  if (kernel == nullptr) kernel = std::make_shared<Kernel>(program_, *symbol);
  return kernel;
}

Outcome<std::shared_ptr<Module>> Module::create(std::shared_ptr<Library> library, Owner owner, Memory& memory) {
  std::shared_ptr<Module> module(new Module(std::move(library), owner, memory));
  const Program& program = module->library().program();
  if (program.globalBytes() > 0) {
    FARGPU_LET(variables, memory.allocate(Allocation::kModuleVariables, owner, program.globalBytes()));
    module->variables_ = variables;
    program.initialize({variables->data.get(), variables->bytes}, variables->address,
                       module->library().managedAddress());
  }
  return module;
}

Module::~Module() {
  if (variables_ != nullptr) memory_.free(*variables_);
}

Outcome<std::pair<std::uint64_t, std::uint64_t>> Module::variable(std::string_view name) const {
  const Program::Symbol* symbol = library_->program().find(name);
  if (symbol == nullptr || !symbol->isGlobalVariable()) return Failure{CUDA_ERROR_NOT_FOUND};
  const std::uint64_t block = symbol->isManaged() ? library_->managedAddress() : variablesAddress();
  return std::pair(block + symbol->place, symbol->variable->bytes);
}

}  // namespace fargpu::soft
