// How many sessions an invite may have, and which GPUs a node gets.
#include <sched.h>
#include <sys/mount.h>

#include "tests/system/system_test.h"
#include "transport/auth/admission.h"

namespace fargpu::test {
namespace {

class Sessions : public SystemTest {};

TEST_F(Sessions, OneTooManyIsRefusedUntilAnotherEnds) {
  serveAndPair({"--sessions", "1"});
  Process first(scenario({"init", "pause"}));
  first.awaitLine("paused");
  EXPECT_THAT(run(scenario({"compute"})), AllOf(FailsSaying("limit of 1 sessions"), GetsError("CUDA_ERROR_NO_DEVICE")));
  EXPECT_THAT(mustRun(onClient({"smi"})), HasSubstr("software device"));
  first.finish();
  EXPECT_THAT(run(scenario({"compute"})), Computes());
}

TEST_F(Sessions, OtherInvitesHaveTheirOwn) {
  serveAndPair({"--sessions", "1"});
  Process first(scenario({"init", "pause"}));
  first.awaitLine("paused");
  storePairing(invite({"--sessions", "1"}, "bob"));
  EXPECT_THAT(run(scenario({"compute"})), Computes());
}

TEST_F(Sessions, ThoseThatNeverStartCudaAreBoundedToo) {
  serve();
  const Pairing pairing{invite({"--sessions", "1"})};
  for (int i = 0; i < 10; ++i) must(applyTo(pairing, true));
  EXPECT_THAT(problemOf(applyTo(pairing, true)), HasSubstr("already has 10 sessions"));
}

class NodeGpus : public SystemTest {
 protected:
  std::string uuidOf(int gpu) {
    const std::string line = host().awaitLine("GPU " + std::to_string(gpu) + ": ");
    return line.substr(line.rfind("GPU-"));
  }
};

TEST_F(NodeGpus, AreNeverMoreThanTheInviteGrants) {
  serve();
  const Invite onlySecond = invite({"--gpus", "1"});
  const auto applyFor = [&](const std::string& gpu) {
    return applyTo({.invite = onlySecond, .nodeGpus = {gpu}}, false);
  };
  EXPECT_THAT(problemOf(applyFor(uuidOf(0))), HasSubstr("not among the 1 that the invite grants"));
  EXPECT_THAT(problemOf(applyFor("1")), HasSubstr("not among the 1 that the invite grants"));
  EXPECT_EQ(must(applyFor(uuidOf(1))).gpus.size(), 1);
}

class NarrowNode : public SystemTest {
 protected:
  void SetUp() override {
    // With mounts of its own, a test leaves none behind even if it is killed.
    if (::geteuid() != 0 || ::access("/dev/fuse", W_OK) != 0 || ::unshare(CLONE_NEWNS) != 0 ||
        ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
      GTEST_SKIP() << "a node needs root, /dev/fuse and leave to mount";
    }
  }
  void TearDown() override { ::umount2(node_.c_str(), MNT_DETACH); }

  const std::string node_ = nodePath("node");
};

TEST_F(NarrowNode, ShowsItsProgramsOnlyItsGpusAndItsShare) {
  serveAndPair({"--memory", "256M"});
  Process outside(scenario({"allocate=100", "pause"}));
  outside.awaitLine("paused");
  Process daemon(onClient({"attach", "--node", node_, "--gpus", "1", "--memory", "32M"}));
  daemon.awaitLine("is ready");
  const Words inside = {"env", "-i", "FARGPU_NODE=" + node_};
  Process program(inside + Words{SCENARIO_PROGRAM, "devices", "allocate=24", "pause"});
  program.awaitLine("paused");
  EXPECT_THAT(mustRun(inside + Words{FARGPU_PROGRAM, "smi"}),
              AllOf(HasSubstr(" 24MiB / 32MiB"), Not(HasSubstr("00000000:01:00.0")), Not(HasSubstr("100MiB"))));

  // There the same GPU is the second.
  EXPECT_THAT(mustRun(onClient({"smi"})), AllOf(testing::ContainsRegex("00000000:01:00.0 [^\n]* 100MiB / 256MiB"),
                                                testing::ContainsRegex("00000000:02:00.0 [^\n]* 24MiB / 256MiB")));
  EXPECT_THAT(program.finish(), SucceedsWith("devices: 1\nCUDA_SUCCESS\npaused\n"));
  daemon.stop(SIGTERM);
}

}  // namespace
}  // namespace fargpu::test
