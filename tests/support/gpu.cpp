#include "tests/support/gpu.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace fargpu::test {
namespace {

constexpr const char* kKernels = R"(
.version 8.0
.target sm_75
.address_size 64

.visible .entry fold(.param .u64 data, .param .u32 value) {
  .reg .b32 %r<4>;
  .reg .b64 %rd<3>;
  ld.param.u64 %rd1, [data];
  ld.param.u32 %r1, [value];
  mov.u32 %r2, %tid.x;
  mul.wide.u32 %rd2, %r2, 4;
  add.s64 %rd1, %rd1, %rd2;
  ld.global.u32 %r3, [%rd1];
  mad.lo.s32 %r3, %r3, 31, %r1;
  st.global.u32 [%rd1], %r3;
  ret;
}

.visible .entry spin(.param .u64 flag) {
  .reg .pred %p1;
  .reg .b32 %r1;
  .reg .b64 %rd1;
  ld.param.u64 %rd1, [flag];
again:
  nanosleep.u32 100000;
  ld.volatile.global.u32 %r1, [%rd1];
  setp.eq.u32 %p1, %r1, 0;
  @%p1 bra again;
  ret;
}
)";

}  // namespace

const char* nameOf(CUresult result) {
  const char* name = nullptr;
  return cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "an unknown code";
}

void throwUnlessSuccess(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(std::string(call) + " gave " + nameOf(result));
}

Data pattern(std::size_t size, std::uint64_t seed) {
  Data data(size + sizeof seed);
  for (std::uint8_t *at = data.data(), *end = at + size; at < end; at += sizeof seed) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    const std::uint64_t word = seed ^ seed >> 32;
    std::memcpy(at, &word, sizeof word);
  }
  data.resize(size);
  return data;
}

std::string firstDifference(std::span<const std::uint8_t> a, std::span<const std::uint8_t> b) {
  if (a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size()) == 0) return "none";
  return std::to_string(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

Gpu::Gpu() {
  MUST(cuInit(0));
  MUST(cuCtxCreate(&context_, nullptr, 0, 0));
  CUmodule module = nullptr;
  MUST(cuModuleLoadData(&module, kKernels));
  MUST(cuModuleGetFunction(&fold_, module, "fold"));
  MUST(cuModuleGetFunction(&spin_, module, "spin"));
}

CUdeviceptr Gpu::allocate(std::size_t size) {
  CUdeviceptr address = 0;
  MUST(cuMemAlloc(&address, size));
  return address;
}

CUdeviceptr Gpu::newWord(std::uint32_t value) {
  const CUdeviceptr address = allocate(sizeof value);
  MUST(cuMemsetD32(address, value, 1));
  MUST(cuStreamSynchronize(nullptr));
  return address;
}

std::span<std::uint8_t> Gpu::pin(std::size_t size) {
  void* data = nullptr;
  MUST(cuMemAllocHost(&data, size));
  return {static_cast<std::uint8_t*>(data), size};
}

CUstream Gpu::newStream() {
  CUstream stream = nullptr;
  MUST(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

CUevent Gpu::newEvent() {
  CUevent event = nullptr;
  MUST(cuEventCreate(&event, CU_EVENT_DEFAULT));
  return event;
}

// A copy into pageable memory has finished when it returns, "Async" or not.
Data Gpu::download(CUdeviceptr from, std::size_t size, CUstream stream) {
  Data data(size);
  MUST(cuMemcpyDtoHAsync(data.data(), from, size, stream));
  return data;
}

std::uint32_t Gpu::readWord(CUdeviceptr from, CUstream stream) {
  std::uint32_t word = 0;
  std::memcpy(&word, download(from, sizeof word, stream).data(), sizeof word);
  return word;
}

CUresult Gpu::fold(CUdeviceptr data, std::uint32_t value, CUstream stream, unsigned words) const {
  void* arguments[] = {&data, &value};
  return cuLaunchKernel(fold_, 1, 1, 1, words, 1, 1, 0, stream, arguments, nullptr);
}

CUresult Gpu::spinOn(CUdeviceptr flag, CUstream stream, unsigned threads) const {
  void* arguments[] = {&flag};
  return cuLaunchKernel(spin_, 1, 1, 1, threads, 1, 1, 0, stream, arguments, nullptr);
}

CUdeviceptr Gpu::hold(CUstream stream) const {
  const CUdeviceptr flag = newWord();
  MUST(spinOn(flag, stream));
  return flag;
}

}  // namespace fargpu::test
