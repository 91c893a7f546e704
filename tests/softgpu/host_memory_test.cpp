#include <sys/mman.h>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

using HostMemory = SoftDevice;

TEST_F(HostMemory, IsReachedByKernelsOnlyWhileRegistered) {
  int value = 0;
  CUdeviceptr address = 0;
  EXPECT_EQ(cuMemHostGetDevicePointer(&address, &value, 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemHostRegister(&value, sizeof value, CU_MEMHOSTREGISTER_DEVICEMAP));
  EXPECT_EQ(cuMemHostRegister(&value, 1, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  ASSERT_OK(cuMemHostGetDevicePointer(&address, &value, 0));
  EXPECT_EQ(address, addressOf(&value));
  ASSERT_OK(launch(kernel("store"), {}, address, 5));
  ASSERT_OK(cuMemHostUnregister(&value));
  EXPECT_EQ(value, 5);
  EXPECT_EQ(cuMemHostUnregister(&value), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  ASSERT_OK(launch(kernel("store"), {}, address, 6));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(HostMemory, ThatIsNotThereCannotBeRegistered) {
  void* page = mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  munmap(page, 4096);
  EXPECT_EQ(cuMemHostRegister(page, 4096, 0), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemHostRegister(reinterpret_cast<void*>(zeros(1)), 4, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(HostMemory, ThatIsManagedIsSharedByTheCpuAndEveryContext) {
  CUdeviceptr address = 0;
  ASSERT_OK(cuMemAllocManaged(&address, sizeof(int), CU_MEM_ATTACH_GLOBAL));
  unsigned managed = 0;
  ASSERT_OK(cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address));
  EXPECT_EQ(managed, 1U);
  int& number = *reinterpret_cast<int*>(address);
  number = 1;
  {
    const OtherContext other(1);
    ASSERT_OK(launch(apiKernel("append"), {}, address, 2));
  }
  EXPECT_EQ(number, 12);
  EXPECT_OK(cuMemFree(address));
}

TEST_F(HostMemory, HoldsTheManagedVariablesOfALibrary) {
  CUlibrary library = nullptr;
  CUkernel bump = nullptr;
  CUdeviceptr address = 0;
  ASSERT_OK(cuLibraryLoadData(&library, readImage("api.ptx").data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  ASSERT_OK(cuLibraryGetKernel(&bump, library, "bumpSharedCount"));
  ASSERT_OK(cuLibraryGetManaged(&address, nullptr, library, "sharedCount"));
  ASSERT_OK(launch(reinterpret_cast<CUfunction>(bump), {}));
  ASSERT_OK(cuCtxSynchronize());
  {
    const OtherContext other(1);
    ASSERT_OK(launch(reinterpret_cast<CUfunction>(bump), {}));
  }
  EXPECT_EQ(*reinterpret_cast<int*>(address), 9);
  EXPECT_EQ(cuLibraryGetManaged(&address, nullptr, library, "append"), CUDA_ERROR_NOT_FOUND);
  EXPECT_OK(cuLibraryUnload(library));
}

TEST_F(HostMemory, RemembersAdviceByPage) {
  CUdeviceptr address = 0;
  ASSERT_OK(cuMemAllocManaged(&address, 8192, CU_MEM_ATTACH_GLOBAL));
  ASSERT_OK(cuMemAdvise(address, 4096, CU_MEM_ADVISE_SET_READ_MOSTLY, {}));
  ASSERT_OK(cuMemAdvise(address, 8192, CU_MEM_ADVISE_SET_ACCESSED_BY, {CU_MEM_LOCATION_TYPE_DEVICE, 1}));
  ASSERT_OK(cuMemPrefetchAsync(address + 4096, 1, {CU_MEM_LOCATION_TYPE_HOST}, 0, nullptr));
  const auto ask = [&](CUmem_range_attribute which, size_t offset, size_t bytes) {
    int value = 99;
    EXPECT_OK(cuMemRangeGetAttribute(&value, sizeof value, which, address + offset, bytes));
    return value;
  };
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 0, 4096), 1);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, 0, 4097), 0);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, 0, 8192), 1);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 4096, 4096), CU_DEVICE_CPU);
  EXPECT_EQ(ask(CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, 0, 8192), CU_DEVICE_INVALID);
  EXPECT_EQ(cuMemAdvise(zeros(1), 4, CU_MEM_ADVISE_SET_READ_MOSTLY, {}), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(HostMemory, WakesAStreamThatWaitsOnIt) {
  volatile int* flag = pinnedInt(0);
  const CUdeviceptr out = zeros(2);
  CUstream stream = newStream();
  ASSERT_OK(cuStreamWaitValue32(stream, addressOf(flag), 3, CU_STREAM_WAIT_VALUE_GEQ));
  ASSERT_OK(cuStreamWriteValue64(stream, out, 0x2'0000'0001, 0));
  __atomic_store_n(flag, 2, __ATOMIC_RELAXED);
  EXPECT_EQ(download(out, 2), (std::vector{0, 0}));
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  __atomic_store_n(flag, 4, __ATOMIC_RELAXED);
  ASSERT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(download(out, 2), (std::vector{1, 2}));
  EXPECT_EQ(cuStreamWriteValue32(stream, out + 1, 0, 0), CUDA_ERROR_INVALID_VALUE);
}

using HostFunctions = SoftDevice;

TEST_F(HostFunctions, RunInStreamOrderAndMayNotCallTheDriver) {
  int* number = pinnedInt(0);
  const auto appendIfRefused = [](void* data) {
    if (cuCtxSynchronize() == CUDA_ERROR_NOT_PERMITTED) *static_cast<int*>(data) = *static_cast<int*>(data) * 10 + 2;
  };
  ASSERT_OK(launch(apiKernel("append"), {}, number, 1));
  ASSERT_OK(cuLaunchHostFunc(nullptr, appendIfRefused, number));
  ASSERT_OK(launch(apiKernel("append"), {}, number, 3));
  ASSERT_OK(cuCtxSynchronize());
  EXPECT_EQ(*number, 123);
}

TEST_F(HostFunctions, AreSkippedAfterAFaultButCallbacksAreNot) {
  CUstream stream = newStream();
  volatile int* gate = hold(stream);
  bool ran = false;
  CUresult seen = CUDA_SUCCESS;
  EXPECT_OK(launch(kernel("giveUp"), {.stream = stream}));
  EXPECT_OK(cuLaunchHostFunc(stream, [](void* data) { *static_cast<bool*>(data) = true; }, &ran));
  EXPECT_OK(cuStreamAddCallback(
      stream, [](CUstream, CUresult status, void* data) { *static_cast<CUresult*>(data) = status; }, &seen, 0));
  *gate = 1;
  EXPECT_OK(cuDevicePrimaryCtxReset(0));
  EXPECT_FALSE(ran);
  EXPECT_EQ(seen, CUDA_ERROR_LAUNCH_FAILED);
}

}  // namespace
}  // namespace fargpu::soft
