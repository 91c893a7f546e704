#include <fstream>

#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

// No host is paired, so `run` brings its own backend.
class Running : public SystemTest {
 protected:
  Outcome runShell(const char* script) { return run(onClient({"run", "--", "sh", "-c", script, SCENARIO_PROGRAM})); }
};

TEST_F(Running, SaysWhichBackendItUses) {
  const Outcome outcome = run(scenario({"compute"}));
  EXPECT_THAT(outcome, Computes());
  const char* backend = std::filesystem::exists("/dev/nvidiactl") ? "this machine's" : "the software device";
  EXPECT_THAT(outcome.err, HasSubstr(std::string("no host is paired; using ") + backend));
}

TEST_F(Running, KeepsTheExitStatus) { EXPECT_EQ(runShell("exit 42").status, 42); }

TEST_F(Running, KeepsDeathByASignal) {
  Process program(scenario({"wait-for-ever"}));
  program.awaitLine("waiting");
  EXPECT_EQ(program.stop(SIGTERM).status, -SIGTERM);
}

TEST_F(Running, PassesTheProgramsArgumentsWordForWord) {
  const Words program = {"printf", "[%s]", "--stats", "", "--", "a b", "--help"};
  const auto printsThem = SucceedsWith("[--stats][][--][a b][--help]");
  EXPECT_THAT(run(onClient(Words{"run", "--"} + program)), printsThem);
  EXPECT_THAT(run(onClient(Words{"run"} + program)), printsThem);
  EXPECT_THAT(run(onClient(Words{"run", "--stats", path("stats")} + program)), printsThem);
  EXPECT_THAT(run(onClient(Words{"run", "--stats=" + path("stats").string()} + program)), printsThem);
}

TEST_F(Running, LetsPythonSeeNvidiasNodeAsJaxNeeds) {
  if (std::filesystem::exists("/dev/nvidiactl")) GTEST_SKIP() << "the real node is here";
  const std::string look = "import os; print(os.path.exists('/dev/nvidiactl'), os.path.exists('/dev/nvidiactl2'))";
  const Words python = {"python3", "-c", look};
  const auto seesIt = SucceedsWith("True False\n"), missesIt = SucceedsWith("False False\n");
  EXPECT_THAT(run(onClient(Words{"run"} + python)), seesIt);
  EXPECT_THAT(run(onClient(Words{"run", "--no-nvidia-node"} + python)), missesIt);
  EXPECT_THAT(run(onClient(Words{"run", "env"} + python)), missesIt);
  EXPECT_THAT(run(onClient(Words{"run", "--nvidia-node", "env"} + python)), seesIt);

  std::ofstream(path("script")) << "#!/usr/bin/env python3\n" << look;
  std::filesystem::permissions(path("script"), std::filesystem::perms::owner_all);
  EXPECT_THAT(run(onClient({"run", path("script")})), seesIt);
}

TEST_F(Running, AMissingProgramExitsAsInAShell) {
  const Outcome outcome = run(onClient({"run", path("absent")}));
  EXPECT_EQ(outcome.status, 127);
  EXPECT_THAT(outcome.err, HasSubstr("absent: No such file"));
}

TEST_F(Running, LeavesNoHelperAndNoFileBehind) {
  Process program(scenario({"compute", "pause"}));
  program.awaitLine("paused");
  const std::vector<pid_t> started = children();
  EXPECT_EQ(started.size(), 2) << "the program and its helper";
  EXPECT_FALSE(std::filesystem::is_empty(path("tmp")));
  program.stop(SIGKILL);
  for (const pid_t pid : started) EXPECT_TRUE(awaitExit(pid));
  EXPECT_TRUE(std::filesystem::is_empty(path("tmp")));
}

TEST_F(Running, ServesAProcessThatOutlivesTheProgram) {
  // The pipe to `cat` stays open until the orphan ends. It starts once the shell that `run` became has gone.
  const char* script = "(while kill -0 $$ 2>/dev/null; do sleep 0.01; done; exec \"$0\" compute) &";
  EXPECT_THAT(run(Words{"sh", "-c", "\"$@\" | cat", "sh"} + onClient({"run", "sh", "-c", script, SCENARIO_PROGRAM})),
              Computes());
}

TEST_F(Running, StatsCountCallsRoundTripsAndBytes) {
  mustRun(scenario({"upload=3", "download=1"}, {"--stats", path("stats")}));
  const auto stats = nlohmann::json::parse(readFile(path("stats")));
  EXPECT_EQ(stats["functions"]["cuMemAlloc_v2"], (nlohmann::json{{"calls", 2}, {"round_trips", 2}}));
  EXPECT_EQ(stats["bytes_sent"].get<std::size_t>() / kMiB, 3);
  EXPECT_EQ(stats["bytes_received"].get<std::size_t>() / kMiB, 1);
}

TEST_F(Running, StatsAddUpAllOfOneRunsProcesses) {
  writeFile(path("stats"), "left from an earlier run");
  mustRun(onClient({"run", "--stats", path("stats"), "sh", "-c", "\"$0\" init & \"$0\" init; wait", SCENARIO_PROGRAM}));
  const auto stats = nlohmann::json::parse(readFile(path("stats")));
  EXPECT_EQ(stats["processes"], 2);
  EXPECT_EQ(stats["functions"]["cuInit"]["calls"], 2);
}

TEST_F(Running, StatsThatCannotBeWrittenStopItBeforeTheProgramStarts) {
  const Outcome outcome = run(scenario({"compute"}, {"--stats", path("absent/stats")}));
  EXPECT_THAT(outcome, FailsSaying("absent/stats"));
  EXPECT_EQ(outcome.out, "");
}

TEST_F(Running, TheTraceShowsArgumentsResultsAndWhichCallsBlocked) {
  const Words steps = {"allocate=1", "unsupported"};
  const auto showsThem = AllOf(testing::ContainsRegex("cuMemAlloc_v2[^\n]*bytesize=1048576[^\n]*SUCCESS[^\n]*blocked"),
                               testing::ContainsRegex("cuGraphicsUnregisterResource[^\n]*NOT_SUPPORTED [0-9.]+ us\n"));
  mustRun(scenario(steps, {"--trace", path("trace")}));
  EXPECT_THAT(readFile(path("trace")), showsThem);
  EXPECT_THAT(run(scenario(steps, {"--trace", "-"})).err, showsThem);
}

}  // namespace
}  // namespace fargpu::test
