#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

using Launches = SoftDevice;

TEST_F(Launches, ThatCooperateMustFitTheDevice) {
  CUfunction function = apiKernel("countBlocks");
  int perMultiprocessor = 0;
  int multiprocessors = 0;
  ASSERT_OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&perMultiprocessor, function, 1, 0));
  ASSERT_OK(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  const int most = perMultiprocessor * multiprocessors;
  CUdeviceptr arrived = zeros(1);
  CUdeviceptr seen = zeros(most);
  void* pointers[] = {&arrived, &seen};
  EXPECT_EQ(cuLaunchCooperativeKernel(function, most + 1, 1, 1, 1, 1, 1, 0, nullptr, pointers),
            CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  ASSERT_OK(cuLaunchCooperativeKernel(function, most, 1, 1, 1, 1, 1, 0, nullptr, pointers));
  EXPECT_EQ(download(seen, most), std::vector(most, most));
}

TEST_F(Launches, InClustersNeedASizeThatDividesTheGrid) {
  CUfunction function = apiKernel("clusterRank");
  CUdeviceptr ranks = zeros(16);
  void* pointers[] = {&ranks};
  CUlaunchAttribute attribute{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value = {.clusterDim = {3, 1, 1}}};
  const CUlaunchConfig config{16, 1, 1, 1, 1, 1, 0, nullptr, &attribute, 1};
  EXPECT_EQ(cuLaunchKernelEx(&config, function, pointers, nullptr), CUDA_ERROR_INVALID_CLUSTER_SIZE);
  attribute.value.clusterDim.x = 2;
  ASSERT_OK(cuLaunchKernelEx(&config, function, pointers, nullptr));
  EXPECT_EQ(download(ranks, 4), (std::vector{0, 1, 0, 1}));
  int count = 0;
  ASSERT_OK(cuOccupancyMaxActiveClusters(&count, function, &config));
  EXPECT_EQ(count, 48);
  attribute.value.clusterDim.x = 32;
  ASSERT_OK(cuOccupancyMaxActiveClusters(&count, function, &config));
  EXPECT_EQ(count, 0);

  attribute.value.clusterDim.x = 16;
  EXPECT_EQ(cuLaunchKernelEx(&config, function, pointers, nullptr), CUDA_ERROR_INVALID_CLUSTER_SIZE);
  ASSERT_OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1));
  ASSERT_OK(cuOccupancyMaxPotentialClusterSize(&count, function, &config));
  EXPECT_EQ(count, 16);
  ASSERT_OK(cuLaunchKernelEx(&config, function, pointers, nullptr));
  EXPECT_EQ(download(ranks, 16).back(), 15);
}

TEST_F(Launches, ShareAHeapOfLimitedSize) {
  ASSERT_OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 1000));
  const auto allocate = [&](CUdeviceptr out) {
    EXPECT_OK(launch(apiKernel("allocateOnDevice"), {}, out, size_t{600}));
    return download<CUdeviceptr>(out, 1)[0];
  };
  const CUdeviceptr first = zeros(2);
  EXPECT_EQ(cuMemFree(allocate(first)), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(allocate(zeros(2)), 0U);
  ASSERT_OK(launch(apiKernel("freeOnDevice"), {}, first));
  EXPECT_NE(allocate(zeros(2)), 0U);
}

TEST_F(Launches, WaitForAnEventThatTheirContextWaitsFor) {
  CUevent event = newEvent();
  int* number = pinnedInt(0);
  CUstream stream = newStream();
  volatile int* gate = hold(stream);
  EXPECT_OK(launch(apiKernel("append"), {.stream = stream}, number, 1));
  EXPECT_OK(cuCtxRecordEvent(context_, event));
  {
    const OtherContext other(0);
    EXPECT_OK(cuCtxWaitEvent(other.handle, event));
    EXPECT_OK(launch(apiKernel("append"), {}, number, 2));
    EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
    *gate = 1;
  }
  EXPECT_EQ(*number, 12);
}

TEST_F(Launches, InAGreenContextUseThePrimaryContextsObjects) {
  CUdevResource whole{};
  CUdevResource parts[2] = {};
  CUdevResource rest{};
  unsigned count = 2;
  ASSERT_OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
  ASSERT_OK(cuDevSmResourceSplitByCount(parts, &count, &whole, &rest, 0, 3));
  EXPECT_EQ(std::pair(count, rest.sm.smCount), std::pair(1U, 1U));
  EXPECT_EQ(cuDevSmResourceSplitByCount(nullptr, &count, parts, nullptr, 0, 1),
            CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  ASSERT_OK(cuDevResourceGenerateDesc(&description, parts, 1));
  ASSERT_OK(cuGreenCtxCreate(&green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  ASSERT_OK(cuGreenCtxGetDevResource(green, &rest, CU_DEV_RESOURCE_TYPE_SM));
  EXPECT_EQ(rest.sm.smCount, 3U);

  CUstream stream = nullptr;
  ASSERT_OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
  std::pair<CUcontext, CUgreenCtx> owners;
  ASSERT_OK(cuStreamGetCtx_v2(stream, &owners.first, &owners.second));
  EXPECT_EQ(owners, std::pair(context_, green));
  const CUdeviceptr out = zeros(1);
  CUevent event = newEvent();
  ASSERT_OK(launch(kernel("store"), {.stream = stream}, out, 4));
  ASSERT_OK(cuGreenCtxRecordEvent(green, event));
  ASSERT_OK(cuEventSynchronize(event));
  ASSERT_OK(cuGreenCtxDestroy(green));
  EXPECT_EQ(download(out, 1)[0], 4);
}

using StreamAttributes = SoftDevice;

TEST_F(StreamAttributes, AreClampedAndCopied) {
  CUstream first = newStream();
  CUstream second = newStream();
  const CUstreamAttrValue urgent{.priority = -100};
  ASSERT_OK(cuStreamSetAttribute(first, CU_LAUNCH_ATTRIBUTE_PRIORITY, &urgent));
  EXPECT_EQ(cuStreamSetAttribute(first, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &urgent), CUDA_ERROR_INVALID_VALUE);
  ASSERT_OK(cuStreamCopyAttributes(second, first));
  int priority = 0;
  ASSERT_OK(cuStreamGetPriority(second, &priority));
  EXPECT_EQ(priority, -5);
}

}  // namespace
}  // namespace fargpu::soft
