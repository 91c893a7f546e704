// Real containers, with no network, privilege or variable, from images that hold only programs and their C library.
#include <iterator>
#include <sstream>

#include "tests/system/system_test.h"

namespace fargpu::test {
namespace {

namespace fs = std::filesystem;
using testing::ContainsRegex;

class Container : public SystemTest, public testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    const char* cgroup = std::getenv("FARGPU_TEST_CGROUP");
    ASSERT_NE(cgroup, nullptr) << "run this through tests/containers/isolate, as ctest does";
    cgroup_ = cgroup;
    isDocker() ? startDocker() : configurePodman();
    serveAndPair();
    attach();
  }

  void TearDown() override {
    for (const std::string& name : started_) run(engine_ + Words{"kill", name});
    if (dockerd_) dockerd_->stop(SIGTERM);
    if (daemon_) daemon_->stop(SIGTERM);
  }

  static bool isDocker() { return GetParam() == "Docker"; }

  void attach() {
    daemon_ = std::make_unique<Process>(onClient({"attach", "--node", node_, "--mode", "0666"}));
    EXPECT_EQ(daemon_->awaitLine("is ready: a "), nodeKind());
  }

  void importImage(const Words& programs) {
    mustRun(Words{MAKE_IMAGE, path("image")} + programs);
    mustRun(engine_ + Words{"import", path("image.tar"), "localhost/image"});
  }

  // The flags that a user would give.
  Words gpuFlags(const Words& nodes, const std::string& device) const {
    if (!isDocker()) {
      Words command = {"cdi", "--output", "/run/cdi/fargpu.json"};
      for (const std::string& node : nodes) command = command + Words{"--node", node};
      mustRun(onClient(command));
      return {"--device", "fargpu.dev/gpu=" + device};
    }
    std::istringstream flags(mustRun(onClient({"cdi", "--docker", "--node", nodes.back()})));
    return {std::istream_iterator<std::string>(flags), {}};
  }
  Words gpuFlags() const { return gpuFlags({node_}, "all"); }

  Words container(const Words& flags, const Words& command) const {
    return engine_ +
           Words{"run", "--rm", "--pull=never", "--network=none", "--user=1000:1000", "--cap-drop=all",
                 "--security-opt=no-new-privileges", "--read-only", "--cgroup-parent=" + cgroup_,
                 // The engines' defaults can exceed the limits that we have.
                 "--ulimit=nofile=1024", "--ulimit=nproc=4096"} +
           flags + Words{"localhost/image"} + command;
  }

  // A container whose first process has taken `steps`, and stays until the test ends.
  std::unique_ptr<Process> start(const std::string& name, const Words& flags, const Words& steps = {}) {
    started_.push_back(name);
    auto client = std::make_unique<Process>(
        container(flags + Words{"--interactive", "--name", name}, Words{"/test_scenario"} + steps + Words{"pause"}));
    client->awaitLine("paused");
    return client;
  }
  Words inside(const std::string& name, const Words& command) const { return engine_ + Words{"exec", name} + command; }

  const std::string node_ = nodePath("node");
  std::unique_ptr<Process> daemon_;

 private:
  void configurePodman() {
    engine_ = {"podman",
               "--root",
               path("storage"),
               "--runroot",
               path("run"),
               "--tmpdir",
               path("tmp"),
               "--storage-driver=vfs",
               "--runtime=runc",
               "--cgroup-manager=cgroupfs",
               "--events-backend=none"};
  }

  void startDocker() {
    const std::string socket = "unix://" + path("docker.sock").string();
    writeFile(path("daemon.json"), "{}");
    dockerd_ = std::make_unique<Process>(Words{
        "dockerd", "--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false",
        "--storage-driver=vfs", "--config-file", path("daemon.json"), "--data-root", path("storage"), "--exec-root",
        "/run/" + path("").parent_path().filename().string(), "--pidfile", path("docker.pid"), "--host", socket});
    dockerd_->awaitLine("API listen on");
    engine_ = {"env", "-u", "DOCKER_API_VERSION", "docker", "--config", path("docker"), "--host", socket};
  }

