#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

using testing::ContainsRegex;

class Nvml : public SystemTest {
 protected:
  std::string smi() { return mustRun(onClient({"smi"})); }

  // Serves the software device from a folder of its own, beside `nvml` if there is one.
  void serveBeside(const char* nvml) {
    const auto product = std::filesystem::path(FARGPU_PROGRAM).parent_path().parent_path();
    std::filesystem::create_symlink(product / "lib/fargpu-soft/libcuda.so.1", path("libcuda.so.1"));
    if (nvml != nullptr) std::filesystem::create_symlink(nvml, path("libnvidia-ml.so.1"));
    driver = path("libcuda.so.1");
    serveAndPair();
  }

  static std::string rowOf(const Process& program, const char* memory) {
    return " " + std::to_string(program.pid()) + " [^\n]*test_scenario +" + memory + " ";
  }
};

TEST_F(Nvml, EveryKindOfParameterCrossesIntact) {
  serveBeside(NVML_WITH_SENSORS);
  EXPECT_THAT(run(onClient({"run", NVML_CLIENT, "sensors"})),
              SucceedsWith("peers 0 4\nversioned 0 52\ntoo new 25\nno room 7 3\narray 0 500 502\nfields 0 102 304 0\n"
                           "setter 4\nmissing 3\nbad handle 2\n"));
}

TEST_F(Nvml, GivesNvidiaSmiAnEmptyEventSetAndNoMig) {
  serveAndPair();
  EXPECT_THAT(run(onClient({"run", NVML_CLIENT, "start"})), SucceedsWith("events 0 3 10 0\nmig 0 0\n"));
}

TEST_F(Nvml, ThePrivateTableListsProcessesByNameAndRefusesWhatItDoesNotKnow) {
  serveAndPair();
  Process first(scenario({"allocate=48", "pause"}));
  first.awaitLine("paused");
  Process second(scenario({"allocate=16", "pause"}));
  second.awaitLine("paused");
  const Outcome outcome = run(onClient({"run", NVML_CLIENT, "table"}));
  EXPECT_THAT(outcome.out, AllOf(testing::StartsWith("handle 0 1 2\nlist 0 2\n"),
                                 HasSubstr(std::to_string(first.pid()) + " 48 " SCENARIO_PROGRAM "\n"),
                                 HasSubstr(std::to_string(second.pid()) + " 16 " SCENARIO_PROGRAM "\n"),
                                 testing::EndsWith("list 0 0\nlist 0 0\nno room 7 2\nunknown 0 3 1\n")));
  EXPECT_THAT(outcome.err, HasSubstr("c5fe3e6cc98f6c4ea327ee696e12f7c4 is not supported"));
}

TEST_F(Nvml, ARefusalSaysWhyOnceUnlessMonitorsPollIt) {
  serveAndPair();
  const Outcome outcome = run(onClient({"run", NVML_CLIENT, "refusals"}));
  EXPECT_THAT(outcome, SucceedsWith("3333"));
  EXPECT_THAT(outcome.err, testing::MatchesRegex("fargpu: nvmlUnitGetCount is not supported: [^\n]+\n"));
}

TEST_F(Nvml, AHostWithoutItSaysSoAndStillComputes) {
  serveBeside(nullptr);
  EXPECT_THAT(run(onClient({"smi"})), FailsSaying("the GPU host has no NVML"));
  EXPECT_THAT(run(scenario({"compute"})), Computes());
}

TEST_F(Nvml, AHostThatIsDownIsNamed) {
  serveAndPair();
  host().stop(SIGKILL);
  EXPECT_THAT(run(onClient({"smi"})), FailsSaying("cannot connect to " + hostAddress().text()));
}

TEST_F(Nvml, ListsAProgramUnderItsOwnIdUntilItEnds) {
  serveAndPair();
  Process program(scenario({"allocate=48", "allocate=16", "free", "pause"}));
  const pid_t worker = awaitWorker();
  program.awaitLine("paused");
  EXPECT_THAT(smi(), AllOf(ContainsRegex(rowOf(program, "48MiB")), HasSubstr(" 48MiB / 8192MiB")));
  program.finish();
  host().awaitLine("session in process " + std::to_string(worker));
  EXPECT_THAT(smi(), Not(HasSubstr("48MiB")));
}

TEST_F(Nvml, DoesNotListAnotherInvitesPrograms) {
  serveAndPair();
  Process program(scenario({"allocate=48", "pause"}));
  program.awaitLine("paused");
  storePairing(invite({}, "bob"));
  EXPECT_THAT(smi(), AllOf(HasSubstr("software device"), Not(HasSubstr("test_scenario"))));
}

TEST_F(Nvml, ShowsOnlyTheGrantedGpusAndTheInvitesLimit) {
  serveAndPair({"--gpus", "1", "--memory", "64M"});
  Process program(scenario({"allocate=48", "pause"}));
  program.awaitLine("paused");
  EXPECT_THAT(smi(), AllOf(ContainsRegex(" 0  fargpu software device +. 00000000:02:00.0 [^\n]* 48MiB / 64MiB"),
                           Not(HasSubstr("00000000:01:00.0")), ContainsRegex(rowOf(program, "48MiB"))));
}

}  // namespace
}  // namespace fargpu::test
