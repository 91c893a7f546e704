// Prints what the driver answers, one line each, so that two drivers can be compared with diff.
// The answers are recorded, not judged; the program fails only if the bad calls leave the context unusable.
#include <array>

#include "driver.h"

namespace {

constexpr int kAbsentDevice = 999;
constexpr std::size_t kBytes = 4096;

void print(const char* what, CUresult result) {
  const char* name = nullptr;
  CUDA(DRIVER(cuGetErrorName, result, &name));
  std::printf("%s = %s\n", what, name);
}

template <class Call>
void answer(const char* what, const char* symbol, Call call) {
  if (findSymbol(symbol) != nullptr) return print(what, call());
  std::printf("%s = not exported\n", what);
}
#define ANSWER(function, ...) \
  answer(#function "(" #__VA_ARGS__ ")", QUOTED(function), [&] { return DRIVER(function, __VA_ARGS__); })

// Where calls put results that nobody reads.
struct {
  int number;
  float milliseconds;
  std::size_t size;
  CUdeviceptr address;
  CUevent event;
  CUfunction function;
  CUmodule module;
  CUstream stream;
} out;

void attributes() {
  for (int id = 1; id < CU_DEVICE_ATTRIBUTE_MAX; ++id) {
    int value = 0;
    const std::string label = "attribute " + std::to_string(id);
    const CUresult result = DRIVER(cuDeviceGetAttribute, &value, static_cast<CUdevice_attribute>(id), 0);
    if (result == CUDA_SUCCESS) {
      std::printf("%s = %d\n", label.c_str(), value);
    } else {
      print(label.c_str(), result);
    }
  }
}

void withoutContext() {
  ANSWER(cuInit, 1);
  ANSWER(cuDeviceGet, &out.number, kAbsentDevice);
  ANSWER(cuDeviceGet, nullptr, 0);
  ANSWER(cuDeviceGetAttribute, &out.number, CU_DEVICE_ATTRIBUTE_MAX, 0);
  ANSWER(cuDeviceGetAttribute, &out.number, CU_DEVICE_ATTRIBUTE_WARP_SIZE, kAbsentDevice);
  ANSWER(cuDevicePrimaryCtxRelease, 0);
  ANSWER(cuCtxGetDevice, &out.number);
  ANSWER(cuCtxPopCurrent, nullptr);
  ANSWER(cuMemAlloc, &out.address, 1);
  ANSWER(cuStreamCreate, &out.stream, 0);
  ANSWER(cuStreamSynchronize, nullptr);
}

void memory(CUdeviceptr block) {
  std::array<char, 2 * kBytes> host{};
  CUdeviceptr freed = 0;
  CUDA(DRIVER(cuMemAlloc, &freed, kBytes));
  CUDA(DRIVER(cuMemFree, freed));
  ANSWER(cuMemFree, freed);
  ANSWER(cuMemFree, 0);
  ANSWER(cuMemFree, block + 8);
  ANSWER(cuMemFreeHost, host.data());
  ANSWER(cuMemAlloc, &out.address, 0);
  ANSWER(cuMemAlloc, nullptr, 1);
  ANSWER(cuMemAlloc, &out.address, std::size_t{1} << 42);
  ANSWER(cuMemAllocPitch, &out.address, &out.size, 16, 16, 3);
  ANSWER(cuMemGetAddressRange, &out.address, &out.size, 16);
  ANSWER(cuPointerGetAttribute, &out.number, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 16);
  ANSWER(cuMemcpyHtoD, 0, host.data(), 0);
  ANSWER(cuMemcpyHtoD, 0, host.data(), 1);
  ANSWER(cuMemcpyHtoD, block, nullptr, 1);
  ANSWER(cuMemcpyHtoD, block, host.data(), kBytes + 1);
  ANSWER(cuMemcpyDtoH, host.data(), block + 1, kBytes);
  ANSWER(cuMemcpyDtoD, block, 0, 1);
  ANSWER(cuMemsetD8, block, 0, kBytes + 1);
  ANSWER(cuMemsetD32, block + 1, 0, 1);
  ANSWER(cuMemsetD2D8, block, 8, 0, 16, 2);
}

void streamsAndEvents() {
  CUevent unrecorded = nullptr, untimed = nullptr;
  CUDA(DRIVER(cuEventCreate, &unrecorded, CU_EVENT_DEFAULT));
  CUDA(DRIVER(cuEventCreate, &untimed, CU_EVENT_DISABLE_TIMING));
  CUDA(DRIVER(cuEventRecord, untimed, nullptr));
  CUDA(DRIVER(cuEventSynchronize, untimed));
  ANSWER(cuStreamCreate, &out.stream, 0xff);
  ANSWER(cuStreamDestroy, nullptr);
  ANSWER(cuStreamWaitEvent, nullptr, nullptr, 0);
  ANSWER(cuStreamWaitEvent, nullptr, untimed, 0xff);
  ANSWER(cuEventCreate, &out.event, 0xff);
  ANSWER(cuEventCreate, &out.event, CU_EVENT_INTERPROCESS);
  ANSWER(cuEventRecord, nullptr, nullptr);
  ANSWER(cuEventDestroy, nullptr);
  ANSWER(cuEventQuery, unrecorded);
  ANSWER(cuEventElapsedTime, &out.milliseconds, unrecorded, unrecorded);
  ANSWER(cuEventElapsedTime, &out.milliseconds, untimed, untimed);
}

void modulesAndLaunches(CUdeviceptr block) {
  CUmodule module = nullptr;
  CUfunction fill = nullptr;
  CUDA(DRIVER(cuModuleLoadData, &module, contentsOf(besideProgram("module.ptx")).c_str()));
  CUDA(DRIVER(cuModuleGetFunction, &fill, module, "fill"));
  ANSWER(cuModuleLoad, &out.module, besideProgram("module.fatbin").c_str());
  ANSWER(cuModuleLoad, &out.module, besideProgram("absent").c_str());
  ANSWER(cuModuleLoadData, &out.module, nullptr);
  ANSWER(cuModuleLoadData, &out.module, "This is not an image of any kind.");
  ANSWER(cuModuleLoadData, &out.module, ".version 7.0\n.target sm_75\n.address_size 64\nnonsense");
  ANSWER(cuModuleGetFunction, &out.function, module, "absent");
  ANSWER(cuModuleGetFunction, &out.function, nullptr, "fill");
  ANSWER(cuModuleGetGlobal, &out.address, &out.size, module, "absent");
  ANSWER(cuFuncGetParamInfo, fill, 2, &out.size, &out.size);
  ANSWER(cuFuncSetAttribute, fill, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 1 << 24);

  short scale = 1;
  std::array<void*, 2> arguments = {&scale, &block};
  ANSWER(cuLaunchKernel, nullptr, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
  ANSWER(cuLaunchKernel, fill, 0, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
  ANSWER(cuLaunchKernel, fill, 1, 65536, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
  ANSWER(cuLaunchKernel, fill, 1, 1, 1, 4096, 1, 1, 0, nullptr, arguments.data(), nullptr);
  ANSWER(cuLaunchKernel, fill, 1, 1, 1, 64, 32, 1, 0, nullptr, arguments.data(), nullptr);
  ANSWER(cuLaunchKernel, fill, 1, 1, 1, 1, 1, 1, 1 << 24, nullptr, arguments.data(), nullptr);
  ANSWER(cuLaunchKernel, fill, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr);
}

}  // namespace

int main() {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // Keeps the answers before one that crashes.
  ANSWER(cuDeviceGetCount, &out.number);
  CUDA(DRIVER(cuInit, 0));
  attributes();
  withoutContext();

  enterPrimaryContext();
  CUdeviceptr block = 0;
  CUDA(DRIVER(cuMemAlloc, &block, kBytes));
  memory(block);
  streamsAndEvents();
  modulesAndLaunches(block);

  int value = 0;
  CUDA(DRIVER(cuMemsetD32, block, 42, 1));
  CUDA(DRIVER(cuMemcpyDtoH, &value, block, sizeof value));
  EXPECT_EQ(value, 42);
}
