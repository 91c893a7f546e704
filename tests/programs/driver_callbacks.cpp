// Host functions, stream callbacks and stream memory operations. The last part ends with a fault.
#include "work.h"

namespace {

constexpr std::size_t kCount = 5000, kBytes = kCount * sizeof(Word);

void hostFunctionsKeepTheirPlace() {
  const CUdeviceptr word = onDevice({0});
  const std::span seen = pinned({0});
  CUstream stream = newStream();
  Words log, expected;
  for (Word i = 1, value = 0; i <= 50; ++i) {
    fold(word, 1, i, stream);
    CU(cuMemcpyDtoHAsync, seen.data(), word, sizeof(Word), stream);
    onHost(stream, [&] { log.push_back(seen[0]); });
    expected.push_back(value = folded(value, i));
  }
  CU(cuStreamSynchronize, stream);
  EXPECT_SAME(log, expected);
}

void hostFunctionBlocksOnlyItsStream() {
  const CUdeviceptr word = onDevice({1});
  CUstream held = newStream(), other = newStream();
  Gate gate(held);
  fold(word, 1, 2, held);
  CUevent done = endOf(held);
  pauseBriefly();
  GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, held);
  GIVES(CUDA_ERROR_NOT_READY, cuEventQuery, done);
  EXPECT_EQ(wordAt(word, other), 1);
  gate.open();
  EXPECT_EQ(wordAt(word, held), folded(1, 2));
}

void hostFunctionRunsWhileTheProgramMakesNoCall() {
  std::atomic<bool> ran = false;
  linger(nullptr);
  onHost(nullptr, [&] { ran = true; });
  await([&] { return ran.load(); });
  CU(cuCtxSynchronize);
}

// The copy's call returns while the host function is held back, so the source cannot have been read by then.
void heldHostFunctionFillsALaterUpload() {
  for (const std::size_t count : {std::size_t{1}, kCount, std::size_t{300'000}}) {
    const CUdeviceptr to = onDevice(Words(count));
    const std::span buffer = pinned(Words(count));
    CUstream filling = newStream();
    for (CUstream copying : {filling, newStream()}) {
      const Words words = series(count, copying == filling ? 1 : 2);
      Gate gate(filling);
      onHost(filling, [&] { assign(buffer, words); });
      CU(cuStreamWaitEvent, copying, endOf(filling), 0);
      CU(cuMemcpyHtoDAsync, to, buffer.data(), buffer.size_bytes(), copying);
      pauseBriefly();
      gate.open();
      EXPECT_SAME(download(to, count, copying), words);
    }
  }
}

void hostFunctionsRefillOneBuffer() {
  constexpr Word kRounds = 20;
  const CUdeviceptr to = onDevice(Words(kRounds * kCount));
  const std::span buffer = pinned(Words(kCount));
  CUstream stream = newStream();
  for (Word i = 0; i < kRounds; ++i) {
    onHost(stream, [=] { assign(buffer, series(kCount, i)); });
    CU(cuMemcpyHtoDAsync, to + i * kBytes, buffer.data(), kBytes, stream);
  }
  for (Word i = 0; i < kRounds; ++i) EXPECT_SAME(download(to + i * kBytes, kCount, stream), series(kCount, i));
}

void alternateWithKernels(std::span<Word> block) {
  Words expected(block.begin(), block.end());
  CUstream stream = newStream();
  for (Word i = 0; i < 5; ++i) {
    fold(addressOf(block.data()), block.size(), i, stream);
    onHost(stream, [=] { assign(block, folded(Words(block.begin(), block.end()), 100)); });
    expected = folded(folded(expected, i), 100);
  }
  CU(cuStreamSynchronize, stream);
  EXPECT_SAME(block, expected);
}

void hostFunctionsOnMappedMemory() { alternateWithKernels(mapped(series(kCount, 1))); }
void hostFunctionsOnManagedMemory() { alternateWithKernels(managed(series(kCount, 2))); }

struct Callback {
  std::atomic<int> calls = 0;
  CUstream stream = nullptr;
  CUresult status = CUDA_ERROR_UNKNOWN;

  static void run(CUstream stream, CUresult status, void* data) {
    auto& self = *static_cast<Callback*>(data);
    self.stream = stream;
    self.status = status;
    ++self.calls;
  }
};

void callbacksNameTheirStream() {
  for (CUstream stream : {newStream(), CUstream{}}) {
    Callback callback;
    GIVES(CUDA_ERROR_INVALID_VALUE, cuStreamAddCallback, stream, Callback::run, &callback, 1);
    CU(cuStreamAddCallback, stream, Callback::run, &callback, 0);
    CU(cuStreamSynchronize, stream);
    EXPECT_EQ(callback.calls, 1);
    EXPECT(callback.stream == stream);
    CUDA(callback.status);
  }
}

void workOutlivesItsStream() {
  std::atomic<bool> ran = false;
  CUstream stream = newStream();
  linger(stream);
  onHost(stream, [&] { ran = true; });
  CU(cuStreamDestroy, stream);
  await([&] { return ran.load(); });
}

void oneStreamReleasesAnother() {
  struct Case {
    unsigned test;
    Word awaited, tooSoon, enough;
  };
  for (const Case& each : {Case{CU_STREAM_WAIT_VALUE_EQ, 5, 6, 5}, Case{CU_STREAM_WAIT_VALUE_GEQ, 5, 4, 9},
                           Case{CU_STREAM_WAIT_VALUE_AND, 6, 9, 2}}) {
    const CUdeviceptr flag = onDevice({each.tooSoon}), word = onDevice({1});
    CUstream waiting = newStream(), writing = newStream();
    CU(cuStreamWaitValue32, waiting, flag, each.awaited, each.test);
    fold(word, 1, 3, waiting);
    pauseBriefly();
    GIVES(CUDA_ERROR_NOT_READY, cuStreamQuery, waiting);
    fold(word, 1, 2, writing);
    CU(cuStreamWriteValue32, writing, flag, each.enough, 0);
    EXPECT_EQ(wordAt(word, waiting), folded(folded(1, 2), 3));
  }
}

void batchOfWideValues() {
  NEED_ATTRIBUTE(CAN_USE_64_BIT_STREAM_MEM_OPS);
  const CUdeviceptr words = onDevice(Words(4));
  CUstream waiting = newStream(), writing = newStream();
  std::array<CUstreamBatchMemOpParams, 2> batch{};
  batch[0].waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_64, .address = words, .value64 = 1ULL << 32};
  batch[1].writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32, .address = words + 8, .value = 7};
  CU(cuStreamBatchMemOp, waiting, batch.size(), batch.data(), 0);
  CU(cuStreamWriteValue64, writing, words, 0x2'0000'0003, 0);
  EXPECT_SAME(download(words, 4, waiting), (Words{3, 2, 7, 0}));
}

