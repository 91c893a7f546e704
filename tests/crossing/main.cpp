// Calls every exported function that is not refused, through a relay and a worker, and checks what the driver gets and
// what comes back. There is one test for each symbol, so a function with no case fails.
#include <gtest/gtest.h>

#include <csignal>
#include <iostream>

#include "tests/crossing/trial.h"
#include "tests/support/rig.h"
#include "tests/support/server.h"

namespace fargpu::test::crossing {
namespace {

class Crossing : public testing::Test {
 public:
  explicit Crossing(const Function& function) : function_(function) {}
  void TestBody() override { runCase(function_); }

 private:
  const Function& function_;
};

// This process is both the program and the far end of the driver, so it borrows the relay of another.
int runWithHost() {
  const Server recorder([](Fd socket) { serveDriver(socket.get(), followScript); });
  Rig rig;
  rig.driver = RECORDING_DRIVER;
  rig.hostPrefix = {"env", std::string(kPortVariable) + "=" + std::to_string(recorder.address().port)};
  rig.serveAndPair();
  Process lender(rig.onClient({"run", "--", "sh", "-c", "echo \"node: $FARGPU_NODE\"; exec cat"}));
  ::setenv("FARGPU_NODE", lender.awaitLine("node: ").c_str(), 1);
  ::unsetenv("CUDA_MODULE_LOADING");

  const bool passed = cuInit(0) == CUDA_SUCCESS && RUN_ALL_TESTS() == 0;
  const Outcome host = rig.host().stop(SIGKILL);  // It would wait for our own session to end.
  if (!passed) std::cout << "The host:" << host;
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace fargpu::test::crossing

int main(int count, char** words) try {
  using namespace fargpu::test::crossing;
  if (count == 2 && std::string_view(words[1]) == "cuInit") return cuInit(0);  // For that function's case.
  testing::InitGoogleTest(&count, words);
  for (const Function& each : catalog()) {
    testing::RegisterTest("Crossing", std::string(each.symbol).c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [&]() -> Crossing* { return new Crossing(each); });
  }
  return runWithHost();
} catch (const std::exception& problem) {
  std::cout << problem.what();
  return 1;
}
