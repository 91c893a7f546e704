#include <thread>

#include "tests/softgpu/graph_fixture.h"

namespace fargpu::soft {
namespace {

class Capturing : public GraphFixture {
 protected:
  void begin(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL) {
    ASSERT_OK(cuStreamBeginCapture(stream_, mode));
  }
  CUresult end() { return cuStreamEndCapture(stream_, &graph_); }
  static CUresult follow(CUstream follower, CUstream leader) {
    CUevent event = newEvent();
    EXPECT_OK(cuEventRecord(event, leader));
    return cuStreamWaitEvent(follower, event, 0);
  }
  template <typename Call>
  CUresult onAnotherThread(CUstreamCaptureMode mode, Call call) {
    CUresult status = CUDA_ERROR_UNKNOWN;
    std::thread([&] {
      EXPECT_OK(cuCtxSetCurrent(context_));
      EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
      status = call();
    }).join();
    return status;
  }

  CUgraph graph_ = nullptr;
};

TEST_F(Capturing, RunsNothingUntilTheGraphIsLaunched) {
  int source = 1;
  begin();
  CUdeviceptr block = 0;
  EXPECT_OK(cuMemAllocAsync(&block, 8, stream_));
  EXPECT_OK(cuMemcpyHtoDAsync(block, &source, 4, stream_));
  EXPECT_OK(cuMemsetD32Async(block + 4, 0, 1, stream_));
  EXPECT_OK(cuStreamWaitValue32(stream_, block + 4, 0, CU_STREAM_WAIT_VALUE_EQ));
  EXPECT_OK(launch(append_, {.stream = stream_}, block, 2));
  EXPECT_OK(cuMemcpyDtoHAsync(number_, block, 4, stream_));
  EXPECT_OK(cuMemFreeAsync(block, stream_));
  EXPECT_OK(cuLaunchHostFunc(stream_, [](void* data) { *static_cast<int*>(data) *= 10; }, number_));
  ASSERT_OK(end());
  ASSERT_OK(cuCtxSynchronize());
  EXPECT_EQ(*number_, 0);
  CUDA_MEMCPY3D copy{};
  ASSERT_OK(cuGraphMemcpyNodeGetParams(nodesOf(graph_)[1], &copy));
  EXPECT_EQ(copy.srcHost, &source);
  CUgraphExec executable = instantiate(graph_);
  EXPECT_EQ(run(executable), 120);
  source = 3;
  EXPECT_EQ(run(executable), 320);
}

TEST_F(Capturing, ForksAndJoinsThroughEvents) {
  CUstream side = newStream();
  begin();
  EXPECT_OK(appendOn(stream_, 1));
  EXPECT_OK(follow(side, stream_));
  EXPECT_OK(appendOn(side, 2));
  EXPECT_OK(appendOn(stream_, 3));
  EXPECT_OK(follow(stream_, side));
  CUstreamCaptureStatus status{};
  size_t count = 0;
  EXPECT_OK(cuStreamGetCaptureInfo(stream_, &status, nullptr, nullptr, nullptr, nullptr, &count));
  EXPECT_EQ(count, 2U);
  EXPECT_OK(appendOn(stream_, 4));
  ASSERT_OK(end());
  ASSERT_OK(cuGraphGetEdges(graph_, nullptr, nullptr, nullptr, &count));
  EXPECT_EQ(count, 4U);
  EXPECT_OK(cuStreamSynchronize(side));
  EXPECT_EQ(run(instantiate(graph_)), 1234);
}

TEST_F(Capturing, MustEndJoinedWhereItBegan) {
  CUstream side = newStream();
  EXPECT_EQ(end(), CUDA_ERROR_ILLEGAL_STATE);
  begin();
  EXPECT_OK(follow(side, stream_));
  EXPECT_OK(appendOn(side, 1));
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  EXPECT_EQ(graph_, nullptr);
  begin();
  EXPECT_OK(follow(side, stream_));
  EXPECT_EQ(cuStreamEndCapture(side, &graph_), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  begin();
  EXPECT_EQ(onAnotherThread({}, [&] { return end(); }), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  begin(CU_STREAM_CAPTURE_MODE_RELAXED);
  EXPECT_OK(onAnotherThread({}, [&] { return end(); }));
}

TEST_F(Capturing, IsInvalidatedByWhatAGraphCannotHold) {
  const auto expectInvalidatedBy = [&](CUresult status, const auto& call) {
    begin(CU_STREAM_CAPTURE_MODE_RELAXED);
    EXPECT_EQ(call(), status);
    EXPECT_EQ(appendOn(stream_, 1), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(end(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  };
  expectInvalidatedBy(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [&] { return cuStreamQuery(stream_); });
  expectInvalidatedBy(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuCtxSynchronize);
  expectInvalidatedBy(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, [&] { return follow(stream_, newStream()); });
  expectInvalidatedBy(CUDA_ERROR_CAPTURED_EVENT, [&] {
    CUevent event = newEvent();
    EXPECT_OK(cuEventRecord(event, stream_));
    return cuEventQuery(event);
  });
  expectInvalidatedBy(CUDA_ERROR_STREAM_CAPTURE_MERGE, [&] {
    CUstream other = newStream();
    EXPECT_OK(cuStreamBeginCapture(other, CU_STREAM_CAPTURE_MODE_RELAXED));
    return follow(stream_, other);
  });
  stream_ = newStream(CU_STREAM_DEFAULT);
  expectInvalidatedBy(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [&] { return appendOn(nullptr, 1); });
}

TEST_F(Capturing, ForbidsUnsafeCallsAsTheModesSay) {
  constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL;
  constexpr auto kLocal = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  constexpr auto kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
  const auto allocate = [] {
    CUdeviceptr block = 0;
    return cuMemAlloc(&block, 4);
  };
  const auto allowedDuring = [&](CUstreamCaptureMode mode, const auto& call) {
    begin(mode);
    const CUresult status = call();
    EXPECT_EQ(end(), status == CUDA_SUCCESS ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    return status == CUDA_SUCCESS;
  };
  EXPECT_FALSE(allowedDuring(kGlobal, allocate));
  EXPECT_FALSE(allowedDuring(kLocal, allocate));
  EXPECT_TRUE(allowedDuring(kRelaxed, allocate));
  EXPECT_FALSE(allowedDuring(kGlobal, [&] { return onAnotherThread(kGlobal, allocate); }));
  EXPECT_TRUE(allowedDuring(kGlobal, [&] { return onAnotherThread(kLocal, allocate); }));
  EXPECT_TRUE(allowedDuring(kLocal, [&] { return onAnotherThread(kGlobal, allocate); }));
}

TEST_F(Capturing, IntoAnotherCapturesGraphFailsWithIt) {
  CUstream other = newStream();
  begin();
  CUstreamCaptureStatus status{};
  ASSERT_OK(cuStreamGetCaptureInfo(stream_, &status, nullptr, &graph_, nullptr, nullptr, nullptr));
  EXPECT_OK(cuStreamBeginCaptureToGraph(other, graph_, nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_RELAXED));
  EXPECT_OK(cuStreamDestroy(stream_));
  EXPECT_EQ(appendOn(other, 1), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_EQ(cuStreamEndCapture(other, &graph_), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(Capturing, AddsToAGraphAtChosenPlaces) {
  CUgraph graph = newGraph();
  CUgraphNode first = addDigit(graph, 1);
  ASSERT_OK(cuStreamBeginCaptureToGraph(stream_, graph, &first, nullptr, 1, CU_STREAM_CAPTURE_MODE_GLOBAL));
  EXPECT_OK(appendOn(stream_, 2));
  EXPECT_EQ(cuGraphDestroy(graph), CUDA_ERROR_ILLEGAL_STATE);
  EXPECT_OK(cuStreamUpdateCaptureDependencies(stream_, &first, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
  EXPECT_OK(cuEventRecordWithFlags(newEvent(), stream_, CU_EVENT_RECORD_EXTERNAL));
  ASSERT_OK(end());
  EXPECT_EQ(graph_, graph);
  size_t count = 0;
  ASSERT_OK(cuGraphNodeGetDependentNodes(first, nullptr, nullptr, &count));
  EXPECT_EQ(count, 2U);
  EXPECT_EQ(run(instantiate(graph)), 12);
}

}  // namespace
}  // namespace fargpu::soft
