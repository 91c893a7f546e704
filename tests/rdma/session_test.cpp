// Whole sessions over Soft-RoCE, through a CUSE node.
#include <sstream>
#include <thread>

#include "tests/rdma/fabric.h"
#include "tests/system/system_test.h"
#include "transport/base/text.h"

namespace fargpu::test {
namespace {

// What has gone each way since it was made.
class Traffic {
 public:
  std::uint64_t byRdma() const { return bytesOnTheWire() - wire_; }
  std::uint64_t byTcp() const { return bytesOnLoopback() - loopback_; }
  std::uint64_t packetsReceived() const { return deviceCounter("rcvd_pkts") - packets_; }

  void awaitRdma(std::uint64_t bytes) const {
    for (const auto deadline = hangDeadline(); byRdma() < bytes; std::this_thread::sleep_for(kGlance)) {
      if (Clock::now() > deadline) throw std::runtime_error("the bytes did not go by RDMA");
    }
  }

 private:
  static constexpr std::chrono::milliseconds kGlance{10};
  std::uint64_t wire_ = bytesOnTheWire(), loopback_ = bytesOnLoopback(), packets_ = deviceCounter("rcvd_pkts");
};

std::vector<std::string> linesOf(const std::string& text) {
  std::istringstream stream(text);
  std::vector<std::string> lines;
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

class RdmaSessions : public SystemTest {
 protected:
  void SetUp() override { SKIP_WITHOUT_FABRIC(); }

  void serveAndPairWith(const Words& options) {
    serve({"--allow-cleartext"});
    mustRun(onClient(Words{"pair", invite().text()} + options));
  }
  void attach() {
    relay = std::make_unique<Process>(onClient({"attach", "--node", node_}));
    relay->awaitLine("is ready");
  }
  void TearDown() override {
    if (relay) relay->stop(SIGTERM);
  }

  Words throughTheNode(const Words& command) const {
    return Words{"env", "-i", "FARGPU_NODE=" + node_, "LD_LIBRARY_PATH=" + std::string(SHIM_FOLDER),
                 "ASSUME_CONCURRENT_MANAGED_ACCESS=1"} +
           command;
  }

  static Words memlockOf(std::size_t bytes) {
    return {"prlimit", "--memlock=" + std::to_string(bytes), "setpriv", "--bounding-set=-ipc_lock"};
  }

  std::unique_ptr<Process> relay;

 private:
  const std::string node_ = nodePath("node");
};

TEST_F(RdmaSessions, ConformanceProgramsPassWithNoConfiguration) {
  serveAndPairWith({});
  attach();
  const nlohmann::json status = statusOf(onClient({}));
  EXPECT_EQ(status["host"]["transport"], "rdma") << status;

  const Traffic all;
  for (const std::string& program : splitList(PROGRAMS)) {
    const Outcome outcome = run(throughTheNode({PROGRAMS_FOLDER "/" + program}));
    EXPECT_EQ(outcome.status, 0) << program << outcome;
    EXPECT_THAT(outcome.out + outcome.err, AllOf(Not(HasSubstr(": skipped")), Not(HasSubstr("using TCP")))) << program;
    if (const std::string expected = EXPECTED_FOLDER "/" + program + ".expected"; std::filesystem::exists(expected)) {
      EXPECT_THAT(linesOf(outcome.out), testing::UnorderedElementsAreArray(linesOf(readFile(expected))));
    }
  }
  std::cout << all.byRdma() << " bytes went by RDMA, in " << all.packetsReceived() << " packets, and " << all.byTcp()
            << " by TCP\n";
  EXPECT_GT(all.byRdma(), 100 * all.byTcp()) << "TCP is only for setting sessions up";
  EXPECT_GT(all.packetsReceived(), all.byRdma() / 4200) << "the wire's MTU";
  EXPECT_EQ(resourcesLeft(), "");
}

struct Way {
  const char* name;
  bool cleartext;
};

class RdmaCopies : public RdmaSessions, public testing::WithParamInterface<Way> {
 protected:
  void SetUp() override {
    RdmaSessions::SetUp();
    if (IsSkipped()) return;
    serveAndPairWith(Words{"--transport", "rdma"} + (GetParam().cleartext ? Words{"--cleartext"} : Words{}));
    attach();
  }

  // Returns once `program` is part of the way through far more than the rings hold.
  void startCopying(const std::string& step) {
    const Traffic traffic;
    program = std::make_unique<Process>(throughTheNode({SCENARIO_PROGRAM, step, step, step, step}));
    traffic.awaitRdma(2 * kMiB);
    EXPECT_GE(resourcesInUse("mr"), 8);
  }

  std::unique_ptr<Process> program;
};

TEST_P(RdmaCopies, EndInAnErrorAndFreeEverythingWhenEitherEndIsKilled) {
  awaitWorker();  // The trial session of `pair`.
  const bool cleartext = GetParam().cleartext;
  startCopying(cleartext ? "upload=64" : "download=64");
  ASSERT_EQ(::kill(awaitWorker(), SIGKILL), 0);
  EXPECT_THAT(program->finish(), AllOf(FailsSaying("lost the GPU host"), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE")));
  EXPECT_EQ(resourcesLeft(), "");

  startCopying(cleartext ? "download=64" : "upload=64");
  const pid_t worker = awaitWorker();
  std::exchange(relay, nullptr)->stop(SIGKILL);
  EXPECT_THAT(program->finish(), AllOf(FailsSaying("the relay"), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE")));
  EXPECT_TRUE(awaitExit(worker));
  EXPECT_EQ(resourcesLeft(), "");
}

TEST_P(RdmaCopies, ResumeOverRdmaAfterTheWireIsCut) {
  const Traffic traffic;
  program = std::make_unique<Process>(throughTheNode({SCENARIO_PROGRAM, "copy-pinned=24", "queue=20"}));
  traffic.awaitRdma(2 * kMiB);
  {
    const WireFault fault = WireFault::cut();
    program->awaitLine("waiting for the GPU host");
  }
  EXPECT_THAT(program->finish(), SucceedsWith(""));
  EXPECT_GT(traffic.byRdma(), 48 * kMiB);
  EXPECT_GT(traffic.packetsReceived(), 48 * kMiB / (4 * kKiB));
  EXPECT_LT(traffic.byTcp(), kMiB);
  EXPECT_EQ(resourcesLeft(), "");
}

INSTANTIATE_TEST_SUITE_P(Ways, RdmaCopies, testing::Values(Way{"Encrypted", false}, Way{"Cleartext", true}), kByName);

TEST_F(RdmaSessions, GoOnByTcpWhenTheFabricFailsForGood) {
  serveAndPairWith({"--cleartext"});
  Process program(scenario({"download-word", "pause", "compute"}));
  program.awaitLine("paused");
  const WireFault fault = WireFault::cut();
  const Traffic traffic;
  const Outcome outcome = program.finish();
  EXPECT_THAT(outcome, SucceedsWith("paused\ncomputed\n"));
  EXPECT_THAT(outcome.err, HasSubstr("using TCP, since on the client, RDMA does not reach"));
  EXPECT_GT(traffic.byTcp(), 5 * kMiB);
}

TEST_F(RdmaSessions, HearAWorkersLastWords) {
  serveAndPairWith({"--transport", "rdma"});
  Process program(scenario({"wait-for-ever"}));
  program.awaitLine("waiting");
  mustRun(onHost({"revoke", "alice"}));
  EXPECT_THAT(program.finish(), AllOf(FailsSaying("revoked"), GetsError("CUDA_ERROR_DEVICE_UNAVAILABLE")));
}

class RdmaObstacles : public RdmaSessions {
 protected:
  void expectTcpOrARefusal(const std::string& reason) {
    serveAndPairWith({});
    const Outcome outcome = run(scenario({"download-word"}));
    EXPECT_THAT(outcome, SucceedsWith(""));
    EXPECT_THAT(outcome.err, HasSubstr("using TCP, since " + reason));
    EXPECT_THAT(mustRun(onClient({"status"})), HasSubstr("TCP, since " + reason));
    EXPECT_THAT(run(onClient({"pair", invite({}, "bob").text(), "--transport", "rdma"})),
                FailsSaying("RDMA is required, but " + reason));
  }
};

TEST_F(RdmaObstacles, LibrariesThatDoNotLoadGiveTcpWithTheReasonOrARefusal) {
  writeFile(path("lib/librdmacm.so.1"), "");
  clientPrefix = {"env", "LD_LIBRARY_PATH=" + path("lib").string()};
  expectTcpOrARefusal("cannot load the RDMA libraries");
}

TEST_F(RdmaObstacles, AMemlockOf64KiBOnTheClientGivesTcpWithTheReasonOrARefusal) {
  clientPrefix = memlockOf(64 * kKiB);
  expectTcpOrARefusal("the memlock limit is 64 KiB; raise it with");
}

TEST_F(RdmaObstacles, AMemlockOf64KiBOnTheHostGivesTcpWithTheReasonOrARefusal) {
  hostPrefix = memlockOf(64 * kKiB);
  expectTcpOrARefusal("on the GPU host, the memlock limit is 64 KiB; raise it with");
}

TEST_F(RdmaObstacles, TheUsualMemlockOf8MiBIsEnoughUnlessTheRingsAreRegistered) {
  hostPrefix = clientPrefix = memlockOf(8 * kMiB);
  serveAndPairWith({"--transport", "rdma"});
  EXPECT_THAT(run(scenario({"send-text=both lanes"})), SucceedsWith(""));

  mustRun(onClient({"pair", invite({}, "bob").text(), "--cleartext"}));
  const Outcome outcome = run(scenario({"send-text=both lanes"}));
  EXPECT_THAT(outcome, SucceedsWith(""));
  EXPECT_THAT(outcome.err, HasSubstr("cannot register memory for RDMA: the memlock limit is 8192 KiB"));
}

}  // namespace
}  // namespace fargpu::test
