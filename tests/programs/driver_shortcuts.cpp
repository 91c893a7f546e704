// Habits that a remote driver can serve with few waits, and the results that it must not get wrong in doing so.
#include <sys/wait.h>

#include <cmath>
#include <set>

#include "graph.h"

namespace {

constexpr Word kSteps = 100;
constexpr std::size_t kCount = 256, kBytes = kCount * sizeof(Word);

CUdeviceptr plainBlock(std::size_t bytes) {
  CUdeviceptr address = 0;
  CU(cuMemAlloc, &address, bytes);
  return address;
}

// Makes a habit of one size.
void cycle(CUstream stream, std::size_t bytes, CUmemoryPool pool = nullptr) {
  for (int i = 0; i < 3; ++i) CU(cuMemFreeAsync, allocateOn(stream, bytes, pool), stream);
}

std::size_t freeBytes() {
  std::size_t free = 0, total = 0;
  CU(cuMemGetInfo, &free, &total);
  return free;
}

// In a child, since it must come before cuInit.
void theEnvironmentCountsAsAtInit() {
  if (::fork() == 0) {
    int number = 0;
    CU(cuDriverGetVersion, &number);
    ::setenv("CUDA_VISIBLE_DEVICES", "0", 1);
    CU(cuInit, 0);
    CU(cuDeviceGetCount, &number);
    EXPECT_EQ(number, 1);
    std::_Exit(0);
  }
  int status = -1;
  ::wait(&status);
  EXPECT_EQ(status, 0);
}

void steadySteps() {
  CUstream stream = newStream();
  CUevent event = newEvent();
  const std::span in = pinned(Words(kCount)), out = pinned(Words(kCount));
  for (Word step = 0; step < kSteps; ++step) {
    assign(in, series(kCount, step));
    const CUdeviceptr first = allocateOn(stream, kBytes), second = allocateOn(stream, kBytes),
                      third = allocateOn(stream, 3 * kBytes);
    CU(cuMemcpyHtoDAsync, first, in.data(), kBytes, stream);
    CU(cuMemsetD32Async, second, 0, kCount, stream);
    fold(first, kCount, step, stream);
    copyByKernel(third, first, kCount, stream);
    CU(cuMemFreeAsync, first, stream);
    CU(cuMemFreeAsync, second, stream);
    CU(cuEventRecord, event, stream);
    EXPECT(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) > 0);
    CU(cuMemcpyDtoHAsync, out.data(), third, kBytes, stream);
    CU(cuMemFreeAsync, third, stream);
    CU(cuStreamSynchronize, stream);
    CU(cuEventQuery, event);
    EXPECT_SAME(out, folded(series(kCount, step), step));
  }
}

void aFreedBlockIsGone() {
  std::set<unsigned long long> ids;
  for (Word step = 0; step < kSteps; ++step) {
    const CUdeviceptr block = plainBlock(kMebibyte);
    EXPECT(ids.insert(pointerAttribute<unsigned long long>(CU_POINTER_ATTRIBUTE_BUFFER_ID, block)).second);
    CU(cuMemFree, block);
    unsigned type = 0;
    GIVES(CUDA_ERROR_INVALID_VALUE, cuPointerGetAttribute, &type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, block);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuMemFree, block);
  }
}

void aFreeStillWaitsForWork() {
  CUstream stream = newStream();
  for (int i = 0; i < 3; ++i) {
    const CUdeviceptr block = plainBlock(kBytes);
    linger(stream);
    CUevent end = endOf(stream);
    CU(cuMemFree, block);
    CU(cuEventQuery, end);
  }
}

void anotherStreamWaitsItsTurnForABlock() {
  const CUdeviceptr result = onDevice(Words(kCount));
  CUstream slow = newStream(), eager = newStream();
  for (Word step = 1; step <= 4; ++step) {
    const CUdeviceptr first = allocateOn(slow, kBytes);
    CU(cuMemsetD32Async, first, step, kCount, slow);
    linger(slow);
    CU(cuMemcpyDtoDAsync, result, first, kBytes, slow);
    CU(cuMemFreeAsync, first, slow);
    const CUdeviceptr second = allocateOn(eager, kBytes);
    CU(cuMemsetD32Async, second, 0, kCount, eager);
    EXPECT_SAME(download(result, kCount, slow), Words(kCount, step));
    CU(cuStreamSynchronize, eager);
  }
}

