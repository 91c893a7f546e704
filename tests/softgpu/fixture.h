#pragma once

#include <cuda.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#define EXPECT_OK(call) EXPECT_EQ(call, CUDA_SUCCESS)
#define ASSERT_OK(call) ASSERT_EQ(call, CUDA_SUCCESS)

namespace fargpu::soft {

std::string readImage(const std::string& name);
bool contains(const std::string& text, const std::string& part);

inline CUdeviceptr addressOf(const volatile void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// A context of its own, which is current while this lasts. Its end waits for its work.
struct OtherContext {
  explicit OtherContext(CUdevice device) { EXPECT_OK(cuCtxCreate(&handle, nullptr, 0, device)); }
  OtherContext(const OtherContext&) = delete;
  ~OtherContext() { cuCtxDestroy(handle); }
  CUcontext handle = nullptr;
};

struct Shape {
  unsigned blocks = 1;
  unsigned threads = 1;
  unsigned sharedBytes = 0;
  CUstream stream = nullptr;
};

// Gives each test a fresh primary context, on the first of two devices, that holds kernels/kernels.cu.
class SoftDevice : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  static CUfunction functionOf(const void* image, const char* name);
  CUfunction kernel(const char* name) const;
  // Loads kernels/api.cu into the current context.
  static CUfunction apiKernel(const char* name) { return functionOf(readImage("api.ptx").data(), name); }
  static size_t availableBytes();
  static CUstream newStream(unsigned flags = CU_STREAM_NON_BLOCKING);
  static CUevent newEvent(unsigned flags = CU_EVENT_DEFAULT);
  static int* pinnedInt(int value);
  // Keeps `stream` busy until the flag that this returns is set.
  volatile int* hold(CUstream stream) const;

  template <typename... Arguments>
  static CUresult launch(CUfunction function, const Shape& shape, Arguments... arguments) {
    void* pointers[] = {&arguments..., nullptr};
    return cuLaunchKernel(function, shape.blocks, 1, 1, shape.threads, 1, 1, shape.sharedBytes, shape.stream, pointers,
                          nullptr);
  }

  template <typename T>
  static CUdeviceptr upload(const std::vector<T>& values) {
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAlloc(&address, values.size() * sizeof(T)));
    EXPECT_OK(cuMemcpyHtoD(address, values.data(), values.size() * sizeof(T)));
    return address;
  }
  static CUdeviceptr zeros(std::size_t ints) { return upload(std::vector<int>(ints)); }

  template <typename T = int>
  static std::vector<T> download(CUdeviceptr address, std::size_t count) {
    std::vector<T> values(count);
    EXPECT_OK(cuMemcpyDtoH(values.data(), address, count * sizeof(T)));
    return values;
  }
  // Runs one thread of a kernel whose only parameter is an `int*`, and returns what it wrote.
  static int resultOf(CUfunction function);

  CUcontext context_ = nullptr;
  CUmodule module_ = nullptr;
};

}  // namespace fargpu::soft
