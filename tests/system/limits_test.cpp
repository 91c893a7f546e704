#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Limits : public SystemTest {
 protected:
  Outcome devicesWith(const std::string& visible) {
    return run(Words{"env", "CUDA_VISIBLE_DEVICES=" + visible} + scenario({"devices"}));
  }
  std::string uuidOf(int gpu) {
    const std::string line = host().awaitLine("GPU " + std::to_string(gpu) + ": ");
    return line.substr(line.rfind("GPU-"));
  }
};

TEST_F(Limits, CudaVisibleDevicesChoosesAmongTheHostsGpus) {
  serveAndPair();
  EXPECT_THAT(run(scenario({"devices"})), SucceedsWith("devices: 0 1\n"));
  EXPECT_THAT(devicesWith("1"), SucceedsWith("devices: 1\n"));
  EXPECT_THAT(devicesWith("1,0"), SucceedsWith("devices: 1 0\n"));
  EXPECT_THAT(devicesWith(uuidOf(1)), SucceedsWith("devices: 1\n"));
  EXPECT_THAT(devicesWith(""), GetsError("CUDA_ERROR_NO_DEVICE"));
}

TEST_F(Limits, AProgramNeverSeesAGpuThatWasNotGranted) {
  serveAndPair({"--gpus", "1"});
  EXPECT_THAT(run(scenario({"devices"})), SucceedsWith("devices: 1\n"));
  EXPECT_THAT(devicesWith("0"), SucceedsWith("devices: 1\n"));
  EXPECT_THAT(devicesWith("1"), GetsError("CUDA_ERROR_NO_DEVICE"));
  EXPECT_THAT(devicesWith(uuidOf(0)), GetsError("CUDA_ERROR_NO_DEVICE"));
}

TEST_F(Limits, AnInviteForAGpuThatTheHostLacksSaysSo) {
  serve();
  EXPECT_THAT(run(onClient({"pair", invite({"--gpus", "0,2"}).text()})), FailsSaying("GPU 2"));
}

TEST_F(Limits, MemoryOverTheLimitIsRefusedUntilSomeIsFreed) {
  serveAndPair({"--memory", "64M"});
  EXPECT_THAT(
      run(scenario({"allocate=64", "memory", "free", "allocate=40", "allocate=40", "memory"})),
      SucceedsWith("CUDA_SUCCESS\n0 of 64 MiB free\nCUDA_SUCCESS\nCUDA_ERROR_OUT_OF_MEMORY\n24 of 64 MiB free\n"));
}

TEST_F(Limits, TwoProcessesShareAnInvitesMemory) {
  serveAndPair({"--memory", "64M"});
  Process first(scenario({"allocate=48", "pause"}));
  first.awaitLine("paused");
  Process second(scenario({"memory", "allocate=32", "pause", "allocate=32"}));
  second.awaitLine("paused");
  first.finish();
  EXPECT_THAT(second.finish(), SucceedsWith("16 of 64 MiB free\nCUDA_ERROR_OUT_OF_MEMORY\npaused\nCUDA_SUCCESS\n"));
}

TEST_F(Limits, AMistypedLimitMakesNoInvite) {
  serve();
  for (const char* option : {"--memory", "--expires", "--gpus"}) {
    EXPECT_THAT(run(onHost({"invite", "alice", option, "lots"})), FailsSaying("'lots' is not"));
    EXPECT_THAT(run(onHost({"invite", "alice", option, ""})), FailsSaying("'' is not")) << option;
  }
  EXPECT_THAT(statusOf(onHost({}))["invites"], testing::IsEmpty());
}

TEST_F(Limits, AWorkerOfARootHostIsUnprivileged) {
  if (::geteuid() != 0) GTEST_SKIP() << "needs root";
  serveAndPair();
  Process program(scenario({"init", "pause"}));
  program.awaitLine("paused");
  EXPECT_THAT(readFile("/proc/" + std::to_string(awaitWorker()) + "/status"),
              AllOf(HasSubstr("Uid:\t65534\t65534\t65534"), HasSubstr("NoNewPrivs:\t1"),
                    HasSubstr("CapEff:\t0000000000000000")));
}

}  // namespace
}  // namespace fargpu::test