void aPoolCountsOnlyWhatTheProgramHolds() {
  CUmemoryPool pool = newPool();
  CUstream stream = newStream();
  for (const std::size_t mebibytes : {2, 6, 4}) cycle(stream, mebibytes * kMebibyte, pool);
  CU(cuStreamSynchronize, stream);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
  EXPECT_EQ(amount(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH), 6 * kMebibyte);
  CU(cuStreamQuery, stream);
}

void freedMemoryIsFree() {
  CUstream stream = newStream(), shortLived = newStream();
  const std::size_t before = freeBytes();
  for (int i = 0; i < 3; ++i) CU(cuMemFree, plainBlock(32 * kMebibyte));
  cycle(stream, 34 * kMebibyte);
  cycle(shortLived, 36 * kMebibyte);
  CU(cuStreamDestroy, shortLived);
  CU(cuCtxSynchronize);
  EXPECT(freeBytes() + 16 * kMebibyte > before);
}

void freedMemoryServesAnotherSize() {
  CUmemoryPool pool = newPool(64 * kMebibyte);
  CUstream stream = newStream();
  for (const std::size_t mebibytes : {40, 50, 60}) cycle(stream, mebibytes * kMebibyte, pool);
  CU(cuStreamSynchronize, stream);
}

void aCapturedAllocationIsTheGraphs() {
  CUstream stream = newStream();
  cycle(stream, kBytes);
  CUgraph graph = capture(stream, [&] { CU(cuMemFreeAsync, allocateOn(stream, kBytes), stream); });
  EXPECT_EQ(nodesOf(graph).size(), 2);
  replay(instantiate(graph), stream);
}

void manySmallUploadsFromOneBuffer() {
  constexpr std::size_t kUploads = 200'000, kSlots = 1000;
  const CUdeviceptr slots = plainBlock(kSlots * kBytes), total = plainBlock(kUploads * sizeof(Word));
  Words source(kCount), expected(kUploads);
  for (Word i = 0; i < kUploads; ++i) {
    source.front() = source.back() = expected[i] = i * 2654435761U;
    CU(cuMemcpyHtoDAsync, slots + i % kSlots * kBytes, source.data(), kBytes, nullptr);
    source.front() = source.back() = 0;
    if (i % kSlots != kSlots - 1) continue;
    const CUDA_MEMCPY2D lastWords{.srcXInBytes = kBytes - sizeof(Word),
                                  .srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                  .srcDevice = slots,
                                  .srcPitch = kBytes,
                                  .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                  .dstDevice = total + (i + 1 - kSlots) * sizeof(Word),
                                  .dstPitch = sizeof(Word),
                                  .WidthInBytes = sizeof(Word),
                                  .Height = kSlots};
    CU(cuMemcpy2DUnaligned, &lastWords);
  }
  EXPECT_SAME(download(total, kUploads), expected);
}

// As PyTorch moves a model. Another stream must see each upload, once that has been synchronised.
void uploadsThatAreEachSynchronised() {
  CUstream stream = newStream(), reader = newStream();
  const CUdeviceptr block = plainBlock(kSteps * kBytes + 8 * kMebibyte);
  const Words all = series(kSteps * kCount + 2 * kMebibyte, 3);
  for (std::size_t step = 0; step <= kSteps; ++step) {
    CU(cuMemcpyHtoDAsync, block + step * kBytes, &all[step * kCount], step < kSteps ? kBytes : 8 * kMebibyte, stream);
    CU(cuStreamSynchronize, stream);
  }
  EXPECT_EQ(wordAt(block + (all.size() - 1) * sizeof(Word), reader), all.back());
  EXPECT_SAME(download(block, all.size(), reader), all);

  CU(cuCtxSynchronize);
  CU(cuMemcpyHtoDAsync, block, all.data(), kBytes, stream);
  linger(stream);
  CUevent end = endOf(stream);
  CU(cuMemcpyHtoDAsync, block, all.data(), kBytes, stream);
  CU(cuStreamSynchronize, stream);
  CU(cuEventQuery, end);
}

