// The driver API: modules and libraries, from each kind of image, launched with both ways of passing arguments.
#include <array>
#include <numeric>

#include "driver.h"

namespace {

constexpr int kThreads = 40;

void expectFilled(CUdeviceptr out, int scale, int bias) {
  std::array<int, kThreads> values{};
  CUDA(DRIVER(cuMemcpyDtoH, values.data(), out, sizeof values));
  for (int i = 0; i < kThreads; ++i) EXPECT_EQ(values[i], scale * i + bias);
}

void exercise(CUfunction fill, CUdeviceptr bias) {
  struct {
    short scale = 2;
    CUdeviceptr out = 0;
  } arguments;
  CUDA(DRIVER(cuMemAlloc, &arguments.out, kThreads * sizeof(int)));

  std::array<void*, 2> pointers = {&arguments.scale, &arguments.out};
  CUDA(DRIVER(cuLaunchKernel, fill, 1, 1, 1, kThreads, 1, 1, 0, nullptr, pointers.data(), nullptr));
  expectFilled(arguments.out, 2, 100);

  arguments.scale = 3;
  CUDA(DRIVER(cuMemsetD32, bias, 7, 1));
  std::size_t size = sizeof arguments;
  std::array<void*, 5> extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                                CU_LAUNCH_PARAM_END};
  CUDA(DRIVER(cuLaunchKernel, fill, 1, 1, 1, kThreads, 1, 1, 0, nullptr, nullptr, extra.data()));
  expectFilled(arguments.out, 3, 7);

  arguments.scale = 4;
  const CUlaunchConfig shape{1, 1, 1, kThreads, 1, 1, 0, nullptr, nullptr, 0};
  CUDA(DRIVER(cuLaunchKernelEx, &shape, fill, pointers.data(), nullptr));
  expectFilled(arguments.out, 4, 7);
  CUDA(DRIVER(cuMemFree, arguments.out));
}

void exerciseLargeArguments(CUfunction pick) {
  struct {
    std::array<int, 5000> table{};
    CUdeviceptr out = 0;
  } arguments;
  CUDA(DRIVER(cuMemAlloc, &arguments.out, kThreads * sizeof(int)));
  std::size_t size = sizeof arguments;
  std::array<void*, 2> pointers = {&arguments.table, &arguments.out};
  std::array<void*, 5> extra = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                                CU_LAUNCH_PARAM_END};
  for (const int packed : {0, 1}) {
    std::iota(arguments.table.begin(), arguments.table.end(), packed);
    CUDA(DRIVER(cuLaunchKernel, pick, 1, 1, 1, kThreads, 1, 1, 0, nullptr, packed ? nullptr : pointers.data(),
                packed ? extra.data() : nullptr));
    expectFilled(arguments.out, 128, 7 + packed);
  }
  CUDA(DRIVER(cuMemFree, arguments.out));
}

void asModule(const std::string& code) {
  CUmodule module = nullptr;
  CUDA(DRIVER(cuModuleLoadData, &module, code.c_str()));
  CUfunction fill = nullptr, pick = nullptr;
  CUdeviceptr bias = 0;
  std::size_t size = 0;
  EXPECT_EQ(DRIVER(cuModuleGetFunction, &fill, module, "absent"), CUDA_ERROR_NOT_FOUND);
  CUDA(DRIVER(cuModuleGetFunction, &fill, module, "fill"));
  CUDA(DRIVER(cuModuleGetGlobal, &bias, &size, module, "bias"));
  EXPECT_EQ(size, sizeof(int));
  exercise(fill, bias);
  CUDA(DRIVER(cuModuleGetFunction, &pick, module, "pick"));
  exerciseLargeArguments(pick);
  CUDA(DRIVER(cuModuleUnload, module));
}

void asLibrary(const std::string& code, bool launchKernelHandle) {
  CUlibrary library = nullptr;
  CUdeviceptr bias = 0;
  CUDA(DRIVER(cuLibraryLoadData, &library, code.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  CUDA(DRIVER(cuLibraryGetGlobal, &bias, nullptr, library, "bias"));
  const auto find = [&](const char* name) {
    CUkernel kernel = nullptr;
    CUDA(DRIVER(cuLibraryGetKernel, &kernel, library, name));
    auto function = reinterpret_cast<CUfunction>(kernel);  // Launches accept either kind of handle.
    if (!launchKernelHandle) CUDA(DRIVER(cuKernelGetFunction, &function, kernel));
    return function;
  };
  exercise(find("fill"), bias);
  exerciseLargeArguments(find("pick"));
  CUDA(DRIVER(cuLibraryUnload, library));
}

void inEveryWay(const std::string& image) {
  const std::string code = contentsOf(besideProgram(image.c_str()));
  asModule(code);
  for (const bool launchKernelHandle : {false, true}) asLibrary(code, launchKernelHandle);
}

void ptx() { inEveryWay("module.ptx"); }
void plainFatbin() { inEveryWay("module.plain.fatbin"); }
void lz4Fatbin() { inEveryWay("module.lz4.fatbin"); }
void zstdFatbin() { inEveryWay("module.fatbin"); }

void cubin() {
  int major = 0;
  CUDA(DRIVER(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
  NEED(major == 9 || major == 12);
  inEveryWay("module.sm_" + std::to_string(major) + "0.cubin");
}

}  // namespace

int main() {
  CUDA(DRIVER(cuInit, 0));
  enterPrimaryContext();
  RUN(ptx);
  RUN(plainFatbin);
  RUN(lz4Fatbin);
  RUN(zstdFatbin);
  RUN(cubin);
}
