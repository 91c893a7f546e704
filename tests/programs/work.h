#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "driver.h"
#include "patience.h"

// What the driver-API programs share: buffers of words, the kernels of work.cu, and ways to hold a stream back.
// What these functions create lasts as long as the context.

#define GIVES(result, function, ...) expectEqual(DRIVER(function, __VA_ARGS__), result, #function, __FILE__, __LINE__)
#define CU(function, ...) GIVES(CUDA_SUCCESS, function, __VA_ARGS__)
#define EXPECT_SAME(a, b) expectEqual(firstDifference(a, b), -1, "the first difference of " #a, __FILE__, __LINE__)
#define NEED_ATTRIBUTE(name) (attribute(CU_DEVICE_ATTRIBUTE_##name) != 0 ? void() : throw Lacking{#name})

using Word = std::uint32_t;
using Words = std::vector<Word>;

inline constexpr std::size_t kPage = 4096, kMebibyte = 1 << 20;
inline constexpr CUmemLocation kFirstDevice = {CU_MEM_LOCATION_TYPE_DEVICE, 0};

inline Words series(std::size_t count, Word seed) {
  Words words(count);
  for (Word *at = words.data(), *end = at + count; at < end; ++at) *at = seed = seed * 1664525 + 1013904223;
  return words;
}

constexpr Word folded(Word word, Word value) { return word * 31 + value; }

inline Words folded(Words words, Word value) {
  for (Word& word : words) word = folded(word, value);
  return words;
}

inline void assign(std::span<Word> to, const Words& from) { std::memcpy(to.data(), from.data(), to.size_bytes()); }

inline long long firstDifference(std::span<const Word> a, std::span<const Word> b) {
  if (a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0) return -1;
  return std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
}

inline CUdeviceptr addressOf(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

inline int attribute(CUdevice_attribute which) {
  int value = 0;
  CU(cuDeviceGetAttribute, &value, which, 0);
  return value;
}

// A device may deny that attribute and still allow what these programs do with it. The variable says so.
inline void needConcurrentManagedAccess() {
  if (std::getenv("ASSUME_CONCURRENT_MANAGED_ACCESS") == nullptr) NEED_ATTRIBUTE(CONCURRENT_MANAGED_ACCESS);
}

template <typename T>
T pointerAttribute(CUpointer_attribute which, CUdeviceptr address) {
  T value{};
  CU(cuPointerGetAttribute, &value, which, address);
  return value;
}

inline CUcontext currentContext() {
  CUcontext context = nullptr;
  CU(cuCtxGetCurrent, &context);
  return context;
}

inline CUstream newStream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream = nullptr;
  CU(cuStreamCreate, &stream, flags);
  return stream;
}

inline CUevent newEvent(unsigned flags = CU_EVENT_DEFAULT) {
  CUevent event = nullptr;
  CU(cuEventCreate, &event, flags);
  return event;
}

inline CUevent endOf(CUstream stream) {
  CUevent event = newEvent();
  CU(cuEventRecord, event, stream);
  return event;
}

inline void upload(CUdeviceptr to, const Words& words) {
  CU(cuMemcpyHtoD, to, words.data(), words.size() * sizeof(Word));
  CU(cuStreamSynchronize, nullptr);  // The copy may have only reached a staging buffer.
}

inline CUdeviceptr onDevice(const Words& words) {
  CUdeviceptr address = 0;
  CU(cuMemAlloc, &address, words.size() * sizeof(Word));
  upload(address, words);
  return address;
}

inline CUmemoryPool newPool(std::size_t limit = 0) {
  NEED_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  const CUmemPoolProps properties{
      .allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = kFirstDevice, .maxSize = limit};
  CUmemoryPool pool = nullptr;
  CU(cuMemPoolCreate, &pool, &properties);
  return pool;
}

inline cuuint64_t amount(CUmemoryPool pool, CUmemPool_attribute which) {
  cuuint64_t value = 0;
  CU(cuMemPoolGetAttribute, pool, which, &value);
  return value;
}

inline CUdeviceptr allocateOn(CUstream stream, std::size_t bytes, CUmemoryPool pool = nullptr) {
  NEED_ATTRIBUTE(MEMORY_POOLS_SUPPORTED);
  CUdeviceptr address = 0;
  pool == nullptr ? CU(cuMemAllocAsync, &address, bytes, stream)
                  : CU(cuMemAllocFromPoolAsync, &address, bytes, pool, stream);
  EXPECT_EQ(address % 256, 0);
  return address;
}

inline Words download(CUdeviceptr from, std::size_t count, CUstream stream = nullptr) {
  Words words(count);
  CU(cuMemcpyDtoHAsync, words.data(), from, count * sizeof(Word), stream);
  CU(cuStreamSynchronize, stream);
  return words;
}

inline Word wordAt(CUdeviceptr address, CUstream stream = nullptr) { return download(address, 1, stream)[0]; }

