#pragma once

#include "tests/crossing/trial.h"

// What the cases pass: objects, memory, and values that the client checks before it sends them.
namespace fargpu::test::crossing {

// A handle that the driver is about to give out. A fresh one is tried afterwards, by tryHandle().
inline Token handle() { return twoSided(0, newDriverHandle()); }
Token fresh(std::string_view type);
void tryHandle(std::string_view type, Token handle);

// A new object, by the name of its handle's type.
Token make(std::string_view type);
Token makeContext();
Token makeGreenContext(Token context);
Token makeFunction(Token module, const std::string& name);
Token makeKernel(Token library, const std::string& name);

CUdevice device();      // Never the last one, nor the trial's.
CUdeviceptr address();  // That the driver is about to give out.
CUdeviceptr memory();   // Of kBlockBytes.
std::size_t someSize();
std::string fileWith(std::string_view bytes);

// Leaves work in the stream, so that only the driver can say when it is done.
void keepBusy(Token stream);

// For the layout that every kernel has: one pointer for each parameter, or one buffer.
Token kernelParameters();
Token kernelBuffer();

// A function for the driver to call, and the word to give it. Each side has its own of both.
struct HostFunction {
  HostFunction();
  void expectToRun() const;  // When the driver calls it.
  Token function, data;
};

// Callbacks tell the test what they were given. Fails the test unless the next one tells `wanted`.
void tellOfCallback(const Data& given);
void expectCallback(const Data& wanted);

template <typename T>
Data sample() {
  return any<T>();
}
// clang-format off
template <> Data sample<CUDA_ARRAY_DESCRIPTOR>();
template <> Data sample<CUDA_ARRAY3D_DESCRIPTOR>();
template <> Data sample<CUDA_RESOURCE_DESC>();
template <> Data sample<CUarrayMapInfo>();
template <> Data sample<CUlaunchAttributeID>();
template <> Data sample<CUmemAllocationProp>();
template <> Data sample<CUmemAllocationType>();
template <> Data sample<CUmemLocation>();
template <> Data sample<CUmemPoolProps>();
// clang-format on

}  // namespace fargpu::test::crossing
