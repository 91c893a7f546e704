#include "api/entries.h"

namespace fargpu::shim {

CUresult front::cuDeviceGetCount(Call& call, int* count) {
  return store(count, static_cast<int>(call.client().devices.size()));
}

CUresult front::cuDeviceGet(Call& call, CUdevice* device, int ordinal) {
  FARGPU_TRY(call.client().device(ordinal));
  return store(device, ordinal);
}

CUresult front::cuDeviceGetName(Call& call, char* name, int len, CUdevice dev) {
  FARGPU_LET(device, call.client().device(dev));
  if (name == nullptr || len <= 0) return CUDA_ERROR_INVALID_VALUE;
  copyText(name, len, device->name);
  return CUDA_SUCCESS;
}

CUresult front::cuDeviceGetUuid_v2(Call& call, CUuuid* uuid, CUdevice dev) {
  FARGPU_LET(device, call.client().device(dev));
  return store(uuid, device->uuid);
}

CUresult front::cuDeviceTotalMem_v2(Call& call, size_t* bytes, CUdevice dev) {
  FARGPU_LET(device, call.client().device(dev));
  return store(bytes, device->memory);
}

CUresult front::cuDeviceGetAttribute(Call& call, int* pi, CUdevice_attribute attrib, CUdevice dev) {
  FARGPU_LET(device, call.client().device(dev));
  const auto index = static_cast<std::size_t>(attrib);
  const std::optional<int> value = index < device->attributes.size() ? device->attributes[index] : std::nullopt;
  return value ? store(pi, *value) : CUDA_ERROR_INVALID_VALUE;
}

CUresult front::cuDeviceComputeCapability(Call& call, int* major, int* minor, CUdevice dev) {
  FARGPU_CHECK(cuDeviceGetAttribute(call, major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, dev));
  return cuDeviceGetAttribute(call, minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, dev);
}

// The program's processor is not on the GPU's bus, whatever the host's can do.
CUresult front::cuDeviceGetHostAtomicCapabilities(Call& call, unsigned* capabilities,
                                                  const CUatomicOperation* operations, unsigned count, CUdevice dev) {
  FARGPU_CHECK(remote::cuDeviceGetHostAtomicCapabilities(call, capabilities, operations, count, dev));
  std::fill_n(capabilities, count, 0);
  return CUDA_SUCCESS;
}

}  // namespace fargpu::shim
