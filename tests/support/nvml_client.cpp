// Asks what nvml_sensors.cpp answers, and prints the results.
#include <array>
#include <iostream>

#include "transport/wire/nvml_api.h"

int main() {
  nvmlDevice_t first = nullptr, second = nullptr;
  if (nvmlInit_v2() != NVML_SUCCESS || nvmlDeviceGetHandleByIndex_v2(0, &first) != NVML_SUCCESS ||
      nvmlDeviceGetHandleByIndex_v2(1, &second) != NVML_SUCCESS) {
    return 1;
  }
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
