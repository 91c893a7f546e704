// The listener checks workers against NVML, which here says whatever a test wants.
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Audit : public SystemTest {
 protected:
  static constexpr int kFirstContext = 76 + 128;  // MiB: the software device's estimate, and the margin.

  void serveWithNvml(const Words& inviteOptions) {
    std::filesystem::create_symlink(SOFT_DRIVER, driver = path("libcuda.so.1"));
    std::filesystem::create_symlink(NVML_WITH_PROCESSES, path("libnvidia-ml.so.1"));
    hostPrefix = {"env", "TEST_NVML_PROCESSES=" + path("processes").string()};
    serveAndPair(inviteOptions);
  }

  static std::string row(int gpu, pid_t pid, int mebibytes) {
    return std::to_string(gpu) + " " + std::to_string(pid) + " " + std::to_string(mebibytes) + "\n";
  }

  void list(const std::string& rows) {
    writeFile(path("next"), rows);
    std::filesystem::rename(path("next"), path("processes"));
  }

  void awaitReadings(int count) {
    while (count-- > 0) host().awaitLine("NVML is read");
  }

  void awaitFree(const std::string& expected) {
    std::string seen;
    for (const auto deadline = hangDeadline(); seen != expected && Clock::now() < deadline;) {
      awaitReadings(1);
      seen = mustRun(scenario({"memory"}));
    }
    EXPECT_EQ(seen, expected);
  }
};

TEST_F(Audit, WhatAWorkerDidNotCountIsChargedWhileItLasts) {
  serveWithNvml({"--memory", "64M"});
  Process program(scenario({"allocate=16", "pause", "allocate=48"}));
  const pid_t worker = awaitWorker();
  program.awaitLine("paused");
  list(row(0, worker, kFirstContext + 16 + 40));
  awaitFree("8 of 64 MiB free\n");
  EXPECT_THAT(mustRun(onClient({"smi"})), HasSubstr(" 56MiB / 64MiB"));
  list(row(0, worker, kFirstContext + 16));
  awaitFree("48 of 64 MiB free\n");
  EXPECT_THAT(program.finish(), SucceedsWith("CUDA_SUCCESS\npaused\nCUDA_SUCCESS\n"));
}

TEST_F(Audit, AWorkerFarOverItsLimitIsEndedAndItsSiblingIsNot) {
  serveWithNvml({"--memory", "64M"});
  Process honest(scenario({"allocate=16", "pause", "compute"}));
  const pid_t first = awaitWorker();
  honest.awaitLine("paused");
  Process greedy(scenario({"wait-for-ever"}));
  const pid_t second = awaitWorker();
  greedy.awaitLine("waiting");
  list(row(0, first, kFirstContext + 16) + row(0, second, kFirstContext + 1048));
  EXPECT_THAT(greedy.finish(), FailsSaying("1000 MiB of GPU memory beyond its limit of 64 MiB"));
  list(row(0, first, kFirstContext + 16));
  EXPECT_THAT(host().awaitLine("session in process " + std::to_string(second)), HasSubstr("by NVML's count"));
  EXPECT_THAT(honest.finish(), SucceedsWith("CUDA_SUCCESS\npaused\ncomputed\n"));
}

TEST_F(Audit, AWorkerOnAGpuThatWasNotGrantedIsEnded) {
  serveWithNvml({"--gpus", "1"});
  Process program(scenario({"wait-for-ever"}));
  const pid_t worker = awaitWorker();
  program.awaitLine("waiting");
  list(row(0, worker, 1) + row(1, worker, 1));
  EXPECT_THAT(program.finish(), FailsSaying("a GPU that it was not granted"));
}

TEST_F(Audit, IdsOfAnotherPidNamespaceAreNotTakenForOurs) {
  serveWithNvml({"--memory", "64M"});
  Process program(scenario({"allocate=16", "pause", "memory"}));
  const pid_t worker = awaitWorker();
  program.awaitLine("paused");
  list(row(0, worker, 4096) + row(0, INT32_MAX, 300));
  host().awaitLine("its process ids are not ours");
  EXPECT_THAT(program.finish(), SucceedsWith("CUDA_SUCCESS\npaused\n48 of 64 MiB free\n"));
}

TEST_F(Audit, AnNvmlThatTellsLittleIsReportedOnce) {
  serveWithNvml({"--memory", "64M"});
  Process program(scenario({"allocate=16", "pause", "memory"}));
  const pid_t worker = awaitWorker();
  host().awaitLine("it does not list our workers");
  list(row(0, worker, -1));
  awaitReadings(6);
  EXPECT_THAT(program.finish(), SucceedsWith("CUDA_SUCCESS\npaused\n48 of 64 MiB free\n"));
  EXPECT_THAT(host().stop(SIGKILL).err, AllOf(HasSubstr("does not tell a process's memory"),
                                              Not(testing::ContainsRegex("does not tell.*does not tell"))));
}

TEST_F(Audit, AnNvmlWithNoProcessesIsReported) {
  serveAndPair({"--memory", "64M"});
  Process program(scenario({"init", "pause", "compute"}));
  EXPECT_THAT(host().awaitLine("cannot check workers against NVML"), HasSubstr("lists no processes"));
  EXPECT_THAT(program.finish(), SucceedsWith("paused\ncomputed\n"));
}

TEST_F(Audit, AnNvmlThatHangsHoldsNobodyUp) {
  list(row(-1, 0, 0));
  serveWithNvml({"--memory", "64M"});
  Process program(scenario({"allocate=48", "pause"}));
  program.awaitLine("paused");
  awaitReadings(1);
  EXPECT_THAT(run(scenario({"allocate=32", "compute"})), SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\ncomputed\n"));
}

}  // namespace
}  // namespace fargpu::test
