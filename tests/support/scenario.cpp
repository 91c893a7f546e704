// A CUDA program for the system tests. Each argument is a step, NAME or NAME=VALUE. The first step that fails prints
// why, and the program then tears down as usual and exits with 1.
#include <poll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <optional>

#include "tests/support/allocators.h"
#include "tests/support/gpu.h"

namespace fargpu::test {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;
constexpr uid_t kNobody = 65534;

using Value = const std::string&;

std::optional<Gpu> opened;

const Gpu& gpu() { return opened ? *opened : opened.emplace(); }

void require(bool holds, const char* problem) {
  if (!holds) throw std::runtime_error(problem);
}

void requireSame(std::span<const std::uint8_t> a, std::span<const std::uint8_t> b) {
  require(firstDifference(a, b) == "none", "WRONG DATA");
}

struct Block {
  std::size_t size;
  CUdeviceptr address;
};

Block allocateMebibytes(Value count) {
  gpu();
  const std::size_t size = std::stoul(count) * kMebibyte;
  return {size, Gpu::allocate(size)};
}

void roundTrip(const Data& data) {
  const CUdeviceptr address = Gpu::allocate(data.size());
  MUST(cuMemcpyHtoD(address, data.data(), data.size()));
  requireSame(Gpu::download(address, data.size()), data);
}

// Uses both lanes, wraps the bulk lane's rings, and runs a kernel.
void compute(Value) {
  const Gpu& device = gpu();
  roundTrip(pattern(5 * kMebibyte, 1));
  const CUdeviceptr word = Gpu::newWord(2);
  MUST(device.fold(word, 3));
  require(Gpu::readWord(word) == folded(2, 3), "WRONG DATA");
  std::cout << "computed\n";
}

void upload(Value mebibytes) {
  const Block block = allocateMebibytes(mebibytes);
  MUST(cuMemcpyHtoD(block.address, Data(block.size).data(), block.size));
  MUST(cuCtxSynchronize());
}

Block filledBlock(Value mebibytes) {
  const Block block = allocateMebibytes(mebibytes);
  MUST(cuMemsetD8(block.address, 7, block.size));
  return block;
}

void download(Value mebibytes) {
  const Block block = filledBlock(mebibytes);
  requireSame(Gpu::download(block.address, block.size), Data(block.size, 7));
}

void downloadPinned(Value mebibytes) {
  const Block block = filledBlock(mebibytes);
  const auto pinned = Gpu::pin(block.size);
  CUevent done = Gpu::newEvent();
  MUST(cuMemcpyDtoHAsync(pinned.data(), block.address, block.size, nullptr));
  MUST(cuEventRecord(done, nullptr));
  MUST(cuEventSynchronize(done));
  requireSame(pinned, Data(block.size, 7));
}

// Up and down again. Each MiB is marked with its number.
void copyPinned(Value mebibytes) {
  const Block block = allocateMebibytes(mebibytes);
  const auto pinned = Gpu::pin(block.size);
  Data piece = pattern(kMebibyte, 1);
  const auto marked = [&](std::size_t at) -> const Data& {
    std::memcpy(piece.data(), &at, sizeof at);
    return piece;
  };
  for (std::size_t at = 0; at < block.size; at += kMebibyte) std::memcpy(&pinned[at], marked(at).data(), kMebibyte);
  CUstream stream = Gpu::newStream();
  MUST(cuMemcpyHtoDAsync(block.address, pinned.data(), block.size, stream));
  MUST(cuStreamSynchronize(stream));
  std::memset(pinned.data(), 0, pinned.size());
  MUST(cuMemcpyDtoHAsync(pinned.data(), block.address, block.size, stream));
  MUST(cuStreamSynchronize(stream));
  for (std::size_t at = 0; at < block.size; at += kMebibyte) requireSame(pinned.subspan(at, kMebibyte), marked(at));
}

// The upload is queued before the download has arrived.
void relayPinned(Value mebibytes) {
  const Block from = allocateMebibytes(mebibytes), to = allocateMebibytes(mebibytes);
  const Data data = pattern(from.size, 2);
  const auto pinned = Gpu::pin(from.size);
  CUstream stream = Gpu::newStream();
  MUST(cuMemcpyHtoD(from.address, data.data(), data.size()));
  const CUdeviceptr flag = gpu().hold(stream);
  MUST(cuMemcpyDtoHAsync(pinned.data(), from.address, from.size, stream));
  MUST(cuMemcpyHtoDAsync(to.address, pinned.data(), to.size, stream));
  Gpu::release(flag);
  requireSame(Gpu::download(to.address, to.size, stream), data);
}

void foldLastWord(CUdeviceptr block, std::size_t size) {
  auto* word = reinterpret_cast<std::uint32_t*>(block + size) - 1;
  *word = 2;
  MUST(gpu().fold(reinterpret_cast<CUdeviceptr>(word), 3));
  MUST(cuCtxSynchronize());
  require(*word == folded(2, 3), "WRONG DATA");
}

void foldPinned(Value mebibytes) {
  gpu();
  const auto pinned = Gpu::pin(std::stoul(mebibytes) * kMebibyte);
  foldLastWord(reinterpret_cast<CUdeviceptr>(pinned.data()), pinned.size());
}

void foldManaged(Value mebibytes) {
  gpu();
  Block block{std::stoul(mebibytes) * kMebibyte};
  MUST(cuMemAllocManaged(&block.address, block.size, CU_MEM_ATTACH_GLOBAL));
  foldLastWord(block.address, block.size);
}

void callBack(Value) {
  gpu();
  bool called = false;
  MUST(cuLaunchHostFunc(nullptr, [](void* flag) { *static_cast<bool*>(flag) = true; }, &called));
  MUST(cuCtxSynchronize());
  require(called, "the host function was not called");
}

// Needs only a context, an allocation and a copy of the host.
void downloadWord(Value) {
  CUcontext context = nullptr;
  MUST(cuInit(0));
  MUST(cuCtxCreate(&context, nullptr, 0, 0));
  Gpu::readWord(Gpu::allocate(sizeof(std::uint32_t)));
}

void sendText(Value text) {
  gpu();
  Data data;
  while (data.size() < kMebibyte) data.insert(data.end(), text.begin(), text.end());
  roundTrip(data);
  data.resize(text.size());
  roundTrip(data);
}

// The software device puts its own number in the first byte of its UUID.
void listDevices(Value) {
  int count = 0;
  MUST(cuInit(0));
  MUST(cuDeviceGetCount(&count));
  std::cout << "devices:";
  for (CUdevice device = 0; device < count; ++device) {
    CUuuid uuid{};
    MUST(cuDeviceGetUuid(&uuid, device));
    std::cout << ' ' << static_cast<unsigned>(static_cast<unsigned char>(uuid.bytes[0]));
  }
  std::cout << '\n';
}

CUdeviceptr lastAllocation = 0;

void tryToAllocate(Value mebibytes) {
  gpu();
  std::cout << nameOf(cuMemAlloc(&lastAllocation, std::stoul(mebibytes) * kMebibyte)) << '\n';
}

std::function<void()> giveBack;

void tryAllocator(std::string_view allocator, Value mebibytes) {
  gpu();
  const Allocation allocation = allocateBy(allocator, std::stoul(mebibytes) * kMebibyte);
  if (allocation.result == CUDA_SUCCESS) giveBack = allocation.giveBack;
  std::cout << nameOf(allocation.result) << '\n';
}

void printResult(CUresult result) { std::cout << nameOf(result) << '\n'; }

// Stops at the first failure.
void repeat(Value times, const std::function<CUresult()>& make) {
  gpu();
  CUresult result = CUDA_SUCCESS;
  unsigned long made = 0;
  for (const unsigned long wanted = std::stoul(times); made < wanted && (result = make()) == CUDA_SUCCESS;) ++made;
  std::cout << made << ' ' << nameOf(result) << '\n';
}

void makeEvents(Value count) {
  gpu();
  for (unsigned long left = std::stoul(count); left > 0; --left) Gpu::newEvent();
}

CUresult addContext() {
  CUcontext context = nullptr;
  const CUresult result = cuCtxCreate(&context, nullptr, 0, 0);
  if (result != CUDA_SUCCESS) return result;
  giveBack = [=] { MUST(cuCtxDestroy(context)); };
  return cuCtxPopCurrent(nullptr);
}

void launchWithFrame(Value bytes) {
  const std::string ptx = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry deep() {\n.local .b8 frame[" +
                          bytes + "];\nst.volatile.local.u8 [frame], 1;\nret;\n}\n";
  CUmodule module = nullptr;
  CUfunction deep = nullptr;
  gpu();
  MUST(cuModuleLoadData(&module, ptx.c_str()));
  MUST(cuModuleGetFunction(&deep, module, "deep"));
  printResult(cuLaunchKernel(deep, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
}

void findManagedVariable(Value) {
  constexpr char kPtx[] = ".version 8.0\n.target sm_75\n.address_size 64\n.global .attribute(.managed) .u32 word;\n";
  CUmodule module = nullptr;
  CUdeviceptr word = 0;
  gpu();
  MUST(cuModuleLoadData(&module, kPtx));
  printResult(cuModuleGetGlobal(&word, nullptr, module, "word"));
}

void trySetting(CUlimit limit, std::size_t bytes) {
  gpu();
  printResult(cuCtxSetLimit(limit, bytes));
}

// Each of its two allocations would fit alone. Says whether the graph ran.
void launchTwoAllocations(Value mebibytes) {
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUdeviceptr block = 0;
  const Gpu& device = gpu();
  const CUdeviceptr ran = Gpu::newWord();
  CUstream stream = Gpu::newStream();
  MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int i = 0; i < 2; ++i) MUST(cuMemAllocAsync(&block, std::stoul(mebibytes) * kMebibyte, stream));
  MUST(device.fold(ran, 1, stream));
  MUST(cuStreamEndCapture(stream, &graph));
  MUST(cuGraphInstantiate(&executable, graph, 0));
  printResult(cuGraphLaunch(executable, stream));
  std::cout << (Gpu::readWord(ran, stream) != 0 ? "ran\n" : "did not run\n");
}

// Leaves that much idle in the default pool.
void hoard(Value mebibytes) {
  CUmemoryPool pool = nullptr;
  CUdeviceptr block = 0;
  cuuint64_t everything = UINT64_MAX;
  gpu();
  MUST(cuDeviceGetDefaultMemPool(&pool, 0));
  MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &everything));
  MUST(cuMemAllocAsync(&block, std::stoul(mebibytes) * kMebibyte, nullptr));
  MUST(cuMemFreeAsync(block, nullptr));
  MUST(cuCtxSynchronize());
}

// The free cannot finish, so the pool needs room for both.
void allocateBehindAFree(Value mebibytes) {
  const std::size_t size = std::stoul(mebibytes) * kMebibyte;
  CUdeviceptr block = 0;
  gpu();
  CUstream held = Gpu::newStream();
  MUST(cuMemAllocAsync(&block, size, held));
  const CUdeviceptr flag = gpu().hold(held);
  MUST(cuMemFreeAsync(block, held));
  printResult(cuMemAllocAsync(&block, size, Gpu::newStream()));
  Gpu::release(flag);
  MUST(cuCtxSynchronize());
}

constexpr std::size_t kMarkedBytes = 2 * kMebibyte;
constexpr std::uint8_t kMark = 0xa5;

// Says how many of a fresh block's bytes bear the mark, then marks them all, and frees it.
void markBlock(Value allocator) {
  gpu();
  const Allocation block = allocateBy(allocator, kMarkedBytes);
  MUST(block.result);
  std::cout << std::ranges::count(Gpu::download(block.address, kMarkedBytes), kMark) << " marked\n";
  MUST(cuMemsetD8(block.address, kMark, kMarkedBytes));
  MUST(cuCtxSynchronize());
  block.giveBack();
}

using SharedHandle = std::array<std::uint64_t, 8>;

void printHandle(const void* handle) {
  SharedHandle words{};
  std::memcpy(words.data(), handle, sizeof words);
  std::cout << "handle";
  for (const std::uint64_t word : words) std::cout << ' ' << word;
  std::cout << '\n';
}

template <typename Handle>
Handle readHandle() {
  SharedHandle words{};
  for (std::uint64_t& word : words) std::cin >> word;
  std::cin.ignore();
  return std::bit_cast<Handle>(words);
}

constexpr auto kByFile = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
constexpr CUmemLocation kFirstGpu = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
constexpr std::size_t kSharedBytes = 48 * kMebibyte;

// Prints the handle of something new. The file of a descriptor travels as its length and its text.
void exportNew(Value kind) {
  gpu();
  if (kind == "memory") {
    CUipcMemHandle handle{};
    const CUdeviceptr block = Gpu::allocate(kSharedBytes);
    MUST(cuIpcGetMemHandle(&handle, block));
    return printHandle(&handle);
  }
  if (kind == "event") {
    CUipcEventHandle handle{};
    CUevent event = nullptr;
    MUST(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    MUST(cuIpcGetEventHandle(&handle, event));
    return printHandle(&handle);
  }
  int file = -1;
  if (kind == "pool") {
    const CUmemPoolProps properties{CU_MEM_ALLOCATION_TYPE_PINNED, kByFile, kFirstGpu};
    CUmemoryPool pool = nullptr;
    MUST(cuMemPoolCreate(&pool, &properties));
    MUST(cuMemPoolExportToShareableHandle(&file, pool, kByFile, 0));
  } else {
    const CUmemAllocationProp properties{CU_MEM_ALLOCATION_TYPE_PINNED, kByFile, kFirstGpu};
    CUmemGenericAllocationHandle memory = 0;
    MUST(cuMemCreate(&memory, kSharedBytes, &properties, 0));
    MUST(cuMemExportToShareableHandle(&file, memory, kByFile, 0));
  }
  SharedHandle words{};
  words[0] = ::pread(file, &words[1], sizeof words - sizeof words[0], 0);
  printHandle(&words);
}

// Takes the handle from the standard input.
void importShared(Value kind) {
  CUdeviceptr block = 0;
  CUevent event = nullptr;
  CUmemoryPool pool = nullptr;
  CUmemGenericAllocationHandle memory = 0;
  gpu();
  if (kind == "memory")
    return printResult(cuIpcOpenMemHandle(&block, readHandle<CUipcMemHandle>(), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
  if (kind == "event") return printResult(cuIpcOpenEventHandle(&event, readHandle<CUipcEventHandle>()));
  const auto words = readHandle<SharedHandle>();
  const std::intptr_t file = ::fileno(std::tmpfile());
  require(::write(static_cast<int>(file), &words[1], words[0]) > 0, "cannot write the handle's file");
  printResult(kind == "pool" ? cuMemPoolImportFromShareableHandle(&pool, reinterpret_cast<void*>(file), kByFile, 0)
                             : cuMemImportFromShareableHandle(&memory, reinterpret_cast<void*>(file), kByFile));
}

void reachPinned(Value mebibytes) {
  gpu();
  void* const block = Gpu::pin(std::stoul(mebibytes) * kMebibyte).data();
  CUdeviceptr onDevice = 0;
  const CUresult result = cuMemHostGetDevicePointer(&onDevice, block, 0);
  if (result == CUDA_SUCCESS) giveBack = [=] { MUST(cuMemFreeHost(block)); };
  printResult(result);
}

void showMemory(Value) {
  gpu();
  std::size_t free = 0, total = 0;
  MUST(cuMemGetInfo(&free, &total));
  std::cout << free / kMebibyte << " of " << total / kMebibyte << " MiB free\n";
}

void awaitInput(Value) {
  std::cout << "paused\n";
  std::cin.ignore();
}

// What a framework's step is made of, `times` over, and then one synchronisation. It may pause after the first step and
// after the last.
void queueWork(Value times, bool pauses) {
  const Gpu& device = gpu();
  const unsigned count = std::stoul(times);
  const CUdeviceptr word = Gpu::newWord(), scratch = Gpu::allocate(16);
  auto* seen = reinterpret_cast<std::uint32_t*>(Gpu::pin(count * sizeof(std::uint32_t)).data());
  CUstream stream = Gpu::newStream();
  for (std::uint32_t i = 0; i < count; ++i) {
    CUstream other = Gpu::newStream();
    CUevent event = Gpu::newEvent();
    int attribute = 0;
    MUST(cuDeviceGetAttribute(&attribute, CU_DEVICE_ATTRIBUTE_WARP_SIZE, 0));
    MUST(cuPointerGetAttribute(&attribute, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, word));
    MUST(cuMemcpyHtoDAsync(scratch, &i, sizeof i, stream));
    MUST(cuMemsetD32Async(scratch + 4, i, 1, stream));
    MUST(device.fold(word, i, stream));
    MUST(cuMemcpyDtoDAsync(scratch + 8, word, sizeof i, stream));
    MUST(cuMemcpyDtoHAsync(&seen[i], scratch + 8, sizeof i, stream));
    MUST(cuEventRecord(event, stream));
    MUST(cuStreamWaitEvent(other, event, 0));
    MUST(cuEventDestroy(event));
    MUST(cuStreamDestroy(other));
    if (pauses && (i == 0 || i == count - 1)) awaitInput("");
  }
  MUST(cuStreamSynchronize(stream));
  for (std::uint32_t i = 0, expected = 0; i < count; ++i) {
    expected = folded(expected, i);
    require(seen[i] == expected, "WRONG DATA");
  }
}

// Verified work that holds on to nothing, until its input ends. After one round of each size, it rests between rounds.
void churn(Value restMilliseconds) {
  const Gpu& device = gpu();
  constexpr std::uint32_t kSizes = 18;
  std::uint32_t round = 0;
  for (pollfd input{STDIN_FILENO, POLLIN}; round < kSizes || ::poll(&input, 1, std::stoi(restMilliseconds)) == 0;
       ++round) {
    if (round == kSizes - 1) std::cout << "working\n";
    Data data = pattern(std::size_t{4} << (round % kSizes), round);
    CUdeviceptr block = 0;
    MUST(cuMemAlloc(&block, data.size()));
    MUST(cuMemcpyHtoD(block, data.data(), data.size()));
    MUST(device.fold(block, round));
    callBack("");
    auto* first = reinterpret_cast<std::uint32_t*>(data.data());
    *first = folded(*first, round);
    requireSame(Gpu::download(block, data.size()), data);
    MUST(cuMemFree(block));
  }
  std::cout << "rounds: " << round << '\n';
}

void waitForEver(Value) {
  gpu().hold(nullptr);
  std::cout << "waiting\n";
  MUST(cuCtxSynchronize());
}

void askForUnknownTable(Value) {
  const CUuuid id{{'n', 'o', ' ', 't', 'a', 'b', 'l', 'e'}};
  const void* table = &id;
  std::cout << cuGetExportTable(&table, &id) << (table == nullptr ? " null\n" : " set\n");
}

// Returns at once in the child, and in the parent when the child has ended.
bool forkIsChild() {
  const pid_t child = ::fork();
  if (child == 0) return true;
  int status = -1;
  ::waitpid(child, &status, 0);
  require(WIFEXITED(status), "the child crashed");
  std::cout << "the child exited with " << WEXITSTATUS(status) << '\n';
  return false;
}

void forkAndExit(Value) {
  if (forkIsChild()) std::exit(0);
}

// The software device allocates upwards, so the addresses after one block are those that it would give next.
void clash(Value) {
  const Block first = allocateMebibytes("1");
  const CUdeviceptr start = (first.address + first.size + 0xffff) & ~CUdeviceptr{0xffff};
  const Data mine = pattern(4 * kMebibyte, 2);
  void* wanted = reinterpret_cast<void*>(start);
  require(::mmap(wanted, mine.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1,
                 0) == wanted,
          "cannot map the addresses");
  std::memcpy(wanted, mine.data(), mine.size());

  const CUdeviceptr second = Gpu::allocate(mine.size());
  require(second >= start + mine.size() || second + mine.size() <= start, "the block lies over the program's memory");
  MUST(cuMemcpy(second, start, mine.size()));  // With no direction, so each address must mean one thing.
  requireSame(Gpu::download(second, mine.size()), mine);
  requireSame({static_cast<std::uint8_t*>(wanted), mine.size()}, mine);
}

void runStep(Value step) {
  static const std::map<std::string, std::function<void(Value)>> steps = {
      {"allocate", tryToAllocate},
      {"allocate-behind-a-free", allocateBehindAFree},
      {"become-nobody", [](Value) { require(::setgid(kNobody) == 0 && ::setuid(kNobody) == 0, "still root"); }},
      {"call-back", callBack},
      {"churn", churn},
      {"clash", clash},
      {"compute", compute},
      {"contexts", [](Value count) { repeat(count, addContext); }},
      {"copy-pinned", copyPinned},
      {"relay-pinned", relayPinned},
      {"devices", listDevices},
      {"download", download},
      {"download-pinned", downloadPinned},
      {"download-word", downloadWord},
      {"events", makeEvents},
      {"export", exportNew},
      {"fold-managed", foldManaged},
      {"fold-pinned", foldPinned},
      {"fork", [](Value) { forkIsChild(); }},
      {"fork-and-exit", forkAndExit},
      {"frame", launchWithFrame},
      {"free", [](Value) { MUST(cuMemFree(lastAllocation)); }},
      {"give-back", [](Value) { giveBack(); }},
      {"graph-of-two", launchTwoAllocations},
      {"graphs",
       [](Value count) { repeat(count, [graph = CUgraph{}]() mutable { return cuGraphCreate(&graph, 0); }); }},
      {"heap", [](Value mebibytes) { trySetting(CU_LIMIT_MALLOC_HEAP_SIZE, std::stoul(mebibytes) * kMebibyte); }},
      {"hoard", hoard},
      {"import", importShared},
      {"init", [](Value) { MUST(cuInit(0)); }},
      {"managed-variable", findManagedVariable},
      {"mark", markBlock},
      {"memory", showMemory},
      {"pause", awaitInput},
      {"queue", [](Value times) { queueWork(times, false); }},
      {"queue-pausing", [](Value times) { queueWork(times, true); }},
      {"reach-pinned", reachPinned},
      {"send-text", sendText},
      {"stack", [](Value bytes) { trySetting(CU_LIMIT_STACK_SIZE, std::stoul(bytes)); }},
      {"unknown-table", askForUnknownTable},
      {"unsupported", [](Value) { std::cout << cuGraphicsUnregisterResource(nullptr) << '\n'; }},
      {"upload", upload},
      {"version", [version = 0](Value) mutable { MUST(cuDriverGetVersion(&version)); }},
      {"wait-for-ever", waitForEver},
  };
  const std::size_t equals = step.find('=');
  const std::string name = step.substr(0, equals), value = step.substr(equals + 1), byAllocator = "allocate-by-";
  name.starts_with(byAllocator) ? tryAllocator(name.substr(byAllocator.size()), value) : steps.at(name)(value);
}

}  // namespace
}  // namespace fargpu::test

int main(int count, char** words) {
  int status = 0;
  try {
    std::cout << std::unitbuf;
    std::for_each(words + 1, words + count, fargpu::test::runStep);
  } catch (const std::exception& problem) {
    std::cout << "failed: " << problem.what() << '\n';
    status = 1;
  }
  fargpu::test::opened.reset();
  return status;
}
