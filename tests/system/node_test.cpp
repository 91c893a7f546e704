#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "tests/system/system_test.h"
#include "transport/wire/door.h"

namespace fargpu::test {
namespace {

class Node : public SystemTest {
 protected:
  Node() { clientPrefix = {"env", "FARGPU_NODE=" + node_}; }

  void SetUp() override {
    // With mounts of its own, a test leaves none behind even if it is killed.
    if (::geteuid() != 0 || ::unshare(CLONE_NEWNS) != 0 ||
        ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
      GTEST_SKIP() << "a node needs root, with leave to mount";
    }
    if (!Fd(::open("/dev/fuse", O_RDWR | O_CLOEXEC))) GTEST_SKIP() << "/dev/fuse cannot be opened";
  }
  void TearDown() override {
    daemon_.reset();
    ::umount2(node_.c_str(), MNT_DETACH);
  }

  void attach(const Words& options = {}) {
    daemon_ = std::make_unique<Process>(onClient(Words{"attach", "--node", node_} + options));
    daemon_->awaitLine("is ready");
  }

  // With no `fargpu run`, no settings and no secret.
  Words direct(const Words& steps) const {
    return Words{"env", "-i", "FARGPU_NODE=" + node_, SCENARIO_PROGRAM} + steps;
  }

  int errorOfIoctl(unsigned command, int socket) const {
    const Fd file(::open(node_.c_str(), O_RDWR | O_CLOEXEC));
    std::array<wire::NodeConnect, 2> request{{{socket}}};
    return ::ioctl(file.get(), command, request.data()) == 0 ? 0 : errno;
  }

