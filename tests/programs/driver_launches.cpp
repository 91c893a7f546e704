// Cooperative and cluster launches, launch attributes, tensor maps and green contexts.
#include "work.h"

namespace {

constexpr const char* kForSm90 = "work_sm90.fatbin";

template <typename... Arguments>
CUresult launchWith(CUlaunchAttribute with, CUfunction function, unsigned blocks, Arguments... arguments) {
  const CUlaunchConfig shape{blocks, 1, 1, 1, 1, 1, 0, nullptr, &with, 1};
  std::array<void*, sizeof...(arguments)> pointers = {&arguments...};
  return DRIVER(cuLaunchKernelEx, &shape, function, pointers.data(), nullptr);
}

void cooperativeLaunches() {
  NEED_ATTRIBUTE(COOPERATIVE_LAUNCH);
  CUfunction meet = kernel("meet");
  int each = 0;
  CU(cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, meet, 1, 0);
  const unsigned most = each * attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), blocks = std::min(most, 6U);
  CUdeviceptr arrived = onDevice({0}), seen = onDevice(Words(blocks));
  std::array<void*, 2> arguments = {&arrived, &seen};
  CU(cuLaunchCooperativeKernel, meet, blocks, 1, 1, 1, 1, 1, 0, nullptr, arguments.data());
  EXPECT_SAME(download(seen, blocks), Words(blocks, blocks));
  // A launch that differs only in its grid must not vouch for this one.
  GIVES(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, cuLaunchCooperativeKernel, meet, most + 1, 1, 1, 1, 1, 1, 0, nullptr,
        arguments.data());

  const CUlaunchAttribute cooperative{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}};
  CUDA(launchWith(cooperative, meet, 2, onDevice({0}), seen));
  EXPECT_SAME(download(seen, 2), Words(2, 2));
  EXPECT_EQ(launchWith(cooperative, meet, most + 1, arrived, seen), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
  CU(cuCtxSynchronize);
}

void clusters() {
  NEED_ATTRIBUTE(CLUSTER_LAUNCH);
  CUfunction function = kernel("readNeighbour", kForSm90);
  const CUdeviceptr seen = onDevice(Words(8));
  CUlaunchAttribute size{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value = {.clusterDim = {2, 1, 1}}};
  CUDA(launchWith(size, function, 8, seen));
  EXPECT_SAME(download(seen, 8), (Words{1, 0, 3, 2, 5, 4, 7, 6}));
  size.value.clusterDim.x = 4;
  CUDA(launchWith(size, function, 8, seen));
  EXPECT_SAME(download(seen, 8), (Words{1, 2, 3, 0, 5, 6, 7, 4}));
  EXPECT_EQ(launchWith(size, function, 6, seen), CUDA_ERROR_INVALID_CLUSTER_SIZE);

  const CUlaunchConfig shape{8, 1, 1, 32, 1, 1, 0, nullptr, &size, 1};
  int active = 0, largest = 0;
  CU(cuOccupancyMaxActiveClusters, &active, function, &shape);
  CU(cuOccupancyMaxPotentialClusterSize, &largest, function, &shape);
  EXPECT(active > 0 && largest >= 4);
  CU(cuCtxSynchronize);
}

void aLaunchRecordsItsEvent() {
  const CUdeviceptr word = onDevice({1});
  CUevent begun = newEvent(CU_EVENT_DISABLE_TIMING);
  CUstream other = newStream();
  linger(nullptr);
  fold(word, 1, 2);
  CUDA(launchWith({.id = CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT, .value = {.launchCompletionEvent = {begun}}},
                  kernel("linger"), 1, 0LL));
  CU(cuStreamWaitEvent, other, begun, 0);
  EXPECT_EQ(wordAt(word, other), folded(1, 2));
  CU(cuEventSynchronize, begun);
}

void blockSizeByCallback() {
  int grid = 0, block = 0;
  const CUoccupancyB2DSize sharedBytes = [](int threads) -> std::size_t { return threads <= 128 ? 0 : kMebibyte; };
  CU(cuOccupancyMaxPotentialBlockSize, &grid, &block, kernel("fold"), sharedBytes, 0, 0);
  EXPECT(grid > 0 && block > 0 && block <= 128);
}

constexpr std::size_t kSide = 32;

