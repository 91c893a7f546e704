#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

class Pools : public SoftDevice {
 protected:
  static constexpr size_t kStep = 2 << 20;

  static CUmemoryPool newPool(size_t maxSize = 0) {
    const CUmemPoolProps properties{
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}, .maxSize = maxSize};
    CUmemoryPool pool = nullptr;
    EXPECT_OK(cuMemPoolCreate(&pool, &properties));
    return pool;
  }
  static CUdeviceptr take(CUmemoryPool pool, size_t bytes, CUstream stream = nullptr) {
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAllocFromPoolAsync(&address, bytes, pool, stream));
    return address;
  }
  static cuuint64_t figure(CUmemoryPool pool, CUmemPool_attribute which) {
    cuuint64_t value = 0;
    EXPECT_OK(cuMemPoolGetAttribute(pool, which, &value));
    return value;
  }
};

TEST_F(Pools, KeepWhatTheirThresholdAllows) {
  const size_t before = availableBytes();
  CUmemoryPool pool = newPool();
  cuuint64_t threshold = kStep;
  ASSERT_OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold));
  const CUdeviceptr block = take(pool, kStep + 1);
  EXPECT_EQ(figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), kStep + 1);
  EXPECT_EQ(availableBytes(), before - 2 * kStep);
  ASSERT_OK(cuMemFreeAsync(block, nullptr));
  EXPECT_EQ(cuMemFreeAsync(block, nullptr), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuStreamSynchronize(nullptr));
  EXPECT_EQ(figure(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0U);
  EXPECT_EQ(figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), kStep);
  EXPECT_EQ(figure(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH), 2 * kStep);
  ASSERT_OK(cuMemPoolTrimTo(pool, 0));
  EXPECT_EQ(availableBytes(), before);
}

TEST_F(Pools, ReuseABlockOnlyInStreamOrder) {
  CUmemoryPool pool = newPool();
  CUstream stream = newStream();
  int* out = pinnedInt(0);
  volatile int* gate = hold(stream);
  const CUdeviceptr first = take(pool, 4, stream);
  EXPECT_OK(cuMemFreeAsync(first, stream));
  EXPECT_NE(take(pool, 4, newStream()), first);
  EXPECT_EQ(take(pool, 4, stream), first);
  EXPECT_OK(launch(kernel("store"), {.stream = stream}, first, 3));
  EXPECT_OK(launch(apiKernel("copyInt"), {.stream = stream}, out, first));
  EXPECT_OK(cuMemFreeAsync(first, stream));
  EXPECT_OK(launch(kernel("store"), {.stream = stream}, first, 4));
  *gate = 1;
  EXPECT_EQ(cuStreamSynchronize(stream), CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(*out, 3);
}

TEST_F(Pools, RunOutAtTheirLimitUnlessAFreeIsOnItsWay) {
  CUmemoryPool pool = newPool(kStep);
  const CUdeviceptr block = take(pool, kStep);
  CUdeviceptr more = 0;
  EXPECT_EQ(cuMemAllocFromPoolAsync(&more, 1, pool, nullptr), CUDA_ERROR_OUT_OF_MEMORY);
  ASSERT_OK(launch(kernel("measureSpin"), {}, 5'000'000LL, zeros(2)));
  ASSERT_OK(cuMemFreeAsync(block, nullptr));
  EXPECT_OK(cuMemFree(take(pool, 1)));
}

TEST_F(Pools, AreChosenForADeviceAndOutlastTheirHandle) {
  CUmemoryPool pool = newPool();
  ASSERT_OK(cuDeviceSetMemPool(0, pool));
  CUdeviceptr block = 0;
  ASSERT_OK(cuMemAllocAsync(&block, 4, nullptr));
  CUmemoryPool found = nullptr;
  ASSERT_OK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, block));
  EXPECT_EQ(found, pool);
  ASSERT_OK(cuMemPoolDestroy(pool));
  ASSERT_OK(cuDeviceGetMemPool(&found, 0));
  EXPECT_EQ(cuMemPoolDestroy(found), CUDA_ERROR_INVALID_VALUE) << "the default pool is current again";
  ASSERT_OK(launch(kernel("store"), {}, block, 3));
  EXPECT_EQ(download(block, 1)[0], 3);
  EXPECT_OK(cuMemFree(block));
}

TEST_F(Pools, AreOpenedToOtherDevicesByTheirAccessList) {
  CUmemoryPool pool = newPool();
  const CUdeviceptr block = take(pool, 4);
  const OtherContext other(1);
  CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 1}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  ASSERT_OK(cuMemPoolSetAccess(pool, &access, 1));
  ASSERT_OK(launch(apiKernel("append"), {}, block, 1));
  EXPECT_OK(cuCtxSynchronize());
  access.flags = CU_MEM_ACCESS_FLAGS_PROT_NONE;
  ASSERT_OK(cuMemPoolSetAccess(pool, &access, 1));
  ASSERT_OK(launch(apiKernel("append"), {}, block, 1));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

}  // namespace
}  // namespace fargpu::soft
