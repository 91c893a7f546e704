#include <sys/socket.h>

#include <regex>

#include "tests/support/server.h"
#include "tests/system/system_test.h"
#include "transport/auth/admission.h"

namespace fargpu::test {
namespace {

namespace fs = std::filesystem;

// The one fault that it finds, with its remedy.
MATCHER_P3(Diagnoses, subject, cause, remedy, "") {
  const std::regex finding(std::string("FAULT ") + subject + " +[^\n]*" + cause + "[^\n]*\n +remedy: [^\n]*" + remedy);
  return arg.status == 1 && arg.err.ends_with("found 1 fault\n") && std::regex_search(arg.out, finding);
}

// Each test plants one fault in a set-up that works.
class Doctoring : public SystemTest {
 protected:
  Doctoring() { plantTorch("2.9.0+cu130", "'13.0'"); }

  Outcome examine(const Words& variables = {}, const Words& options = {}) {
    Words command = onClient(Words{"doctor"} + options);
    command.insert(std::ranges::find(command, FARGPU_PROGRAM), variables.begin(), variables.end());
    return run(Words{"env", "PYTHONPATH=" + path("python").string()} + command);
  }

  void plantTorch(const std::string& version, const std::string& cuda) {
    writeFile(path("python/torch/__init__.py"), "raise SystemExit('it must not be imported')");
    writeFile(path("python/torch/version.py"), "__version__ = '" + version + "'\ncuda = " + cuda + "\n");
  }

  void plantWsl() {
    writeFile(path("root/proc/sys/kernel/osrelease"), "5.15.146.1-microsoft-standard-WSL2\n");
    hostPrefix = {"env", "FARGPU_SYSROOT=" + path("root").string()};
  }

  // The host, to which clients seem to speak `version`.
  std::unique_ptr<Server> hostHearing(std::uint16_t version) {
    return std::make_unique<Server>([this, version](const Fd& client) {
      Preamble preamble;
      if (::recv(client.get(), &preamble, sizeof preamble, MSG_WAITALL) != sizeof preamble) return;
      preamble.version = version;
      const Fd upstream = must(connectTcp(hostAddress(), hangDeadline()));
      const auto forward = [](const Fd& from, const Fd& to) {
        std::vector<char> part(64 * kKiB);
        for (ssize_t size = 0;
             (size = ::recv(from.get(), part.data(), part.size(), 0)) > 0 && sendAll(to, bytesAt(part.data(), size));) {
        }
        ::shutdown(to.get(), SHUT_RDWR);
      };
      sendAll(upstream, bytesOf(preamble));
      const std::jthread back([&] { forward(upstream, client); });
      forward(client, upstream);
    });
  }

