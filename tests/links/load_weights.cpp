// Uploads a mapped file in pieces of mixed sizes, as a model's loader does, and prints the time that took.
//
//   load_weights FILE [--verify]     --verify then reads it all back, and compares
#include <fcntl.h>
#include <sys/mman.h>

#include <chrono>
#include <filesystem>
#include <iostream>

#include "tests/support/gpu.h"

namespace fargpu::test {
namespace {

constexpr std::array<std::size_t, 7> kTensorBytes = {9437184, 3072, 2359296, 12288, 7077888, 200003, 1500000};

void load(const char* path, bool verify) {
  const std::size_t size = std::filesystem::file_size(path);
  void* mapped = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, ::open(path, O_RDONLY | O_CLOEXEC), 0);
  if (mapped == MAP_FAILED) throw std::runtime_error("cannot map the file");
  const std::span weights(static_cast<const std::uint8_t*>(mapped), size);
  CUcontext context = nullptr;
  MUST(cuInit(0));
  MUST(cuDevicePrimaryCtxRetain(&context, 0));
  MUST(cuCtxSetCurrent(context));
  const CUdeviceptr address = Gpu::allocate(size);

  const auto began = std::chrono::steady_clock::now();
  for (std::size_t at = 0, tensor = 0; at < size; ++tensor) {
    const std::size_t bytes = std::min(size - at, kTensorBytes[tensor % kTensorBytes.size()]);
    MUST(cuMemcpyHtoD(address + at, &weights[at], bytes));
    at += bytes;
  }
  MUST(cuCtxSynchronize());
  std::cout << "seconds " << std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count() << '\n';

  for (std::size_t at = 0; verify && at < size; at += kTensorBytes[0]) {
    const auto part = weights.subspan(at, std::min(size - at, kTensorBytes[0]));
    if (firstDifference(Gpu::download(address + at, part.size()), part) != "none")
      throw std::runtime_error("WRONG DATA");
  }
}

}  // namespace
}  // namespace fargpu::test

int main(int count, char** words) {
  try {
    if (count < 2) throw std::invalid_argument("usage: load_weights FILE [--verify]");
    fargpu::test::load(words[1], count > 2);
  } catch (const std::exception& problem) {
    std::cout << "failed: " << problem.what() << '\n';
    return 1;
  }
}
