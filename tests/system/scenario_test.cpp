// Scenarios in which memory is short, and others that need a host of their own.
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class ScarcePinning : public SystemTest {
 protected:
  void serveWithin(const std::string& mebibytes) {
    driver = SCARCE_PINNING_DRIVER;
    hostPrefix = {"env", "TEST_PIN_LIMIT=" + mebibytes};
    serveAndPair();
  }
};

TEST_F(ScarcePinning, AProgramPinsAndCopiesFarMoreThanItsHostCan) {
  hangTime *= 3;  // It touches 4 GiB of fresh memory.
  serveWithin("256");
  EXPECT_THAT(run(scenario({"copy-pinned=2048", "compute"})), Computes());
}

TEST_F(ScarcePinning, CopiesWorkOnAHostThatCanPinNothing) {
  serveWithin("0");
  EXPECT_THAT(run(scenario({"copy-pinned=8", "relay-pinned=9", "compute"})), Computes());
}

TEST_F(ScarcePinning, AnUploadWaitsInItsStreamForADownloadOfMoreThanTheStagingMemory) {
  serveWithin("68");
  EXPECT_THAT(run(scenario({"relay-pinned=70"})), SucceedsWith(""));
}

TEST_F(ScarcePinning, ManagedMemoryIsNotLimitedByIt) {
  serveWithin("40");
  EXPECT_THAT(run(scenario({"fold-managed=64"})), SucceedsWith(""));
}

TEST_F(ScarcePinning, ABlockThatKernelsCannotReachIsAnErrorAndNeverWrongData) {
  serveWithin("40");
  EXPECT_THAT(run(scenario({"fold-pinned=1"})), SucceedsWith(""));
  EXPECT_THAT(run(scenario({"fold-pinned=64"})), testing::AnyOf(SucceedsWith(""), GetsError("CUDA_ERROR_")));
}

// Once there is a managed variable, each context pins 4 MiB to reach it.
TEST_F(ScarcePinning, AContextThatIsRefusedLeavesNothingBehind) {
  serveWithin("6");
  EXPECT_THAT(run(scenario({"managed-variable", "contexts=1", "managed-variable"})),
              SucceedsWith("CUDA_SUCCESS\n0 CUDA_ERROR_OUT_OF_MEMORY\nCUDA_SUCCESS\n"));
}

class EachAllocator : public SystemTest, public testing::WithParamInterface<std::string> {};

TEST_P(EachAllocator, IsHeldToTheLimitAndWorksAgainAfterAFree) {
  serveAndPair({"--memory", "256M"});
  const std::string by = "allocate-by-" + GetParam() + "=";
  EXPECT_THAT(
      run(scenario(
          {by + "512", by + "160", "allocate=160", by + "160", "give-back", by + "160", "give-back", "allocate=160"})),
      SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\nCUDA_SUCCESS\nCUDA_ERROR_OUT_OF_MEMORY\nCUDA_ERROR_OUT_OF_MEMORY\n"
                   "CUDA_SUCCESS\nCUDA_SUCCESS\n"));
}

TEST_P(EachAllocator, IsRefusedTwiceALimitOfOneGibibyte) {
  serveAndPair({"--memory", "1G"});
  EXPECT_THAT(run(scenario({"allocate-by-" + GetParam() + "=2048", "memory"})),
              SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\n1024 of 1024 MiB free\n"));
}

INSTANTIATE_TEST_SUITE_P(, EachAllocator,
                         testing::Values("plain", "pitch", "async", "pool", "managed", "virtual", "array", "graph",
                                         "module", "library"),
                         [](const auto& instance) { return instance.param; });

class Forking : public SystemTest {};

TEST_F(Forking, AChildThatOnlyExitsLeavesItsParentsSharedMemoryAndCallbacksWorking) {
  serveAndPair();
  const Words use = {"fold-pinned=1", "fold-managed=1", "call-back"};
  EXPECT_THAT(run(scenario(use + Words{"fork-and-exit"} + use)), SucceedsWith("the child exited with 0\n"));
}

}  // namespace
}  // namespace fargpu::test