  const std::string softFolder_ = fs::path(SOFT_DRIVER).parent_path();
};

TEST_F(Doctoring, FindsNothingInASetUpThatWorks) {
  serveAndPair();
  const Outcome outcome = examine();
  EXPECT_EQ(outcome.status, 0) << outcome;
  for (const char* line : {"reach", "identity", "versions", "driver", "gpus", "rdma +sessions go by", "relay", "kernel",
                           "pytorch +PyTorch 2.9.0", "link +a round trip of [0-9.]+ [um]s, [0-9.]+ MB/s up"}) {
    EXPECT_THAT(outcome.out, testing::ContainsRegex(std::string("\n(ok  |note)  ") + line));
  }
  EXPECT_THAT(outcome.out, testing::ContainsRegex("8 GB of weights: about [0-9.]+ (s|min)"));
  const Outcome onTheHost = run(onHost({"doctor"}));
  EXPECT_EQ(onTheHost.status, 0) << onTheHost;
  EXPECT_THAT(onTheHost.out,
              AllOf(HasSubstr("with 2 GPUs"), HasSubstr("no other machine can reach"), Not(HasSubstr("WSL2"))));
}

TEST_F(Doctoring, NothingPaired) {
  EXPECT_THAT(examine(), Diagnoses("pairing", "no host is paired", "fargpu pair INVITE"));
}

TEST_F(Doctoring, ADamagedPairing) {
  writeFile(path("client/pairing.toml"), "format = 1\ninvite = 'fargpu1://alice@127.0.0.1:1/12'\n");
  EXPECT_THAT(examine(), Diagnoses("pairing", "pairing.toml: the invite is cut short", "copy the whole line"));
}

TEST_F(Doctoring, AMisspeltSetting) {
  serveAndPair();
  writeFile(path("client/client.toml"), "[attach]\nmemroy = '2G'\n");
  EXPECT_THAT(examine(), Diagnoses("settings", "line 2: `memroy`", "write one of .*memory"));
}

TEST_F(Doctoring, AWrongPort) {
  const Server closed([](const Fd&) {});
  closed.stopListening();
  storePairing({"alice", closed.address()});
  EXPECT_THAT(examine(),
              Diagnoses("reach", "Connection refused", "start `fargpu serve`, or get an invite with the port"));
}

TEST_F(Doctoring, AnotherProgramsPort) {
  const Server rude([](const Fd&) {});
  storePairing({"alice", rude.address()});
  EXPECT_THAT(examine(), Diagnoses("identity", rude.address().text(), "check that this is the port of `fargpu serve`"));
}

// A port whose queue is full drops connections without a word, as a firewall or a NAT does.
TEST_F(Doctoring, ASilentPort) {
  const Fd listening = must(listenTcp({"127.0.0.1", 0}));
  ::listen(listening.get(), 0);
  const Address address = localAddress(listening.get());
  const Fd queued = must(connectTcp(address, hangDeadline()));
  storePairing({"alice", address});
  const Outcome outcome = examine();
  EXPECT_THAT(outcome, Diagnoses("reach", "timed out", "firewall lets in TCP port " + std::to_string(address.port)));
  EXPECT_THAT(outcome.out, HasSubstr("WSL2's NAT"));
}

TEST_F(Doctoring, AHostThatWasSetUpAnew) {
  serve();
  Invite old = invite();
  old.fingerprint.back() ^= std::byte{1};
  storePairing(old);
  EXPECT_THAT(examine(), Diagnoses("identity", "its key is not the one in the invite", "pair with a new invite"));
}

TEST_F(Doctoring, ARevokedInvite) {
  serveAndPair();
  mustRun(onHost({"revoke", "alice"}));
  EXPECT_THAT(examine(), Diagnoses("identity", "revoked", "get a new one"));
}

TEST_F(Doctoring, CleartextThatTheHostForbids) {
  serve();
  writeFile(path("client/pairing.toml"), "format = 1\ncleartext = true\ninvite = '" + invite().text() + "'\n");
  EXPECT_THAT(examine(), Diagnoses("identity", "requires encryption", "--allow-cleartext"));
}

TEST_F(Doctoring, VersionsTooFarApartThoughNeighboursWork) {
  serve();
  const auto next = hostHearing(kProtocolVersion + 1), later = hostHearing(kProtocolVersion + 2);
  storePairing(invite({"--address", next->address().text()}));
  EXPECT_THAT(run(scenario({"compute"})), Computes());
  storePairing(invite({"--address", later->address().text()}, "bob"));
  EXPECT_THAT(examine(), Diagnoses("versions", "of the protocol", "upgrade fargpu on the host"));
  EXPECT_TRUE(checkVersions(4, 5));
  EXPECT_THAT(checkVersions(3, 5).error().message, testing::EndsWith("upgrade fargpu on the client"));
}

TEST_F(Doctoring, RdmaRequiredWithNoDevice) {
  if (fs::exists("/dev/infiniband")) GTEST_SKIP() << "this machine has RDMA";
  serve();
  writeFile(path("client/pairing.toml"), "format = 1\ntransport = 'rdma'\ninvite = '" + invite().text() + "'\n");
  EXPECT_THAT(examine(), Diagnoses("rdma", "RDMA is required", "--transport auto"));
}

TEST_F(Doctoring, ANodeThatIsNotAttached) {
  EXPECT_THAT(examine({"FARGPU_NODE=" + path("node").string()}),
              Diagnoses("node", "No such file", "run `fargpu attach`"));
}

TEST_F(Doctoring, NoRoomForTheRelaysSocket) {
  serveAndPair();
  fs::remove(path("tmp"));
  EXPECT_THAT(examine(), Diagnoses("relay", "no folder for the relay's socket", "set TMPDIR"));
}

TEST_F(Doctoring, EveryGpuHidden) {
  serveAndPair({"--gpus", "1"});
  EXPECT_THAT(examine({"CUDA_VISIBLE_DEVICES=1"}),
              Diagnoses("kernel", "CUDA_VISIBLE_DEVICES is '1'", "count the invite's GPUs from 0"));
}

TEST_F(Doctoring, TheCommandCopiedWithoutItsLibraries) {
  serveAndPair();
  fs::create_directory(path("bin"));
  fs::copy(FARGPU_PROGRAM, path("bin/fargpu"));
  EXPECT_THAT(run({"env", "FARGPU_HOME=" + path("client").string(), path("bin/fargpu"), "doctor"}),
              Diagnoses("libraries", "libcuda.so.1: No such file", "install fargpu again"));
}

TEST_F(Doctoring, APreloadedLibcuda) {
  serveAndPair();
  EXPECT_THAT(examine({"LD_PRELOAD=" SOFT_DRIVER}),
              Diagnoses("libraries", "fargpu-soft/libcuda.* shadows", "LD_PRELOAD"));
}

TEST_F(Doctoring, ALibcudaThatShadowsOursOnlyWithoutRun) {
  serveAndPair();
  const Outcome outcome = examine({"LD_LIBRARY_PATH=" + softFolder_});
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, testing::ContainsRegex(
                               "note +libraries .*fargpu-soft/libcuda.so.1 shadows.*\n +remedy: use `fargpu run`"));
}

TEST_F(Doctoring, APythonThatBringsItsOwnLibcuda) {
  serveAndPair();
  writeFile(path("own-python"), "#!/bin/sh\nLD_LIBRARY_PATH='" + softFolder_ + "' exec python3 \"$@\"\n");
  fs::permissions(path("own-python"), fs::perms::owner_all);
  EXPECT_THAT(examine({}, {"--python", path("own-python")}),
              Diagnoses("python", "fargpu-soft/libcuda.* shadows", "remove that library"));
}

TEST_F(Doctoring, APyTorchWithoutCuda) {
  serveAndPair();
  plantTorch("2.9.0+cpu", "None");
  EXPECT_THAT(examine(), Diagnoses("pytorch", "2.9.0\\+cpu is built without CUDA", "install a CUDA build"));
}

TEST_F(Doctoring, APyTorchTooNewForTheDriver) {
  serveAndPair();
  plantTorch("9.0.0", "'99.1'");
  EXPECT_THAT(examine(), Diagnoses("pytorch", "built for CUDA 99.1", "upgrade the host's driver"));
}

TEST_F(Doctoring, AHostThatHasStopped) {
  serve();
  host().stop(SIGTERM);
  EXPECT_THAT(run(onHost({"doctor"})), Diagnoses("serving", "is not running", "start it"));
}

TEST_F(Doctoring, AClientThatOnceServedHasNoFault) {
  serveAndPair();
  Process once(onClient({"serve", "--driver", "soft", "--listen", "127.0.0.1:0"}));
  once.awaitLine("serving on ");
  once.stop(SIGTERM);
  const Outcome outcome = examine();
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, testing::ContainsRegex("note +serving +`fargpu serve` is not running"));
}

