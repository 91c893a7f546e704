#include "tests/links/cutter.h"
#include "tests/links/link_test.h"

namespace fargpu::test {
namespace {

using namespace std::chrono_literals;

class Resuming : public SystemTest {
 protected:
  Cutter& serveBehindACutter(const Words& options = {}, const Words& inviteOptions = {}) {
    serve(options);
    cutter_.emplace(hostAddress());
    paired = invite(Words{"--address", cutter_->address().text()} + inviteOptions);
    storePairing(paired);
    return *cutter_;
  }

  // driver_random makes copies, launches and callbacks from several threads, and prints every result.
  void expectTheSameDespiteCuts(unsigned cuts, const Words& pairOptions) {
    Cutter& cutter = serveBehindACutter({"--allow-cleartext"});
    const Invite direct = invite({}, "bob");
    for (unsigned seed = 1; cutter.cuts() < cuts && !HasFailure(); ++seed) {
      const Words program = onClient({"run", DRIVER_RANDOM, std::to_string(seed)});
      mustRun(onClient({"pair", direct.text()}));
      const std::string undisturbed = mustRun(program);
      mustRun(onClient(Words{"pair", paired.text()} + pairOptions));
      cutter.cutAtRandom(seed);
      EXPECT_THAT(run(program), SucceedsWith(undisturbed)) << "seed " << seed;
      EXPECT_THAT(run(scenario({"queue=300", "call-back", "copy-pinned=9", "compute"})), Computes()) << "seed " << seed;
    }
    std::cout << cutter.cuts() << " cuts\n";
  }

  Invite paired;

 private:
  std::optional<Cutter> cutter_;
};

TEST_F(Resuming, AThousandCutsAtRandomBytesChangeNoResult) { expectTheSameDespiteCuts(1000, {}); }

TEST_F(Resuming, CutsInCleartextChangeNoResult) { expectTheSameDespiteCuts(200, {"--cleartext"}); }

TEST_F(Resuming, ABlackHolePausesTheProgram) {
  Cutter& cutter = serveBehindACutter({"--lease", "20s"});
  Process program(scenario({"compute", "pause", "queue=1000", "compute"}));
  program.awaitLine("paused");
  cutter.swallow(true);
  program.tell("\n");
  // The relay has given up on both connections when it makes new ones.
  for (const auto deadline = hangDeadline(); cutter.lanesOpened() < 3 && Clock::now() < deadline;) {
    std::this_thread::sleep_for(50ms);
  }
  cutter.swallow(false);
  EXPECT_THAT(program.finish(), SucceedsWith("computed\npaused\ncomputed\n"));
}

TEST_F(Resuming, ALongKernelIsNotTakenForADeadLink) {
  const Cutter& cutter = serveBehindACutter({"--lease", "3s"});
  Process program(scenario({"wait-for-ever"}));
  program.awaitLine("waiting");
  std::this_thread::sleep_for(5s);
  const Outcome outcome = program.stop(SIGKILL);
  EXPECT_EQ(outcome.status, -SIGKILL);
  EXPECT_EQ(outcome.err, "");
  EXPECT_THAT(host().awaitLine("session in process"), testing::EndsWith(" ended"));
  EXPECT_GE(cutter.lanesOpened(), 2);
}

TEST_F(Resuming, PastTheLeaseBothEndsSayWhatHappened) {
  Cutter& cutter = serveBehindACutter({"--lease", "2s"});
  Process program(scenario({"compute", "pause", "compute"}));
  program.awaitLine("paused");
  cutter.swallow(true);
  EXPECT_THAT(program.finish(),
              AllOf(FailsSaying("within its lease of 2 s"), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE")));
  EXPECT_THAT(host().awaitLine("session in process"), HasSubstr("more than the lease of 2 s"));
}

TEST_F(Resuming, AClientKilledWhilePacketsAreDroppedReturnsItsMemoryWithinTheLease) {
  Cutter& cutter = serveBehindACutter({"--lease", "2s"}, {"--memory", "64M"});
  Process program(scenario({"allocate=48", "pause"}));
  program.awaitLine("paused");
  cutter.swallow(true);
  program.stop(SIGKILL);
  EXPECT_THAT(host().awaitLine("session in process"), HasSubstr("lease"));
  cutter.swallow(false);
  EXPECT_THAT(run(scenario({"memory"})), SucceedsWith("64 of 64 MiB free\n"));
}

class Sleeping : public SystemTest {
 protected:
  // As a laptop's sleep does: all of the client stops, and then goes on.
  Outcome sleepBetweenCalls(const std::string& lease, const std::function<void()>& meanwhile) {
    serve({"--lease", lease});
    storePairing(invite());
    Process program(scenario({"compute", "pause", "queue=100", "compute"}));
    program.awaitLine("paused");
    std::vector<pid_t> client = children();
    std::erase(client, host().pid());
    for (const pid_t pid : client) ::kill(pid, SIGSTOP);
    meanwhile();
    for (const pid_t pid : client) ::kill(pid, SIGCONT);
    return program.finish();
  }
};

TEST_F(Sleeping, WithinTheLeaseLosesNothing) {
  // The host drops its connections after a third of the lease.
  EXPECT_THAT(sleepBetweenCalls("12s", [] { std::this_thread::sleep_for(6s); }),
              SucceedsWith("computed\npaused\ncomputed\n"));
}

TEST_F(Sleeping, PastTheLeaseIsToldSoByTheHost) {
  EXPECT_THAT(sleepBetweenCalls("2s", [&] { host().awaitLine("session in process"); }),
              FailsSaying("was away for more than the lease of 2 s"));
}

TEST_F(OverALink, AProgramOutlivesThirtySecondsWithNoNetworkAndANewAddress) {
  serveOverTheLink();
  Process program(scenario({"compute", "pause", "queue=1000", "compute"}));
  program.awaitLine("paused");
  const auto end = Clock::now() + 30s;
  tellLink("down");
  program.tell("\n");
  program.awaitLine("waiting for the GPU host at 10.0.0.2:7447");
  mustRun(clientPrefix + Words{"ip", "address", "flush", "dev", "tun0"});
  mustRun(clientPrefix + Words{"ip", "address", "add", "10.0.0.77/24", "dev", "tun0"});
  std::this_thread::sleep_until(end);
  tellLink("up");
  EXPECT_THAT(program.finish(), SucceedsWith("computed\npaused\ncomputed\n"));
}

class Draining : public SystemTest {};

TEST_F(Draining, LetsRunningSessionsFinishAndStartsNoOthers) {
  serveAndPair();
  Process program(scenario({"init", "pause", "compute"}));
  program.awaitLine("paused");
  ::kill(host().pid(), SIGTERM);
  host().awaitLine("waiting for 1 running");
  EXPECT_THAT(run(scenario({"compute"})), FailsSaying("about to stop"));
  EXPECT_THAT(program.finish(), SucceedsWith("paused\ncomputed\n"));
  EXPECT_EQ(host().finish().status, 0);
}

TEST_F(Draining, IsCutShortByASecondSignal) {
  serveAndPair();
  Process program(scenario({"wait-for-ever"}));
  program.awaitLine("waiting");
  ::kill(host().pid(), SIGTERM);
  host().awaitLine("waiting for 1 running");
  EXPECT_EQ(host().stop(SIGTERM).status, -SIGTERM);
  EXPECT_THAT(program.finish(), FailsSaying("`fargpu serve` has stopped"));
}

}  // namespace
}  // namespace fargpu::test
