#include <future>

#include "tests/system/shim/shim_test.h"

namespace fargpu::test {
namespace {

constexpr CUdeviceptr kNowhere = 8;

class Errors : public ShimTest {
 protected:
  // So that later launches of this shape are queued.
  Errors() { MUST(fold(word_, 1)); }

  const CUdeviceptr word_ = newWord();
};

TEST_F(Errors, ABlockThatIsTooLargeFailsItsLaunchEveryTimeAndNothingElse) {
  EXPECT_EQ(fold(word_, 1, nullptr, 4096), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(fold(word_, 1, nullptr, 4096), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
  EXPECT_EQ(readWord(word_), 1);
}

TEST_F(Errors, ABadModuleFailsItsLoadAndNothingElse) {
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadData(&module, ".version 8.0\n.target sm_75\n.entry {"), CUDA_ERROR_INVALID_PTX);
  EXPECT_EQ(cuModuleLoad(&module, "/dev/null/absent"), CUDA_ERROR_FILE_NOT_FOUND);
  EXPECT_EQ(readWord(word_), 1);
}

TEST_F(Errors, TheDriversLogReachesACallback) {
  std::promise<std::string> heard;
  CUlogsCallbackHandle registration = nullptr;
  const auto hear = [](void* promise, CUlogLevel, char* message, std::size_t length) {
    static_cast<std::promise<std::string>*>(promise)->set_value({message, length});
  };
  MUST(cuLogsRegisterCallback(hear, &heard, &registration));
  MUST(fold(kNowhere, 1));
  EXPECT_THAT(heard.get_future().get(), testing::HasSubstr("fold"));
  MUST(cuLogsUnregisterCallback(registration));
}

TEST_F(Errors, ManagedBytesThatBothSidesWriteAtOnceFailTheNextSynchronisation) {
  CUdeviceptr managed = 0;
  MUST(cuMemAllocManaged(&managed, 4, CU_MEM_ATTACH_GLOBAL));
  CUstream stream = newStream();
  const CUdeviceptr flag = hold(stream);
  MUST(fold(managed, 1, stream));
  *reinterpret_cast<std::uint32_t*>(managed) = 2;
  release(flag);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_NOT_SUPPORTED);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
}

TEST_F(Errors, AKernelsFaultSticksToItsContext) {
  MUST(fold(kNowhere, 1));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  CUdeviceptr address = 0;
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemAlloc(&address, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemsetD32Async(word_, 0, 1, nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemcpyDtoH(&address, word_, 4), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(fold(word_, 1), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Errors, AKernelsFaultShowsThroughAPolledEvent) {
  CUevent event = newEvent();
  const CUdeviceptr flag = hold(nullptr);
  MUST(fold(kNowhere, 1));
  MUST(cuEventRecord(event, nullptr));
  release(flag);
  EXPECT_EQ(pollUntilDone(cuEventQuery, event), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(Errors, AKernelsFaultFailsAPinnedDownloadBehindIt) {
  const auto pinned = pin(4);
  const CUdeviceptr flag = hold(nullptr);
  MUST(fold(kNowhere, 1));
  MUST(cuMemcpyDtoHAsync(pinned.data(), word_, pinned.size(), nullptr));
  release(flag);
  EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(cuMemFreeHost(pinned.data()), CUDA_ERROR_ILLEGAL_ADDRESS) << "and it must not wait for the bytes";
}

TEST_F(Errors, ACopyOutOfRangeFailsAtItsCall) {
  Data host(8);
  EXPECT_EQ(cuMemcpyHtoDAsync(word_, host.data(), 5, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoHAsync(pin(3).data(), word_, 4, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoDAsync(word_, kNowhere, 4, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD32Async(word_, 0, 2, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(readWord(word_), 1);
}

TEST_F(Errors, WhatHasBeenDestroyedIsRefusedAtTheCall) {
  CUstream stream = newStream();
  CUevent event = newEvent();
  MUST(cuStreamDestroy(stream));
  MUST(cuEventDestroy(event));
  EXPECT_EQ(fold(word_, 1, stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(cuEventRecord(event, nullptr), CUDA_ERROR_INVALID_HANDLE);
  MUST(cuMemFree(word_));
  EXPECT_EQ(cuMemFree(word_), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuCtxSynchronize(), CUDA_SUCCESS);
}

TEST(StickyErrors, EndWithTheirContext) {
  {
    const Gpu faulted;
    MUST(faulted.fold(kNowhere, 1));
    ASSERT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
  }
  const Gpu fresh;
  const CUdeviceptr word = Gpu::newWord(1);
  MUST(fresh.fold(word, 2));
  EXPECT_EQ(Gpu::readWord(word), folded(1, 2));
}

}  // namespace
}  // namespace fargpu::test
