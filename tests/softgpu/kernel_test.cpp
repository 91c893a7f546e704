#include <numeric>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

class Kernels : public SoftDevice {
 protected:
  // What a kernel that writes one int for each of its threads produces.
  std::vector<int> perThread(const char* name, unsigned threads, unsigned sharedBytes = 0) {
    const CUdeviceptr out = zeros(threads);
    EXPECT_OK(launch(kernel(name), {.threads = threads, .sharedBytes = sharedBytes}, out));
    return download(out, threads);
  }

  template <typename... Arguments>
  void expectFault(CUresult status, const char* explanation, const char* name, Shape shape, Arguments... arguments) {
    testing::internal::CaptureStderr();
    EXPECT_OK(launch(kernel(name), shape, arguments...));
    EXPECT_EQ(cuCtxSynchronize(), status);
    EXPECT_PRED2(contains, testing::internal::GetCapturedStderr(), explanation);
    CUdeviceptr block = 0;
    EXPECT_EQ(cuMemAlloc(&block, 4), status) << "a fault is sticky";
  }
};

TEST_F(Kernels, AddVectors) {
  constexpr int kCount = 1000;
  std::vector<float> values(kCount);
  std::iota(values.begin(), values.end(), 0.25F);
  const CUdeviceptr sum = zeros(kCount);
  ASSERT_OK(launch(kernel("addVectors"), {4, 256}, upload(values), upload(values), sum, kCount));
  for (float& value : values) value *= 2;
  EXPECT_EQ(download<float>(sum, kCount), values);
}

TEST_F(Kernels, MultiplyMatricesInTiles) {
  constexpr std::size_t kSize = 48;
  std::vector<float> matrix(kSize * kSize);
  for (std::size_t at = 0; at < matrix.size(); ++at) matrix[at] = static_cast<float>(at % 13);
  std::vector<float> square(matrix.size());
  for (std::size_t at = 0; at < square.size(); ++at) {
    for (std::size_t k = 0; k < kSize; ++k)
      square[at] += matrix[at / kSize * kSize + k] * matrix[k * kSize + at % kSize];
  }
  struct {
    CUdeviceptr a, b, product;
    int size;
  } packed{upload(matrix), packed.a, zeros(square.size()), kSize};
  size_t bytes = sizeof packed;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, CU_LAUNCH_PARAM_END};
  const CUlaunchConfig config{3, 3, 1, 16, 16, 1};
  ASSERT_OK(cuLaunchKernelEx(&config, kernel("multiplyMatrices"), nullptr, extra));
  EXPECT_EQ(download<float>(packed.product, square.size()), square);
}

TEST_F(Kernels, KeepStaticAndDynamicSharedMemoryApart) {
  std::vector<int> reversed(70);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  EXPECT_EQ(perThread("reverseBlock", 70, 70 * sizeof(int)), reversed);
}

TEST_F(Kernels, ReduceWithShufflesAndAtomics) {
  const CUdeviceptr total = zeros(1);
  ASSERT_OK(launch(kernel("sumIndices"), {5, 96}, total));
  EXPECT_EQ(download(total, 1)[0], 479 * 480 / 2);
}

TEST_F(Kernels, DoNotWaitAtABarrierForThreadsThatExited) {
  std::vector<int> expected(40, 10);
  expected.resize(96);
  EXPECT_EQ(perThread("countAfterExits", 96), expected);
}

TEST_F(Kernels, ShuffleBetweenTheSidesOfABranch) {
  EXPECT_EQ(perThread("swapAcrossBranch", 4), (std::vector{-1, 0 + 2, -3, 2 + 2}));
}

TEST_F(Kernels, MaySpinOnALockThatTheirOwnWarpHolds) {
  const CUdeviceptr total = zeros(1);
  ASSERT_OK(launch(kernel("takeTurns"), {2, 64}, zeros(1), total));
  EXPECT_EQ(download(total, 1)[0], 128);
}

TEST_F(Kernels, RecurseAndCallThroughPointers) {
  EXPECT_EQ(perThread("callThroughPointers", 11), (std::vector{0, -1, 1, -3, 3, -5, 8, -7, 21, -9, 55}));
}

