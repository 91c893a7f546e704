#include <cstdint>

#include "tests/softgpu/fixture.h"

namespace fargpu::soft {
namespace {

struct Wrapper {
  std::uint32_t magic = 0x466243B1;
  std::uint32_t version = 1;
  const void* fatbin = nullptr;
  const void* preLinkFatbins = nullptr;
};

class Images : public SoftDevice {
 protected:
  static void expectRefusal(const void* image, CUresult status, const char* explanation) {
    CUmodule module = nullptr;
    testing::internal::CaptureStderr();
    EXPECT_EQ(cuModuleLoadData(&module, image), status);
    EXPECT_PRED2(contains, testing::internal::GetCapturedStderr(), explanation);
  }
};

TEST_F(Images, OfEveryFormatRunAfterTheirBytesAreGone) {
  for (const char* name : {"counter.ptx", "plain.fatbin", "lz4.fatbin", "zstd.fatbin", "lineinfo.cubin"}) {
    std::string image = readImage(name);
    CUfunction count = functionOf(image.data(), "count");
    image.assign(image.size(), '\0');
    EXPECT_EQ(resultOf(count), 41) << name;
  }
}

TEST_F(Images, MayBeWrapped) {
  const std::string fatbin = readImage("zstd.fatbin");
  const Wrapper wrapper{.fatbin = fatbin.data()};
  EXPECT_EQ(resultOf(functionOf(&wrapper, "count")), 41);
}

TEST_F(Images, OfASeparableProgramAreLinked) {
  const std::string linked = readImage("machine_code.fatbin");
  const std::string caller = readImage("caller.fatbin");
  const std::string callee = readImage("callee.fatbin");
  const void* units[] = {caller.data(), callee.data(), nullptr};
  const Wrapper wrapper{.version = 2, .fatbin = linked.data(), .preLinkFatbins = units};
  EXPECT_EQ(resultOf(functionOf(&wrapper, "combine")), 3 * 3 + 20 + 100);
}

TEST_F(Images, WithoutPtxAreRefusedWithTheRemedy) {
  expectRefusal(readImage("machine_code.fatbin").data(), CUDA_ERROR_NO_BINARY_FOR_GPU, "-lineinfo");
}

TEST_F(Images, ThatAreNotPtxAreRefused) {
  expectRefusal("hello", CUDA_ERROR_INVALID_IMAGE, "not PTX");
  expectRefusal(".version 8.0 .global .u32 table[2] = {1, 2, 3};", CUDA_ERROR_INVALID_PTX, "no more values");
  expectRefusal(".version 8.0 .entry open() { ret;", CUDA_ERROR_INVALID_PTX, "expected '}'");
}

TEST_F(Images, ExplainARefusalInTheErrorLog) {
  std::string log(12, '?');
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log.data(), reinterpret_cast<void*>(log.size())};
  CUmodule module = nullptr;
  EXPECT_EQ(cuModuleLoadDataEx(&module, ".version 8.0 nonsense", 2, options, values), CUDA_ERROR_INVALID_PTX);
  EXPECT_STREQ(log.c_str(), "cannot read");
}

TEST_F(Images, SurviveDamageToAnyByteAfterTheirLength) {
  constexpr std::size_t kHeaderBytes = 16;
  int refused = 0;
  testing::internal::CaptureStderr();
  for (const char* name : {"plain.fatbin", "lz4.fatbin", "zstd.fatbin"}) {
    std::string image = readImage(name);
    for (std::size_t at = kHeaderBytes; at < image.size(); ++at) {
      image[at] ^= 0x11;
      CUmodule module = nullptr;
      CUfunction count = nullptr;
      if (cuModuleLoadData(&module, image.data()) != CUDA_SUCCESS ||
          cuModuleGetFunction(&count, module, "count") != CUDA_SUCCESS || cuFuncLoad(count) != CUDA_SUCCESS) {
        ++refused;
      }
      cuModuleUnload(module);
      image[at] ^= 0x11;
    }
  }
  testing::internal::GetCapturedStderr();
  EXPECT_GT(refused, 100);
}

TEST_F(Images, NameWhatIsNotImplementedOnlyWhenItsKernelIsUsed) {
  const char* ptx = R"(.version 8.0 .target sm_80 .address_size 64
      .extern .func elsewhere();
      .entry fine() { ret; }
      .entry opcode() { wgmma.fence.sync.aligned; }
      .entry modifier() { .reg .b32 r; add.novel.u32 r, r, r; }
      .entry function() { call elsewhere; })";
  EXPECT_OK(launch(functionOf(ptx, "fine"), {}));
  for (const auto& [name, culprit] :
       {std::pair("opcode", "wgmma.fence"), {"modifier", "add.novel.u32"}, {"function", "elsewhere"}}) {
    testing::internal::CaptureStderr();
    EXPECT_EQ(launch(functionOf(ptx, name), {}), CUDA_ERROR_NOT_SUPPORTED);
    EXPECT_PRED2(contains, testing::internal::GetCapturedStderr(), culprit);
  }
  EXPECT_OK(cuCtxSynchronize());
}

}  // namespace
}  // namespace fargpu::soft
