#pragma once

#include <cuda.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

// Throws, with the call and the error's name, unless it succeeds.
#define MUST(call) ::fargpu::test::throwUnlessSuccess(call, #call)

// The driver API, as the tests' programs use it.
namespace fargpu::test {

void throwUnlessSuccess(CUresult result, const char* call);
const char* nameOf(CUresult result);

using Data = std::vector<std::uint8_t>;

// Bytes that differ with each seed, and repeat at no distance that a copy could slip by.
Data pattern(std::size_t size, std::uint64_t seed);

// The offset of the first difference, or "none": short enough to print, unlike the data.
std::string firstDifference(std::span<const std::uint8_t> a, std::span<const std::uint8_t> b);

// What the kernel `fold` does to a word. The result of a series depends on its order.
constexpr std::uint32_t folded(std::uint32_t word, std::uint32_t value) { return word * 31 + value; }

// A context of its own on the first GPU, current in this thread. All that it hands out lasts as long as it does.
class Gpu {
 public:
  Gpu();
  Gpu(const Gpu&) = delete;
  ~Gpu() { cuCtxDestroy(context_); }

  void enter() const { MUST(cuCtxSetCurrent(context_)); }

  static CUdeviceptr allocate(std::size_t size);
  static CUdeviceptr newWord(std::uint32_t value = 0);
  static std::span<std::uint8_t> pin(std::size_t size);
  static CUstream newStream();
  static CUevent newEvent();
  static Data download(CUdeviceptr from, std::size_t size, CUstream stream = nullptr);
  static std::uint32_t readWord(CUdeviceptr from, CUstream stream = nullptr);

  // Folds `value` into `words` words, one thread for each, in one block.
  CUresult fold(CUdeviceptr data, std::uint32_t value, CUstream stream = nullptr, unsigned words = 1) const;

  // These keep `stream` busy until the flag is released.
  CUresult spinOn(CUdeviceptr flag, CUstream stream, unsigned threads = 1) const;
  CUdeviceptr hold(CUstream stream) const;
  static void release(CUdeviceptr flag) { MUST(cuMemsetD32Async(flag, 1, 1, newStream())); }

 private:
  CUcontext context_ = nullptr;
  CUfunction fold_ = nullptr, spin_ = nullptr;
};

}  // namespace fargpu::test
