#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

class Benchmarking : public SystemTest {};

TEST_F(Benchmarking, GivesEveryRowBesideItsFloor) {
  // Its device memory comes from the heap, and a sanitizer's heap has the same addresses in the program.
#ifndef FARGPU_SANITIZED
  driver = NULL_DRIVER;
#endif
  clientPrefix = {"env", "CUBENCH_SECONDS=0.01"};
  serveAndPair();
  const std::string table = mustRun(onClient({"bench"}));
  const std::string time = " +[0-9.]+ [um]?s", rate = " +[0-9.]+ MB/s";
  const Words rows = {
      "a round trip of" + time,           "Queued launch" + time,        "Launch and synchronise" + time + time,
      "300 launches" + time + time,       "64 KiB upload" + rate + rate, "MiB pinned download" + rate + rate,
      "MiB pageable upload" + rate + rate};
  for (const std::string& row : rows) EXPECT_THAT(table, testing::ContainsRegex(row));
}

TEST_F(Benchmarking, NeedsAPairedHost) {
  EXPECT_THAT(run(onClient({"bench"})), FailsSaying("run `fargpu pair INVITE`"));
}

}  // namespace
}  // namespace fargpu::test