void valuesInAStream() {
  CUstream stream = newStream();
  const CUdeviceptr words = onDevice(Words(kSteps + 1));
  Words expected;
  for (Word step = 0; step < kSteps; ++step) {
    CU(cuStreamWriteValue32, stream, words + step * sizeof(Word), expected.emplace_back(step + 7), 0);
    CU(cuStreamWaitValue32, stream, words + step * sizeof(Word), step + 7, CU_STREAM_WAIT_VALUE_EQ);
  }
  GIVES(CUDA_ERROR_INVALID_VALUE, cuStreamWriteValue32, stream, words + 1, 0, 0);
  GIVES(CUDA_ERROR_INVALID_VALUE, cuStreamWriteValue32, stream, words, 0, 0x4000);
  EXPECT_SAME(download(words, kSteps, stream), expected);
}

void aLongChainOfNodes() {
  const CUdeviceptr word = onDevice({1});
  CUgraph graph = newGraph();
  Nodes chain;
  Word expected = 1;
  for (Word step = 0; step < kSteps; ++step) {
    chain.push_back(addFold(graph, step == 0 ? Nodes{} : Nodes{chain.back()}, word, 1, step));
    expected = folded(expected, step);
  }
  CUgraphNode node = nullptr;
  const Nodes twice(2, chain.back());
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphAddKernelNode, &node, graph, twice.data(), 2, FoldNode(word, 1, 0).get());
  GIVES(CUDA_ERROR_INVALID_VALUE, cuGraphAddKernelNode, &node, newGraph(), twice.data(), 1, FoldNode(word, 1, 0).get());
  EXPECT_EQ(typeOf(chain.back()), CU_GRAPH_NODE_TYPE_KERNEL);
  EXPECT(std::ranges::is_permutation(nodesOf(graph), chain));
  replay(instantiate(graph));
  EXPECT_EQ(wordAt(word), expected);
}

// Kernel i has i % 4 unused parameters, and then stores i.
void aModuleOfManyKernels() {
  constexpr Word kKernels = 1000;
  std::string text = ".version 7.0\n.target sm_52\n.address_size 64\n";
  for (Word i = 0; i < kKernels; ++i) {
    text += ".visible .entry k" + std::to_string(i) + "(";
    for (Word unused = 0; unused < i % 4; ++unused) text += ".param .u64 unused" + std::to_string(unused) + ", ";
    text += ".param .u64 to) { .reg .b64 %to; .reg .b32 %i; ld.param.u64 %to, [to]; mov.u32 %i, " + std::to_string(i) +
            "; st.u32 [%to], %i; ret; }\n";
  }
  CUmodule module = nullptr;
  CU(cuModuleLoadData, &module, text.c_str());
  CUdeviceptr word = onDevice({0});
  std::array<void*, 4> arguments{&word, &word, &word, &word};
  std::set<CUfunction> all;
  CUfunction function = nullptr;
  for (Word i = 0; i < kKernels; ++i) {
    CU(cuModuleGetFunction, &function, module, ("k" + std::to_string(i)).c_str());
    EXPECT(all.insert(function).second);
    std::size_t offset = 0;
    CU(cuFuncGetParamInfo, function, i % 4, &offset, nullptr);
    GIVES(CUDA_ERROR_INVALID_VALUE, cuFuncGetParamInfo, function, i % 4 + 1, &offset, nullptr);
    if (i % 199 != 0) continue;
    CU(cuLaunchKernel, function, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr);
    EXPECT_EQ(wordAt(word), i);
  }
  GIVES(CUDA_ERROR_NOT_FOUND, cuModuleGetFunction, &function, module, "k1000");
  CU(cuModuleUnload, module);
}

// As CUDA 12's runtime loads each file's kernels.
void librariesAndTheirModules() {
  const std::string image = contentsOf(besideProgram("module.ptx"));
  for (int i = 0; i < 20; ++i) {
    CUlibrary library = nullptr;
    CUmodule module = nullptr;
    CUfunction function = nullptr;
    CU(cuLibraryLoadData, &library, image.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0);
    CU(cuLibraryGetModule, &module, library);
    CU(cuModuleGetFunction, &function, module, "fill");
    GIVES(CUDA_ERROR_NOT_PERMITTED, cuModuleUnload, module);
    if (i < 19) continue;
    short scale = 2;
    CUdeviceptr out = plainBlock(kBytes);
    std::array<void*, 2> arguments{&scale, &out};
    CU(cuLaunchKernel, function, 1, 1, 1, 2, 1, 1, 0, nullptr, arguments.data(), nullptr);
    EXPECT_SAME(download(out, 2), (Words{100, 102}));
  }
}

