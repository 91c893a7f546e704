#include "backend/worker/nvml.h"

#include <dlfcn.h>

namespace fargpu::worker {

Nvml::Nvml(const std::string& driverPath) {
  const std::string path = driverPath.substr(0, driverPath.rfind('/') + 1) + "libnvidia-ml.so.1";
  library_ = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library_ == nullptr) {
    problem_ = ::dlerror();
  } else if (::dlsym(library_, "fargpuIsShim") != nullptr) {
    problem_ = path + " is fargpu's own client library";
  }
}

nvmlReturn_t Nvml::start(const Gpus& granted) {
  std::call_once(once_, [&] {
    result_ = open(granted);
    started_ = result_ == NVML_SUCCESS;
  });
  return result_;
}

nvmlReturn_t Nvml::open(const Gpus& granted) {
  if (!problem_.empty()) return NVML_ERROR_LIBRARY_NOT_FOUND;
  const auto initialize = reinterpret_cast<decltype(&::nvmlInit_v2)>(::dlsym(library_, "nvmlInit_v2"));
  const auto byUuid =
      reinterpret_cast<decltype(&::nvmlDeviceGetHandleByUUID)>(::dlsym(library_, "nvmlDeviceGetHandleByUUID"));
  if (initialize == nullptr || byUuid == nullptr) return NVML_ERROR_FUNCTION_NOT_FOUND;
  nvmlReturn_t result = initialize();
  devices_.resize(granted.count);
  for (unsigned i = 0; i < granted.count && result == NVML_SUCCESS; ++i)
    result = byUuid(granted.list[i].uuid.data(), &devices_[i]);
  return result;
}

void* Nvml::find(const char* name) const { return started_ ? ::dlsym(library_, name) : nullptr; }

}  // namespace fargpu::worker
