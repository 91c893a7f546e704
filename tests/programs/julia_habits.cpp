// What Julia's CUDA.jl does, all at once: its collector stops threads with faults, it allocates in streams, kernels
// report exceptions through mapped memory, it polls before it blocks, and it may ask NVML at any time.
#include <sys/mman.h>

#include <csignal>
#include <utility>

#include "management.h"
#include "work.h"

namespace {

// Julia's threads read a page at safe points, and the collector protects it to stop them.
void* safePoint = nullptr;
std::atomic<unsigned> faults = 0;

void onFault(int, siginfo_t* fault, void*) {
  if (fault->si_addr != safePoint) std::_Exit(2);  // Julia would report a crash.
  ++faults;
  ::mprotect(safePoint, kPage, PROT_READ);
}

void installHandler() {
  static std::array<char, 1 << 16> stack;
  const stack_t alternate{.ss_sp = stack.data(), .ss_size = stack.size()};
  EXPECT_EQ(::sigaltstack(&alternate, nullptr), 0);
  safePoint = ::mmap(nullptr, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct sigaction action{};
  action.sa_sigaction = onFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  EXPECT_EQ(::sigaction(SIGSEGV, &action, nullptr), 0);
}

void collect() {
  const unsigned before = faults;
  EXPECT_EQ(::mprotect(safePoint, kPage, PROT_NONE), 0);
  EXPECT_EQ(*static_cast<volatile char*>(safePoint), 0);
  EXPECT_EQ(faults, before + 1);
}

bool isDone(CUstream stream) {
  const CUresult result = DRIVER(cuStreamQuery, stream);
  EXPECT(result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY);
  return result == CUDA_SUCCESS;
}

// Polls for a while, then leaves the wait to another thread, so that this one can go on collecting.
void synchronize(CUstream stream) {
  for (int polls = 0; polls < 256; ++polls) {
    collect();
    if (isDone(stream)) return;
  }
  std::atomic<bool> done = false;
  const std::jthread waiter([&, context = currentContext()] {
    CU(cuCtxSetCurrent, context);
    CU(cuStreamSynchronize, stream);
    done = true;
  });
  await([&] { return collect(), done.load(); });
}

CUdeviceptr allocateIn(CUstream stream, const Words& words) {
  static CUmemoryPool pool = [] {
    CUmemoryPool made = newPool();
    cuuint64_t keepAll = UINT64_MAX;
    CU(cuMemPoolSetAttribute, made, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keepAll);
    return made;
  }();
  const CUdeviceptr address = allocateOn(stream, words.size() * sizeof(Word), pool);
  CU(cuMemcpyHtoDAsync, address, words.data(), words.size() * sizeof(Word), stream);
  return address;
}

void everyResultIsANewArray() {
  CUstream stream = newStream();
  Words expected = series(3000, 1);
  CUdeviceptr array = allocateIn(stream, expected);
  for (Word step = 0; step < 20; ++step) {
    const CUdeviceptr next = allocateIn(stream, Words(expected.size() + step * kPage));
    copyByKernel(next, array, expected.size(), stream);
    fold(next, expected.size(), step, stream);
    expected = folded(expected, step);
    collect();
    CU(cuMemFreeAsync, std::exchange(array, next), stream);
  }
  synchronize(stream);
  EXPECT_SAME(download(array, expected.size(), stream), expected);
}

void nvmlAnswersInMidComputation() {
  CUstream stream = newStream();
  const CUdeviceptr array = allocateIn(stream, {1});
  fold(array, 1, 2, stream);
  Gate gate(stream);
  fold(array, 1, 3, stream);

  std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> version{};
  int cudaVersion = 0;
  CUDA(NVML(nvmlInit_v2));
  CUDA(NVML(nvmlSystemGetDriverVersion, version.data(), version.size()));
  CUDA(NVML(nvmlSystemGetCudaDriverVersion_v2, &cudaVersion));
  CUDA(NVML(nvmlShutdown));
  EXPECT(version[0] != '\0' && cudaVersion >= 12040);
  EXPECT(!isDone(stream));

  gate.open();
  synchronize(stream);
  EXPECT_EQ(wordAt(array, stream), folded(folded(1, 2), 3));
}

// The flag is read after each wait, be it a successful poll or a blocking call, and cleared by the CPU.
void kernelsRaiseAMappedFlag() {
  CUstream stream = newStream();
  const std::span<Word> flag = mapped({0});
  for (Word round = 0; round < 12; ++round) {
    const Word raised = round % 3 == 0 ? 0 : round;
    if (round % 2 == 0) linger(stream);
    launch("storeBytes", 1, stream, deviceSideOf(flag.data()), Word{1}, Word{raised != 0}, raised);
    synchronize(stream);
    EXPECT_EQ(std::exchange(flag[0], 0), raised);
  }
}

void pollingAloneSeesTheEnd() {
  CUstream stream = newStream();
  const std::span<Word> unified = managed(series(5000, 2));
  linger(stream);
  fold(addressOf(unified.data()), unified.size(), 7, stream);
  await([&] { return collect(), isDone(stream); });
  EXPECT_SAME(unified, folded(series(5000, 2), 7));
}

void theHandlerIsStillOurs() {
  struct sigaction action{};
  EXPECT_EQ(::sigaction(SIGSEGV, nullptr, &action), 0);
  EXPECT(action.sa_sigaction == onFault);
}

}  // namespace

int main() {
  installHandler();
  start();
  RUN(everyResultIsANewArray);
  RUN(nvmlAnswersInMidComputation);
  RUN(kernelsRaiseAMappedFlag);
  RUN(pollingAloneSeesTheEnd);
  RUN(theHandlerIsStillOurs);
}