void timedSteps() {
  CUstream stream = newStream();
  std::vector<CUevent> events{endOf(stream)};
  const auto between = [](CUevent start, CUevent end) {
    float milliseconds = -1;
    CU(cuEventElapsedTime, &milliseconds, start, end);
    return milliseconds;
  };
  CU(cuEventSynchronize, events[0]);
  EXPECT(between(events[0], events[0]) == 0);
  for (Word step = 0; step < kSteps; ++step) {
    if (step % 25 == 9) linger(stream);
    events.push_back(endOf(stream));
  }
  CU(cuStreamSynchronize, stream);
  float sum = 0;
  for (Word step = 0; step < kSteps; ++step) sum += between(events[step], events[step + 1]);
  EXPECT(between(events[9], events[10]) > 2);
  EXPECT(std::abs(sum - between(events.front(), events.back())) < 0.2);

  linger(stream);
  CU(cuEventRecord, events[9], stream);
  CU(cuStreamSynchronize, stream);
  EXPECT(between(events[9], events[10]) < 0);
}

void repeatedQuestions() {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CU(cuModuleLoadData, &module, contentsOf(besideProgram("module.ptx")).c_str());
  CU(cuModuleGetFunction, &function, module, "fill");
  for (Word step = 0; step < kSteps; ++step) {
    CUdeviceptr bias = 0;
    std::size_t size = 0;
    int value = 0;
    CU(cuModuleGetGlobal, &bias, &size, module, "bias");
    EXPECT_EQ(size, sizeof(int));
    if (step == kSteps - 1) EXPECT_EQ(wordAt(bias), 100);
    for (int which = 0; which <= CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT; ++which)
      CU(cuFuncGetAttribute, &value, static_cast<CUfunction_attribute>(which), function);
    EXPECT_EQ(value, step <= 50 ? CU_SHAREDMEM_CARVEOUT_DEFAULT : 25);
    if (step == 50) CU(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 25);
  }
}

// Written by stores and by read(), before and after the device has written the same pages.
void scatteredWritesToALargeManagedBlock() {
  constexpr std::size_t kWords = 4 * kMebibyte + 3, kStride = 2 * kPage / sizeof(Word) + 1;
  Words expected(kWords);
  const std::span block = managed(expected);
  const CUdeviceptr copy = plainBlock(block.size_bytes());
  std::array<int, 2> pipe{};
  EXPECT_EQ(::pipe(pipe.data()), 0);
  for (Word round = 1; round <= 4; ++round) {
    for (std::size_t at = round % 2; at < kWords; at += kStride * round) block[at] = expected[at] = round + at;
    EXPECT_EQ(::write(pipe[1], &round, sizeof round), sizeof round);
    EXPECT_EQ(::read(pipe[0], &block.back(), sizeof round), sizeof round);
    expected.back() = round;
    fold(addressOf(&block[kStride]), 1, round);
    expected[kStride] = folded(expected[kStride], round);
    CU(cuMemcpyDtoD, copy, addressOf(block.data()), block.size_bytes());
    EXPECT_SAME(download(copy, kWords), expected);
    EXPECT_SAME(block, expected);
  }
  CU(cuMemFree, addressOf(block.data()));
}

}  // namespace

int main() {
  RUN(theEnvironmentCountsAsAtInit);
  start();
  RUN(steadySteps);
  RUN(aFreedBlockIsGone);
  RUN(aFreeStillWaitsForWork);
  RUN(anotherStreamWaitsItsTurnForABlock);
  RUN(aPoolCountsOnlyWhatTheProgramHolds);
  RUN(freedMemoryIsFree);
  RUN(freedMemoryServesAnotherSize);
  RUN(aCapturedAllocationIsTheGraphs);
  RUN(manySmallUploadsFromOneBuffer);
  RUN(uploadsThatAreEachSynchronised);
  RUN(valuesInAStream);
  RUN(aLongChainOfNodes);
  RUN(aModuleOfManyKernels);
  RUN(librariesAndTheirModules);
  RUN(timedSteps);
  RUN(repeatedQuestions);
  RUN(scatteredWritesToALargeManagedBlock);
}
