#include <fstream>

#include "backend/softgpu/api/jit_options.h"
#include "backend/softgpu/decode/compile.h"
#include "backend/softgpu/image/image.h"
#include "backend/softgpu/ptx/program.h"
#include "transport/wire/module_image.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// The string's own NUL ends a text that came without one.
bool isWhole(const std::string& image) { return wire::measureImage(image.c_str(), image.size() + 1).has_value(); }

template <typename Use>
CUresult withFile(const char* path, Use use) {
  if (path == nullptr) return CUDA_ERROR_INVALID_VALUE;
  return toStatus([&]() -> Outcome<> {
    std::ifstream file(path, std::ios::binary);
    FARGPU_TRY(require(file.is_open(), CUDA_ERROR_FILE_NOT_FOUND));
    std::string bytes(std::istreambuf_iterator<char>(file), {});
    return asOutcome(use(bytes));
  });
}

// What a CUlinkState names. Its output is the PTX of all inputs, which the loader links.
struct Linker {
  explicit Linker(const JitOptions& itsOptions) : options(itsOptions) {}

  Outcome<> add(CUjitInputType type, const std::string& input, int capability) {
    FARGPU_TRY(require(static_cast<unsigned>(type) < CU_JIT_NUM_INPUT_TYPES && !input.empty()));
    if (type > CU_JIT_INPUT_FATBINARY)
      return Failure{CUDA_ERROR_NOT_SUPPORTED, "the linker takes only PTX, fatbins and cubins"};
    FARGPU_TRY(require(isWhole(input), CUDA_ERROR_INVALID_IMAGE));
    FARGPU_LET(found, extractPtx(input.c_str(), capability));
    FARGPU_TRY(Program::link(found));
    texts.insert(texts.end(), found.begin(), found.end());
    return Ok{};
  }

  Outcome<> complete() {
    FARGPU_TRY(require(!texts.empty()));
    FARGPU_LET(program, Program::link(texts));
    for (const Program::Symbol& symbol : program->symbols()) {
      if (symbol.function == nullptr || !symbol.function->isKernel ||
          symbol.function->body.find("call") == std::string_view::npos)
        continue;
      FARGPU_TRY(compile(*program, symbol));  // Only decoding finds a call to a function that nothing defines.
    }
    if (output.empty()) output = joinPtx(texts);
    return Ok{};
  }

  const JitOptions options;
  std::mutex mutex;  // Guards everything below.
  PtxTexts texts;
  std::string output;
};

}  // namespace

CUresult cuLinkCreate(unsigned count, CUjit_option* options, void** values, CUlinkState* handle) {
  return inContext([&](Driver& driver, Context&) -> Outcome<> {
    FARGPU_TRY(require(handle != nullptr));
    return answer(handle, driver.handles().add(std::make_shared<Linker>(JitOptions(count, options, values))));
  });
}

CUresult cuLinkAddData(CUlinkState handle, CUjitInputType type, void* data, size_t bytes, const char* /*name*/,
                       unsigned /*count*/, CUjit_option* /*options*/, void** /*values*/) {
  return onObject<Linker>(handle, [&](Driver& driver, Linker& linker) -> Outcome<> {
    const std::lock_guard lock(linker.mutex);
    if (data == nullptr || !linker.output.empty()) return Failure{CUDA_ERROR_INVALID_VALUE};
    return linker.options.report(
        linker.add(type, {static_cast<const char*>(data), bytes}, driver.settings().capability));
  });
}

CUresult cuLinkAddFile(CUlinkState handle, CUjitInputType type, const char* path, unsigned count, CUjit_option* options,
                       void** values) {
  return withFile(path, [&](std::string& input) {
    return cuLinkAddData(handle, type, input.data(), input.size(), path, count, options, values);
  });
}

CUresult cuModuleLoad(CUmodule* handle, const char* path) {
  return withFile(path, [&](const std::string& image) {
    return isWhole(image) ? cuModuleLoadData(handle, image.c_str()) : CUDA_ERROR_INVALID_IMAGE;
  });
}

CUresult cuLibraryLoadFromFile(CUlibrary* handle, const char* path, CUjit_option* jitOptions, void** jitValues,
                               unsigned jitCount, CUlibraryOption* options, void** values, unsigned count) {
  return withFile(path, [&](const std::string& image) {
    return isWhole(image)
               ? cuLibraryLoadData(handle, image.c_str(), jitOptions, jitValues, jitCount, options, values, count)
               : CUDA_ERROR_INVALID_IMAGE;
  });
}

CUresult cuLinkComplete(CUlinkState handle, void** image, size_t* bytes) {
  return onObject<Linker>(handle, [&](Driver&, Linker& linker) -> Outcome<> {
    const std::lock_guard lock(linker.mutex);
    FARGPU_TRY(linker.options.report(linker.complete()));
    answerIfAsked(bytes, std::strlen(linker.output.c_str()) + 1);
    return answer(image, linker.output.data());
  });
}

CUresult cuLinkDestroy(CUlinkState handle) {
  return withDriver([&](Driver& driver) { return driver.handles().remove<Linker>(handle); });
}
