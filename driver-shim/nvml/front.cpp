#include <fstream>

#include "api/nvml_entries.h"
#include "transport/base/text.h"

// Tells `fargpu serve` that this library is not NVIDIA's.
extern "C" __attribute__((visibility("default"))) void fargpuIsShim() {}

// The name in words, so that it needs no host.
extern "C" __attribute__((visibility("default"))) const char* nvmlErrorString(nvmlReturn_t result) {
  static std::array<std::array<char, 48>, 64> texts = [] {
    decltype(texts) made{};
    for (std::size_t code = 0; code < made.size(); ++code) {
      const char* name = fargpu::wire::nvmlResultName(static_cast<int>(code));
      if (name != nullptr) fargpu::nameInWords(name).copy(made[code].data(), made[code].size() - 1);
    }
    return made;
  }();
  const auto code = static_cast<std::size_t>(result);
  return code < texts.size() && texts[code][0] != '\0' ? texts[code].data() : "unknown";
}

namespace fargpu::nvml {
namespace {

template <typename T>
nvmlReturn_t give(T* place, T value) {
  if (place == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  *place = value;
  return NVML_SUCCESS;
}

// Every client process does compute work, and none does graphics or goes through MPS.
enum class Work : std::uint8_t { kCompute, kOther };

template <typename Info>
nvmlReturn_t listProcesses(Work work, nvmlDevice_t device, unsigned* count, Info* infos) {
  FARGPU_LET(link, connection());
  const auto index = indexOf(*link.host, device);
  if (!index || count == nullptr || (infos == nullptr && *count > 0)) return NVML_ERROR_INVALID_ARGUMENT;
  if (work == Work::kOther) return give(count, 0U);
  return link.host->ask<wire::NvmlProcesses, wire::NvmlProcessesResult>(
      link.lock, wire::Message::NVML_PROCESSES, [&](auto request) { request.setDevice(*index); },
      [&](auto reply) {
        const auto processes = reply.getProcesses();
        if (std::exchange(*count, processes.size()) < processes.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
        for (unsigned i = 0; i < processes.size(); ++i) {
          infos[i] = {processes[i].getPid(), processes[i].getBytes()};
          if constexpr (requires { infos->gpuInstanceId; })
            infos[i].gpuInstanceId = infos[i].computeInstanceId = UINT32_MAX;  // No MIG.
        }
        return NVML_SUCCESS;
      });
}

}  // namespace

nvmlReturn_t front::nvmlInit() { return initialize(); }
nvmlReturn_t front::nvmlInit_v2() { return initialize(); }
nvmlReturn_t front::nvmlInitWithFlags(unsigned) { return initialize(); }
nvmlReturn_t front::nvmlShutdown() { return shutDown(); }

nvmlReturn_t front::nvmlDeviceGetCount(unsigned* count) { return front::nvmlDeviceGetCount_v2(count); }

nvmlReturn_t front::nvmlDeviceGetCount_v2(unsigned* count) {
  FARGPU_LET(link, connection());
  return give(count, link.host->devices);
}

nvmlReturn_t front::nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t* device) {
  return front::nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t front::nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  FARGPU_LET(link, connection());
  return index < link.host->devices ? give(device, handleOf(index)) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t front::nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  FARGPU_LET(link, connection());
  const auto found = indexOf(*link.host, device);
  return found ? give(index, *found) : NVML_ERROR_INVALID_ARGUMENT;
}

// The ids that we list are this machine's.
nvmlReturn_t front::nvmlSystemGetProcessName(unsigned pid, char* name, unsigned length) {
  FARGPU_TRY(connection());
  if (name == nullptr || length == 0) return NVML_ERROR_INVALID_ARGUMENT;
  std::ifstream file("/proc/" + std::to_string(pid) + "/cmdline");
  std::string program;
  if (!std::getline(file, program, '\0')) return NVML_ERROR_NOT_FOUND;
  name[program.copy(name, length - 1)] = '\0';
  return NVML_SUCCESS;
}

// NOLINTBEGIN(bugprone-macro-parentheses): `Info` is a type.
#define FARGPU_PROCESS_LISTS(version, Info)                                                                  \
  nvmlReturn_t front::nvmlDeviceGetComputeRunningProcesses##version(nvmlDevice_t device, unsigned* count,    \
                                                                    Info* infos) {                           \
    return listProcesses(Work::kCompute, device, count, infos);                                              \
  }                                                                                                          \
  nvmlReturn_t front::nvmlDeviceGetGraphicsRunningProcesses##version(nvmlDevice_t device, unsigned* count,   \
                                                                     Info* infos) {                          \
    return listProcesses(Work::kOther, device, count, infos);                                                \
  }                                                                                                          \
  nvmlReturn_t front::nvmlDeviceGetMPSComputeRunningProcesses##version(nvmlDevice_t device, unsigned* count, \
                                                                       Info* infos) {                        \
    return listProcesses(Work::kOther, device, count, infos);                                                \
  }
// NOLINTEND(bugprone-macro-parentheses)
FARGPU_PROCESS_LISTS(, nvmlProcessInfo_v1_t)
FARGPU_PROCESS_LISTS(_v2, nvmlProcessInfo_v2_t)
FARGPU_PROCESS_LISTS(_v3, nvmlProcessInfo_t)

}  // namespace fargpu::nvml
