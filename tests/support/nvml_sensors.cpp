// Added to the software device's NVML: one query for each way that a parameter can cross. Each answer depends on all of
// the query's inputs.
#include <cstdint>

#include "transport/wire/nvml_api.h"

namespace {
unsigned numberOf(nvmlDevice_t device) { return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(device)); }
}  // namespace

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t first, nvmlDevice_t second, nvmlGpuP2PCapsIndex_t index,
                                    nvmlGpuP2PStatus_t* status) {
  *status = static_cast<nvmlGpuP2PStatus_t>(2 * numberOf(first) - numberOf(second) + index);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t* temperature) {
  if (temperature->version != nvmlTemperature_v1) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  temperature->temperature = static_cast<int>(40 + numberOf(device) + 10 * temperature->sensorType);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSupportedGraphicsClocks(nvmlDevice_t, unsigned memoryClock, unsigned* count,
                                                  unsigned* clocks) {
  const unsigned room = *count;
  *count = 3;
  if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned i = 0; i < *count; ++i) clocks[i] = memoryClock + i;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int count, nvmlFieldValue_t* values) {
  for (nvmlFieldValue_t& each : std::span(values, count)) each.value.uiVal = 100 * each.fieldId + each.scopeId;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceSetPowerManagementLimit(nvmlDevice_t, unsigned) { return NVML_SUCCESS; }
