#include <gtest/gtest.h>

#include <csignal>
#include <iostream>

#include "tests/support/rig.h"

namespace fargpu::test {
namespace {

constexpr const char* kUnderRun = "FARGPU_TEST_UNDER_RUN";

// Starts a host, and runs this program again through it.
int relaunch(const Words& arguments) {
  Rig rig;
  rig.serveAndPair();
  rig.clientPrefix = {"env", std::string(kUnderRun) + "=1"};
  const Outcome outcome = run(rig.onClient(Words{"run", std::filesystem::read_symlink("/proc/self/exe")} + arguments));
  std::cout << outcome;
  if (outcome.status != 0) std::cout << "The host:" << rig.host().stop(SIGTERM);
  return outcome.status == 0 ? 0 : 1;
}

}  // namespace
}  // namespace fargpu::test

int main(int count, char** words) try {
  const fargpu::test::Words arguments(words + 1, words + count);
  testing::InitGoogleTest(&count, words);
  if (std::getenv(fargpu::test::kUnderRun) != nullptr || GTEST_FLAG_GET(list_tests)) return RUN_ALL_TESTS();
  const int status = fargpu::test::relaunch(arguments);
  return testing::Test::HasFailure() ? 1 : status;
} catch (const std::exception& problem) {
  std::cout << problem.what();
  return 1;
}
