#include "tests/softgpu/fixture.h"

#include <fstream>
#include <iterator>

namespace fargpu::soft {

std::string readImage(const std::string& name) {
  std::ifstream file(SOFTGPU_IMAGES "/" + name, std::ios::binary);
  EXPECT_TRUE(file) << name;
  return {std::istreambuf_iterator<char>(file), {}};
}

bool contains(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

void SoftDevice::SetUp() {
  setenv("FARGPU_SOFT_DEVICES", "2", 1);
  ASSERT_OK(cuInit(0));
  unsetenv("FARGPU_SOFT_DEVICES");
  ASSERT_OK(cuDevicePrimaryCtxRetain(&context_, 0));
  ASSERT_OK(cuCtxSetCurrent(context_));
  ASSERT_OK(cuModuleLoadData(&module_, readImage("kernels.fatbin").data()));
}

void SoftDevice::TearDown() { EXPECT_OK(cuDevicePrimaryCtxRelease(0)); }

CUfunction SoftDevice::functionOf(const void* image, const char* name) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleLoadData(&module, image));
  EXPECT_OK(cuModuleGetFunction(&function, module, name));
  return function;
}

CUfunction SoftDevice::kernel(const char* name) const {
  CUfunction function = nullptr;
  EXPECT_OK(cuModuleGetFunction(&function, module_, name));
  return function;
}

size_t SoftDevice::availableBytes() {
  size_t bytes = 0;
  EXPECT_OK(cuMemGetInfo(&bytes, nullptr));
  return bytes;
}

CUstream SoftDevice::newStream(unsigned flags) {
  CUstream stream = nullptr;
  EXPECT_OK(cuStreamCreate(&stream, flags));
  return stream;
}

CUevent SoftDevice::newEvent(unsigned flags) {
  CUevent event = nullptr;
  EXPECT_OK(cuEventCreate(&event, flags));
  return event;
}

int* SoftDevice::pinnedInt(int value) {
  void* pointer = nullptr;
  EXPECT_OK(cuMemAllocHost(&pointer, sizeof value));
  return new (pointer) int(value);
}

volatile int* SoftDevice::hold(CUstream stream) const {
  int* flag = pinnedInt(0);
  EXPECT_OK(launch(kernel("waitForFlag"), {.stream = stream}, flag));
  return flag;
}

int SoftDevice::resultOf(CUfunction function) {
  const CUdeviceptr out = zeros(1);
  EXPECT_OK(launch(function, {}, out));
  return download(out, 1)[0];
}

}  // namespace fargpu::soft
