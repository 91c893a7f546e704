// Stream capture: what it records, what each replay does, and its rules.
#include "graph.h"

namespace {

constexpr std::size_t kCount = 5000, kBytes = kCount * sizeof(Word);

CUstreamCaptureStatus statusOf(CUstream stream) {
  CUstreamCaptureStatus status{};
  CU(cuStreamIsCapturing, stream, &status);
  return status;
}

struct CaptureInfo {
  explicit CaptureInfo(CUstream stream) {
    const CUgraphNode* nodes = nullptr;
    std::size_t count = 0;
    CU(cuStreamGetCaptureInfo, stream, &status, &id, &graph, &nodes, nullptr, &count);
    last.assign(nodes, nodes + count);
  }

  CUstreamCaptureStatus status{};
  cuuint64_t id = 0;
  CUgraph graph = nullptr;
  Nodes last;
};

CUstream beginCapture(CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL, CUstream stream = newStream()) {
  CU(cuStreamBeginCapture, stream, mode);
  return stream;
}

void endCapture(CUstream stream, CUresult expected) {
  CUgraph graph = nullptr;
  GIVES(expected, cuStreamEndCapture, stream, &graph);
  EXPECT_EQ(graph != nullptr, expected == CUDA_SUCCESS);
  EXPECT_EQ(statusOf(stream), CU_STREAM_CAPTURE_STATUS_NONE);
  CU(cuStreamSynchronize, stream);
}

// For mistakes after which CUDA does not say whether the capture is still valid.
void abandonCapture(CUstream stream) {
  CUgraph graph = nullptr;
  DRIVER(cuStreamEndCapture, stream, &graph);
  EXPECT_EQ(statusOf(stream), CU_STREAM_CAPTURE_STATUS_NONE);
}

void capturedWorkRunsOnlyWhenReplayed() {
  const CUdeviceptr words = onDevice({1, 1});
  for (CUstream stream : {newStream(), CU_STREAM_PER_THREAD}) {
    upload(words, {1, 1});
    CUgraph graph = capture(stream, [&] {
      CU(cuMemsetD32Async, words, 5, 1, stream);
      fold(words, 2, 2, stream);
    });
    EXPECT_SAME(download(words, 2, stream), (Words{1, 1}));
    CUgraphExec exec = instantiate(graph);
    CU(cuGraphDestroy, graph);
    CU(cuGraphUpload, exec, stream);
    linger(stream);
    for (int i = 0; i < 2; ++i) CU(cuGraphLaunch, exec, stream);
    CU(cuGraphExecDestroy, exec);  // Its launches still run.
    EXPECT_SAME(download(words, 2, stream), (Words{folded(5, 2), folded(folded(1, 2), 2)}));
  }
}

void forkAndJoin() {
  const CUdeviceptr words = onDevice({1, 2});
  CUstream origin = newStream(), side = newStream();
  CUgraph graph = capture(origin, [&] {
    fold(words, 2, 3, origin);
    CU(cuStreamWaitEvent, side, endOf(origin), 0);
    EXPECT_EQ(statusOf(side), CU_STREAM_CAPTURE_STATUS_ACTIVE);
    EXPECT_EQ(CaptureInfo(side).id, CaptureInfo(origin).id);
    fold(words, 1, 4, origin);
    linger(side);
    fold(words + 4, 1, 5, side);
    CU(cuStreamWaitEvent, origin, endOf(side), 0);
    EXPECT_EQ(CaptureInfo(origin).last.size(), 2);
    fold(words, 2, 6, origin);
  });
  EXPECT_EQ(statusOf(side), CU_STREAM_CAPTURE_STATUS_NONE);
  EXPECT_EQ(nodesOf(graph).size(), 5);
  EXPECT_EQ(edgeCount(graph), 5);
  replay(instantiate(graph), side);
  EXPECT_SAME(download(words, 2), folded(Words{folded(folded(1, 3), 4), folded(folded(2, 3), 5)}, 6));
}

void nodesAddedDuringCapture() {
  const CUdeviceptr word = onDevice({1});
  CUstream stream = newStream();
  CUgraph seen = nullptr;
  CUgraph graph = capture(stream, [&] {
    fold(word, 1, 2, stream);
    const CaptureInfo info(stream);
    seen = info.graph;
    CUgraphNode added = addFold(info.graph, info.last, word, 1, 3);
    CU(cuStreamUpdateCaptureDependencies, stream, &added, nullptr, 1, CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    EXPECT(CaptureInfo(stream).last == Nodes{added});
    fold(word, 1, 4, stream);
  });
  EXPECT(graph == seen);
  replay(instantiate(graph));
  EXPECT_EQ(wordAt(word), folded(folded(folded(1, 2), 3), 4));
}

void captureIntoAGraph() {
  const CUdeviceptr word = onDevice({1});
  CUstream stream = newStream();
  CUgraph graph = newGraph(), ended = nullptr;
  CUgraphNode first = addFold(graph, {}, word, 1, 2);
  CU(cuStreamBeginCaptureToGraph, stream, graph, &first, nullptr, 1, CU_STREAM_CAPTURE_MODE_GLOBAL);
  fold(word, 1, 3, stream);
  CU(cuStreamEndCapture, stream, &ended);
  EXPECT(ended == graph);
  EXPECT_EQ(edgeCount(graph), 1);
  replay(instantiate(graph));
  EXPECT_EQ(wordAt(word), folded(folded(1, 2), 3));
}

void copyOnEveryReplay(std::span<Word> in, std::span<Word> out) {
  const CUdeviceptr data = onDevice(Words(in.size()));
  CUstream stream = newStream();
  CUgraph graph = capture(stream, [&] {
    CU(cuMemcpyHtoDAsync, data, in.data(), in.size_bytes(), stream);
    fold(data, 1, 7, stream);
    CU(cuMemcpyDtoHAsync, out.data(), data, out.size_bytes(), stream);
  });
  CUgraphExec exec = instantiate(graph);
  CU(cuGraphDestroy, graph);
  for (const Word seed : {1, 2, 2, 3}) {  // Once the result is the same as before, and must be written all the same.
    Words expected = series(in.size(), seed);
    assign(in, expected);
    assign(out, Words(out.size()));
    replay(exec, stream);
    expected[0] = folded(expected[0], 7);
    EXPECT_SAME(out, expected);
  }
  CU(cuGraphExecDestroy, exec);
}

void pinnedCopiesOnEveryReplay() {
  for (const std::size_t count : {1, 300'000}) copyOnEveryReplay(pinned(Words(count)), pinned(Words(count)));
}

void pageableCopiesOnEveryReplay() {
  for (const std::size_t count : {1, 300'000}) {
    Words in(count), out(count);
    copyOnEveryReplay(in, out);
  }
}

// Each replay reads what the one before wrote.
void replaysFeedEachOther() {
  const std::span buffer = pinned(series(kCount, 1));
  const CUdeviceptr data = onDevice(Words(kCount));
  CUstream stream = newStream();
  CUgraphExec exec = instantiate(capture(stream, [&] {
    CU(cuMemcpyHtoDAsync, data, buffer.data(), kBytes, stream);
    fold(data, kCount, 2, stream);
    CU(cuMemcpyDtoHAsync, buffer.data(), data, kBytes, stream);
  }));
  Words expected = series(kCount, 1);
  for (int i = 0; i < 4; ++i, expected = folded(expected, 2)) CU(cuGraphLaunch, exec, stream);
  CU(cuStreamSynchronize, stream);
  EXPECT_SAME(buffer, expected);
}

void hostNodesOnEveryReplay() {
  const std::span in = pinned({0}), out = pinned({0});
  const CUdeviceptr word = onDevice({0});
  CUstream stream = newStream();
  Words log;
  CUgraphExec exec = instantiate(capture(stream, [&] {
    onHost(stream, [&] { ++in[0]; });
    CU(cuMemcpyHtoDAsync, word, in.data(), sizeof(Word), stream);
    fold(word, 1, 7, stream);
    CU(cuMemcpyDtoHAsync, out.data(), word, sizeof(Word), stream);
    onHost(stream, [&] { log.push_back(out[0]); });
  }));
  for (int i = 0; i < 3; ++i) CU(cuGraphLaunch, exec, stream);
  CU(cuStreamSynchronize, stream);
  EXPECT_SAME(log, folded(Words{1, 2, 3}, 7));
}

void kernelsOnSharedMemoryOnEveryReplay() {
  const std::span in = pinned(Words(kCount)), out = managed(Words(kCount));
  CUstream stream = newStream();
  CUgraphExec exec =
      instantiate(capture(stream, [&] { copyByKernel(addressOf(out.data()), addressOf(in.data()), kCount, stream); }));
  for (const Word seed : {1, 2}) {
    assign(in, series(kCount, seed));
    replay(exec, stream);
    EXPECT_SAME(out, series(kCount, seed));
  }
}

void capturedAllocations() {
  NEED_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  const CUdeviceptr result = onDevice(series(kCount, 1));
  CUstream stream = newStream();
  CUgraph graph = capture(stream, [&] {
    CUdeviceptr scratch = 0;
    CU(cuMemAllocAsync, &scratch, kBytes, stream);
    CU(cuMemcpyDtoDAsync, scratch, result, kBytes, stream);
    fold(scratch, kCount, 2, stream);
    CU(cuMemcpyAsync, result, scratch, kBytes, stream);
    CU(cuMemFreeAsync, scratch, stream);
  });
  EXPECT_EQ(nodesOf(graph).size(), 5);
  CUgraphExec exec = instantiate(graph);
  for (int i = 0; i < 2; ++i) replay(exec, stream);
  EXPECT_SAME(download(result, kCount), folded(folded(series(kCount, 1), 2), 2));
}

void externalEvents() {
  const CUdeviceptr word = onDevice({1});
  const std::span seen = pinned({0});
  CUstream stream = newStream(), other = newStream();
  CUevent ready = newEvent(), done = newEvent();
  CUgraphExec exec = instantiate(capture(stream, [&] {
    CU(cuStreamWaitEvent, stream, ready, CU_EVENT_WAIT_EXTERNAL);
    CU(cuMemcpyDtoHAsync, seen.data(), word, sizeof(Word), stream);
    CU(cuEventRecordWithFlags, done, stream, CU_EVENT_RECORD_EXTERNAL);
  }));
  for (Word value = 2, expected = 1; value < 4; ++value) {
    Gate gate(other);
    fold(word, 1, value, other);
    CU(cuEventRecord, ready, other);
    CU(cuGraphLaunch, exec, stream);
    GIVES(CUDA_ERROR_NOT_READY, cuEventQuery, done);
    gate.open();
    CU(cuEventSynchronize, done);
    expected = folded(expected, value);
    EXPECT_EQ(seen[0], expected);
  }
}

void waitingInvalidates() {
  const CUdeviceptr word = onDevice({1});
  for (const bool byQuery : {false, true}) {
    CUstream stream = beginCapture();
    fold(word, 1, 2, stream);
    EXPECT_EQ(byQuery ? DRIVER(cuStreamQuery, stream) : DRIVER(cuStreamSynchronize, stream),
              CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    EXPECT_EQ(statusOf(stream), CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    EXPECT_EQ(tryLaunch("fold", 64, stream, word, Word{1}, Word{2}), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    endCapture(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    EXPECT_EQ(wordAt(word, stream), 1);
  }
}

void beginsAndEndsMustPair() {
  CUgraph graph = nullptr;
  CUstream stream = newStream(), side = newStream();
  GIVES(CUDA_ERROR_ILLEGAL_STATE, cuStreamEndCapture, stream, &graph);
  GIVES(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, cuStreamBeginCapture, CU_STREAM_LEGACY, CU_STREAM_CAPTURE_MODE_GLOBAL);

  stream = beginCapture();
  GIVES(CUDA_ERROR_ILLEGAL_STATE, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  abandonCapture(stream);

  stream = beginCapture();
  CU(cuStreamWaitEvent, side, endOf(stream), 0);
  GIVES(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, cuStreamEndCapture, side, &graph);
  abandonCapture(stream);
}

void forksMustJoin() {
  CUstream side = newStream(), origin = beginCapture();
  CU(cuStreamWaitEvent, side, endOf(origin), 0);
  linger(side);
  endCapture(origin, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

void capturesStayApart() {
  CUstream first = beginCapture(), second = beginCapture();
  linger(first);
  linger(second);
  GIVES(CUDA_ERROR_STREAM_CAPTURE_MERGE, cuStreamWaitEvent, first, endOf(second), 0);
  abandonCapture(first);
  abandonCapture(second);

  CUstream outside = newStream();
  Gate gate(outside);
  CUevent pending = endOf(outside);
  first = beginCapture();
  GIVES(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, cuStreamWaitEvent, first, pending, 0);
  abandonCapture(first);
  gate.open();
  CU(cuCtxSynchronize);
}

void capturedEventsCannotBeQueried() {
  CUstream stream = beginCapture(CU_STREAM_CAPTURE_MODE_RELAXED);
  linger(stream);
  GIVES(CUDA_ERROR_CAPTURED_EVENT, cuEventQuery, endOf(stream));
  abandonCapture(stream);
}

void theLegacyStreamWouldJoinABlockingCapture() {
  const CUdeviceptr word = onDevice({1});
  CUstream stream = beginCapture(CU_STREAM_CAPTURE_MODE_GLOBAL, newStream(CU_STREAM_DEFAULT));
  CUstreamCaptureStatus status{};
  GIVES(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cuStreamIsCapturing, CU_STREAM_LEGACY, &status);
  EXPECT_EQ(statusOf(stream), CU_STREAM_CAPTURE_STATUS_ACTIVE);
  GIVES(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, cuMemsetD32Async, word, 2, 1, CU_STREAM_LEGACY);
  endCapture(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

  stream = beginCapture();
  fold(word, 1, 3, CU_STREAM_LEGACY);
  endCapture(stream, CUDA_SUCCESS);
  EXPECT_EQ(wordAt(word), folded(1, 3));
}

// An allocation is one of the calls that a capture may forbid.
void modesDecideWhoMayAllocate() {
  constexpr auto kGlobal = CU_STREAM_CAPTURE_MODE_GLOBAL, kLocal = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                 kRelaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
  for (const auto captureMode : {kGlobal, kLocal, kRelaxed}) {
    for (const auto threadMode : {kGlobal, kLocal, kRelaxed}) {
      for (const bool sameThread : {true, false}) {
        const bool forbidden = sameThread ? captureMode != kRelaxed && threadMode != kRelaxed
                                          : captureMode == kGlobal && threadMode == kGlobal;
        const auto allocate = [&] {
          CUstreamCaptureMode mode = threadMode;
          CUdeviceptr address = 0;
          CU(cuThreadExchangeStreamCaptureMode, &mode);
          EXPECT_EQ(mode, kGlobal);
          GIVES(forbidden ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS, cuMemAlloc, &address, kPage);
          CU(cuThreadExchangeStreamCaptureMode, &mode);
          EXPECT_EQ(mode, threadMode);
        };
        CUstream stream = beginCapture(captureMode);
        sameThread ? allocate() : onOtherThread(allocate);
        endCapture(stream, forbidden ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
      }
    }
  }
}

void onlyARelaxedCaptureEndsOnAnotherThread() {
  CUgraph graph = nullptr;
  CUstream stream = beginCapture(CU_STREAM_CAPTURE_MODE_RELAXED);
  onOtherThread([&] { endCapture(stream, CUDA_SUCCESS); });
  stream = beginCapture();
  onOtherThread([&] { GIVES(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, cuStreamEndCapture, stream, &graph); });
  abandonCapture(stream);
}

void otherStreamsRunDuringACapture() {
  const CUdeviceptr data = onDevice(Words(300'000));
  const std::span in = pinned(series(300'000, 1)), out = pinned(Words(300'000));
  CUstream other = newStream(), stream = beginCapture();
  std::atomic<bool> done = false;
  CU(cuMemcpyHtoDAsync, data, in.data(), in.size_bytes(), other);
  CU(cuMemcpyDtoHAsync, out.data(), data, out.size_bytes(), other);
  onHost(other, [&] { done = true; });
  await([&] { return done.load(); });
  EXPECT_SAME(out, in);
  endCapture(stream, CUDA_SUCCESS);
}

}  // namespace

int main() {
  start();
  RUN(capturedWorkRunsOnlyWhenReplayed);
  RUN(forkAndJoin);
  RUN(nodesAddedDuringCapture);
  RUN(captureIntoAGraph);
  RUN(pinnedCopiesOnEveryReplay);
  RUN(pageableCopiesOnEveryReplay);
  RUN(replaysFeedEachOther);
  RUN(hostNodesOnEveryReplay);
  RUN(kernelsOnSharedMemoryOnEveryReplay);
  RUN(capturedAllocations);
  RUN(externalEvents);
  RUN(otherStreamsRunDuringACapture);
  RUN(waitingInvalidates);
  RUN(beginsAndEndsMustPair);
  RUN(forksMustJoin);
  RUN(capturesStayApart);
  RUN(capturedEventsCannotBeQueried);
  RUN(theLegacyStreamWouldJoinABlockingCapture);
  RUN(modesDecideWhoMayAllocate);
  RUN(onlyARelaxedCaptureEndsOnAnotherThread);
}
