// Memory and events that two processes share, and processes that exit with work pending. This process never starts
// CUDA, so that its children can.
#include <sys/socket.h>
#include <sys/wait.h>

#include "graph.h"

namespace {

constexpr std::size_t kCount = 5000, kBytes = kCount * sizeof(Word);
constexpr int kLackingStatus = 77;

pid_t spawn(const std::function<void()>& body) {
  const pid_t child = ::fork();
  if (child != 0) return child;
  try {
    start();
    body();
  } catch (const Lacking&) {
    std::exit(kLackingStatus);
  }
  std::exit(0);
}

int exitStatusOf(pid_t child) {
  int status = 0;
  EXPECT_EQ(::waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

// One end of a socket pair.
struct Peer {
  template <typename T>
  void send(const T& value) const {
    EXPECT_EQ(::write(socket, &value, sizeof value), sizeof value);
  }

  template <typename T>
  T receive() const {
    T value{};
    EXPECT_EQ(::read(socket, &value, sizeof value), sizeof value);
    return value;
  }

  void signal() const { send('!'); }
  void awaitSignal() const { receive<char>(); }

  // Sends `file` and closes it, or with -1 receives one.
  int pass(int file) const {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof file)> control{};
    char byte = 0;
    iovec data{&byte, 1};
    msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    *header = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &file, sizeof file);
    EXPECT_EQ(file < 0 ? ::recvmsg(socket, &message, 0) : ::sendmsg(socket, &message, 0), 1);
    if (file >= 0) return ::close(file);
    std::memcpy(&file, CMSG_DATA(header), sizeof file);
    return file;
  }

  int socket;
};

// Both first check that the device has `feature`.
void together(CUdevice_attribute feature, const char* name, void (*owner)(Peer), void (*guest)(Peer)) {
  std::array<int, 2> ends{};
  EXPECT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
  const auto side = [&](int end, void (*body)(Peer)) {
    return spawn([&] {
      ::close(ends[1 - end]);
      NEED(attribute(feature));
      body({ends[end]});
    });
  };
  const std::array children = {side(0, owner), side(1, guest)};
  for (const int end : ends) ::close(end);
  const std::array statuses = {exitStatusOf(children[0]), exitStatusOf(children[1])};
  if (statuses == std::array{kLackingStatus, kLackingStatus}) throw Lacking{name};
  for (const int status : statuses) EXPECT_EQ(status, 0);
}

#define WITH(name) CU_DEVICE_ATTRIBUTE_##name, #name

void offer(const Peer& guest, CUdeviceptr block) {
  upload(block, series(kCount, 1));
  guest.signal();
  guest.awaitSignal();
  EXPECT_SAME(download(block, kCount), folded(series(kCount, 1), 2));
}

void accept(const Peer& owner, CUdeviceptr block, const std::function<void()>& letGo) {
  owner.awaitSignal();
  EXPECT_SAME(download(block, kCount), series(kCount, 1));
  fold(block, kCount, 2);
  CU(cuCtxSynchronize);
  letGo();
  owner.signal();
}

CUdeviceptr share(const Peer& guest, CUdeviceptr block) {
  CUipcMemHandle handle{};
  CU(cuIpcGetMemHandle, &handle, block);
  guest.send(handle);
  return block;
}

CUdeviceptr open(const CUipcMemHandle& handle) {
  CUdeviceptr block = 0;
  CU(cuIpcOpenMemHandle, &block, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  return block;
}

void sharedMemory() {
  together(
      WITH(IPC_EVENT_SUPPORTED),
      [](Peer guest) {
        const CUdeviceptr block = share(guest, onDevice(Words(kCount)));
        offer(guest, block);
        CU(cuMemFree, block);
      },
      [](Peer owner) {
        const auto handle = owner.receive<CUipcMemHandle>();
        const CUdeviceptr block = open(handle);
        EXPECT_EQ(open(handle), block);
        CU(cuIpcCloseMemHandle, block);
        accept(owner, block, [&] { CU(cuIpcCloseMemHandle, block); });
      });
}

// A record is visible to the other process as soon as its call has returned.
void sharedEvents() {
  together(
      WITH(IPC_EVENT_SUPPORTED),
      [](Peer guest) {
        const CUdeviceptr word = share(guest, onDevice({1}));
        CUevent event = newEvent(CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING);
        CUipcEventHandle handle{};
        EXPECT(DRIVER(cuIpcGetEventHandle, &handle, newEvent()) != CUDA_SUCCESS);
        CU(cuIpcGetEventHandle, &handle, event);
        guest.send(handle);
        guest.awaitSignal();
        linger(nullptr);
        fold(word, 1, 2);
        CU(cuEventRecord, event, nullptr);
        guest.signal();
        guest.awaitSignal();
        CU(cuEventSynchronize, event);
        EXPECT_EQ(wordAt(word, newStream()), folded(folded(1, 2), 3));
        guest.signal();
        guest.awaitSignal();
      },
      [](Peer owner) {
        const CUdeviceptr word = open(owner.receive<CUipcMemHandle>());
        CUevent event = nullptr;
        CU(cuIpcOpenEventHandle, &event, owner.receive<CUipcEventHandle>());
        owner.signal();
        owner.awaitSignal();
        CU(cuStreamWaitEvent, nullptr, event, 0);
        fold(word, 1, 3);
        linger(nullptr);
        CU(cuEventRecord, event, nullptr);
        owner.signal();
        owner.awaitSignal();
        CU(cuEventQuery, event);
        CU(cuEventDestroy, event);
        CU(cuIpcCloseMemHandle, word);
        owner.signal();
      });
}

constexpr auto kByFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr CUmemAllocationProp kExportable = {CU_MEM_ALLOCATION_TYPE_PINNED, kByFile, kFirstDevice};
constexpr CUmemAccessDesc kAccess = {kFirstDevice, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};

std::size_t granule() {
  std::size_t bytes = 0;
  CU(cuMemGetAllocationGranularity, &bytes, &kExportable, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return (kBytes + bytes - 1) / bytes * bytes;
}

CUdeviceptr mapAndRelease(CUmemGenericAllocationHandle memory) {
  CUdeviceptr block = 0;
  CU(cuMemAddressReserve, &block, granule(), 0, 0, 0);
  CU(cuMemMap, block, granule(), 0, memory, 0);
  CU(cuMemSetAccess, block, granule(), &kAccess, 1);
  CU(cuMemRelease, memory);
  return block;
}

void* asHandle(int file) { return reinterpret_cast<void*>(std::intptr_t{file}); }

void memoryByFileDescriptor() {
  together(
      WITH(HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED),
      [](Peer guest) {
        CUmemGenericAllocationHandle memory = 0;
        int file = -1;
        CU(cuMemCreate, &memory, granule(), &kExportable, 0);
        CU(cuMemExportToShareableHandle, &file, memory, kByFile, 0);
        guest.pass(file);
        offer(guest, mapAndRelease(memory));
      },
      [](Peer owner) {
        CUmemGenericAllocationHandle memory = 0;
        const int file = owner.pass(-1);
        CU(cuMemImportFromShareableHandle, &memory, asHandle(file), kByFile);
        ::close(file);
        const CUdeviceptr block = mapAndRelease(memory);
        accept(owner, block, [&] { CU(cuMemUnmap, block, granule()); });
      });
}

void poolsByFileDescriptor() {
  together(
      WITH(MEMPOOL_SUPPORTED_HANDLE_TYPES),
      [](Peer guest) {
        const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, kByFile, kFirstDevice};
        CUmemoryPool pool = nullptr;
        CUdeviceptr block = 0;
        CUmemPoolPtrExportData exported{};
        int file = -1;
        CU(cuMemPoolCreate, &pool, &properties);
        CU(cuMemPoolExportToShareableHandle, &file, pool, kByFile, 0);
        guest.pass(file);
        for (int i = 0; i < 2; ++i)
          CU(cuMemAllocFromPoolAsync, &block, kBytes, pool, nullptr);  // Not the pool's first.
        CU(cuCtxSynchronize);
        CU(cuMemPoolExportPointer, &exported, block);
        guest.send(exported);
        offer(guest, block);
      },
      [](Peer owner) {
        CUmemoryPool pool = nullptr;
        CUdeviceptr block = 0;
        CU(cuMemPoolImportFromShareableHandle, &pool, asHandle(owner.pass(-1)), kByFile, 0);
        CU(cuMemPoolSetAccess, pool, &kAccess, 1);
        auto exported = owner.receive<CUmemPoolPtrExportData>();
        CU(cuMemPoolImportPointer, &block, pool, &exported);
        accept(owner, block, [&] { CU(cuMemFree, block); });
      });
}

void expectCleanExit(const std::function<void(CUstream)>& leavePending) {
  const pid_t child = spawn([&] {
    leavePending(newStream());
    std::exit(42);
  });
  EXPECT_EQ(exitStatusOf(child), 42);
}

void exitWithAKernelThatNeverEnds() {
  expectCleanExit([](CUstream stream) {
    const std::span buffer = pinned(Words(kCount));
    const CUdeviceptr data = onDevice(Words(kCount));
    launch("awaitWord", 1, stream, data, Word{1});
    CU(cuMemcpyDtoHAsync, buffer.data(), data, kBytes, stream);
    CU(cuMemcpyHtoDAsync, data, buffer.data(), kBytes, stream);
    onHost(stream, [] { std::abort(); });
  });
}

void exitAmidCopiesAndHostFunctions() {
  expectCleanExit([](CUstream stream) {
    const std::span buffer = mapped(Words(kMebibyte));
    const CUdeviceptr data = onDevice(Words(buffer.size()));
    for (Word i = 0; i < 50; ++i) {
      CU(cuMemcpyDtoHAsync, buffer.data(), data, buffer.size_bytes(), stream);
      fold(addressOf(buffer.data()), 1, i, stream);
      onHost(stream, [] { ::usleep(1000); });
    }
    pauseBriefly();
  });
}

void exitDuringACapture() {
  expectCleanExit([](CUstream stream) {
    CU(cuGraphLaunch, instantiate(capture(stream, [&] { linger(stream); })), stream);
    CU(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    linger(stream);
  });
}

}  // namespace

int main() {
  RUN(sharedMemory);
  RUN(sharedEvents);
  RUN(memoryByFileDescriptor);
  RUN(poolsByFileDescriptor);
  RUN(exitWithAKernelThatNeverEnds);
  RUN(exitAmidCopiesAndHostFunctions);
  RUN(exitDuringACapture);
}
