#include "backend/softgpu/api/module.h"

#include "backend/softgpu/api/jit_options.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

using Handle = Handles::Handle;

// A library's module is made when a context first needs it, and goes when either of them goes.
Outcome<Handle> moduleOf(Driver& driver, const Context& context, CUlibrary handle) {
  return driver.handles().intern({handle, context.identity().context}, [&]() -> Outcome<std::shared_ptr<Module>> {
    FARGPU_LET(library, driver.handles().find<Library>(handle));
    return Module::create(library, context.identity(), driver.memory());
  });
}

Outcome<Handle> functionNamed(Driver& driver, Handle moduleHandle, std::string_view name) {
  FARGPU_LET(module, driver.handles().find<Module>(moduleHandle));
  return driver.handles().intern({moduleHandle, nullptr, std::string(name)},
                                 [&]() -> Outcome<std::shared_ptr<Function>> {
                                   FARGPU_LET(kernel, module->library().kernel(name));
                                   return std::make_shared<Function>(module, kernel);
                                 });
}

Outcome<Handle> kernelNamed(Driver& driver, CUlibrary handle, std::string_view name) {
  FARGPU_LET(library, driver.handles().find<Library>(handle));
  return driver.handles().intern({handle, nullptr, std::string(name)},
                                 [&]() -> Outcome<std::shared_ptr<LibraryKernel>> {
                                   FARGPU_LET(kernel, library->kernel(name));
                                   return std::make_shared<LibraryKernel>(LibraryKernel{handle, kernel});
                                 });
}

template <typename T, typename HandleOf>
Outcome<> enumerateKernels(T* handles, unsigned most, const Library& library, const HandleOf& handleOf) {
  FARGPU_TRY(require(handles != nullptr));
  const std::vector<std::string_view> names = library.kernelNames();
  for (std::size_t at = 0; at < most && at < names.size(); ++at) FARGPU_TRY(answer(handles + at, handleOf(names[at])));
  return Ok{};
}

Outcome<Handle> functionOfKernel(Driver& driver, const Context& context, Handle handle) {
  FARGPU_LET(entry, driver.handles().find<LibraryKernel>(handle));
  FARGPU_LET(module, moduleOf(driver, context, entry->library));
  return functionNamed(driver, module, entry->kernel->source().name);
}

Outcome<> describeVariable(Driver& driver, Handle handle, const char* name, CUdeviceptr* address, size_t* bytes) {
  FARGPU_LET(module, driver.handles().find<Module>(handle));
  FARGPU_TRY(require(name != nullptr && (address != nullptr || bytes != nullptr)));
  FARGPU_LET(variable, module->variable(name));
  answerIfAsked(address, variable.first);
  answerIfAsked(bytes, variable.second);
  return Ok{};
}

Outcome<std::shared_ptr<Library>> load(Driver& driver, const void* image, const JitOptions& options) {
  return options.report(Library::load(image, driver.settings().capability, driver.memory()));
}

}  // namespace

Outcome<CUfunction> fargpu::soft::functionHandleIn(Driver& driver, const Context& context, void* handle) {
  if (driver.handles().find<Function>(handle)) return static_cast<CUfunction>(handle);
  FARGPU_LET(function, functionOfKernel(driver, context, handle));
  return static_cast<CUfunction>(function);
}

Outcome<std::shared_ptr<Function>> fargpu::soft::functionIn(Driver& driver, const Context& context, void* handle) {
  FARGPU_LET(function, functionHandleIn(driver, context, handle));
  return driver.handles().find<Function>(function);
}

CUresult cuModuleLoadDataEx(CUmodule* handle, const void* image, unsigned count, CUjit_option* options, void** values) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_TRY(require(handle != nullptr));
    FARGPU_LET(library, load(driver, image, {count, options, values}));
    FARGPU_LET(module, Module::create(library, context.identity(), driver.memory()));
    return answer(handle, driver.handles().add(module, context.identity().context));
  });
}

CUresult cuModuleLoadData(CUmodule* handle, const void* image) {
  return cuModuleLoadDataEx(handle, image, 0, nullptr, nullptr);
}

CUresult cuModuleUnload(CUmodule handle) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(driver.handles().find<Module>(handle));
    FARGPU_TRY(require(!driver.handles().isInterned(handle), CUDA_ERROR_NOT_PERMITTED));  // It is a library's.
    return driver.handles().remove<Module>(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(name != nullptr));
    return answer(function, functionNamed(driver, module, name));
  });
}

CUresult cuModuleGetFunctionCount(unsigned* count, CUmodule handle) {
  return onObject<Module>(
      handle, [&](Driver&, Module& module) { return answer(count, module.library().kernelNames().size()); });
}

CUresult cuModuleEnumerateFunctions(CUfunction* functions, unsigned most, CUmodule handle) {
  return onObject<Module>(handle, [&](Driver& driver, Module& module) {
    return enumerateKernels(functions, most, module.library(),
                            [&](std::string_view name) { return functionNamed(driver, handle, name); });
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* bytes, CUmodule module, const char* name) {
  return withDriver([&](Driver& driver) { return describeVariable(driver, module, name, address, bytes); });
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* mode) {
  return withDriver([&](Driver&) { return answer(mode, CU_MODULE_LAZY_LOADING); });
}

CUresult cuLibraryLoadData(CUlibrary* handle, const void* image, CUjit_option* jitOptions, void** jitValues,
                           unsigned jitCount, CUlibraryOption* /*options*/, void** /*values*/, unsigned /*count*/) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(handle != nullptr));
    FARGPU_LET(library, load(driver, image, {jitCount, jitOptions, jitValues}));
    return answer(handle, driver.handles().add(library));
  });
}

CUresult cuLibraryUnload(CUlibrary library) {
  return withDriver([&](Driver& driver) { return driver.handles().remove<Library>(library); });
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(name != nullptr));
    return answer(kernel, kernelNamed(driver, library, name));
  });
}

CUresult cuLibraryGetKernelCount(unsigned* count, CUlibrary handle) {
  return onObject<Library>(handle,
                           [&](Driver&, Library& library) { return answer(count, library.kernelNames().size()); });
}

CUresult cuLibraryEnumerateKernels(CUkernel* kernels, unsigned most, CUlibrary handle) {
  return onObject<Library>(handle, [&](Driver& driver, Library& library) {
    return enumerateKernels(kernels, most, library,
                            [&](std::string_view name) { return kernelNamed(driver, handle, name); });
  });
}

CUresult cuLibraryGetManaged(CUdeviceptr* address, size_t* bytes, CUlibrary handle, const char* name) {
  return onObject<Library>(handle, [&](Driver&, Library& library) -> Outcome<> {
    FARGPU_TRY(require(name != nullptr && (address != nullptr || bytes != nullptr)));
    const Program::Symbol* symbol = library.program().find(name);
    if (symbol == nullptr || !symbol->isManaged()) return Failure{CUDA_ERROR_NOT_FOUND};
    answerIfAsked(address, library.managedAddress() + symbol->place);
    answerIfAsked(bytes, symbol->variable->bytes);
    return Ok{};
  });
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  return inContext(
      [&](Driver& driver, Context& context) { return answer(module, moduleOf(driver, context, library)); });
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* bytes, CUlibrary library, const char* name) {
  return inContext([&](Driver& driver, Context& context) -> Outcome<> {
    FARGPU_LET(module, moduleOf(driver, context, library));
    return describeVariable(driver, module, name, address, bytes);
  });
}

CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return inContext(
      [&](Driver& driver, Context& context) { return answer(function, functionOfKernel(driver, context, kernel)); });
}
