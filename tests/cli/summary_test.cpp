#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Summarising : public SystemTest {};

TEST_F(Summarising, NamesTheCallsThatWaitedAndTheNetworksCost) {
  serveAndPair();
  const Outcome outcome = run(scenario({"upload=3", "download=1"}, {"--summary"}));
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("3.0 MiB up, 1.0 MiB down"), testing::ContainsRegex("cuMemAlloc_v2 +[12] +2\n"),
                    testing::ContainsRegex("the network cost about [0-9.]+ [um]?s in round trips")));
}

TEST_F(Summarising, KeepsTheStatisticsToo) {
  const Outcome outcome = run(scenario({"init"}, {"--summary", "--stats", path("stats")}));
  EXPECT_THAT(outcome.err, HasSubstr(nlohmann::json::parse(readFile(path("stats")))["calls"].dump() + " calls"));
}

TEST_F(Summarising, KeepsTheExitStatusAndPassesSignalsOn) {
  EXPECT_EQ(run(onClient({"run", "--summary", "sh", "-c", "exit 42"})).status, 42);
  Process program(scenario({"wait-for-ever"}, {"--summary"}));
  program.awaitLine("waiting");
  const Outcome outcome = program.stop(SIGTERM);
  EXPECT_EQ(outcome.status, -SIGTERM);
  EXPECT_THAT(outcome.err, HasSubstr("there is no summary"));
}

}  // namespace
}  // namespace fargpu::test
