#include <unistd.h>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

using Memory = SoftDevice;

TEST_F(Memory, OfTheDeviceCannotBeReadByTheProcess) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  EXPECT_EQ(write(ends[1], reinterpret_cast<const void*>(zeros(1)), 1), -1);
  EXPECT_EQ(errno, EFAULT);
  for (const int end : ends) close(end);
}

TEST_F(Memory, RunsOutAndComesBack) {
  size_t available = 0;
  ASSERT_OK(cuMemGetInfo(&available, nullptr));
  CUdeviceptr block = 0;
  EXPECT_EQ(cuMemAlloc(&block, available + 1), CUDA_ERROR_OUT_OF_MEMORY);
  size_t pitch = 0;
  size_t now = 0;
  ASSERT_OK(cuMemAllocPitch(&block, &pitch, 1000, 10, 4));
  ASSERT_OK(cuMemGetInfo(&now, nullptr));
  EXPECT_EQ(available - now, pitch * 10);
  EXPECT_EQ(cuMemFree(block + 4), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemFree(block));
  EXPECT_EQ(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemGetInfo(&now, nullptr));
  EXPECT_EQ(now, available);
}

TEST_F(Memory, IsNotCopiedOrSetPastItsEnd) {
  const CUdeviceptr block = zeros(4);
  int host[5] = {};
  EXPECT_EQ(cuMemcpyHtoD(block, host, sizeof host), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemcpyDtoH(host, block + 4, 16), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD32(block, 0, 5), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD32(block + 1, 0, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemsetD2D8(block, size_t{1} << 63, 0, 1, 3), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Memory, IsSetRowByRowAndCopied) {
  const CUdeviceptr block = zeros(6);
  ASSERT_OK(cuMemsetD2D32(block, 12, 7, 2, 2));
  ASSERT_OK(cuMemsetD16(block + 8, 0x0102, 1));
  ASSERT_OK(cuMemcpyDtoD(block + 20, block, 4));
  EXPECT_EQ(download(block, 6), (std::vector{7, 7, 0x0102, 7, 7, 7}));
}

TEST_F(Memory, ThatIsPageableIsReadAtTheCallAndPinnedInStreamOrder) {
  const CUdeviceptr block = zeros(2);
  CUstream stream = newStream();
  volatile int* gate = hold(stream);
  volatile int pageable = 1;
  int* pinned = pinnedInt(1);
  EXPECT_OK(cuMemcpyHtoDAsync(block, const_cast<int*>(&pageable), 4, stream));
  EXPECT_OK(cuMemcpyHtoDAsync(block + 4, pinned, 4, stream));
  pageable = 2;
  *pinned = 2;
  *gate = 1;
  std::vector<int> back(2);
  EXPECT_OK(cuMemcpyDtoHAsync(back.data(), block, 8, stream));
  EXPECT_EQ(back, (std::vector{1, 2}));
}

TEST_F(Memory, IsFreedOnlyAfterAllWork) {
  const CUdeviceptr block = zeros(1);
  CUstream stream = newStream();
  ASSERT_OK(launch(kernel("measureSpin"), {.stream = stream}, 5'000'000LL, zeros(2)));
  ASSERT_OK(cuMemFree(block));
  EXPECT_OK(cuStreamQuery(stream));
}

TEST_F(Memory, IsDescribedByAnyAddressInIt) {
  const auto describe = [](auto pointer) {
    unsigned type = 99;
    CUdeviceptr start = 99;
    CUpointer_attribute which[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR};
    void* values[] = {&type, &start};
    EXPECT_OK(cuPointerGetAttributes(2, which, values, reinterpret_cast<CUdeviceptr>(pointer)));
    return std::pair(type, start);
  };
  const CUdeviceptr block = zeros(4);
  EXPECT_EQ(describe(block + 15), std::pair(unsigned{CU_MEMORYTYPE_DEVICE}, block));
  EXPECT_EQ(describe(pinnedInt(0)).first, CU_MEMORYTYPE_HOST);
  EXPECT_EQ(describe(&block), std::pair(0U, 0ULL));
  EXPECT_EQ(cuMemGetAddressRange(nullptr, nullptr, block + 16), CUDA_ERROR_NOT_FOUND);
}

}  // namespace
}  // namespace fargpu::soft
