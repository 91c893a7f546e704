#include <numeric>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

using Copies = SoftDevice;

TEST_F(Copies, CutABoxOutOfAVolume) {
  std::vector<int> volume(27);
  std::iota(volume.begin(), volume.end(), 0);
  const CUdeviceptr out = zeros(8);
  CUDA_MEMCPY3D box{.srcXInBytes = 4,
                    .srcY = 1,
                    .srcZ = 1,
                    .srcMemoryType = CU_MEMORYTYPE_HOST,
                    .srcHost = volume.data(),
                    .srcPitch = 12,
                    .srcHeight = 3,
                    .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                    .dstDevice = out,
                    .dstPitch = 8,
                    .dstHeight = 2,
                    .WidthInBytes = 8,
                    .Height = 2,
                    .Depth = 2};
  ASSERT_OK(cuMemcpy3D(&box));
  EXPECT_EQ(download(out, 8), (std::vector{13, 14, 16, 17, 22, 23, 25, 26}));
  box.dstZ = 1;
  EXPECT_EQ(cuMemcpy3D(&box), CUDA_ERROR_INVALID_VALUE);
  box.dstZ = 0;
  box.srcXInBytes = 8;
  EXPECT_EQ(cuMemcpy3D(&box), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Copies, TellFromAnAddressWhereItLies) {
  const CUdeviceptr block = upload(std::vector{1, 2});
  int host[2] = {};
  ASSERT_OK(cuMemcpy(addressOf(host), block, sizeof host));
  EXPECT_EQ(host[1], 2);
  ASSERT_OK(cuMemFree(block));
  EXPECT_EQ(cuMemcpy(addressOf(host), block, sizeof host), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Copies, InABatchReadTheirSourcesWhenTold) {
  const CUdeviceptr out = zeros(2);
  CUstream stream = newStream();
  volatile int* gate = hold(stream);
  volatile int source = 1;
  CUdeviceptr to[] = {out, out + 4};
  CUdeviceptr from[] = {addressOf(&source), addressOf(&source)};
  size_t bytes[] = {4, 4};
  CUmemcpyAttributes attributes[] = {{CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL}, {CU_MEMCPY_SRC_ACCESS_ORDER_STREAM}};
  size_t firsts[] = {0, 1};
  EXPECT_OK(cuMemcpyBatchAsync(to, from, bytes, 2, attributes, firsts, 2, stream));
  source = 2;
  *gate = 1;
  ASSERT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(download(out, 2), (std::vector{1, 2}));
}

TEST_F(Copies, CrossDevicesButKernelsNeedPeerAccess) {
  const CUdeviceptr home = upload(std::vector{5});
  const OtherContext other(1);
  const CUdeviceptr away = zeros(1);
  ASSERT_OK(cuMemcpyPeer(away, other.handle, home, context_, 4));
  EXPECT_EQ(download(away, 1)[0], 5);
  ASSERT_OK(cuCtxEnablePeerAccess(context_, 0));
  EXPECT_EQ(cuCtxEnablePeerAccess(context_, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  ASSERT_OK(launch(apiKernel("append"), {}, home, 6));
  EXPECT_EQ(download(home, 1)[0], 56);
  ASSERT_OK(cuCtxDisablePeerAccess(context_));
  EXPECT_EQ(cuCtxDisablePeerAccess(context_), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
  ASSERT_OK(launch(apiKernel("append"), {}, home, 7));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

}  // namespace
}  // namespace fargpu::soft