TEST_F(Doctoring, ADriverThatHasGone) {
  driver = path("libcuda.so.1");
  fs::create_symlink(SOFT_DRIVER, driver);
  serve();
  fs::remove(driver);
  EXPECT_THAT(run(onHost({"doctor"})), Diagnoses("driver", "No such file", "Install NVIDIA's driver"));
}

TEST_F(Doctoring, AHostBehindWslsNat) {
  plantWsl();
  serve();
  const std::string port = std::to_string(hostAddress().port);
  const auto givesTheStep =
      AllOf(HasSubstr("WSL2 behind its NAT"), HasSubstr("-LocalPort " + port),
            HasSubstr("netsh interface portproxy add v4tov4 listenaddress=0.0.0.0 listenport=" + port +
                      " connectaddress=127.0.0.1 connectport=" + port));
  EXPECT_THAT(run(onHost({"doctor"})).out, givesTheStep);
  EXPECT_THAT(run(onHost({"invite", "alice"})).err, HasSubstr("WSL2's NAT hides"));

  fs::create_directories(path("root/sys/class/net/loopback0"));
  EXPECT_THAT(run(onHost({"doctor"})).out, Not(HasSubstr("NAT")));
  EXPECT_THAT(host().stop(SIGTERM).err, givesTheStep);
}

TEST_F(Doctoring, WslsDriverAndNvmlAreFoundInItsOwnFolder) {
  plantWsl();
  fs::create_directories(path("root/usr/lib/wsl"));
  fs::create_directory_symlink(softFolder_, path("root/usr/lib/wsl/lib"));
  driver = "nvidia";
  serveAndPair();
  EXPECT_THAT(run(scenario({"compute"})), Computes());
  // Like WSL's, this NVML has no answer for the fan and the power.
  EXPECT_THAT(mustRun(onClient({"smi"})), testing::ContainsRegex("N/A / N/A . +[0-9]+MiB / [0-9]+MiB"));
}

}  // namespace
}  // namespace fargpu::test
