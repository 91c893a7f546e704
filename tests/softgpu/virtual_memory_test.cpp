#include <unistd.h>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

class VirtualMemory : public SoftDevice {
 protected:
  static constexpr size_t kChunk = 2 << 20;

  static CUmemGenericAllocationHandle create(CUmemAllocationHandleType types = CU_MEM_HANDLE_TYPE_NONE) {
    const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, types, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_OK(cuMemCreate(&handle, kChunk, &properties, 0));
    return handle;
  }
  static CUdeviceptr reserve(size_t bytes, CUdeviceptr hint = 0) {
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAddressReserve(&address, bytes, 0, hint, 0));
    return address;
  }
  static void map(CUdeviceptr address, CUmemGenericAllocationHandle handle,
                  CUmemAccess_flags flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, 0}, flags};
    EXPECT_OK(cuMemMap(address, kChunk, 0, handle, 0));
    EXPECT_OK(cuMemSetAccess(address, kChunk, &access, 1));
  }
};

TEST_F(VirtualMemory, IsReservedAtAFreeHint) {
  const CUdeviceptr first = reserve(kChunk);
  EXPECT_NE(reserve(kChunk, first), first);
  EXPECT_EQ(cuMemAddressFree(first, 2 * kChunk), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemAddressFree(first, kChunk));
  EXPECT_EQ(reserve(kChunk, first), first);
}

TEST_F(VirtualMemory, IsUsedAcrossAdjacentMappings) {
  const CUdeviceptr start = reserve(2 * kChunk);
  map(start + kChunk, create());
  map(start, create());
  const CUdeviceptr seam = start + kChunk - 8;
  const int values[] = {1, 2, 3, 4};
  ASSERT_OK(cuMemcpyHtoD(seam, values, sizeof values));
  ASSERT_OK(cuMemsetD32(seam + 4, 9, 2));
  ASSERT_OK(launch(apiKernel("copyInt"), {}, seam, seam + 12));
  EXPECT_EQ(download(seam, 4), (std::vector{4, 9, 9, 4}));
  EXPECT_EQ(cuMemUnmap(start, kChunk / 2), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuMemAddressFree(start, 2 * kChunk), CUDA_ERROR_INVALID_VALUE);
  EXPECT_OK(cuMemUnmap(start, 2 * kChunk));
  EXPECT_EQ(cuMemsetD32(seam, 0, 1), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(VirtualMemory, NeedsAccessToBeGranted) {
  const CUdeviceptr start = reserve(2 * kChunk);
  const CUmemGenericAllocationHandle handle = create();
  map(start, handle, CU_MEM_ACCESS_FLAGS_PROT_READ);
  EXPECT_EQ(cuMemsetD32(start, 1, 1), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(download(start, 1)[0], 0);
  EXPECT_EQ(cuMemMap(start, kChunk, 0, handle, 0), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuMemMap(start + kChunk, kChunk, 0, handle, 0));
  ASSERT_OK(launch(apiKernel("copyInt"), {}, zeros(1), start + kChunk));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(VirtualMemory, LastsUntilReleasedAndUnmapped) {
  const size_t before = availableBytes();
  const CUdeviceptr start = reserve(kChunk);
  const CUmemGenericAllocationHandle handle = create();
  map(start, handle);
  ASSERT_OK(cuMemRelease(handle));
  EXPECT_EQ(cuMemRelease(handle), CUDA_ERROR_INVALID_VALUE);
  CUmemGenericAllocationHandle again = 0;
  ASSERT_OK(cuMemRetainAllocationHandle(&again, reinterpret_cast<void*>(start + 5)));
  EXPECT_EQ(again, handle);
  ASSERT_OK(cuMemUnmap(start, kChunk));
  EXPECT_EQ(availableBytes(), before - kChunk);
  ASSERT_OK(cuMemRelease(again));
  EXPECT_EQ(availableBytes(), before);
}

TEST_F(VirtualMemory, IsSharedThroughAFileDescriptor) {
  constexpr auto kFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  int file = -1;
  EXPECT_EQ(cuMemExportToShareableHandle(&file, create(), kFile, 0), CUDA_ERROR_INVALID_VALUE);
  const CUmemGenericAllocationHandle original = create(kFile);
  ASSERT_OK(cuMemExportToShareableHandle(&file, original, kFile, 0));
  CUmemGenericAllocationHandle imported = 0;
  ASSERT_OK(cuMemImportFromShareableHandle(&imported, reinterpret_cast<void*>(std::intptr_t{file}), kFile));
  close(file);
  const CUdeviceptr start = reserve(2 * kChunk);
  map(start, original);
  map(start + kChunk, imported);
  ASSERT_OK(cuMemsetD32(start, 8, 1));
  EXPECT_EQ(download(start + kChunk, 1)[0], 8);
  EXPECT_EQ(cuMemImportFromShareableHandle(&imported, nullptr, kFile), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace fargpu::soft
