#include <fcntl.h>

#include "tests/plugin/fake_kubelet.h"
#include "tests/system/system_test.h"
#include "transport/auth/admission.h"

namespace fargpu::test {
namespace {

// Each host has two GPUs of 256 MiB. Its short lease makes plugins ask often.
class Plugin : public SystemTest {
 protected:
  struct Machine {
    Machine(const Plugin& test, const std::string& name, const Words& options)
        : command(Words{PLUGIN_PROGRAM, "--hosts", test.path("hosts"), "--name", name, "--kubelet", test.path(name),
                        "--state", test.path(name + "/state")} +
                  options),
          kubelet(test.path(name)),
          plugin(std::make_unique<Process>(command)) {}

    Words command;
    FakeKubelet kubelet;
    std::unique_ptr<Process> plugin;
  };

  Plugin() {
    hostPrefix = {"env", "FARGPU_SOFT_MEMORY=256M"};
    serve(lease_);
    writeFile(path("hosts/first"), invite({}, "pool").text() + "\r\n");
  }

  std::unique_ptr<Process> addSecondHost() {
    const Words fargpu = {"env", "FARGPU_HOME=" + path("second").string(), "FARGPU_SOFT_DEVICES=2", FARGPU_PROGRAM};
    auto second =
        std::make_unique<Process>(fargpu + Words{"serve", "--driver", "soft", "--listen", "127.0.0.1:0"} + lease_);
    second->awaitLine("serving on ");
    writeFile(path("hosts/second"), mustRun(fargpu + Words{"invite", "pool"}));
    return second;
  }

  // With the libraries and the node that the container would have.
  static Words inside(const FakeKubelet::Container& container, const Words& steps) {
    return Words{"env", "FARGPU_NODE=" + container.node(),
                 "LD_LIBRARY_PATH=" + container.mounts.at("/usr/local/nvidia/lib64"), SCENARIO_PROGRAM} +
           steps;
  }

  static void awaitService(const FakeKubelet::Container& container) {
    for (const auto deadline = hangDeadline(); run(inside(container, {"init"})).status != 0; ::usleep(50000)) {
      if (Clock::now() > deadline) throw std::runtime_error("the node was not served again");
    }
  }

