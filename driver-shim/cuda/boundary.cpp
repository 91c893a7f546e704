#include "driver-shim/cuda/boundary.h"

#include "api/entries.h"
#include "transport/base/log.h"
#include "transport/base/text.h"
#include "transport/wire/catalog.h"

// Tells `fargpu serve` that this libcuda.so.1 is not NVIDIA's.
extern "C" __attribute__((visibility("default"))) void fargpuIsShim() {}

namespace fargpu::shim {

namespace {

// Only a reply can fail to decode, and a host that sends one cannot be trusted with more.
CUresult loseSession(const std::string& flaw) {
  Process& process = Process::get();
  const Lock lock(process.mutex);
  if (process.client) process.client->session.lose("the GPU host sent a malformed frame: " + flaw);
  return kSessionLost;
}

}  // namespace

CUresult reportUnexpected() noexcept {
  try {
    try {
      throw;
    } catch (const std::bad_alloc&) {
      return CUDA_ERROR_OUT_OF_MEMORY;
    } catch (const wire::Malformed& problem) {
      return loseSession(problem.what());
    } catch (const kj::Exception& problem) {
      return loseSession(problem.getDescription().cStr());
    }
  } catch (...) {
    logException("a call could not be completed");
  }
  return CUDA_ERROR_UNKNOWN;
}

CUresult refuse(std::uint16_t function) noexcept {
  return enter(
      {.function = function, .beforeInit = true}, +[](Call& call) {
        const wire::Function& refused = wire::catalog()[call.function()];
        return unsupported(refused.name, refused.whyRefused);
      });
}

CUresult front::cuGetProcAddress_v2(Call&, const char* symbol, void** pfn, int cudaVersion, cuuint64_t flags,
                                    CUdriverProcAddressQueryResult* symbolStatus) {
  if (symbol == nullptr || pfn == nullptr || cudaVersion > CUDA_VERSION ||
      flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const auto all = procVersions();
  const auto [first, last] = std::equal_range(all.begin(), all.end(), ProcVersion{symbol},
                                              [](const auto& a, const auto& b) { return a.name < b.name; });
  const auto newest = [&, first = first, last = last](bool perThread) -> void* {
    const auto found = std::find_if(
        first, last, [&](const auto& each) { return each.perThread == perThread && each.since <= cudaVersion; });
    return found == last ? nullptr : found->address;
  };
  *pfn = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ? newest(true) : nullptr;
  if (*pfn == nullptr) *pfn = newest(false);
  storeIfWanted(symbolStatus, *pfn != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS
                              : first == last ? CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND
                                              : CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  return CUDA_SUCCESS;
}

CUresult front::cuGetProcAddress(Call& call, const char* symbol, void** pfn, int cudaVersion, cuuint64_t flags) {
  void* found = nullptr;
  FARGPU_CHECK(cuGetProcAddress_v2(call, symbol, &found, cudaVersion, flags, nullptr));
  return found == nullptr ? CUDA_ERROR_NOT_FOUND : store(pfn, found);
}

CUresult front::cuGetErrorName(Call&, CUresult error, const char** pStr) {
  FARGPU_CHECK(store(pStr, wire::resultName(error)));
  return *pStr != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// The name in words, so that it needs no host.
CUresult front::cuGetErrorString(Call& call, CUresult error, const char** pStr) {
  FARGPU_CHECK(cuGetErrorName(call, error, pStr));
  static auto& texts = *new std::map<CUresult, std::string>;
  std::string& text = texts[error];
  if (text.empty()) text = nameInWords(*pStr);
  return store(pStr, text.c_str());
}

}  // namespace fargpu::shim
