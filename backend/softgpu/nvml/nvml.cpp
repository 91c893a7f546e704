// NVML for the software device: who each device is, as its driver says. It has no sensors, so the rest is not exported.
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cuda.h>
#include <nvml.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <string>

#include "transport/base/text.h"

namespace {

CUdevice ordinalOf(nvmlDevice_t device) { return static_cast<CUdevice>(reinterpret_cast<std::intptr_t>(device) - 1); }

nvmlReturn_t fromDriver(CUresult result) { return result == CUDA_SUCCESS ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT; }

nvmlReturn_t giveText(char* place, unsigned room, const std::string& text) {
  if (place == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  if (room <= text.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::memcpy(place, text.c_str(), text.size() + 1);
  return NVML_SUCCESS;
}

unsigned attribute(nvmlDevice_t device, CUdevice_attribute which) {
  int value = 0;
  cuDeviceGetAttribute(&value, which, ordinalOf(device));
  return value;
}

template <typename Matches>
nvmlReturn_t findDevice(const char* key, nvmlDevice_t* found, Matches matches) {
  if (key == nullptr || found == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  int count = 0;
  cuDeviceGetCount(&count);
  for (std::intptr_t number = 1; number <= count; ++number) {
    *found = reinterpret_cast<nvmlDevice_t>(number);
    if (matches(*found)) return NVML_SUCCESS;
  }
  return NVML_ERROR_NOT_FOUND;
}

// Each process has a software device to itself, so from here all of its memory is free.
template <typename Memory>
nvmlReturn_t describeMemory(nvmlDevice_t device, Memory* memory) {
  std::size_t total = 0;
  if (memory == nullptr || cuDeviceTotalMem(&total, ordinalOf(device)) != CUDA_SUCCESS)
    return NVML_ERROR_INVALID_ARGUMENT;
  memory->total = memory->free = total;
  memory->used = 0;
  if constexpr (requires { memory->reserved; }) memory->reserved = 0;
  return NVML_SUCCESS;
}

}  // namespace

nvmlReturn_t nvmlInit_v2() { return cuInit(0) == CUDA_SUCCESS ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED; }

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) {
  return giveText(version, length, FARGPU_VERSION);
}
nvmlReturn_t nvmlSystemGetNVMLVersion(char* version, unsigned length) {
  return giveText(version, length, "13." FARGPU_VERSION);
}
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) { return fromDriver(cuDriverGetVersion(version)); }
nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int* version) { return nvmlSystemGetCudaDriverVersion(version); }

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> whole{};
  const nvmlReturn_t result = fromDriver(cuDeviceGetName(whole.data(), whole.size(), ordinalOf(device)));
  return result == NVML_SUCCESS ? giveText(name, length, whole.data()) : result;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  CUuuid id{};
  if (cuDeviceGetUuid(&id, ordinalOf(device)) != CUDA_SUCCESS) return NVML_ERROR_INVALID_ARGUMENT;
  return giveText(uuid, length, fargpu::uuidText(fargpu::bytesOf(id)));
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
  if (pci == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  *pci = {.domain = attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
          .bus = attribute(device, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
          .device = attribute(device, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)};
  std::snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, NVML_DEVICE_PCI_BUS_ID_LEGACY_FMT,
                NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
  std::snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfoExt(nvmlDevice_t device, nvmlPciInfoExt_t* pci) {
  nvmlPciInfo_t plain{};
  if (pci == nullptr || nvmlDeviceGetPciInfo_v3(device, &plain) != NVML_SUCCESS) return NVML_ERROR_INVALID_ARGUMENT;
  *pci = {.version = pci->version, .domain = plain.domain, .bus = plain.bus, .device = plain.device};
  return giveText(pci->busId, sizeof pci->busId, plain.busId);
}

// Callers read each field's result, and may ignore the call's.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t, int valuesCount, nvmlFieldValue_t* values) {
  if (values == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  for (int i = 0; i < valuesCount; ++i) values[i].nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t, nvmlDevice_t, nvmlGpuP2PCapsIndex_t p2pIndex,
                                    nvmlGpuP2PStatus_t* p2pStatus) {
  if (p2pStatus == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  *p2pStatus = p2pIndex == NVML_P2P_CAPS_INDEX_NVLINK ? NVML_P2P_STATUS_NOT_SUPPORTED : NVML_P2P_STATUS_OK;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  return findDevice(uuid, device, [&](nvmlDevice_t each) {
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> its{};
    return nvmlDeviceGetUUID(each, its.data(), its.size()) == NVML_SUCCESS && std::strcmp(its.data(), uuid) == 0;
  });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* pciBusId, nvmlDevice_t* device) {
  return findDevice(pciBusId, device, [&](nvmlDevice_t each) {
    CUdevice named = CU_DEVICE_INVALID;
    return cuDeviceGetByPCIBusId(&named, pciBusId) == CUDA_SUCCESS && named == ordinalOf(each);
  });
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char* pciBusId, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByPciBusId_v2(pciBusId, device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return describeMemory(device, memory);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
  if (memory != nullptr && memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  return describeMemory(device, memory);
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  if (major == nullptr || minor == nullptr) return NVML_ERROR_INVALID_ARGUMENT;
  *major = static_cast<int>(attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
  *minor = static_cast<int>(attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
  return NVML_SUCCESS;
}