inline std::span<Word> pinned(const Words& words, unsigned flags = 0) {
  void* data = nullptr;
  CU(cuMemHostAlloc, &data, words.size() * sizeof(Word), flags);
  const std::span block(static_cast<Word*>(data), words.size());
  assign(block, words);
  return block;
}

inline std::span<Word> mapped(const Words& words) {
  NEED_ATTRIBUTE(CAN_MAP_HOST_MEMORY);
  return pinned(words, CU_MEMHOSTALLOC_DEVICEMAP);
}

inline std::span<Word> managed(const Words& words) {
  NEED_ATTRIBUTE(MANAGED_MEMORY);
  CUdeviceptr address = 0;
  CU(cuMemAllocManaged, &address, words.size() * sizeof(Word), CU_MEM_ATTACH_GLOBAL);
  const std::span block(reinterpret_cast<Word*>(address), words.size());
  assign(block, words);
  return block;
}

inline CUdeviceptr deviceSideOf(void* host) {
  CUdeviceptr address = 0;
  CU(cuMemHostGetDevicePointer, &address, host, 0);
  return address;
}

// A kernel of the current context.
inline CUfunction kernel(const std::string& name, const char* image = "work.fatbin") {
  static std::mutex mutex;
  static std::map<std::pair<CUcontext, std::string>, CUmodule> modules;
  static std::map<std::pair<CUmodule, std::string>, CUfunction> functions;
  const std::lock_guard lock(mutex);
  CUmodule& module = modules[{currentContext(), image}];
  if (module == nullptr) CU(cuModuleLoadData, &module, contentsOf(besideProgram(image)).c_str());
  CUfunction& function = functions[{module, name}];
  if (function == nullptr) CU(cuModuleGetFunction, &function, module, name.c_str());
  return function;
}

template <typename... Arguments>
CUresult tryLaunch(const char* name, unsigned threads, CUstream stream, Arguments... arguments) {
  std::array<void*, sizeof...(arguments)> pointers = {&arguments...};
  return DRIVER(cuLaunchKernel, kernel(name), 1, 1, 1, threads, 1, 1, 0, stream, pointers.data(), nullptr);
}

template <typename... Arguments>
void launch(const char* name, unsigned threads, CUstream stream, Arguments... arguments) {
  expectEqual(tryLaunch(name, threads, stream, arguments...), CUDA_SUCCESS, name, __FILE__, __LINE__);
}

inline void fold(CUdeviceptr words, std::size_t count, Word value, CUstream stream = nullptr) {
  launch("fold", 64, stream, words, static_cast<Word>(count), value);
}

inline void copyByKernel(CUdeviceptr to, CUdeviceptr from, std::size_t count, CUstream stream = nullptr) {
  launch("copyWords", 64, stream, to, from, static_cast<Word>(count));
}

// Keeps the stream busy for 10 or 20 ms, so that a missing wait shows.
inline void linger(CUstream stream) { launch("linger", 1, stream, 20'000'000LL); }

inline void callFunction(void* function) { (*static_cast<std::function<void()>*>(function))(); }

// Kept for good, since a graph may call it any number of times.
inline CUDA_HOST_NODE_PARAMS hostCall(std::function<void()> work) {
  static std::mutex mutex;
  static auto& kept = *new std::deque<std::function<void()>>;
  const std::lock_guard lock(mutex);
  return {callFunction, &kept.emplace_back(std::move(work))};
}

inline void onHost(CUstream stream, std::function<void()> work) {
  const CUDA_HOST_NODE_PARAMS call = hostCall(std::move(work));
  CU(cuLaunchHostFunc, stream, call.fn, call.userData);
}

// The alarm that `start` sets ends a wait that is in vain.
inline void await(const std::function<bool()>& condition) {
  while (!condition()) ::usleep(200);
}

// Time in which work that should be held back would have run.
inline void pauseBriefly() { ::usleep(20'000); }

// Holds a stream back with a host function. Those may run one at a time, so only one gate may be shut.
class Gate {
 public:
  explicit Gate(CUstream stream) {
    onHost(stream, [open = open_] { await([&] { return open->load(); }); });
  }
  void open() { *open_ = true; }

 private:
  std::shared_ptr<std::atomic<bool>> open_ = std::make_shared<std::atomic<bool>>(false);
};

inline void onOtherThread(const std::function<void()>& work) {
  std::jthread([&work, context = currentContext()] {
    CU(cuCtxSetCurrent, context);
    work();
  });
}

// Loading a kernel may wait for the device, so those that are launched behind held work are loaded first.
inline void loadKernels() {
  for (const char* name : {"fold", "copyWords", "storeBytes", "foldThrough", "linger", "awaitWord"}) kernel(name);
}

inline void start() {
  ::alarm(patience(60));
  CU(cuInit, 0);
  enterPrimaryContext();
  loadKernels();
}
