#include "driver-shim/cuda/jit_options.h"

#include <climits>
#include <fstream>

namespace fargpu::shim {
namespace {

bool isLog(CUjit_option option) { return option == CU_JIT_INFO_LOG_BUFFER || option == CU_JIT_ERROR_LOG_BUFFER; }

}  // namespace

CuResult<JitOptions> JitOptions::read(unsigned count, const CUjit_option* options, void** values) {
  JitOptions jit;
  if (count == 0) return jit;
  if (count > wire::kMaxJitOptions || options == nullptr || values == nullptr) return CUDA_ERROR_INVALID_VALUE;
  for (const CUjit_option option : std::span(options, count)) {
    if (option >= CU_JIT_NUM_OPTIONS) return CUDA_ERROR_INVALID_VALUE;
    if (!wire::isPlainJitOption(option) && !isLog(option))
      return unsupported("a JIT option that lists symbols", "resolve them with cuModuleGetGlobal");
  }
  jit.options_.assign(options, options + count);
  jit.given_.assign(values, values + count);
  jit.last_ = jit.given_;
  jit.values_ = values;
  return jit;
}

void JitOptions::describe(capnp::List<wire::JitOption>::Builder out) const {
  for (unsigned i = 0; i < count(); ++i) {
    out[i].setOption(options_[i]);
    if (!isLog(options_[i])) out[i].setValue(reinterpret_cast<std::uint64_t>(given_[i]));
  }
}

// Logs go into the program's buffers; the driver overwrites other options' values with its results.
void JitOptions::takeResults(capnp::List<wire::JitOption>::Reader results) {
  if (results.size() != count()) return;
  for (unsigned i = 0; i < count(); ++i) {
    if (!isLog(options_[i])) {
      void* value = reinterpret_cast<void*>(results[i].getValue());
      if (std::exchange(last_[i], value) != value) values_[i] = value;
      continue;
    }
    const auto size = std::find(options_.begin(), options_.end(), options_[i] + 1);  // It follows in the enumeration.
    const auto room = size == options_.end()
                          ? 0
                          : static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(given_[size - options_.begin()]));
    const auto text = results[i].getLog().asChars();
    if (room > 0 && given_[i] != nullptr)
      copyText(static_cast<char*>(given_[i]), static_cast<int>(std::min<unsigned>(room, INT_MAX)),
               {text.begin(), text.size()});
  }
}

CUresult imageTooLarge() { return unsupported("a module image of more than 1 GiB", "split it"); }

CuResult<std::string> readImageFile(const char* path) {
  if (path == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  const std::streamoff size = file.tellg();
  if (size < 0) return CUDA_ERROR_FILE_NOT_FOUND;
  if (static_cast<std::size_t>(size) + 1 >= wire::kMaxPayload) return imageTooLarge();
  std::string bytes(size, '\0');
  if (!file.seekg(0).read(bytes.data(), size)) return CUDA_ERROR_FILE_NOT_FOUND;
  return bytes;
}

}  // namespace fargpu::shim
