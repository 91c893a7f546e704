#include "backend/worker/nvml.h"

#include <dlfcn.h>
#include <fmt/core.h>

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

std::unique_ptr<ProcessReport> Nvml::listProcesses(const Gpus& gpus) {
  auto report = std::make_unique<ProcessReport>();
  const auto note = [&](const std::string& problem) {
    if (report->problem[0] == '\0') problem.copy(report->problem.data(), report->problem.size() - 1);
  };
  if (const nvmlReturn_t result = start(gpus); result != NVML_SUCCESS)
    note(!problem_.empty() ? problem_ : fmt::format("it did not start, with error {}", static_cast<int>(result)));
  const auto list = reinterpret_cast<decltype(&::nvmlDeviceGetComputeRunningProcesses_v3)>(
      find("nvmlDeviceGetComputeRunningProcesses_v3"));
  if (list == nullptr) note("this driver's lists no processes");

  std::vector<nvmlProcessInfo_t> processes(report->list.size());
  for (unsigned gpu = 0; list != nullptr && gpu < devices_.size(); ++gpu) {
    auto count = static_cast<unsigned>(report->list.size() - report->count);
    if (const nvmlReturn_t result = list(devices_[gpu], &count, processes.data()); result != NVML_SUCCESS) {
      note(fmt::format("it lists no processes on GPU {}, with error {}", gpu, static_cast<int>(result)));
      continue;
    }
    report->anyListed = true;
    for (const nvmlProcessInfo_t& each : std::span(processes).first(count)) {
      const bool known = each.usedGpuMemory != static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE);
      if (!known) note("it does not tell a process's memory, as on WSL2");
      report->list.at(report->count++) = {each.pid, gpu, known ? each.usedGpuMemory : 0};
    }
  }
  return report;
}

}  // namespace fargpu::worker
