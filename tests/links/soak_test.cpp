#include <list>
#include <random>

#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

struct Footprint {
  long descriptors = 0, threads = 0, kibibytes = 0;

  static Footprint of(pid_t pid) {
    const std::string folder = "/proc/" + std::to_string(pid), status = readFile(folder + "/status");
    const auto field = [&](const std::string& name) {
      return std::stol(status.substr(status.find(name) + name.size()));
    };
    return {std::distance(std::filesystem::directory_iterator(folder + "/fd"), {}), field("Threads:"),
            field("RssAnon:")};
  }
};

class Soak : public SystemTest {
 protected:
  Words throughTheNode(const std::string& step) const {
    return {"env", "FARGPU_NODE=" + nodePath("node"), SCENARIO_PROGRAM, step};
  }

  // Each is killed at a random moment, from before its session starts to the middle of a copy.
  unsigned killClientsFor(Clock::duration time) {
    unsigned killed = 0;
    for (const auto end = Clock::now() + time; Clock::now() < end; ++killed) {
      Process victim(throughTheNode("churn=0"));
      std::this_thread::sleep_for(std::chrono::microseconds(random_() % 60'000));
      EXPECT_EQ(victim.stop(SIGKILL).status, -SIGKILL);
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
    }
    return killed;
  }

  // Once the last victim's session has been cleared away.
  static Footprint settled(pid_t pid, const Footprint& target) {
    Footprint now = Footprint::of(pid);
    for (const auto deadline = hangDeadline();
         (now.descriptors > target.descriptors || now.threads > target.threads) && Clock::now() < deadline;) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      now = Footprint::of(pid);
    }
    return now;
  }

 private:
  std::mt19937 random_{1};
};

// FARGPU_SOAK_SECONDS=600 gives the long form.
TEST_F(Soak, SixtyFourClientsWorkWhileOthersAreKilledAndTheDaemonsStayFlat) {
  if (::geteuid() != 0 || ::access("/dev/fuse", W_OK) != 0) GTEST_SKIP() << "a node needs root and /dev/fuse";
  const char* chosen = std::getenv("FARGPU_SOAK_SECONDS");
  const std::chrono::milliseconds time(1000 * (chosen != nullptr ? std::stol(chosen) : 8));
  // Nobody reads the logs meanwhile, and their pipes would fill.
  hostPrefix = clientPrefix = {"bash", "-c", R"(exec "$@" 2> >(grep --line-buffered 'serving on\|is ready' >&2))", "-"};
  serveAndPair();
  Process attach(onClient({"attach", "--node", nodePath("node")}));
  attach.awaitLine("is ready");
  std::list<Process> clients;
  while (clients.size() < 64) clients.emplace_back(throughTheNode("churn=500")).awaitLine("working");
  std::this_thread::sleep_for(std::chrono::seconds(1));

  const std::array daemons = {host().pid(), attach.pid()};
  std::array<Footprint, 2> start{}, warm{};
  for (std::size_t i = 0; i < daemons.size(); ++i) start[i] = Footprint::of(daemons[i]);
  unsigned killed = killClientsFor(time / 4);
  for (std::size_t i = 0; i < daemons.size(); ++i) warm[i] = settled(daemons[i], start[i]);
  killed += killClientsFor(time * 3 / 4);
  for (std::size_t i = 0; i < daemons.size(); ++i) {
    const Footprint end = settled(daemons[i], start[i]);
    std::cout << (i == 0 ? "serve" : "attach") << ": descriptors " << start[i].descriptors << " to " << end.descriptors
              << ", KiB " << warm[i].kibibytes << " to " << end.kibibytes << '\n';
    EXPECT_LE(end.descriptors, start[i].descriptors);
    EXPECT_LE(end.threads, start[i].threads);
    EXPECT_LE(end.kibibytes, warm[i].kibibytes * 11 / 10 + 2048);
  }

  long rounds = 0;
  for (Process& client : clients) {
    const Outcome outcome = client.finish();
    ASSERT_EQ(outcome.status, 0) << outcome;
    rounds += std::stol(outcome.out.substr(outcome.out.find(':') + 1));
  }
  std::cout << rounds << " verified rounds, " << killed << " clients killed\n";
  attach.stop(SIGTERM);
}

}  // namespace
}  // namespace fargpu::test