// The CPU fills the source only after the copy's call has returned.
void theCpuAndAStreamSignalThroughMappedMemory() {
  const std::span flags = mapped({0, 0}), source = pinned(Words(kCount)), result = pinned(Words(kCount));
  const CUdeviceptr data = onDevice(Words(kCount));
  CUstream stream = newStream();
  CU(cuStreamWaitValue32, stream, deviceSideOf(&flags[0]), 1, CU_STREAM_WAIT_VALUE_EQ);
  CU(cuMemcpyHtoDAsync, data, source.data(), kBytes, stream);
  fold(data, kCount, 2, stream);
  CU(cuMemcpyDtoHAsync, result.data(), data, kBytes, stream);
  CU(cuStreamWriteValue32, stream, deviceSideOf(&flags[1]), 1, 0);
  pauseBriefly();
  assign(source, series(kCount, 1));
  std::atomic_ref(flags.front()).store(1);
  await([&] { return std::atomic_ref(flags.back()) == 1; });
  EXPECT_SAME(result, folded(series(kCount, 1), 2));
  CU(cuStreamSynchronize, stream);
}

void aFlagNeverPassesTheDownloadBeforeIt() {
  constexpr std::size_t kLarge = 2 << 20;
  const std::span flags = mapped({0}), result = pinned(Words(kLarge));
  const CUdeviceptr data = onDevice(Words(kLarge));
  CUstream stream = newStream();
  for (std::uint32_t round = 1; round <= 5; ++round) {
    CU(cuMemsetD32Async, data, round, kLarge, stream);
    CU(cuMemcpyDtoHAsync, result.data(), data, result.size_bytes(), stream);
    CU(cuStreamWriteValue32, stream, deviceSideOf(flags.data()), round, 0);
    await([&] { return std::atomic_ref(flags.front()) == round; });
    EXPECT_EQ(result.back(), round);
    CU(cuStreamSynchronize, stream);
  }
}

void aFaultReachesCallbacksAndSkipsHostFunctions() {
  static Callback callback;
  static std::atomic<bool> ran = false;
  CUstream stream = newStream();
  Gate gate(stream);
  fold(0, 1, 1, stream);
  onHost(stream, [] { ran = true; });
  CU(cuStreamAddCallback, stream, Callback::run, &callback, 0);
  gate.open();
  GIVES(CUDA_ERROR_ILLEGAL_ADDRESS, cuStreamSynchronize, stream);
  await([] { return callback.calls > 0; });
  EXPECT_EQ(callback.status, CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT(!ran);
}

}  // namespace

int main() {
  start();
  RUN(hostFunctionsKeepTheirPlace);
  RUN(hostFunctionBlocksOnlyItsStream);
  RUN(hostFunctionRunsWhileTheProgramMakesNoCall);
  RUN(heldHostFunctionFillsALaterUpload);
  RUN(hostFunctionsRefillOneBuffer);
  RUN(hostFunctionsOnMappedMemory);
  RUN(hostFunctionsOnManagedMemory);
  RUN(callbacksNameTheirStream);
  RUN(workOutlivesItsStream);
  RUN(oneStreamReleasesAnother);
  RUN(batchOfWideValues);
  RUN(theCpuAndAStreamSignalThroughMappedMemory);
  RUN(aFlagNeverPassesTheDownloadBeforeIt);
  RUN(aFaultReachesCallbacksAndSkipsHostFunctions);
}