  const Words lease_ = {"--lease", "2s"};
};

TEST_F(Plugin, PodsOnTwoMachinesNeverShareAWholeGpu) {
  Machine one(*this, "one", {}), two(*this, "two", {});
  one.kubelet.awaitDevices(2);
  two.kubelet.awaitDevices(2);
  const auto first = one.kubelet.start("team/first", 1);
  EXPECT_THAT(problemOf(two.kubelet.allocate("team/same", first.ids)), HasSubstr("pods on other machines"));
  const auto second = two.kubelet.start("team/second", 1);
  EXPECT_THAT(problemOf(one.kubelet.admit("team/third", 1)), HasSubstr("no one host has 1 GPUs free"));
  EXPECT_THAT((Words{mustRun(inside(first, {"devices", "compute"})), mustRun(inside(second, {"devices", "compute"}))}),
              testing::UnorderedElementsAre("devices: 0\ncomputed\n", "devices: 1\ncomputed\n"));

  two.kubelet.awaitDevices(1);
  one.kubelet.remove("team/first");
  two.kubelet.awaitDevices(2);
  EXPECT_THAT(run(inside(first, {"init"})), FailsSaying("nothing serves the folder"));
}

TEST_F(Plugin, SlicesAreOfOneGpuAndBindTheirContainer) {
  Machine machine(*this, "one", {"--slice", "100 mb"});
  machine.kubelet.awaitDevices(4);
  EXPECT_THAT(problemOf(machine.kubelet.admit("team/huge", 3)), HasSubstr("no one GPU has 3 slices free"));
  const auto large = machine.kubelet.start("team/large", 2), small = machine.kubelet.start("other/small", 1);
  EXPECT_THAT(run(inside(large, {"memory"})), SucceedsWith("200 of 200 MiB free\n"));
  Process program(inside(small, {"allocate=64", "allocate=64", "pause"}));
  program.awaitLine("paused");
  EXPECT_THAT(mustRun(onHost({"top"})), HasSubstr("for other/small/main"));
  EXPECT_THAT(program.finish(), SucceedsWith("CUDA_SUCCESS\nCUDA_ERROR_OUT_OF_MEMORY\npaused\n"));
}

TEST_F(Plugin, SpreadsPodsOverHostsAndKeepsEachOnOne) {
  const auto second = addSecondHost();
  Machine machine(*this, "one", {});
  machine.kubelet.awaitDevices(4);
  EXPECT_THAT(problemOf(machine.kubelet.allocate("a/split", {"first/0", "second/0"})), HasSubstr("of one host"));
  EXPECT_THAT(problemOf(machine.kubelet.allocate("a/odd", {"first/../0"})), HasSubstr("not one of fargpu's"));
  const auto pair = machine.kubelet.start("a/pair", 2);
  EXPECT_THAT(run(inside(pair, {"devices"})), SucceedsWith("devices: 0 1\n"));
  machine.kubelet.remove("a/pair");
  const auto left = machine.kubelet.start("a/left", 1), right = machine.kubelet.start("a/right", 1);
  EXPECT_NE(left.ids[0][0], right.ids[0][0]);
  EXPECT_THAT(problemOf(machine.kubelet.admit("a/pair", 2)), HasSubstr("no one host has 2 GPUs free"));
}

TEST_F(Plugin, ALostHostsDevicesTurnUnhealthyThenGoAndComeBackWithIt) {
  Machine machine(*this, "one", {});
  machine.kubelet.awaitDevices(2);
  const auto pod = machine.kubelet.start("team/pod", 1);
  host().stop(SIGKILL);
  machine.kubelet.awaitDevices(0, 2);
  machine.kubelet.awaitDevices(0, 1);
  serve(lease_, hostAddress().text());
  machine.kubelet.awaitDevices(2);
  EXPECT_THAT(run(inside(pod, {"compute"})), Computes());
}

TEST_F(Plugin, ADrainingHostOffersNothingAndFinishesWhatRuns) {
  Machine machine(*this, "one", {});
  machine.kubelet.awaitDevices(2);
  Process program(inside(machine.kubelet.start("team/pod", 1), {"init", "pause", "compute"}));
  program.awaitLine("paused");
  ::kill(host().pid(), SIGTERM);
  machine.kubelet.awaitDevices(0, 1);
  EXPECT_THAT(program.finish(), SucceedsWith("paused\ncomputed\n"));
  EXPECT_EQ(host().finish().status, 0);
}

TEST_F(Plugin, OutlastsARestartOfTheKubeletAndOfItself) {
  Machine one(*this, "one", {}), two(*this, "two", {});
  one.kubelet.awaitDevices(2);
  const auto pod = one.kubelet.start("team/pod", 1);
  Process program(inside(pod, {"init", "pause", "compute"}));
  program.awaitLine("paused");
  one.kubelet.restart();
  one.kubelet.awaitDevices(2);
  EXPECT_THAT(program.finish(), SucceedsWith("paused\ncomputed\n"));

  const Fd mounted(::open(pod.node().c_str(), O_PATH));
  one.plugin->stop(SIGKILL);
  one.plugin = std::make_unique<Process>(one.command);
  auto asMounted = pod;
  asMounted.mounts["/dev/fargpu0"] = "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(mounted.get());
  one.plugin->awaitLine("host first: reached");
  awaitService(asMounted);
  two.kubelet.awaitDevices(1);
}

TEST_F(Plugin, APodThatIsNoLongerListedKeepsItsGpuUntilItEndsOrAnotherStarts) {
  Machine machine(*this, "one", {});
  machine.kubelet.awaitDevices(2);
  const auto idle = machine.kubelet.start("team/idle", 1), busy = machine.kubelet.start("team/busy", 1);
  Process program(inside(busy, {"init", "pause", "compute", "pause", "compute"}));
  program.awaitLine("paused");
  Machine other(*this, "two", {});
  other.kubelet.awaitDevices(0);
  machine.kubelet.remove("team/busy");
  machine.kubelet.remove("team/idle");
  other.kubelet.awaitDevices(1);
  program.tell("\n");
  program.awaitLine("computed");
  program.awaitLine("paused");
  must(machine.kubelet.preStart(must(machine.kubelet.allocate("team/next", busy.ids))));
  EXPECT_EQ(program.finish().status, 1);
}

TEST_F(Plugin, AMachineThatFallsSilentLosesItsGpuAndItsSessions) {
  Machine one(*this, "one", {}), two(*this, "two", {});
  one.kubelet.awaitDevices(2);
  const auto pod = one.kubelet.start("team/pod", 2);
  Process program(inside(pod, {"init", "pause", "compute"}));
  program.awaitLine("paused");
  two.kubelet.awaitDevices(0);
  ::kill(one.plugin->pid(), SIGSTOP);
  two.kubelet.awaitDevices(2);
  two.kubelet.start("team/other", 2);
  host().awaitLine("was ended, as this container's machine does not hold its GPU");
  ::kill(one.plugin->pid(), SIGCONT);
  one.kubelet.awaitDevices(0, 2);
  EXPECT_THAT(program.finish(), FailsSaying("does not hold its GPU"));
  EXPECT_THAT(run(inside(pod, {"init"})), FailsSaying("does not hold its GPU"));
}

TEST_F(Plugin, MemoryHandlesStayWithinANamespace) {
  Machine machine(*this, "one", {"--slice", "64M"});
  machine.kubelet.awaitDevices(8);
  const auto onFirstGpu = [&](const std::string& name, const std::string& slice) {
    auto container = must(machine.kubelet.allocate(name, {"first/0/" + slice}));
    must(machine.kubelet.preStart(container));
    return container;
  };
  Process exporter(inside(onFirstGpu("team/exporter", "0"), {"export=memory", "pause"}));
  const std::string handle = exporter.awaitLine("handle ");
  const auto import = [&](const FakeKubelet::Container& container) {
    Process importer(inside(container, {"import=memory"}));
    importer.tell(handle + "\n");
    return importer.finish().out;
  };
  EXPECT_EQ(import(onFirstGpu("team/friend", "1")), "CUDA_SUCCESS\n");
  EXPECT_THAT(import(onFirstGpu("rival/spy", "2")), testing::StartsWith("CUDA_ERROR_INVALID_"));
}

TEST_F(Plugin, TheHostRemovesTheFoldersOfNamespacesThatHaveGone) {
  namespace fs = std::filesystem;
  for (const auto& [name, days] : {std::pair("a.pods/gone", 8), {"a.pods/resting", 6}, {"a/jit", 8}}) {
    writeFile(path("host/tenants") / name / "kernel", "");
    fs::last_write_time(path("host/tenants") / name, fs::file_time_type::clock::now() - std::chrono::days(days));
  }
  serve();
  for (const auto deadline = hangDeadline(); fs::exists(path("host/tenants/a.pods/gone")); ::usleep(10000))
    ASSERT_LT(Clock::now(), deadline);
  mustRun(onHost({"top"}));
  EXPECT_TRUE(fs::exists(path("host/tenants/a.pods/resting/kernel")) && fs::exists(path("host/tenants/a/jit/kernel")));
}

TEST_F(Plugin, TheHostRefusesBadNamesAndGivesAContainerItsPartOfTheSessions) {
  Pairing pairing{
      .invite = invite(), .node = 1, .nodeMemory = kMiB, .nodeGpus = {"0"}, .holder = "one", .pod = "../b/c"};
  EXPECT_THAT(problemOf(applyTo(pairing, true)), HasSubstr("NAMESPACE/POD/CONTAINER"));
  serve();
  pairing.invite.address = hostAddress();
  pairing.pod = "a/b/c";
  EXPECT_THAT(problemOf(applyTo(pairing, true)), HasSubstr("does not hold its GPU"));
  must(reserveOn(pairing, {{kMiB}}));
  for (int i = 0; i < 8; ++i) must(applyTo(pairing, true));
  EXPECT_THAT(problemOf(applyTo(pairing, true)), HasSubstr("this container already has 8 sessions"));
}

}  // namespace
}  // namespace fargpu::test