  Words engine_, started_;
  std::string cgroup_;
  std::unique_ptr<Process> dockerd_;
};

constexpr const char* kOpened = "fargpu software device\nfargpu software device\nuser 1000, with nvidiactl\n";

TEST_P(Container, AnImageWithOnlyACudaProgramRunsIt) {
  importImage({HELLO_PROGRAM});
  const Outcome outcome = run(container(gpuFlags(), {"/hello"}));
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_THAT(outcome.out, HasSubstr("Hello from thread 9\n")) << outcome;
}

TEST_P(Container, AnImageWithNoCppRuntimeOpensTheDriverByBothNames) {
  importImage({OPENS_DRIVER});
  EXPECT_THAT(run(container(gpuFlags(), {"/test_opens_driver", "libcuda.so", "libcuda.so.1"})), SucceedsWith(kOpened));
  EXPECT_THAT(run(container({}, {"/test_opens_driver", "libcuda.so.1"})), FailsSaying("No such file"));
}

// Laid out as NVIDIA's images are. The image's driver is a library with no CUDA in it.
TEST_P(Container, OurDriverWinsOverTheImagesOwn) {
  const fs::path compat = path("image/usr/local/cuda-13.0/compat");
  fs::create_directories(compat);
  fs::copy(fs::path(FARGPU_PROGRAM).parent_path() / "../lib/fargpu/libfargpu-nvidia-node.so",
           compat / "libcuda.so.580");
  fs::create_symlink("libcuda.so.580", compat / "libcuda.so.1");
  fs::create_symlink("libcuda.so.1", compat / "libcuda.so");
  fs::create_symlink("/usr/local/cuda-13.0", path("image/usr/local/cuda"));
  importImage({OPENS_DRIVER, SCENARIO_PROGRAM});

  const Words searchFirst = {"--env", "LD_LIBRARY_PATH=/usr/local/cuda-13.0/compat"};
  const Words program = {"/test_opens_driver", "libcuda.so.1", "libcuda.so"};
  EXPECT_THAT(run(container(searchFirst, program)), FailsSaying("it is not a driver"));
  EXPECT_THAT(run(container(searchFirst + gpuFlags(), program)), SucceedsWith(kOpened));
}

// Only CDI can carry the hook that does this.
TEST_P(Container, OurDriverWinsAnywhereOnTheImagesSearchPath) {
  if (isDocker()) GTEST_SKIP() << "Docker's flags cannot name a hook";
  const fs::path notADriver = fs::path(FARGPU_PROGRAM).parent_path() / "../lib/fargpu/libfargpu-nvidia-node.so";
  for (const std::string folder : {"image/opt/stubs", "image/opt/cached", "image/etc"})
    fs::create_directories(path(folder));
  fs::copy(notADriver, path("image/opt/stubs/libcuda.so"));
  fs::create_symlink("/opt/stubs/libcuda.so", path("image/opt/stubs/libcuda.so.1"));
  fs::copy(fs::path(FARGPU_PROGRAM).parent_path() / "../lib/fargpu-soft/libcuda.so.1", path("image/opt/cached"));
  mustRun({"ldconfig", "-r", path("image"), "/opt/cached"});
  importImage({OPENS_DRIVER, SCENARIO_PROGRAM, "/bin/cmp", "/bin/touch"});

  const Words searchFirst = {"--env", "LD_LIBRARY_PATH=/absent:/opt/stubs"};
  const Words program = {"/test_opens_driver", "libcuda.so.1", "libcuda.so"};
  EXPECT_THAT(run(container(searchFirst, program)), FailsSaying("it is not a driver"));
  EXPECT_THAT(run(container(searchFirst + gpuFlags(), program)), SucceedsWith(kOpened));
  EXPECT_THAT(run(container(gpuFlags(), {"/cmp", "/opt/cached/libcuda.so.1", "/usr/lib64/libcuda.so.1"})),
              SucceedsWith(""));

  // What covers the image's file is this machine's, so not even the container's root may change it.
  const Words asRoot = {"--user=0:0", "--read-only=false"};
  EXPECT_THAT(run(container(asRoot, {"/touch", "-c", "/opt/cached/libcuda.so.1"})), SucceedsWith(""));
  EXPECT_THAT(run(container(asRoot + gpuFlags(), {"/touch", "-c", "/opt/cached/libcuda.so.1"})),
              FailsSaying("Read-only file system"));
}

