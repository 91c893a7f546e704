// What the shim does that takes a whole process to see.
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Program : public SystemTest {
 protected:
  Program() { serveAndPair(); }

  nlohmann::json statsOf(const std::string& step) {
    mustRun(scenario({step}, {"--stats", path("stats")}));
    return nlohmann::json::parse(readFile(path("stats")));
  }

  static auto SaysOnce(const char* text) {
    return testing::Field(&Outcome::err, testing::MatchesRegex(std::string("fargpu: [^\n]*") + text + "[^\n]*\n"));
  }
};

// The worker is stopped meanwhile. If it ran and fell behind, it would rightly ask the program to wait.
TEST_F(Program, AThousandStepsOfQueuedWorkCostNoMoreRoundTripsThanOne) {
  Process program(scenario({"queue-pausing=1000"}, {"--stats", path("thousand")}));
  const pid_t worker = awaitWorker();
  program.awaitLine("paused");
  ::kill(worker, SIGSTOP);
  program.tell("\n");
  EXPECT_NO_THROW(program.awaitLine("paused"));
  ::kill(worker, SIGCONT);
  ASSERT_THAT(program.finish(), SucceedsWith("paused\npaused\n"));

  const nlohmann::json one = statsOf("queue=1"), thousand = nlohmann::json::parse(readFile(path("thousand")));
  EXPECT_EQ(thousand["round_trips"], one["round_trips"]) << thousand.dump(1);
  const nlohmann::json& functions = thousand["functions"];
  EXPECT_EQ(functions.at("cuLaunchKernel"), (nlohmann::json{{"calls", 1000}, {"round_trips", 1}}));
  for (const char* name : {"cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2", "cuMemsetD32Async",
                           "cuEventCreate", "cuEventRecord", "cuEventDestroy_v2", "cuStreamCreate", "cuStreamWaitEvent",
                           "cuStreamDestroy_v2", "cuDeviceGetAttribute", "cuPointerGetAttribute"}) {
    EXPECT_EQ(functions.at(name)["round_trips"], 0) << name;
  }
}

TEST_F(Program, CudaLaunchBlockingMakesEveryLaunchWait) {
  clientPrefix = {"env", "CUDA_LAUNCH_BLOCKING=1"};
  const nlohmann::json functions = statsOf("queue=10")["functions"];
  for (const char* name : {"cuLaunchKernel", "cuMemsetD32Async"}) EXPECT_GE(functions.at(name)["round_trips"], 10);
}

TEST_F(Program, AnUnsupportedCallReturns801AndIsLoggedOnce) {
  EXPECT_THAT(run(scenario({"unsupported", "init", "unsupported", "compute"})),
              AllOf(SucceedsWith("801\n801\ncomputed\n"), SaysOnce("cuGraphicsUnregisterResource is not supported")));
}

TEST_F(Program, AnUnknownPrivateTableIsAnErrorThatNamesItOnce) {
  EXPECT_THAT(run(scenario({"unknown-table", "unknown-table"})),
              AllOf(SucceedsWith("801 null\n801 null\n"), SaysOnce("6e6f207461626c65")));
}

TEST_F(Program, AChildForkedAfterInitGetsError3AndLeavesItsParentUnharmed) {
  EXPECT_THAT(run(scenario({"download-pinned=1", "fork", "init", "compute"})),
              SucceedsWith("failed: cuInit(0) gave CUDA_ERROR_NOT_INITIALIZED\nthe child exited with 1\ncomputed\n"));
}

TEST_F(Program, AChildForkedBeforeInitHasAGpuToo) {
  const auto bothCompute = SucceedsWith("computed\nthe child exited with 0\ncomputed\n");
  EXPECT_THAT(run(scenario({"fork", "compute"})), bothCompute);
  EXPECT_THAT(run(scenario({"version", "fork", "compute"})), bothCompute);
}

TEST_F(Program, DeviceMemoryNeverLiesOverTheProgramsOwn) { EXPECT_THAT(run(scenario({"clash"})), SucceedsWith("")); }

}  // namespace
}  // namespace fargpu::test
