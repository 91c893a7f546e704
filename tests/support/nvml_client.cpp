// An NVML program for the system tests. Its argument chooses the questions, and it prints the results.
#include <array>
#include <cstdint>
#include <iostream>
#include <string>
#include <vector>

#include "transport/wire/nvml_api.h"

extern "C" nvmlReturn_t nvmlInternalGetExportTable(const void** table, const void* id);

namespace {

// Asks what nvml_sensors.cpp answers.
void sensors(nvmlDevice_t first, nvmlDevice_t second) {
  nvmlGpuP2PStatus_t status{};
  std::cout << "peers " << nvmlDeviceGetP2PStatus(second, first, NVML_P2P_CAPS_INDEX_WRITE, &status) << ' ' << status
            << '\n';

  nvmlTemperature_t temperature{nvmlTemperature_v1, NVML_TEMPERATURE_COUNT};
  std::cout << "versioned " << nvmlDeviceGetTemperatureV(second, &temperature) << ' ' << temperature.temperature
            << '\n';
  temperature.version += 4;
  std::cout << "too new " << nvmlDeviceGetTemperatureV(second, &temperature) << '\n';

  std::array<unsigned, 3> clocks{};
  unsigned count = 0;
  std::cout << "no room " << nvmlDeviceGetSupportedGraphicsClocks(first, 500, &count, nullptr) << ' ' << count << '\n';
  std::cout << "array " << nvmlDeviceGetSupportedGraphicsClocks(first, 500, &count, clocks.data()) << ' ' << clocks[0]
            << ' ' << clocks[2] << '\n';

  std::array<nvmlFieldValue_t, 3> fields{{{.fieldId = 1, .scopeId = 2}, {.fieldId = 3, .scopeId = 4}, {.fieldId = 5}}};
  std::cout << "fields " << nvmlDeviceGetFieldValues(first, 2, fields.data());
  for (const nvmlFieldValue_t& each : fields) std::cout << ' ' << each.value.uiVal;

  std::cout << "\nsetter " << nvmlDeviceSetPowerManagementLimit(first, 1) << '\n';
  std::cout << "missing " << nvmlDeviceGetFanSpeed(first, &count) << '\n';
  std::cout << "bad handle " << nvmlDeviceGetFanSpeed(reinterpret_cast<nvmlDevice_t>(&count), &count) << '\n';
}

// What nvidia-smi needs before it shows anything.
void startAsSmiDoes(nvmlDevice_t device) {
  nvmlEventSet_t set = nullptr;
  nvmlEventData_t event{};
  unsigned isMig = 1;
  std::cout << "events " << nvmlEventSetCreate(&set) << ' '
            << nvmlDeviceRegisterEvents(device, nvmlEventTypeXidCriticalError, set) << ' '
            << nvmlEventSetWait_v2(set, &event, 1) << ' ' << nvmlEventSetFree(set) << '\n';
  std::cout << "mig " << nvmlDeviceIsMigDeviceHandle(device, &isMig) << ' ' << isMig << '\n';
}

void privateTable(nvmlDevice_t first, nvmlDevice_t second) {
  std::array<std::uint32_t, 4> id = {0x6c3efec4, 0x4e6c8fc9, 0x69ee27a3, 0xc4f7126e};
  const void* table = nullptr;
  if (nvmlInternalGetExportTable(&table, &id) != NVML_SUCCESS) return;
  const auto* slots = static_cast<const std::uintptr_t*>(table);
  const auto call = [&](std::size_t slot, auto... arguments) {
    return reinterpret_cast<nvmlReturn_t (*)(decltype(arguments)...)>(slots[slot])(arguments...);
  };
  nvmlDevice_t found = nullptr;
  std::cout << "handle " << call(81, 1U, &found, 0x22) << ' ' << (found == second) << ' ' << call(81, 2U, &found, 0x22)
            << '\n';

  struct Entry {
    nvmlProcessDetail_v1_t detail;
    std::array<char, 4096> name;
  };
  std::vector<Entry> entries(500);
  for (const std::size_t slot : {213, 214, 215}) {
    unsigned count = entries.size();
    std::cout << "list " << call(slot, first, &count, entries.data()) << ' ' << count << '\n';
    for (const Entry& each : std::span(entries).first(count)) {
      std::cout << each.detail.pid << ' ' << (each.detail.usedGpuMemory >> 20) << ' ' << each.name.data() << '\n';
    }
  }
  unsigned room = 1;
  std::cout << "no room " << call(213, first, &room, entries.data()) << ' ' << room << '\n';

  // Slots differ in what they take, so an argument after the device may be no pointer.
  std::size_t answered = 0;
  for (std::size_t slot = 1; slot < slots[0] / sizeof *slots; ++slot) {
    const bool known = slot == 81 || (slot >= 213 && slot <= 215);
    if (!known && call(slot, first, std::uintptr_t{1}, std::uintptr_t{1}) != NVML_ERROR_NOT_SUPPORTED) ++answered;
  }
  ++id[0];
  std::cout << "unknown " << answered << ' ' << nvmlInternalGetExportTable(&table, &id) << ' ' << (table == nullptr)
            << '\n';
}

void refusals(nvmlDevice_t device) {
  unsigned number = 0;
  for (int i = 0; i < 2; ++i) std::cout << nvmlUnitGetCount(&number) << nvmlDeviceGetMinorNumber(device, &number);
}

}  // namespace

int main(int count, char** words) {
  nvmlDevice_t first = nullptr, second = nullptr;
  if (count != 2 || nvmlInit_v2() != NVML_SUCCESS || nvmlDeviceGetHandleByIndex_v2(0, &first) != NVML_SUCCESS ||
      nvmlDeviceGetHandleByIndex_v2(1, &second) != NVML_SUCCESS) {
    return 1;
  }
  const std::string_view subject = words[1];
  if (subject == "sensors") sensors(first, second);
  if (subject == "start") startAsSmiDoes(first);
  if (subject == "table") privateTable(first, second);
  if (subject == "refusals") refusals(first);
}