TEST_P(Container, AProgramWithNoCudaLibraryUsesTheIoctls) {
  importImage({IOCTL_EXAMPLE});
  EXPECT_THAT(run(container(gpuFlags(), {"/test_ioctl_example"})), SucceedsWith("1 4 9 16 25 36 49 64\n"));
}

TEST_P(Container, SmiListsItsOwnContainersProcessesByTheirIdsThere) {
  importImage({SCENARIO_PROGRAM});
  const auto first = start("first", gpuFlags(), {"allocate=48"}), second = start("second", gpuFlags(), {"allocate=24"});
  EXPECT_THAT(mustRun(inside("first", {"fargpu", "smi"})),
              AllOf(ContainsRegex(" 0 +1  /test_scenario +48MiB"), Not(HasSubstr(" 24MiB"))));
  EXPECT_THAT(mustRun(inside("second", {"fargpu", "smi"})),
              AllOf(ContainsRegex(" 0 +1  /test_scenario +24MiB"), Not(HasSubstr(" 48MiB"))));
  EXPECT_THAT(run(inside("first", {"fargpu", "status"})), FailsSaying("the only command is `fargpu smi`"));
}

TEST_P(Container, GetsThisMachinesNvidiaSmi) {
  fs::create_directory(path("bin"));
  fs::copy(OPENS_DRIVER, path("bin/nvidia-smi"));
  clientPrefix = {"env", "PATH=" + path("bin").string() + ":" + std::getenv("PATH")};
  importImage({OPENS_DRIVER});
  EXPECT_THAT(run(container(gpuFlags(), {"nvidia-smi"})), SucceedsWith("user 1000, with nvidiactl\n"));
}

TEST_P(Container, StartsNewProcessesAfterTheDaemonOrTheHostRestarts) {
  importImage({SCENARIO_PROGRAM});
  const Words flags = gpuFlags(), compute = inside("lasting", {"/test_scenario", "compute"});
  const auto lasting = start("lasting", flags);

  daemon_->stop(SIGKILL);
  EXPECT_THAT(run(compute), FailsSaying("check that `fargpu attach` is running"));
  attach();
  EXPECT_THAT(run(compute), Computes());

  EXPECT_THAT(daemon_->stop(SIGTERM).err, HasSubstr("stays for as long as a container has it"));
  attach();
  host().stop(SIGTERM);
  serve({}, hostAddress().text());
  EXPECT_THAT(run(compute), Computes());
  EXPECT_THAT(run(container(flags, {"/test_scenario", "compute"})), Computes());
}

TEST_P(Container, GetsTheHostGpusAndLimitOfTheNodeThatItIsGiven) {
  const Words other = {"env", "FARGPU_HOME=" + path("other").string(), "FARGPU_SOFT_DEVICES=3", FARGPU_PROGRAM};
  Process otherHost(other + Words{"serve", "--driver", "soft", "--listen", "127.0.0.1:0"});
  otherHost.awaitLine("serving on");
  mustRun(other + Words{"pair", mustRun(other + Words{"invite", "bob", "--gpus", "2"})});
  const std::string second = nodePath("second");
  Process daemon(other + Words{"attach", "--node", second, "--mode", "666", "--memory", "32M"});
  daemon.awaitLine("is ready");
  importImage({SCENARIO_PROGRAM});

  const Words show = {"/test_scenario", "devices", "memory"};
  EXPECT_THAT(run(container(gpuFlags({node_, second}, fs::path(second).filename()), show)),
              SucceedsWith("devices: 2\n32 of 32 MiB free\n"));
  EXPECT_THAT(mustRun(container(gpuFlags(), show)), AllOf(HasSubstr("devices: 0 1\n"), HasSubstr(" of 8192 MiB")));
}

INSTANTIATE_TEST_SUITE_P(With, Container, testing::Values("Podman", "Docker"),
                         [](const auto& instance) { return instance.param; });

}  // namespace
}  // namespace fargpu::test
