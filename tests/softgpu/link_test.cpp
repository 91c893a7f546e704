#include <algorithm>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

using Linking = SoftDevice;

TEST_F(Linking, JoinsItsInputsAndLogsWhatItRefuses) {
  char log[200] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof log)};
  CUlinkState linker = nullptr;
  ASSERT_OK(cuLinkCreate(2, options, values, &linker));
  const auto add = [&](CUjitInputType type, std::string input) {
    return cuLinkAddData(linker, type, input.data(), input.size(), nullptr, 0, nullptr, nullptr);
  };
  const std::string caller = readImage("caller.fatbin");
  ASSERT_OK(add(CU_JIT_INPUT_FATBINARY, caller));
  EXPECT_EQ(add(CU_JIT_INPUT_FATBINARY, caller.substr(0, 40)), CUDA_ERROR_INVALID_IMAGE);
  EXPECT_EQ(add(CU_JIT_INPUT_PTX, ".version 8.0 nonsense"), CUDA_ERROR_INVALID_PTX);
  EXPECT_STRNE(log, "");
  ASSERT_OK(cuLinkAddFile(linker, CU_JIT_INPUT_FATBINARY, SOFTGPU_IMAGES "/callee.fatbin", 0, nullptr, nullptr));
  void* image = nullptr;
  size_t bytes = 0;
  ASSERT_OK(cuLinkComplete(linker, &image, &bytes));
  const std::string kept(static_cast<char*>(image), bytes);
  ASSERT_OK(cuLinkDestroy(linker));
  EXPECT_EQ(resultOf(functionOf(kept.data(), "combine")), 3 * 3 + 20 + 100);
}

TEST_F(Linking, LeavesKernelsThatCanBeListed) {
  unsigned count = 0;
  ASSERT_OK(cuModuleGetFunctionCount(&count, module_));
  std::vector<CUfunction> functions(count);
  ASSERT_OK(cuModuleEnumerateFunctions(functions.data(), count, module_));
  EXPECT_EQ(std::ranges::count(functions, kernel("giveUp")), 1);
  EXPECT_EQ(std::ranges::count(functions, nullptr), 0);
  const char* name = nullptr;
  ASSERT_OK(cuFuncGetName(&name, kernel("giveUp")));
  EXPECT_STREQ(name, "giveUp");

  CUlibrary library = nullptr;
  CUkernel listed = nullptr;
  ASSERT_OK(cuLibraryLoadData(&library, readImage("counter.ptx").data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  ASSERT_OK(cuLibraryGetKernelCount(&count, library));
  EXPECT_EQ(count, 1U);
  ASSERT_OK(cuLibraryEnumerateKernels(&listed, 1, library));
  EXPECT_EQ(resultOf(reinterpret_cast<CUfunction>(listed)), 41);
  ASSERT_OK(cuKernelGetName(&name, listed));
  EXPECT_STREQ(name, "count");
  EXPECT_OK(cuLibraryUnload(library));
}

}  // namespace
}  // namespace fargpu::soft
