// The driver API: modules and libraries, from PTX and fatbins, launched with both ways of passing arguments.
#include <array>

#include "driver.h"

namespace {

constexpr int kThreads = 40;
constexpr std::array kImages = {"module.ptx", "module.fatbin"};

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

void exerciseAndUnload(CUmodule module) {
  CUfunction fill = nullptr;
  CUdeviceptr bias = 0;
  std::size_t size = 0;
  EXPECT_EQ(DRIVER(cuModuleGetFunction, &fill, module, "absent"), CUDA_ERROR_NOT_FOUND);
  CUDA(DRIVER(cuModuleGetFunction, &fill, module, "fill"));
  CUDA(DRIVER(cuModuleGetGlobal, &bias, &size, module, "bias"));
  EXPECT_EQ(size, sizeof(int));
  exercise(fill, bias);
  CUDA(DRIVER(cuModuleUnload, module));
}

void modules() {
  for (const char* image : kImages) {
    CUmodule module = nullptr;
    CUDA(DRIVER(cuModuleLoadData, &module, contentsOf(besideProgram(image)).c_str()));
    exerciseAndUnload(module);
  }
}

void libraries() {
  for (const char* image : kImages) {
    for (const bool launchKernelHandle : {false, true}) {
      const std::string code = contentsOf(besideProgram(image));
      CUlibrary library = nullptr;
      CUkernel kernel = nullptr;
      CUdeviceptr bias = 0;
      CUDA(DRIVER(cuLibraryLoadData, &library, code.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
      CUDA(DRIVER(cuLibraryGetKernel, &kernel, library, "fill"));
      CUDA(DRIVER(cuLibraryGetGlobal, &bias, nullptr, library, "bias"));
      auto fill = reinterpret_cast<CUfunction>(kernel);  // Launches accept either kind of handle.
      if (!launchKernelHandle) CUDA(DRIVER(cuKernelGetFunction, &fill, kernel));
      exercise(fill, bias);
      CUDA(DRIVER(cuLibraryUnload, library));
    }
  }
}

}  // namespace

int main() {
  CUDA(DRIVER(cuInit, 0));
  enterPrimaryContext();
  RUN(modules);
  RUN(libraries);
}
