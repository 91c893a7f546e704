#include "tests/support/proxy.h"
#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

enum class Victim : std::uint8_t { kListener, kWorker, kRelay };

struct Accident {
  const char* name;
  Victim victim;
  const char* step;
};

class Loss : public SystemTest {
 protected:
  // The private relay is an orphan, which the rig has adopted.
  pid_t relayOf(const Process& program) {
    std::vector<pid_t> others = children();
    std::erase_if(others, [&](pid_t pid) { return pid == program.pid() || pid == host().pid(); });
    if (others.size() != 1) throw std::runtime_error("cannot tell which process is the relay");
    return others[0];
  }
};

class LossMidCopy : public Loss, public testing::WithParamInterface<Accident> {};

// The proxy stops the copy with more still to go than all the buffers on its way can hold.
TEST_P(LossMidCopy, IsAnErrorThatNamesWhatWasLost) {
  serve();
  Proxy proxy(hostAddress(), 2 * kMiB);
  storePairing(invite({"--address", proxy.address().text()}));
  Process program(scenario({GetParam().step}));
  const pid_t worker = awaitWorker();
  proxy.awaitHold();

  const Victim victim = GetParam().victim;
  const pid_t killed = victim == Victim::kListener ? host().pid()
                       : victim == Victim::kWorker ? worker
                                                   : relayOf(program);
  ASSERT_EQ(::kill(killed, SIGKILL), 0);
  ASSERT_TRUE(awaitExit(victim == Victim::kRelay ? killed : worker));
  proxy.release();

  const std::string cause = victim == Victim::kRelay ? "the relay" : "lost the GPU host at " + proxy.address().text();
  EXPECT_THAT(program.finish(), AllOf(FailsSaying(cause), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE")));
  EXPECT_TRUE(awaitExit(worker));
  if (victim != Victim::kListener) {
    EXPECT_THAT(run(scenario({"compute"})), Computes());
  }
}

INSTANTIATE_TEST_SUITE_P(Killed, LossMidCopy,
                         testing::Values(Accident{"ListenerInUpload", Victim::kListener, "upload=30"},
                                         Accident{"ListenerInDownload", Victim::kListener, "download=30"},
                                         Accident{"ListenerInPinnedDownload", Victim::kListener, "download-pinned=30"},
                                         Accident{"WorkerInUpload", Victim::kWorker, "upload=30"},
                                         Accident{"WorkerInDownload", Victim::kWorker, "download=30"},
                                         Accident{"WorkerInPinnedDownload", Victim::kWorker, "download-pinned=30"},
                                         Accident{"RelayInUpload", Victim::kRelay, "upload=30"},
                                         Accident{"RelayInPinnedDownload", Victim::kRelay, "download-pinned=30"}),
                         kByName);

TEST_F(Loss, ARelayKilledBetweenCallsFailsTheNext) {
  serveAndPair();
  Process program(scenario({"compute", "pause", "compute"}));
  program.awaitLine("paused");
  const pid_t relay = relayOf(program);
  ::kill(relay, SIGKILL);
  ASSERT_TRUE(awaitExit(relay));
  EXPECT_THAT(program.finish(), AllOf(FailsSaying("the relay"), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE")));
}

TEST_F(Loss, AClientKilledWhileItsKernelRunsLosesItsWorkerAndReturnsItsMemory) {
  serveAndPair({"--memory", "64M"});
  Process program(scenario({"allocate=48", "wait-for-ever"}));
  const pid_t worker = awaitWorker();
  program.awaitLine("waiting");
  EXPECT_EQ(program.stop(SIGKILL).out, "CUDA_SUCCESS\nwaiting\n");
  host().awaitLine("session in process " + std::to_string(worker));
  EXPECT_TRUE(awaitExit(worker));
  EXPECT_THAT(run(scenario({"memory"})), SucceedsWith("64 of 64 MiB free\n"));
}

TEST_F(Loss, OneWorkersDeathLeavesOtherSessionsAlone) {
  serveAndPair();
  Process unlucky(scenario({"wait-for-ever"}));
  const pid_t worker = awaitWorker();
  unlucky.awaitLine("waiting");
  Process lucky(scenario({"init", "pause", "compute"}));
  lucky.awaitLine("paused");
  ::kill(worker, SIGKILL);
  EXPECT_THAT(unlucky.finish(), FailsSaying("lost the GPU host"));
  EXPECT_THAT(lucky.finish(), SucceedsWith("paused\ncomputed\n"));
}

TEST_F(Loss, AKilledHostReopensItsPortAtOnceAndKeepsItsPairings) {
  serveAndPair();
  Process program(scenario({"wait-for-ever"}));
  const pid_t worker = awaitWorker();
  program.awaitLine("waiting");
  host().stop(SIGKILL);
  ASSERT_TRUE(awaitExit(worker));
  serve({}, hostAddress().text());
  EXPECT_THAT(program.finish(), FailsSaying("lost the GPU host"));
  EXPECT_THAT(run(scenario({"compute"})), Computes());
}

}  // namespace
}  // namespace fargpu::test