  const std::string node_ = nodePath("node");
  std::unique_ptr<Process> daemon_;
};

TEST_F(Node, ServesProgramsUntilItIsStoppedAndThenGoes) {
  serveAndPair();
  attach();
  EXPECT_THAT(run(direct({"compute"})), Computes());
  EXPECT_THAT(run(scenario({"compute"})), Computes());
  EXPECT_THAT(statusOf(onClient({}))["node"]["state"], HasSubstr(nodeKind() + " to " + hostAddress().text()));
  EXPECT_EQ(daemon_->stop(SIGTERM).status, 0);
  EXPECT_FALSE(std::filesystem::exists(node_));
}

TEST_F(Node, AdmitsAnotherUserIfItsModeDoes) {
  serveAndPair();
  attach({"--mode", "0666"});
  EXPECT_THAT(run(direct({"become-nobody", "compute"})), Computes());
}

TEST_F(Node, RefusesAnotherUserIfItsModeDoes) {
  serveAndPair();
  attach({"--mode", "0600"});
  EXPECT_THAT(run(direct({"become-nobody", "compute"})),
              AllOf(FailsSaying("Permission denied"), FailsSaying("--mode")));
}

TEST_F(Node, RefusesBadIoctlsAndGoesOn) {
  serveAndPair();
  attach();
  const auto pair = must(localPair());
  const Fd itself(::open(node_.c_str(), O_RDWR | O_CLOEXEC)), network(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  EXPECT_EQ(errorOfIoctl(_IOW(0xfa, 0x7f, wire::NodeConnect), pair[0].get()), ENOTTY);
  EXPECT_EQ(errorOfIoctl(_IOW(0xfa, 0, char[16]), pair[0].get()), ENOTTY);
  EXPECT_EQ(errorOfIoctl(wire::kNodeConnect, -1), EBADF);
  EXPECT_EQ(errorOfIoctl(wire::kNodeConnect, itself.get()), ENOTSOCK);
  EXPECT_EQ(errorOfIoctl(wire::kNodeConnect, network.get()), ENOTSOCK);
  EXPECT_THAT(run(direct({"compute"})), Computes());
}

TEST_F(Node, AnswersABadKnockWithTheReason) {
  serveAndPair();
  attach();
  const auto answerTo = [&](Bytes knock) {
    const auto pair = must(localPair());
    EXPECT_EQ(errorOfIoctl(wire::kNodeConnect, pair[1].get()), 0);
    must(sendPacket(pair[0].get(), knock));
    wire::DoorAnswer answer;
    EXPECT_TRUE(must(receivePacket(pair[0].get(), mutableBytesOf(answer), hangTime)).empty());
    return std::string(answer.text.data());
  };
  EXPECT_THAT(answerTo(bytesOf(wire::Knock{.version = 999})), HasSubstr("different releases"));
  EXPECT_THAT(answerTo(bytesAt("?", 1)), HasSubstr("wrong size"));
}

TEST_F(Node, FailsItsProgramsWhenKilledAndCanBeAttachedAgain) {
  serveAndPair();
  attach();
  Process program(direct({"wait-for-ever"}));
  program.awaitLine("waiting");
  daemon_->stop(SIGKILL);
  EXPECT_THAT(program.finish(), FailsSaying("the relay"));
  EXPECT_THAT(run(direct({"compute"})), FailsSaying("`fargpu attach`"));
  attach();
  EXPECT_THAT(run(direct({"compute"})), Computes());
}

TEST_F(Node, StaysAcrossRestartsForAsLongAsAContainerHasIt) {
  serveAndPair();
  attach({"--mode", "0600"});
  // As much of a container as matters here: the node, in a /dev of its own.
  const char* script =
      "touch $1 && mount --bind $0 $1 && mount -t tmpfs own /dev && touch /dev/fargpu0 && "
      "mount --bind $1 /dev/fargpu0 && echo made && read line";
  Process container({"unshare", "--mount", "sh", "-c", script, node_, path("kept")});
  container.awaitLine("made");
  const Words program = {"nsenter",        "--mount",       "--target", std::to_string(container.pid()), "env", "-i",
                         SCENARIO_PROGRAM, "become-nobody", "compute"};
  EXPECT_THAT(run(program), FailsSaying("Permission denied"));

  EXPECT_EQ(daemon_->stop(SIGTERM).status, 0);
  EXPECT_THAT(run(direct({"compute"})), FailsSaying("check that `fargpu attach` is running"));
  attach({"--mode", "0666"});
  EXPECT_THAT(run(program), Computes());

  daemon_->stop(SIGKILL);
  container.finish();
  host().stop(SIGTERM);
  for (const pid_t holder : children()) EXPECT_TRUE(awaitExit(holder));
  EXPECT_FALSE(std::filesystem::exists(node_));
}

TEST_F(Node, CanBeAttachedAgainWhenItsHolderIsKilledToo) {
  serveAndPair();
  attach();
  int killed = 0;
  for (const pid_t pid : children()) {
    if (readFile("/proc/" + std::to_string(pid) + "/comm") != "fargpu-holder\n") continue;
    killed += static_cast<int>(::kill(pid, SIGKILL) == 0 && awaitExit(pid));
  }
  ASSERT_EQ(killed, 1);
  EXPECT_THAT(run(direct({"compute"})), Computes());
  daemon_->stop(SIGKILL);
  attach();
  EXPECT_THAT(run(direct({"compute"})), Computes());
}

TEST_F(Node, TellsSystemdWhenItIsReady) {
  serveAndPair();
  sockaddr_un address{.sun_family = AF_UNIX};
  path("notify").string().copy(address.sun_path, sizeof address.sun_path - 1);
  const Fd systemd(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ASSERT_EQ(::bind(systemd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  clientPrefix.push_back("NOTIFY_SOCKET=" + path("notify").string());
  attach();
  std::array<char, 7> said{};
  must(receivePacket(systemd.get(), mutableBytesOf(said), hangTime));
  EXPECT_EQ(std::string_view(said.data(), said.size()), "READY=1");
}

TEST_F(Node, RefusesASecondAttachAndGoesOn) {
  serveAndPair();
  attach();
  EXPECT_THAT(run(onClient({"attach", "--node", node_})), FailsSaying("already attached"));
  EXPECT_THAT(run(direct({"compute"})), Computes());
}

TEST_F(Node, NeverReplacesSomeoneElsesFile) {
  serveAndPair();
  writeFile(node_, "precious");
  EXPECT_THAT(run(onClient({"attach", "--node", node_})), FailsSaying("is not ours"));
  EXPECT_EQ(readFile(node_), "precious");
  std::filesystem::remove(node_);
}

TEST_F(Node, SharesItsMemoryLimitAmongItsPrograms) {
  serveAndPair();
  attach({"--memory", "32M"});
  Process first(direct({"allocate=24", "pause"}));
  first.awaitLine("paused");
  EXPECT_THAT(run(direct({"memory", "allocate=9", "allocate=8"})),
              SucceedsWith("8 of 32 MiB free\nCUDA_ERROR_OUT_OF_MEMORY\nCUDA_SUCCESS\n"));
}

TEST_F(Node, WorksWithoutIoUringAndSaysSo) {
  serveAndPair();
  const Words unfiltered = std::exchange(clientPrefix, {WITHOUT_IO_URING});
  attach();
  clientPrefix = unfiltered;
  EXPECT_THAT(run(direct({"compute"})), Computes());
  EXPECT_THAT(statusOf(onClient({}))["node"]["state"], HasSubstr("plain sockets"));
}

// Each namespace, and the link between them, goes with the process that holds it.
TEST_F(Node, GivesAProgramWithNoNetworkAHostInAnotherNamespace) {
  if (run({"unshare", "--net", "ip", "link", "add", "type", "veth"}).status != 0) {
    GTEST_SKIP() << "cannot make a network namespace with a veth pair";
  }
  const Words holder = {"unshare", "--net", "sh", "-c", "echo made; read line"};
  Process hostSide(holder), clientSide(holder);
  const auto enter = [](Process& side) {
    side.awaitLine("made");
    return Words{"nsenter", "--net", "--target", std::to_string(side.pid())};
  };
  hostPrefix = enter(hostSide);
  clientPrefix = enter(clientSide);
  mustRun(hostPrefix + Words{"ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns",
                             std::to_string(clientSide.pid())});
  mustRun(hostPrefix + Words{"sh", "-c", "ip address add 192.0.2.1/24 dev wire && ip link set wire up"});
  mustRun(clientPrefix + Words{"sh", "-c", "ip address add 192.0.2.2/24 dev wire && ip link set wire up"});

  serve({}, "192.0.2.1:7447");
  mustRun(onClient({"pair", invite().text()}));
  attach();
  EXPECT_THAT(run(Words{"unshare", "--net"} + direct({"compute"})), Computes());
}

}  // namespace
}  // namespace fargpu::test
