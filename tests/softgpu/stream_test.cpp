#include <thread>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

using Streams = SoftDevice;

TEST_F(Streams, RunWhileAnotherSpins) {
  const CUdeviceptr flag = zeros(1);
  CUstream spinner = newStream();
  ASSERT_OK(launch(kernel("waitForFlag"), {.threads = 64, .stream = spinner}, flag));
  EXPECT_EQ(resultOf(functionOf(readImage("counter.ptx").data(), "count")), 41);
  EXPECT_EQ(cuStreamQuery(spinner), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuMemsetD32Async(flag, 1, 1, newStream()));
  EXPECT_OK(cuStreamSynchronize(spinner));
}

TEST_F(Streams, ThatBlockAreOrderedThroughTheLegacyStream) {
  int* value = pinnedInt(0);
  CUstream first = newStream(CU_STREAM_DEFAULT);
  CUstream second = newStream(CU_STREAM_DEFAULT);
  volatile int* gate = hold(first);
  EXPECT_OK(launch(kernel("store"), {.stream = second}, value, 1));
  EXPECT_OK(cuStreamSynchronize(second)) << "blocking streams do not wait for each other";

  EXPECT_OK(launch(kernel("store"), {.stream = first}, value, 2));
  EXPECT_OK(launch(kernel("store"), {}, value, 3));
  EXPECT_OK(launch(kernel("store"), {.stream = second}, value, 4));
  EXPECT_EQ(cuStreamQuery(second), CUDA_ERROR_NOT_READY);
  *gate = 1;
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(*value, 4);
}

TEST_F(Streams, WaitForTheRecordThatWasLatestAtTheCall) {
  CUstream producer = newStream();
  CUstream consumer = newStream();
  CUevent event = newEvent();
  EXPECT_OK(cuEventQuery(event));
  volatile int* gate = hold(producer);
  EXPECT_OK(cuEventRecord(event, producer));
  EXPECT_OK(cuStreamWaitEvent(consumer, event, 0));
  EXPECT_EQ(cuEventQuery(event), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuEventRecord(event, nullptr));
  EXPECT_OK(cuEventSynchronize(event));
  EXPECT_EQ(cuStreamQuery(consumer), CUDA_ERROR_NOT_READY);
  *gate = 1;
  EXPECT_OK(cuStreamSynchronize(consumer));
}

TEST_F(Streams, FinishTheirWorkAfterTheyAndItsModuleAreDestroyed) {
  int* value = pinnedInt(0);
  CUstream stream = newStream();
  volatile int* gate = hold(stream);
  EXPECT_OK(launch(kernel("store"), {.stream = stream}, value, 5));
  EXPECT_OK(cuStreamDestroy(stream));
  EXPECT_OK(cuModuleUnload(module_));
  *gate = 1;
  EXPECT_OK(cuCtxSynchronize());
  EXPECT_EQ(*value, 5);
}

TEST_F(Streams, BlockLaunchesWhenFull) {
  constexpr int kRoom = 1023;
  int* value = pinnedInt(0);
  CUstream stream = newStream();
  volatile int* gate = hold(stream);
  for (int at = 0; at < kRoom; ++at) EXPECT_OK(launch(kernel("store"), {.stream = stream}, value, at));
  std::thread launcher([&] {
    EXPECT_OK(launch(kernel("store"), {.stream = stream}, value, kRoom));
    EXPECT_EQ(*gate, 1);
  });
  EXPECT_OK(launch(kernel("measureSpin"), {}, 5'000'000LL, zeros(2)));  // Other streams go on meanwhile.
  EXPECT_OK(cuStreamSynchronize(nullptr));
  *gate = 1;
  launcher.join();
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(*value, kRoom);
}

TEST_F(Streams, TakeWorkFromManyThreads) {
  const CUdeviceptr total = zeros(1), untouched = zeros(1);
  std::vector<std::jthread> threads;
  for (CUstream stream : {CUstream{}, CU_STREAM_PER_THREAD, newStream(), newStream(CU_STREAM_DEFAULT)}) {
    threads.emplace_back([&, stream] {
      EXPECT_OK(cuCtxSetCurrent(context_));
      for (int round = 0; round < 200; ++round) {
        EXPECT_OK(launch(kernel("sumIndices"), {.threads = 32, .stream = stream}, total));
        if (round % 7 == 0) download(untouched, 1);
      }
    });
  }
  threads.clear();
  ASSERT_OK(cuCtxSynchronize());
  EXPECT_EQ(download(total, 1)[0], 4 * 200 * (31 * 32 / 2));
}

TEST_F(Streams, EventsAgreeWithTheDeviceClock) {
  CUevent start = newEvent();
  CUevent end = newEvent();
  float milliseconds = 0;
  EXPECT_EQ(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_INVALID_HANDLE);
  const CUdeviceptr cycles = zeros(2);
  ASSERT_OK(cuEventRecord(start, nullptr));
  ASSERT_OK(launch(kernel("measureSpin"), {}, 100'000LL, cycles));
  ASSERT_OK(cuEventRecord(end, nullptr));
  const auto spun = static_cast<float>(download<long long>(cycles, 1)[0]);
  int kilohertz = 0;
  ASSERT_OK(cuDeviceGetAttribute(&kilohertz, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 0));
  ASSERT_OK(cuEventElapsedTime(&milliseconds, start, end));
  EXPECT_GE(milliseconds, spun / static_cast<float>(kilohertz));
}

}  // namespace
}  // namespace fargpu::soft
