// Memory that both the CPU and kernels touch: pinned, mapped, registered and managed.
#include <sys/mman.h>

#include <csetjmp>
#include <csignal>

#include "work.h"

namespace {

constexpr std::size_t kCount = 5000;  // Several pages, and a part of one.

// One block, as the CPU and as a kernel name it.
struct Shared {
  std::span<Word> host;
  CUdeviceptr device;
};

Shared unified(std::span<Word> block) { return {block, addressOf(block.data())}; }

Word* newPages(std::size_t bytes, int protection = PROT_READ | PROT_WRITE) {
  void* pages = ::mmap(nullptr, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  EXPECT(pages != MAP_FAILED);
  return static_cast<Word*>(pages);
}

Shared registerBlock(std::span<Word> block) {
  NEED_ATTRIBUTE(HOST_REGISTER_SUPPORTED);
  CU(cuMemHostRegister, block.data(), block.size_bytes(), CU_MEMHOSTREGISTER_DEVICEMAP);
  return {block, deviceSideOf(block.data())};
}

// It neither starts nor ends on a page.
Shared registered(const Words& words) {
  const std::span block(newPages(words.size() * sizeof(Word) + kPage) + 25, words.size());
  assign(block, words);
  return registerBlock(block);
}

void takeTurns(const Shared& block) {
  Words expected(block.host.begin(), block.host.end());
  const std::size_t count = expected.size();
  CUstream stream = newStream();
  const std::function<void()> waits[] = {
      [&] { CU(cuCtxSynchronize); },
      [&] { CU(cuStreamSynchronize, stream); },
      [&] { CU(cuEventSynchronize, endOf(stream)); },
      [&] { await([&] { return DRIVER(cuStreamQuery, stream) == CUDA_SUCCESS; }); },
      [&] { await([event = endOf(stream)] { return DRIVER(cuEventQuery, event) == CUDA_SUCCESS; }); },
  };
  for (Word turn = 0; const auto& wait : waits) {
    const std::size_t changed = count * ++turn / 6;
    block.host[changed] = expected[changed] = turn;
    fold(block.device, count, turn, stream);
    wait();
    expected = folded(expected, turn);
    EXPECT_SAME(block.host, expected);
  }

  // Copies and memsets see the same bytes as the CPU and kernels.
  const CUdeviceptr other = onDevice(series(count, 9));
  CU(cuMemcpyAsync, block.device, other, count * sizeof(Word), stream);
  fold(block.device, count, 7, stream);
  CU(cuMemsetD32Async, block.device, 5, 1, stream);
  CU(cuMemcpyAsync, other, block.device, count * sizeof(Word), stream);
  expected = folded(series(count, 9), 7);
  expected[0] = 5;
  EXPECT_SAME(download(other, count, stream), expected);
  EXPECT_SAME(block.host, expected);
}

void mappedMemory() {
  const std::span block = mapped(series(kCount, 1));
  EXPECT_EQ(deviceSideOf(&block[100]), deviceSideOf(block.data()) + 100 * sizeof(Word));
  unsigned flags = 0;
  CU(cuMemHostGetFlags, &flags, block.data());
  EXPECT(flags & CU_MEMHOSTALLOC_DEVICEMAP);
  takeTurns({block, deviceSideOf(block.data())});
  CU(cuMemFreeHost, block.data());
}

void unflaggedPinnedMemory() {
  NEED_ATTRIBUTE(UNIFIED_ADDRESSING);
  takeTurns(unified(pinned(series(kCount, 2))));
}

void registeredMemory() {
  const Shared block = registered(series(kCount, 3));
  EXPECT_EQ(pointerAttribute<unsigned>(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addressOf(block.host.data())),
            CU_MEMORYTYPE_HOST);
  takeTurns(block);
  const Words last(block.host.begin(), block.host.end());
  CU(cuMemHostUnregister, block.host.data());
  EXPECT_SAME(block.host, last);
  assign(block.host, series(kCount, 4));
  takeTurns(registerBlock(block.host));
}

void registrationErrors() {
  const Shared block = registered(Words(kCount));
  GIVES(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister, block.host.data(), block.host.size_bytes(), 0);
  GIVES(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister, &block.host[100], 64, 0);
  CU(cuMemHostUnregister, block.host.data());
  GIVES(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister, block.host.data());
  CUdeviceptr address = 0;
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemHostGetDevicePointer, &address, block.host.data(), 0);
}

void registrationsSharingAPage() {
  const std::span all(newPages(3 * kPage), 3 * kPage / sizeof(Word));
  const Shared first = registerBlock(all.subspan(10, 1500)), second = registerBlock(all.subspan(1520, 1500));
  fold(first.device, 1500, 1);
  fold(second.device, 1500, 2);
  all[1515] = 3;  // Between the two.
  CU(cuCtxSynchronize);
  CU(cuMemHostUnregister, first.host.data());
  fold(second.device, 1500, 4);
  CU(cuCtxSynchronize);
  Words expected(all.size());
  std::fill_n(&expected[10], 1500, 1);
  std::fill_n(&expected[1520], 1500, folded(2, 4));
  expected[1515] = 3;
  EXPECT_SAME(all, expected);
  CU(cuMemHostUnregister, second.host.data());
}

void managedMemory() {
  const Shared block = unified(managed(series(kCount, 5)));
  EXPECT(pointerAttribute<unsigned>(CU_POINTER_ATTRIBUTE_IS_MANAGED, block.device + 8));
  EXPECT_EQ(pointerAttribute<CUdeviceptr>(CU_POINTER_ATTRIBUTE_HOST_POINTER, block.device), block.device);
  takeTurns(block);
  CU(cuMemFree, block.device);
  takeTurns(unified(managed(series(kCount, 6))));  // Likely at the same address.

  CUdeviceptr address = 0;
  GIVES(CUDA_ERROR_INVALID_VALUE, cuMemAllocManaged, &address, kPage, 0);
}

void managedMemoryAttachedToAStream() {
  const Shared mine = unified(managed(Words(kCount, 1)));
  CUstream stream = newStream(), busy = newStream();
  CU(cuStreamAttachMemAsync, stream, mine.device, 0, CU_MEM_ATTACH_SINGLE);
  CU(cuStreamSynchronize, stream);
  linger(busy);
  mine.host[0] = 2;  // Allowed on any device, since the block's own stream is idle.
  fold(mine.device, 1, 3, stream);
  CU(cuStreamSynchronize, stream);
  EXPECT_EQ(mine.host[0], folded(2, 3));
  CU(cuCtxSynchronize);
}

void adviceAndPrefetching() {
  needConcurrentManagedAccess();
  const Shared block = unified(managed(series(kCount, 7)));
  const std::size_t bytes = block.host.size_bytes();
  CU(cuMemAdvise, block.device, bytes, CU_MEM_ADVISE_SET_READ_MOSTLY, kFirstDevice);
  CU(cuMemPrefetchAsync, block.device, bytes, kFirstDevice, 0, nullptr);
  fold(block.device, kCount, 1);
  CU(cuMemPrefetchAsync, block.device, bytes, CUmemLocation{CU_MEM_LOCATION_TYPE_HOST}, 0, nullptr);
  CU(cuCtxSynchronize);
  EXPECT_SAME(block.host, folded(series(kCount, 7), 1));
  int answer = 0;
  CU(cuMemRangeGetAttribute, &answer, sizeof answer, CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY, block.device, bytes);
  EXPECT_EQ(answer, 1);
  CU(cuMemRangeGetAttribute, &answer, sizeof answer, CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, block.device,
     bytes);
  EXPECT_EQ(answer, CU_DEVICE_CPU);
}

// While its kernel is under way, the CPU writes the bytes midway between the kernel's.
void interleave(const Shared& block) {
  auto* bytes = reinterpret_cast<volatile std::uint8_t*>(block.host.data());
  for (const Word stride : {2, 4, 128}) {
    const Word count = block.host.size_bytes() / stride;
    assign(block.host, Words(block.host.size()));
    launch("storeBytes", 64, nullptr, block.device, stride, count / 2, Word{0xd0});
    linger(nullptr);
    launch("storeBytes", 64, nullptr, block.device, stride, count, Word{0xd1});
    for (Word i = 0; i < count; ++i) bytes[i * stride + stride / 2] = 0xc1;
    CU(cuCtxSynchronize);
    for (Word i = 0; i < count * stride; ++i) {
      EXPECT_EQ(bytes[i], i % stride == 0 ? 0xd1 : i % stride == stride / 2 ? 0xc1 : 0);
    }
  }
}

void bothSidesWriteOnePinnedWord() { interleave(unified(mapped(Words(2048)))); }
void bothSidesWriteOneRegisteredWord() { interleave(registered(Words(2048))); }

void bothSidesWriteOneManagedWord() {
  needConcurrentManagedAccess();
  interleave(unified(managed(Words(2048))));
}

Words pointerTo(CUdeviceptr address) { return {static_cast<Word>(address), static_cast<Word>(address >> 32)}; }

// The kernel's arguments never name the block that it changes.
void reachThroughPointers(const std::function<std::span<Word>()>& newTarget) {
  const std::function<CUdeviceptr(CUdeviceptr)> holders[] = {
      [](CUdeviceptr next) { return onDevice(pointerTo(next)); },
      [](CUdeviceptr next) { return addressOf(pinned(pointerTo(next)).data()); },
      [](CUdeviceptr next) { return addressOf(managed(pointerTo(next)).data()); },
      [](CUdeviceptr next) {  // Uploaded from pinned memory.
        const CUdeviceptr holder = onDevice(Words(2));
        CU(cuMemcpyHtoDAsync, holder, pinned(pointerTo(next)).data(), sizeof next, nullptr);
        return holder;
      },
  };
  for (const auto& holder : holders) {
    for (const Word hops : {1, 2}) {
      const std::span target = newTarget();
      CUdeviceptr start = addressOf(&target[1500]);
      for (Word i = 0; i < hops; ++i) start = holder(start);
      for (const Word value : {1, 2}) {
        target[1500] = value;
        launch("foldThrough", 1, nullptr, start, hops, Word{9});
        CU(cuCtxSynchronize);
        EXPECT_EQ(target[1500], folded(value, 9));
      }
    }
  }
}

void pinnedMemoryBehindPointers() {
  reachThroughPointers([] { return pinned(Words(2000)); });
}

void managedMemoryBehindPointers() {
  reachThroughPointers([] { return managed(Words(2000)); });
}

void pointerStoredAfterItsHolderWasUsed() {
  const std::span holder = pinned(Words(2));
  for (const Word value : {1, 2, 3}) {
    const std::span target = pinned({value});
    assign(holder, pointerTo(addressOf(target.data())));
    launch("foldThrough", 1, nullptr, holder.data(), Word{1}, Word{9});
    CU(cuCtxSynchronize);
    EXPECT_EQ(target[0], folded(value, 9));
  }
}

void passThroughAFile(const Shared& block) {
  const int file = ::memfd_create("words", 0);
  const auto bytes = static_cast<ssize_t>(block.host.size_bytes());
  for (const Word seed : {1, 2}) {  // The second time, a kernel has used the block.
    Words words = series(kCount, seed);
    EXPECT_EQ(::pwrite(file, words.data(), bytes, 0), bytes);
    EXPECT_EQ(::pread(file, block.host.data(), bytes, 0), bytes);
    fold(block.device, kCount, 3);
    CU(cuCtxSynchronize);
    EXPECT_EQ(::pwrite(file, block.host.data(), bytes, 0), bytes);
    EXPECT_EQ(::pread(file, words.data(), bytes, 0), bytes);
    EXPECT_SAME(words, folded(series(kCount, seed), 3));
  }
  ::close(file);
}

void systemCallsOnPinnedMemory() { passThroughAFile(unified(pinned(Words(kCount)))); }
void systemCallsOnRegisteredMemory() { passThroughAFile(registered(Words(kCount))); }
void systemCallsOnManagedMemory() { passThroughAFile(unified(managed(Words(kCount)))); }

sigjmp_buf afterFault;
volatile std::sig_atomic_t faults = 0;

void onFault(int) {
  faults = faults + 1;
  siglongjmp(afterFault, 1);
}

void ownFaultHandlerIsLeftAlone() {
  const Shared before = unified(managed(Words(kCount)));
  EXPECT(std::signal(SIGSEGV, onFault) == SIG_DFL);
  if (sigsetjmp(afterFault, 1) == 0) {
    takeTurns(before);
    takeTurns(unified(mapped(Words(kCount))));
  }
  EXPECT_EQ(faults, 0);
  if (sigsetjmp(afterFault, 1) == 0) *static_cast<volatile Word*>(newPages(kPage, PROT_NONE)) = 1;
  EXPECT_EQ(faults, 1);
  EXPECT(std::signal(SIGSEGV, SIG_DFL) == onFault);
}

// The CPU makes no CUDA call until the kernel has had its last turn.
void converse(const Shared& block) {
  constexpr Word kTurns = 5;
  const std::atomic_ref mine(block.host[0]), theirs(block.host[1]);
  launch("converse", 1, nullptr, block.device, kTurns);
  for (Word turn = 1, expected = 0; turn <= kTurns; ++turn) {
    block.host[2] = expected = folded(expected, 100);
    mine = turn;
    await([&] { return theirs == turn; });
    expected = folded(expected, turn);
    EXPECT_EQ(block.host[2], expected);
  }
  CU(cuCtxSynchronize);
}

void spinningOnMappedFlags() { converse(unified(mapped(Words(3)))); }
void spinningOnRegisteredFlags() { converse(registered(Words(3))); }

void anotherThreadReleasesASpinningKernel() {
  const std::span flag = mapped({0});
  launch("awaitWord", 1, nullptr, deviceSideOf(flag.data()), Word{1});
  const std::jthread releaser([&] {
    pauseBriefly();
    std::atomic_ref(flag.front()).store(1);
  });
  CU(cuCtxSynchronize);
}

void aPageableDownloadIsThereOnReturn() {
  const CUdeviceptr from = onDevice(series(kCount, 1));
  Words to(kCount);
  CUstream stream = newStream();
  linger(stream);
  fold(from, kCount, 2, stream);
  CU(cuMemcpyDtoHAsync, to.data(), from, kCount * sizeof(Word), stream);
  EXPECT_SAME(to, folded(series(kCount, 1), 2));
}

void downloadThenUpload() {
  for (const std::size_t count : {std::size_t{1}, kCount, std::size_t{300'000}}) {
    const CUdeviceptr from = onDevice(series(count, 1)), to = onDevice(Words(count));
    const std::span buffer = pinned(Words(count));
    const std::size_t bytes = buffer.size_bytes();
    CUstream first = newStream(), second = newStream();
    linger(first);
    CU(cuMemcpyDtoHAsync, buffer.data(), from, bytes, first);
    CU(cuStreamWaitEvent, second, endOf(first), 0);
    CU(cuMemcpyHtoDAsync, to, buffer.data(), bytes, second);
    EXPECT_SAME(download(to, count, second), series(count, 1));
  }
}

void kernelsAndCopiesShareAPinnedBlock() {
  const CUdeviceptr from = onDevice(series(kCount, 1)), to = onDevice(Words(kCount));
  const Shared buffer = unified(pinned(Words(kCount)));
  CUstream stream = newStream();
  linger(stream);
  CU(cuMemcpyDtoHAsync, buffer.host.data(), from, kCount * sizeof(Word), stream);
  fold(buffer.device, kCount, 2, stream);  // The first time that a kernel is given the block.
  CU(cuMemcpyHtoDAsync, to, buffer.host.data(), kCount * sizeof(Word), stream);
  EXPECT_SAME(download(to, kCount, stream), folded(series(kCount, 1), 2));
  EXPECT_SAME(buffer.host, folded(series(kCount, 1), 2));
}

}  // namespace

int main() {
  start();
  RUN(mappedMemory);
  RUN(unflaggedPinnedMemory);
  RUN(registeredMemory);
  RUN(registrationErrors);
  RUN(registrationsSharingAPage);
  RUN(managedMemory);
  RUN(managedMemoryAttachedToAStream);
  RUN(adviceAndPrefetching);
  RUN(bothSidesWriteOnePinnedWord);
  RUN(bothSidesWriteOneRegisteredWord);
  RUN(bothSidesWriteOneManagedWord);
  RUN(pinnedMemoryBehindPointers);
  RUN(managedMemoryBehindPointers);
  RUN(pointerStoredAfterItsHolderWasUsed);
  RUN(systemCallsOnPinnedMemory);
  RUN(systemCallsOnRegisteredMemory);
  RUN(systemCallsOnManagedMemory);
  RUN(ownFaultHandlerIsLeftAlone);
  RUN(aPageableDownloadIsThereOnReturn);
  RUN(downloadThenUpload);
  RUN(kernelsAndCopiesShareAPinnedBlock);
  RUN(spinningOnMappedFlags);
  RUN(spinningOnRegisteredFlags);
  RUN(anotherThreadReleasesASpinningKernel);
}
