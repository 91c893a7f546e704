// A driver whose copies are real and whose kernels do nothing, so that a benchmark times only the remoting.
// It has just what the benchmarks need, checks nothing, and reads only uncompressed PTX.
#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "transport/wire/module_image.h"

#define API extern "C" __attribute__((visibility("default"))) CUresult

struct CUmod_st {
  std::string text;
};
struct CUfunc_st {
  std::vector<std::size_t> parameterSizes;
};

namespace {

template <typename T, typename Value>
CUresult give(T* place, Value value) {
  *place = static_cast<T>(value);
  return CUDA_SUCCESS;
}

// Contexts, streams and events have no state, so one address serves for all.
template <typename Handle>
CUresult giveToken(Handle* place) {
  static char token;
  return give(place, reinterpret_cast<Handle>(&token));
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

CUresult copy(void* to, const void* from, std::size_t size) {
  std::memcpy(to, from, size);
  return CUDA_SUCCESS;
}

template <typename Element>
CUresult fill(CUdeviceptr address, Element value, std::size_t count) {
  std::fill_n(static_cast<Element*>(pointer(address)), count, value);
  return CUDA_SUCCESS;
}

}  // namespace

API cuInit(unsigned) { return CUDA_SUCCESS; }
API cuDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
API cuDeviceGetCount(int* count) { return give(count, 1); }
API cuDeviceGetUuid(CUuuid* uuid, CUdevice) { return give(uuid, CUuuid{"null-driver-gpu"}); }
API cuDeviceTotalMem(std::size_t* bytes, CUdevice) { return give(bytes, std::size_t{16} << 30); }
API cuDeviceGetName(char* name, int room, CUdevice) {
  std::snprintf(name, room, "Null Device");
  return CUDA_SUCCESS;
}
API cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, 8);
  return give(value, attribute <= CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z ? 1024 : 0);
}

API cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) { return giveToken(context); }
API cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
API cuCtxSetCurrent(CUcontext) { return CUDA_SUCCESS; }
API cuCtxSynchronize() { return CUDA_SUCCESS; }
API cuStreamCreateWithPriority(CUstream* stream, unsigned, int) { return giveToken(stream); }
API cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
API cuStreamQuery(CUstream) { return CUDA_SUCCESS; }
API cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
API cuEventCreate(CUevent* event, unsigned) { return giveToken(event); }
API cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
API cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
API cuEventQuery(CUevent) { return CUDA_SUCCESS; }
API cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }

API cuMemHostAlloc(void** data, std::size_t size, unsigned) {
  return posix_memalign(data, 512, size) == 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
API cuMemAlloc(CUdeviceptr* address, std::size_t size) {
  void* data = nullptr;
  const CUresult result = cuMemHostAlloc(&data, size, 0);
  *address = reinterpret_cast<CUdeviceptr>(data);
  return result;
}
API cuMemFree(CUdeviceptr address) {
  std::free(pointer(address));
  return CUDA_SUCCESS;
}
API cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t size, CUstream) {
  return copy(pointer(to), from, size);
}
API cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t size, CUstream) { return copy(to, pointer(from), size); }
API cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream) {
  return copy(pointer(to), pointer(from), size);
}
API cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t count, CUstream) { return fill(to, value, count); }
API cuMemsetD32Async(CUdeviceptr to, unsigned value, std::size_t count, CUstream) { return fill(to, value, count); }

API cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned, CUjit_option*, void**) {
  const std::size_t size = fargpu::wire::measureImage(image, SIZE_MAX / 2).value_or(0);
  return give(module, new CUmod_st{{static_cast<const char*>(image), size}});
}
API cuModuleUnload(CUmodule module) {
  delete module;
  return CUDA_SUCCESS;
}

// Reads parameters of the form ".param .u64 name".
API cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  const std::string& text = module->text;
  std::size_t at = text.find(std::string(".entry ") + name + "(");
  if (at == std::string::npos) return CUDA_ERROR_NOT_FOUND;
  *function = new CUfunc_st;
  for (const std::size_t end = text.find(')', at); (at = text.find(".param .", at + 1)) < end;) {
    (*function)->parameterSizes.push_back(std::strtoul(&text[at + std::strlen(".param .u")], nullptr, 10) / 8);
  }
  return CUDA_SUCCESS;
}
API cuFuncGetParamInfo(CUfunction function, std::size_t index, std::size_t* offset, std::size_t* size) {
  if (index >= function->parameterSizes.size()) return CUDA_ERROR_INVALID_VALUE;
  *offset = *size = 0;
  for (std::size_t i = 0; i <= index; ++i) {
    *offset = fargpu::roundUp(*offset + *size, function->parameterSizes[i]);
    *size = function->parameterSizes[i];
  }
  return CUDA_SUCCESS;
}
API cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void**, void**) { return CUDA_SUCCESS; }

// A library is a module, and a kernel is a function.
API cuLibraryLoadData(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                      unsigned) {
  return cuModuleLoadDataEx(reinterpret_cast<CUmodule*>(library), image, 0, nullptr, nullptr);
}
API cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* name) {
  return cuModuleGetFunction(reinterpret_cast<CUfunction*>(kernel), reinterpret_cast<CUmodule>(library), name);
}
API cuKernelGetParamInfo(CUkernel kernel, std::size_t index, std::size_t* offset, std::size_t* size) {
  return cuFuncGetParamInfo(reinterpret_cast<CUfunction>(kernel), index, offset, size);
}
