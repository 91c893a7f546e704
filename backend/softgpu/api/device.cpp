#include <cstdio>
#include <utility>

#include "backend/softgpu/api/boundary.h"
#include "backend/softgpu/device/attributes.h"

using namespace fargpu;
using namespace fargpu::soft;

namespace {

// `body` gets the driver and the device's physical index.
template <typename Body>
CUresult onDevice(CUdevice device, const Body& body) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_LET(index, driver.physicalIndexOf(device));
    return body(driver, index);
  });
}

}  // namespace

CUresult cuInit(unsigned flags) { return flags != 0 ? CUDA_ERROR_INVALID_VALUE : toStatus(Driver::initialize); }

CUresult cuDriverGetVersion(int* version) {
  return toStatus([&] { return answer(version, CUDA_VERSION); });
}

CUresult cuDeviceGetCount(int* count) {
  return withDriver([&](Driver& driver) { return answer(count, driver.settings().visibleDevices.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return onDevice(ordinal, [&](Driver&, int) { return answer(device, ordinal); });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return onDevice(device, [&](Driver&, int) {
    return require(name != nullptr && length > 0 && std::snprintf(name, length, "fargpu software device") > 0);
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return onDevice(device, [&](Driver&, int index) { return answer(uuid, uuidOf(index)); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return onDevice(device, [&](Driver& driver, int) { return answer(bytes, driver.settings().memoryBytes); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return onDevice(device, [&](Driver& driver, int index) {
    return answer(value, deviceAttribute(attribute, driver.settings(), index));
  });
}

CUresult cuDeviceGetPCIBusId(char* text, int length, CUdevice device) {
  return onDevice(device, [&](Driver&, int index) {
    return require(text != nullptr && length > 0 && std::snprintf(text, length, "0000:%02X:00.0", pciBusOf(index)) > 0);
  });
}

CUresult cuDeviceGetByPCIBusId(CUdevice* device, const char* text) {
  return withDriver([&](Driver& driver) -> Outcome<> {
    FARGPU_TRY(require(text != nullptr));
    unsigned domain = 0;
    unsigned bus = 0;
    unsigned slot = 0;
    if (std::sscanf(text, "%x:%x:%x", &domain, &bus, &slot) != 3) {
      domain = 0;
      FARGPU_TRY(require(std::sscanf(text, "%x:%x.", &bus, &slot) == 2));
    }
    const std::vector<int>& visible = driver.settings().visibleDevices;
    for (std::size_t ordinal = 0; ordinal < visible.size() && domain == 0 && slot == 0; ++ordinal) {
      if (std::cmp_equal(pciBusOf(visible[ordinal]), bus)) return answer(device, ordinal);
    }
    return Failure{CUDA_ERROR_INVALID_DEVICE};
  });
}
