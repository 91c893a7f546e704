#include "tools/cli/smi.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "backend/worker/setup.h"
#include "transport/base/log.h"
#include "transport/wire/nvml_api.h"

namespace fargpu::cli {
namespace {

// Our own libnvidia-ml.so.1, so the table shows what any program would be told.
#define FARGPU_NVML(name) reinterpret_cast<decltype(&::name)>(::dlsym(library, #name))

// `query(&value)`, shown by `format`; "N/A" if the GPU has no answer.
template <typename Value, typename Query, typename Format>
std::string shown(Query query, Format format) {
  Value value{};
  return query(&value) == NVML_SUCCESS ? printable(format(value)) : "N/A";
}

template <typename Query>
std::string shownText(Query query) {
  using Text = std::array<char, 256>;
  return shown<Text>([&](Text* text) { return query(text->data(), text->size() - 1); },
                     [](const Text& text) { return std::string(text.data()); });
}

std::string mebibytes(std::uint64_t bytes) { return fmt::format("{}MiB", (bytes + kMiB / 2) / kMiB); }

void printGpu(void* library, unsigned index, nvmlDevice_t gpu) {
  const auto of = [&](auto function, auto... first) {
    return [=](auto... rest) { return function(gpu, first..., rest...); };
  };
  const auto number = [](const char* unit, unsigned scale = 1) {
    return [=](unsigned value) { return fmt::format("{}{}", value / scale, unit); };
  };
  fmt::print(
      "| {:>3}  {:<28.28} | {:<16} | {:>4} {:>5} {:>13} | {:>21} | {:>4} |\n", index,
      shownText(of(FARGPU_NVML(nvmlDeviceGetName))),
      shown<nvmlPciInfo_t>(
          of(FARGPU_NVML(nvmlDeviceGetPciInfo_v3)),
          [](const auto& pci) { return std::string(pci.busId, ::strnlen(pci.busId, sizeof pci.busId)); }),
      shown<unsigned>(of(FARGPU_NVML(nvmlDeviceGetFanSpeed)), number("%")),
      shown<unsigned>(of(FARGPU_NVML(nvmlDeviceGetTemperature), NVML_TEMPERATURE_GPU), number("C")),
      shown<unsigned>(of(FARGPU_NVML(nvmlDeviceGetPowerUsage)), number("W", 1000)) + " / " +
          shown<unsigned>(of(FARGPU_NVML(nvmlDeviceGetEnforcedPowerLimit)), number("W", 1000)),
      shown<nvmlMemory_t>(of(FARGPU_NVML(nvmlDeviceGetMemoryInfo)),
                          [](const auto& memory) { return mebibytes(memory.used) + " / " + mebibytes(memory.total); }),
      shown<nvmlUtilization_t>(of(FARGPU_NVML(nvmlDeviceGetUtilizationRates)),
                               [&](const auto& use) { return number("%")(use.gpu); }));
}

Status printProcesses(void* library, unsigned index, nvmlDevice_t gpu) {
  std::vector<nvmlProcessInfo_t> processes(worker::kMaxSessionsForName);
  auto count = static_cast<unsigned>(processes.size());
  const nvmlReturn_t result = FARGPU_NVML(nvmlDeviceGetComputeRunningProcesses_v3)(gpu, &count, processes.data());
  if (result != NVML_SUCCESS)
    return Error{fmt::format("cannot list processes: {}", FARGPU_NVML(nvmlErrorString)(result))};
  for (const nvmlProcessInfo_t& process : std::span(processes).first(count)) {
    const std::string name = shownText(
        [&](char* text, unsigned room) { return FARGPU_NVML(nvmlSystemGetProcessName)(process.pid, text, room); });
    fmt::print("| {:>3}  {:>8}  {:<82.82}  {:>11} |\n", index, process.pid, name, mebibytes(process.usedGpuMemory));
  }
  return Ok{};
}

}  // namespace

Status printSmi(const char* nvml) {
  void* library = ::dlopen(nvml, RTLD_NOW);
  if (library == nullptr) return Error{::dlerror()};
  unsigned count = 0;
  nvmlReturn_t result = FARGPU_NVML(nvmlInit_v2)();
  if (result == NVML_SUCCESS) result = FARGPU_NVML(nvmlDeviceGetCount_v2)(&count);
  if (result != NVML_SUCCESS) return Error{fmt::format("cannot start NVML: {}", FARGPU_NVML(nvmlErrorString)(result))};
  std::vector<nvmlDevice_t> gpus(std::min<std::size_t>(count, worker::kMaxGpus));
  for (unsigned i = 0; i < gpus.size(); ++i) FARGPU_NVML(nvmlDeviceGetHandleByIndex_v2)(i, &gpus[i]);

  const std::string rule = fmt::format("+{:-<112}+\n", "");
  const std::string versions = fmt::format("fargpu {}    Driver Version: {}    CUDA Version: {}", FARGPU_VERSION,
                                           shownText(FARGPU_NVML(nvmlSystemGetDriverVersion)),
                                           shown<int>(FARGPU_NVML(nvmlSystemGetCudaDriverVersion_v2), [](int version) {
                                             return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
                                           }));
  fmt::print("{0}| {1:<110} |\n{0}", rule, versions);
  fmt::print("| GPU  {:<28} | {:<16} |  Fan  Temp Pwr:Usage/Cap | {:>21} | Util |\n{}", "Name", "Bus-Id",
             "Memory-Usage", rule);
  for (unsigned i = 0; i < gpus.size(); ++i) printGpu(library, i, gpus[i]);
  fmt::print("{0}| GPU       PID  {1:<82}  {2:>11} |\n{0}", rule, "Process name", "GPU Memory");
  for (unsigned i = 0; i < gpus.size(); ++i) FARGPU_TRY(printProcesses(library, i, gpus[i]));
  fmt::print("{}", rule);
  return Ok{};
}

}  // namespace fargpu::cli
