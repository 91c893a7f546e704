#include <thread>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

using Contexts = SoftDevice;

TEST_F(Contexts, ResetFreesEverythingAndKeepsTheHandle) {
  const size_t withModuleOnly = availableBytes();
  const CUdeviceptr block = zeros(1);
  CUstream stream = newStream();
  ASSERT_OK(cuDevicePrimaryCtxReset(0));
  unsigned flags = 0;
  int active = 1;
  ASSERT_OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
  EXPECT_EQ(active, 0);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);

  CUcontext again = nullptr;
  ASSERT_OK(cuDevicePrimaryCtxRetain(&again, 0));
  EXPECT_EQ(again, context_);
  EXPECT_EQ(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuModuleUnload(module_), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_GT(availableBytes(), withModuleOnly);

  ASSERT_OK(cuDevicePrimaryCtxRelease(0));
  EXPECT_OK(cuCtxSynchronize()) << "the retain from before the reset still counts";
}

TEST_F(Contexts, FormAStackOnEachThread) {
  CUcontext created = nullptr;
  CUcontext seen = nullptr;
  ASSERT_OK(cuCtxCreate(&created, nullptr, 0, 0));
  std::thread([] { EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT); }).join();
  ASSERT_OK(cuCtxPopCurrent(&seen));
  EXPECT_EQ(seen, created);
  ASSERT_OK(cuCtxPushCurrent(created));
  ASSERT_OK(cuCtxDestroy(created));
  ASSERT_OK(cuCtxGetCurrent(&seen));
  EXPECT_EQ(seen, context_);
  EXPECT_EQ(cuCtxSetCurrent(created), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_F(Contexts, KeepTheirMemoryAndFaultsToThemselves) {
  const CUdeviceptr foreign = zeros(1);
  CUcontext other = nullptr;
  ASSERT_OK(cuCtxCreate(&other, nullptr, 0, 0));
  EXPECT_EQ(launch(kernel("store"), {}, foreign, 1), CUDA_ERROR_INVALID_HANDLE);
  ASSERT_OK(launch(functionOf(readImage("counter.ptx").data(), "count"), {}, foreign));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  ASSERT_OK(cuCtxDestroy(other));
  EXPECT_EQ(download(foreign, 1)[0], 0);
}

TEST_F(Contexts, ShareALibraryButNotItsVariables) {
  CUlibrary library = nullptr;
  CUkernel entry = nullptr;
  ASSERT_OK(cuLibraryLoadData(&library, readImage("zstd.fatbin").data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  ASSERT_OK(cuLibraryGetKernel(&entry, library, "count"));
  const auto count = reinterpret_cast<CUfunction>(entry);
  EXPECT_EQ(resultOf(count), 41);

  CUcontext other = nullptr;
  ASSERT_OK(cuCtxCreate(&other, nullptr, 0, 0));
  EXPECT_EQ(resultOf(count), 41);
  ASSERT_OK(cuCtxDestroy(other));

  EXPECT_EQ(resultOf(count), 42);
  CUdeviceptr counter = 0;
  ASSERT_OK(cuLibraryGetGlobal(&counter, nullptr, library, "counter"));
  EXPECT_EQ(download(counter, 1)[0], 42);

  ASSERT_OK(cuDevicePrimaryCtxRelease(0));
  ASSERT_OK(cuDevicePrimaryCtxRetain(&context_, 0));
  EXPECT_EQ(resultOf(count), 41);
  ASSERT_OK(cuLibraryUnload(library));
  EXPECT_EQ(cuFuncLoad(count), CUDA_ERROR_INVALID_HANDLE);
}

TEST_F(Contexts, WriteOutPendingTextWhenReset) {
  testing::internal::CaptureStdout();
  EXPECT_OK(launch(kernel("greet"), {}));
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_PRED2(contains, testing::internal::GetCapturedStdout(), "thread 0");
}

}  // namespace
}  // namespace fargpu::soft
