#include <dlfcn.h>

#include <fstream>

#include "tests/system/shim/shim_test.h"

namespace fargpu::test {
namespace {

constexpr auto kPerThread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;

// The exported name of what cuGetProcAddress finds, or why it finds nothing.
std::string resolve(const char* name, int version, cuuint64_t flags = CU_GET_PROC_ADDRESS_DEFAULT) {
  void* address = &flags;
  CUdriverProcAddressQueryResult status{};
  MUST(cuGetProcAddress(name, &address, version, flags, &status));
  if (address == nullptr && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND) return "(unknown)";
  if (address == nullptr && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT) return "(too new)";
  Dl_info symbol{};
  const bool exported = status == CU_GET_PROC_ADDRESS_SUCCESS && ::dladdr(address, &symbol) != 0 && symbol.dli_sname;
  return exported ? symbol.dli_sname : "(not exported)";
}

TEST(ProcAddress, FindsADifferentExportForEveryVariantInNvidiasHeader) {
  std::ifstream header(CUDA_TYPEDEFS);
  std::map<std::string, std::string> typedefOf;
  for (std::string line; std::getline(header, line);) {
    std::array<char, 128> name{}, suffix{};
    int version = 0;
    const std::size_t at = line.find("*PFN_");
    if (at == std::string::npos) continue;
    ASSERT_GE(std::sscanf(&line[at], "*PFN_%127[^_]_v%d%127[_a-z]", name.data(), &version, suffix.data()), 2) << line;
    const std::string symbol = resolve(name.data(), version, suffix[0] != '\0' ? kPerThread : 0);
    EXPECT_THAT(symbol, testing::MatchesRegex(std::string(name.data()) + "(_v[0-9])?" + suffix.data())) << line;
    const std::string variant = line.substr(at, line.find(')', at) - at);
    EXPECT_EQ(typedefOf.try_emplace(symbol, variant).first->second, variant) << symbol;
  }
  EXPECT_GT(typedefOf.size(), 500);
}

TEST(ProcAddress, GivesEachToolkitItsOwnVariant) {
  EXPECT_EQ(resolve("cuMemAlloc", 3010), "cuMemAlloc");
  EXPECT_EQ(resolve("cuMemAlloc", 3020), "cuMemAlloc_v2");
  EXPECT_EQ(resolve("cuCtxCreate", 10020), "cuCtxCreate_v2");
  EXPECT_EQ(resolve("cuCtxCreate", 11080), "cuCtxCreate_v3");
  EXPECT_EQ(resolve("cuCtxCreate", 13000), "cuCtxCreate_v4");
  EXPECT_EQ(resolve("cuGetProcAddress", 11080), "cuGetProcAddress");
  EXPECT_EQ(resolve("cuGetProcAddress", 12000), "cuGetProcAddress_v2");
}

TEST(ProcAddress, GivesThePerThreadVariantOnlyIfAskedAndThereIsOne) {
  EXPECT_EQ(resolve("cuMemcpyHtoD", 12000, kPerThread), "cuMemcpyHtoD_v2_ptds");
  EXPECT_EQ(resolve("cuLaunchKernel", 12000, kPerThread), "cuLaunchKernel_ptsz");
  EXPECT_EQ(resolve("cuLaunchKernel", 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM), "cuLaunchKernel");
  EXPECT_EQ(resolve("cuMemAlloc", 12000, kPerThread), "cuMemAlloc_v2");
}

TEST(ProcAddress, SaysWhyItFindsNothing) {
  EXPECT_EQ(resolve("cuLibraryLoadData", 11080), "(too new)");
  EXPECT_EQ(resolve("cuNoSuchFunction", 13000), "(unknown)");
  EXPECT_EQ(resolve("cuMemAlloc_v2", 13000), "(unknown)");
}

TEST(ProcAddress, RefusesUnknownFlagsAndAVersionNewerThanTheDriver) {
  void* address = nullptr;
  EXPECT_EQ(cuGetProcAddress("cuInit", &address, 13000, 4, nullptr), CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(cuGetProcAddress("cuInit", &address, 99000, 0, nullptr), CUDA_ERROR_INVALID_VALUE);
}

}  // namespace
}  // namespace fargpu::test