TEST_F(Kernels, UseParameterLocalConstantAndGenericAddresses) {
  const struct {
    char small;
    double large;
    short table[3];
  } mixed{1, 2000.5, {4, 5, 6}};
  const CUdeviceptr out = zeros(3);
  ASSERT_OK(launch(kernel("useEverySpace"), {.threads = 3}, char{2}, mixed, out));
  EXPECT_EQ(download(out, 3), (std::vector{2007, 2063, 2503}));

  size_t offset = 0;
  size_t bytes = 0;
  ASSERT_OK(cuFuncGetParamInfo(kernel("useEverySpace"), 1, &offset, &bytes));
  EXPECT_EQ(std::pair(offset, bytes), std::pair(size_t{8}, sizeof mixed));
  EXPECT_EQ(cuFuncGetParamInfo(kernel("useEverySpace"), 3, &offset, &bytes), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Kernels, PrintOnlyWhenTheHostSynchronises) {
  CUstream stream = newStream();
  volatile int* done = pinnedInt(0);
  testing::internal::CaptureStdout();
  EXPECT_OK(launch(kernel("greet"), {.threads = 2, .stream = stream}));
  EXPECT_OK(launch(kernel("store"), {.stream = stream}, done, 1));
  while (*done == 0) sched_yield();
  std::puts("host");
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(testing::internal::GetCapturedStdout(),
            "host\nthread 0:  1.50 -7  | 10000000000 z%\nthread 1:  1.50 -7  | 10000000000 z%\n");
}

TEST_F(Kernels, RefuseAnImpossibleShape) {
  const CUdeviceptr out = zeros(128);
  CUfunction bounded = kernel("reverseBlock");
  for (const Shape& shape : {Shape{0, 1}, {1, 0}, {1U << 31, 1}, {1, 129}, {1, 128, 48 << 10}}) {
    EXPECT_EQ(launch(bounded, shape, out), CUDA_ERROR_INVALID_VALUE);
  }
  ASSERT_OK(cuFuncSetAttribute(bounded, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 48 << 10));
  EXPECT_OK(launch(bounded, {1, 128, 48 << 10}, out));
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(Kernels, OccupyAMultiprocessorAsTheirResourcesAllow) {
  CUfunction bounded = kernel("reverseBlock");
  int blocks = 0;
  int threads = 0;
  size_t bytes = 0;
  ASSERT_OK(cuOccupancyMaxPotentialBlockSize(&blocks, &threads, bounded, nullptr, 0, 0));
  EXPECT_EQ(threads, 128);
  ASSERT_OK(cuOccupancyAvailableDynamicSMemPerBlock(&bytes, bounded, 5, threads));
  ASSERT_OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, threads, bytes));
  EXPECT_EQ(blocks, 5);
  ASSERT_OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, threads, bytes + 1));
  EXPECT_EQ(blocks, 4);
}

TEST_F(Kernels, FaultJustPastAnAllocation) {
  const CUdeviceptr block = zeros(128);
  zeros(128);
  expectFault(CUDA_ERROR_ILLEGAL_ADDRESS, "out-of-bounds 4-byte", "store", {}, block + 512, 1);
}

TEST_F(Kernels, FaultOnPageableMemory) {
  int pageable = 0;
  expectFault(CUDA_ERROR_ILLEGAL_ADDRESS, "kernel store", "store", {}, &pageable, 1);
  EXPECT_EQ(pageable, 0);
}

TEST_F(Kernels, FaultPastSharedMemory) {
  expectFault(CUDA_ERROR_ILLEGAL_ADDRESS, "thread [31,0,0]", "reverseBlock", {1, 32, 31 * 4}, zeros(32));
}

TEST_F(Kernels, FaultOnAMisalignedAddress) {
  expectFault(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned", "store", {1, 32}, zeros(2) + 2, 1);
}

TEST_F(Kernels, FaultWhenTheStackOverflows) {
  expectFault(CUDA_ERROR_ILLEGAL_ADDRESS, "stack overflow", "recurse", {}, zeros(1), 100'000);
}

TEST_F(Kernels, FaultOnATrap) { expectFault(CUDA_ERROR_LAUNCH_FAILED, "trap", "giveUp", {}); }

TEST_F(Kernels, FaultOnADeadlock) { expectFault(CUDA_ERROR_LAUNCH_FAILED, "deadlock", "deadlock", {.threads = 2}); }

TEST_F(Kernels, ReportAFailedAssertionInCudasWords) {
  expectFault(CUDA_ERROR_ASSERT,
              ": void insist(int): block: [0,0,0], thread: [2,0,0] Assertion `threadIdx.x < limit` failed.\n", "insist",
              {.threads = 3}, 2);
}

TEST_F(Kernels, StopOnEveryStreamAfterAFault) {
  hold(newStream());
  expectFault(CUDA_ERROR_LAUNCH_FAILED, "trap", "giveUp", {});
}

}  // namespace
}  // namespace fargpu::soft
