// The software device, on a host that can pin only as many MiB as TEST_PIN_LIMIT says. WSL2 is such a host.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <string>

// The software device's own function.
#define NEXT(function) reinterpret_cast<decltype(&(function))>(::dlsym(RTLD_NEXT, #function))

namespace {

std::mutex pinsMutex;
std::map<void*, std::size_t> pins;

// `pinning` leaves the block's address in `*block`.
template <typename Pinning>
CUresult pin(void* const* block, std::size_t bytes, Pinning pinning) {
  const std::lock_guard lock(pinsMutex);
  const char* limit = std::getenv("TEST_PIN_LIMIT");
  std::size_t total = bytes;
  for (const auto& [start, size] : pins) total += size;
  if (limit == nullptr || total > std::stoul(limit) << 20) return CUDA_ERROR_OUT_OF_MEMORY;
  const CUresult result = pinning();
  if (result == CUDA_SUCCESS) pins[*block] = bytes;
  return result;
}

void* unpin(void* block) {
  const std::lock_guard lock(pinsMutex);
  pins.erase(block);
  return block;
}

}  // namespace

CUresult cuMemHostAlloc(void** block, std::size_t bytes, unsigned flags) {
  return pin(block, bytes, [&] { return NEXT(cuMemHostAlloc)(block, bytes, flags); });
}

CUresult cuMemAllocHost_v2(void** block, std::size_t bytes) {
  return pin(block, bytes, [&] { return NEXT(cuMemAllocHost_v2)(block, bytes); });
}

CUresult cuMemHostRegister_v2(void* block, std::size_t bytes, unsigned flags) {
  return pin(&block, bytes, [&] { return NEXT(cuMemHostRegister_v2)(block, bytes, flags); });
}

CUresult cuMemFreeHost(void* block) { return NEXT(cuMemFreeHost)(unpin(block)); }
CUresult cuMemHostUnregister(void* block) { return NEXT(cuMemHostUnregister)(unpin(block)); }
