#include <poll.h>

#include <climits>
#include <fstream>

#include "api/nvml_entries.h"
#include "transport/base/log.h"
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

template <typename T>
nvmlReturn_t giveZero(nvmlDevice_t device, T* place) {
  FARGPU_LET(link, connection());
  return indexOf(*link.host, device) ? give(place, T{}) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlEventSet_t emptyEventSet() {
  static char identity;
  return reinterpret_cast<nvmlEventSet_t>(&identity);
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

// MIG instances are not offered. nvidia-smi lists no processes unless it is told so.
nvmlReturn_t front::nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned* is) { return giveZero(device, is); }
nvmlReturn_t front::nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
  return giveZero(device, count);
}

// No device reports events, so every set is the same empty one. nvidia-smi does not start without a set.
nvmlReturn_t front::nvmlEventSetCreate(nvmlEventSet_t* set) {
  FARGPU_TRY(connection());
  return give(set, emptyEventSet());
}

nvmlReturn_t front::nvmlEventSetFree(nvmlEventSet_t set) {
  FARGPU_TRY(connection());
  return set == emptyEventSet() ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t front::nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long* types) {
  return giveZero(device, types);
}

nvmlReturn_t front::nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
  FARGPU_LET(link, connection());
  if (!indexOf(*link.host, device) || set != emptyEventSet()) return NVML_ERROR_INVALID_ARGUMENT;
  return types == nvmlEventTypeNone ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t front::nvmlEventSetWait(nvmlEventSet_t set, nvmlEventData_t* data, unsigned milliseconds) {
  return front::nvmlEventSetWait_v2(set, data, milliseconds);
}

// A signal ends the wait early, as NVML documents.
nvmlReturn_t front::nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t* data, unsigned milliseconds) {
  FARGPU_TRY(connection());
  if (set != emptyEventSet() || data == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  ::poll(nullptr, 0, static_cast<int>(std::min<unsigned>(milliseconds, INT_MAX)));
  return NVML_ERROR_TIMEOUT;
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

// The undocumented table that nvidia-smi asks for. Slot numbers and layouts are those that NVIDIA publishes in the mock
// NVML of its k8s-test-infra repository.
namespace {

constexpr std::array<std::uint8_t, 16> kPrivateTableId = {0xc4, 0xfe, 0x3e, 0x6c, 0xc9, 0x8f, 0x6c, 0x4e,
                                                          0xa3, 0x27, 0xee, 0x69, 0x6e, 0x12, 0xf7, 0xc4};

struct NamedProcess {
  nvmlProcessDetail_v1_t detail;
  std::array<char, 4096> name;
};
static_assert(sizeof(NamedProcess) == 4128);

template <Work kWork>
nvmlReturn_t listNamedProcesses(nvmlDevice_t device, unsigned* count, NamedProcess* entries) {
  return atBoundary([&] {
    if (count == nullptr || (entries == nullptr && *count > 0)) return NVML_ERROR_INVALID_ARGUMENT;
    std::vector<nvmlProcessDetail_v1_t> details(*count);
    const nvmlReturn_t result = listProcesses(kWork, device, count, details.data());
    for (unsigned i = 0; result == NVML_SUCCESS && i < *count; ++i) {
      entries[i] = {details[i]};
      front::nvmlSystemGetProcessName(details[i].pid, entries[i].name.data(), entries[i].name.size());
    }
    return result;
  });
}

// Its arguments are unknown, so it touches none. nvidia-smi shows such a value as N/A.
nvmlReturn_t unknownSlot() { return NVML_ERROR_NOT_SUPPORTED; }

const void* privateTable() {
  static const auto table = [] {
    std::array<std::uint64_t, 1024> slots{};
    slots.fill(wire::anyToWord(&unknownSlot));
    slots[0] = sizeof slots;
    slots[81] = wire::anyToWord(&::nvmlDeviceGetHandleByIndex_v2);
    slots[213] = wire::anyToWord(&listNamedProcesses<Work::kCompute>);
    slots[214] = slots[215] = wire::anyToWord(&listNamedProcesses<Work::kOther>);
    return slots;
  }();
  return table.data();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) nvmlReturn_t nvmlInternalGetExportTable(const void** table,
                                                                                          const void* id) {
  if (table == nullptr || id == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  *table = nullptr;
  if (std::memcmp(id, kPrivateTableId.data(), kPrivateTableId.size()) == 0) return give(table, privateTable());
  return atBoundary([&] {
    log("NVIDIA's private NVML table {} is not supported: its layout is not published",
        toHex(bytesAt(id, kPrivateTableId.size())));
    return NVML_ERROR_NOT_SUPPORTED;
  });
}

}  // namespace fargpu::nvml
