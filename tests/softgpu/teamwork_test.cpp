#include <algorithm>
#include <array>
#include <numeric>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

// Kernels whose warps, blocks or grids work together.
class Teamwork : public SoftDevice {
 protected:
  static CUfunction team(const char* name) { return functionOf(readImage("teamwork.ptx").c_str(), name); }

  static std::vector<int> counting(std::size_t count) {
    std::vector<int> values(count);
    std::iota(values.begin(), values.end(), 0);
    return values;
  }
};

TEST_F(Teamwork, BlocksOfACooperativeLaunchMeet) {
  std::vector<int> values = counting(6 * 40);
  CUdeviceptr address = upload(values);
  int turns = 3;
  void* arguments[] = {&address, &turns};
  ASSERT_OK(cuLaunchCooperativeKernel(team("rotateAcrossGrid"), 6, 1, 1, 40, 1, 1, 0, nullptr, arguments));
  std::rotate(values.begin(), values.begin() + turns, values.end());
  EXPECT_EQ(download(address, values.size()), values);
}

TEST_F(Teamwork, AGridsBarrierTrapsInAnOrdinaryLaunch) {
  testing::internal::CaptureStderr();
  EXPECT_OK(launch(team("rotateAcrossGrid"), {2, 1}, zeros(2), 1));
  EXPECT_EQ(cuCtxSynchronize(), CUDA_ERROR_LAUNCH_FAILED);
  EXPECT_PRED2(contains, testing::internal::GetCapturedStderr(), "trap");
}

TEST_F(Teamwork, ABlockMayWaitForALaterOneThatFitsTheDevice) {
  const CUdeviceptr flags = zeros(5);
  ASSERT_OK(launch(team("waitForLastBlock"), {5, 1}, flags));
  EXPECT_EQ(download(flags, 5), std::vector(5, 1));
}

TEST_F(Teamwork, TilesOfSeveralWarpsUseTheReservedSharedMemory) {
  const CUdeviceptr sums = zeros(2);
  ASSERT_OK(launch(team("sumOverLargeTiles"), {1, 128}, sums));
  EXPECT_EQ(download(sums, 2), (std::vector{2016, 6112}));
}

TEST_F(Teamwork, BlocksOfAClusterReachEachOthersSharedMemory) {
  const CUdeviceptr out = zeros(6);
  ASSERT_OK(launch(team("talkWithinCluster"), {6, 48}, out));
  EXPECT_EQ(download(out, 6), (std::vector{103, 200, 50, 1412, 1500, 1350}));
}

TEST_F(Teamwork, AsynchronousCopiesCompleteABarrier) {
  for (const char* name : {"reverseInBulk", "reverseInPieces"}) {
    std::vector<int> values = counting(96);
    const CUdeviceptr address = upload(values);
    ASSERT_OK(launch(team(name), {1, 96}, address));
    std::reverse(values.begin(), values.end());
    EXPECT_EQ(download(address, 96), values) << name;
  }
}

TEST_F(Teamwork, TensorCopiesClipPadAndSwizzle) {
  const CUdeviceptr tensor = upload(counting(12 * 10));
  const cuuint64_t sizes[] = {12, 10};
  const cuuint64_t stride = 12 * sizeof(int);
  const cuuint32_t box[] = {8, 8};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  ASSERT_OK(cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, reinterpret_cast<void*>(tensor), sizes,
                                   &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_32B,
                                   CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  const CUdeviceptr out = zeros(64);
  ASSERT_OK(launch(team("moveBox"), {}, std::to_array(map.opaque), 8, -1, out));

  std::vector<int> shared(64);
  std::vector<int> stored = counting(12 * 10);
  for (int y = 0; y < 8; ++y) {
    for (int x = 0; x < 8; ++x) {
      stored[y * 12 + x] = y >= 1 && x < 4 ? (y - 1) * 12 + 8 + x : 0;
      shared[y * 8 + (y < 4 ? x : x ^ 4)] = stored[y * 12 + x];
    }
  }
  EXPECT_EQ(download(out, 64), shared);
  EXPECT_EQ(download(tensor, stored.size()), stored);
}

TEST_F(Teamwork, KernelsLaunchKernelsInStreamOrder) {
  const CUdeviceptr out = zeros(4);
  ASSERT_OK(launch(team("append"), {}, out, 1));
  constexpr int kInvalidConfiguration = 9;
  EXPECT_EQ(download(out, 4), (std::vector{12345, 1234, kInvalidConfiguration, 0}));
}

}  // namespace
}  // namespace fargpu::soft