CUresult encode(CUtensorMap& map, CUdeviceptr data, cuuint64_t rowBytes) {
  const std::array<cuuint64_t, 2> size = {kSide, kSide};
  const std::array<cuuint32_t, 2> tile = {8, 4}, steps = {1, 1};
  return DRIVER(cuTensorMapEncodeTiled, &map, CU_TENSOR_MAP_DATA_TYPE_UINT32, 2, reinterpret_cast<void*>(data),
                size.data(), &rowBytes, tile.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

// What lies outside the tensor reads as zero.
void expectTile(CUtensorMap& map, const Words& tensor, Word x, Word y) {
  CUdeviceptr out = onDevice(Words(32, 1));
  std::array<void*, 4> arguments = {&map, &out, &x, &y};
  CU(cuLaunchKernel, kernel("loadTile", kForSm90), 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
  Words expected;
  for (Word row = y; row < y + 4; ++row) {
    for (Word i = x; i < x + 8; ++i) expected.push_back(row < kSide && i < kSide ? tensor[row * kSide + i] : 0);
  }
  EXPECT_SAME(download(out, 32), expected);
}

void tensorMaps() {
  NEED_ATTRIBUTE(TENSOR_MAP_ACCESS_SUPPORTED);
  const Words first = series(kSide * kSide, 1), second = series(kSide * kSide, 2);
  const CUdeviceptr data = onDevice(first);
  CUtensorMap map{};
  EXPECT_EQ(encode(map, data, kSide * sizeof(Word) + 4), CUDA_ERROR_INVALID_VALUE);
  CUDA(encode(map, data, kSide * sizeof(Word)));
  expectTile(map, first, 8, 3);
  expectTile(map, first, 28, 30);
  CU(cuTensorMapReplaceAddress, &map, reinterpret_cast<void*>(onDevice(second)));
  expectTile(map, second, 4, 0);
}

void greenContexts() {
  CUdevResource all{}, part{}, rest{}, got{};
  CU(cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
  EXPECT_EQ(all.sm.smCount, attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  unsigned groups = 1;
  CU(cuDevSmResourceSplitByCount, &part, &groups, &all, &rest, 0, 1);
  EXPECT(groups == 1 && part.sm.smCount > 0 && part.sm.smCount + rest.sm.smCount <= all.sm.smCount);
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr, owner = nullptr;
  CU(cuDevResourceGenerateDesc, &description, &part, 1);
  CU(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  CU(cuGreenCtxGetDevResource, green, &got, CU_DEV_RESOURCE_TYPE_SM);
  EXPECT_EQ(got.sm.smCount, part.sm.smCount);

  CUstream stream = nullptr;
  CU(cuGreenCtxStreamCreate, &stream, green, CU_STREAM_NON_BLOCKING, 0);
  CU(cuStreamGetGreenCtx, stream, &owner);
  EXPECT(owner == green);
  CU(cuStreamGetGreenCtx, newStream(), &owner);
  EXPECT(owner == nullptr);

  const CUdeviceptr word = onDevice({1});  // A green context shares the primary context's memory.
  CUcontext context = nullptr;
  CUstream outside = newStream();
  CUevent done = newEvent();
  linger(outside);
  fold(word, 1, 2, outside);
  CU(cuGreenCtxWaitEvent, green, endOf(outside));
  CU(cuCtxFromGreenCtx, &context, green);
  CU(cuCtxPushCurrent, context);
  CU(cuCtxGetDevResource, context, &got, CU_DEV_RESOURCE_TYPE_SM);
  EXPECT_EQ(got.sm.smCount, part.sm.smCount);
  linger(stream);
  fold(word, 1, 3, stream);
  CU(cuCtxPopCurrent, &context);
  CU(cuGreenCtxRecordEvent, green, done);
  CU(cuStreamWaitEvent, outside, done, 0);
  EXPECT_EQ(wordAt(word, outside), folded(folded(1, 2), 3));
  CU(cuStreamDestroy, stream);
  CU(cuGreenCtxDestroy, green);
  EXPECT_EQ(wordAt(word), folded(folded(1, 2), 3));
}

}  // namespace

int main() {
  start();
  RUN(cooperativeLaunches);
  RUN(clusters);
  RUN(aLaunchRecordsItsEvent);
  RUN(blockSizeByCallback);
  RUN(tensorMaps);
  RUN(greenContexts);
}
