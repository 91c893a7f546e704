// Each attempt runs in a child process, on files, sockets and processes that the test made. One that should be denied
// also runs unconfined as the same user, where it must succeed.

#include "backend/sandbox/sandbox.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gmock/gmock.h>
#include <grp.h>
#include <liburing.h>
#include <linux/netlink.h>
#include <netinet/in.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "backend/sandbox/landlock.h"
#include "backend/sandbox/shared_memory.h"
#include "transport/base/local_socket.h"
#include "transport/link/tcp.h"

namespace fargpu::sandbox {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Attempt = std::function<bool()>;

constexpr uid_t kNobody = 65534;
enum Verdict { kWorked, kFailed, kCouldNotStart, kCrashed };

bool opens(const fs::path& path, int flags = O_RDONLY) { return ::open(path.c_str(), flags, 0600) >= 0; }

void becomeOrdinary() {
  if (::geteuid() != 0) return;
  if (::setgroups(0, nullptr) != 0 || ::setgid(kNobody) != 0 || ::setuid(kNobody) != 0) ::_exit(kCouldNotStart);
  ::prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
}

Verdict inChild(const Attempt& start, const Attempt& attempt) {
  const pid_t child = ::fork();
  if (child == 0) ::_exit(!start() ? kCouldNotStart : attempt() ? kWorked : kFailed);
  int status = 0;
  ::waitpid(child, &status, 0);
  return WIFEXITED(status) ? static_cast<Verdict>(WEXITSTATUS(status)) : kCrashed;
}

// Stands for the listener or another worker, with the same user and no protection of its own.
class Neighbour {
 public:
  Neighbour() : line_(std::move(*localPair())), pid_(::fork()) {
    char byte = 0;
    if (pid_ == 0) {
      becomeOrdinary();
      ::prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
      line_[0] = Fd();
      ::_exit(::write(line_[1].get(), &byte, 1) == 1 && ::read(line_[1].get(), &byte, 1) == 0 ? 0 : 1);
    }
    line_[1] = Fd();
    EXPECT_EQ(::read(line_[0].get(), &byte, 1), 1);
  }
  Neighbour(const Neighbour&) = delete;
  ~Neighbour() {
    line_[0] = Fd();
    ::waitpid(pid_, nullptr, 0);
  }
  pid_t pid() const { return pid_; }

 private:
  std::array<Fd, 2> line_;
  pid_t pid_;
};

// The serving user is an ordinary one, who owns all the files, unless a test says otherwise.
class Sandbox : public testing::Test {
 protected:
  void SetUp() override {
    ::unsetenv("FARGPU_SANDBOX");
    std::string made = fs::temp_directory_path() / "fargpu-sandbox-XXXXXX";
    ASSERT_NE(::mkdtemp(made.data()), nullptr);
    root = made;
    for (const char* name : {"home/host-key.pem", "home/tenants/bob/cache", "notes", "lib/notes", "lib/libjit.so.1"}) {
      fs::create_directories((root / name).parent_path());
      std::ofstream(root / name) << "private";
    }
    giveToOrdinaryUser();
    policy = {.hidden = {root / "home"}, .folder = root / "home/tenants/alice"};
    key = root / "home/host-key.pem";
  }
  void TearDown() override { fs::remove_all(root); }

  void giveToOrdinaryUser() const {
    if (::geteuid() != 0) return;
    ASSERT_EQ(::chown(root.c_str(), kNobody, kNobody), 0);
    for (const auto& each : fs::recursive_directory_iterator(root))
      ASSERT_EQ(::lchown(each.path().c_str(), kNobody, kNobody), 0);
  }

  bool start() const {
    prepare();
    if (!servesAsRoot) becomeOrdinary();
    const Status confined = confine(policy);
    if (!confined) std::fprintf(stderr, "%s\n", confined.error().message.c_str());
    return static_cast<bool>(confined);
  }

  Verdict confined(const Attempt& attempt) const {
    return inChild([&] { return start(); }, attempt);
  }

  testing::AssertionResult denies(const Attempt& attempt) const {
    const Verdict inside = confined(attempt);
    const Verdict outside = inChild([&] { return prepare(), becomeOrdinary(), true; }, attempt);
    if (inside == kFailed && outside == kWorked) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "confined: " << inside << ", unconfined: " << outside;
  }

  fs::path root, key;
  Policy policy;
  bool servesAsRoot = false;
  std::function<void()> prepare = [] {};  // Runs in the child, first.
};

#define NEEDS_LANDLOCK(version) \
  if (landlockVersion() < (version)) GTEST_SKIP() << "this kernel's Landlock is at version " << landlockVersion()

TEST_F(Sandbox, ClosesTheKeyOtherTenantsAndTheUsersFiles) {
  NEEDS_LANDLOCK(kLandlockFiles);
  EXPECT_TRUE(denies([&] { return opens(key); }));
  EXPECT_TRUE(denies([&] { return opens(root / "home/tenants/bob/cache"); }));
  EXPECT_TRUE(denies([&] { return opens(root / "home/tenants"); }));
  EXPECT_TRUE(denies([&] { return opens(root / "notes"); }));
  EXPECT_TRUE(denies([&] { return opens(root / "home/invite.toml", O_WRONLY | O_CREAT); }));
  EXPECT_TRUE(denies([&] { return ::link(key.c_str(), (policy.folder / "key").c_str()) == 0; }));
  EXPECT_TRUE(denies([&] { return ::unlink(key.c_str()) == 0; }));
}

TEST_F(Sandbox, HidesAFolderInsideASystemFolder) {
  NEEDS_LANDLOCK(kLandlockFiles);
  EXPECT_EQ(confined([] { return opens("/usr/include/stdio.h"); }), kWorked);
  fs::create_directory_symlink("/usr/include", root / "link");
  policy.hidden = {root / "link/"};
  EXPECT_TRUE(denies([] { return opens("/usr/include/stdio.h"); }));
  EXPECT_EQ(confined([] { return opens("/usr/bin/env"); }), kWorked);
}

TEST_F(Sandbox, OpensOnlyTheLibrariesOfALibraryFolder) {
  NEEDS_LANDLOCK(kLandlockFiles);
  fs::create_symlink(key, root / "lib/libkey.so");
  prepare = [&] { ::setenv("LD_LIBRARY_PATH", (root / "lib").c_str(), 1); };
  EXPECT_EQ(confined([&] { return opens(root / "lib/libjit.so.1"); }), kWorked);
  EXPECT_TRUE(denies([&] { return opens(root / "lib/libjit.so.1", O_WRONLY); }));
  EXPECT_TRUE(denies([&] { return opens(root / "lib/notes"); }));
  EXPECT_TRUE(denies([&] { return opens(key); }));
}

TEST_F(Sandbox, LeavesFilesAsTheyAre) {
  EXPECT_TRUE(denies([&] { return ::chmod(key.c_str(), 0644) == 0; }));
  EXPECT_TRUE(denies([&] { return ::utimensat(AT_FDCWD, key.c_str(), nullptr, 0) == 0; }));
  EXPECT_TRUE(denies([&] { return ::truncate(key.c_str(), 0) == 0; }));
  EXPECT_TRUE(denies([&] { return opens(key, O_RDONLY | O_TRUNC); }));
  EXPECT_TRUE(denies([&] { return opens(key, O_ACCMODE); }));
}

TEST_F(Sandbox, ReachesNoOtherProcess) {
  const Neighbour neighbour;
  const pid_t pid = neighbour.pid();
  EXPECT_EQ(confined([&] { return ::kill(pid, 0) == 0; }), kWorked);
  EXPECT_TRUE(denies([&] { return ::kill(pid, SIGURG) == 0; }));
  EXPECT_TRUE(denies([&] { return ::syscall(SYS_tgkill, pid, pid, 0) == 0; }));
  EXPECT_TRUE(denies([&] { return ::syscall(SYS_tkill, pid, 0) == 0; }));
  EXPECT_TRUE(denies([&] { return ::sigqueue(pid, 0, {}) == 0; }));
  EXPECT_TRUE(denies([&] { return ::syscall(SYS_pidfd_open, pid, 0) >= 0; }));
  EXPECT_TRUE(denies([&] { return ::fcntl(localPair()->at(0).get(), F_SETOWN, pid) == 0; }));
  EXPECT_TRUE(denies([&] {
    const rlimit none{};
    return ::prlimit(pid, RLIMIT_CORE, &none, nullptr) == 0;
  }));
  EXPECT_TRUE(denies([&] {
    static char byte = 0;
    const iovec place{&byte, 1};
    return ::process_vm_readv(pid, &place, 1, &place, 1, 0) == 1;
  }));
  NEEDS_LANDLOCK(kLandlockFiles);
  for (const char* name : {"mem", "environ", "cmdline", "fd"}) {
    EXPECT_TRUE(denies([&] { return opens(fs::path("/proc") / std::to_string(pid) / name); })) << name;
  }
}

TEST_F(Sandbox, StartsNoProcess) {
  EXPECT_TRUE(denies([] {
    const pid_t child = ::fork();
    if (child == 0) ::_exit(0);
    return child > 0 && ::waitpid(child, nullptr, 0) == child;
  }));
  EXPECT_TRUE(denies([] { return ::execl("/bin/true", "true", nullptr) == 0; }));
}

TEST_F(Sandbox, MakesOnlyUnixPacketSockets) {
  for (const int type : {SOCK_STREAM, SOCK_DGRAM}) {
    EXPECT_TRUE(denies([&] { return ::socket(AF_INET, type, 0) >= 0; }));
    EXPECT_TRUE(denies([&] { return ::socket(AF_UNIX, type | SOCK_CLOEXEC, 0) >= 0; }));
  }
  EXPECT_TRUE(denies([] { return ::syscall(SYS_socket, AF_INET + (1L << 32), SOCK_STREAM, 0) >= 0; }));
  EXPECT_TRUE(denies([] { return ::socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE) >= 0; }));
  EXPECT_TRUE(denies([] { return ::socketpair(AF_UNIX, SOCK_DGRAM, 0, std::array<int, 2>().data()) == 0; }));
}

TEST_F(Sandbox, AllowsRdmaItsNetlinkAndNoOther) {
  policy.rdma = true;
  EXPECT_EQ(confined([] { return ::socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE) >= 0; }), kWorked);
  EXPECT_EQ(confined([] { return ::socket(AF_NETLINK, SOCK_RAW, NETLINK_RDMA) >= 0 || errno != EPERM; }), kWorked);
  EXPECT_EQ(confined([] { return ::dlopen("libibverbs.so.1", RTLD_NOW) && ::dlopen("librdmacm.so.1", RTLD_NOW); }),
            kWorked);
  EXPECT_TRUE(denies([] { return ::socket(AF_NETLINK, SOCK_RAW, NETLINK_USERSOCK) >= 0; }));
}

TEST_F(Sandbox, UsesALaneButCannotConnectItElsewhere) {
  const Result<Fd> server = listenTcp({"127.0.0.1", 0});
  ASSERT_TRUE(server);
  const Address address = localAddress(server->get());
  Fd lane;
  prepare = [&] { lane = std::move(*connectTcp(address, Clock::now() + 10s)); };
  EXPECT_EQ(confined([&] { return ::send(lane.get(), "x", 1, 0) == 1; }), kWorked);
  EXPECT_EQ(confined([&] { return ::send(lane.get(), "x", 1, MSG_FASTOPEN) < 0 && errno == EPERM; }), kWorked);
  NEEDS_LANDLOCK(kLandlockTcp);
  EXPECT_TRUE(denies([&] {
    const sockaddr nowhere{AF_UNSPEC};
    const sockaddr_in again{AF_INET, htons(address.port), {htonl(INADDR_LOOPBACK)}};
    return ::connect(lane.get(), &nowhere, sizeof nowhere) == 0 &&
           ::connect(lane.get(), reinterpret_cast<const sockaddr*>(&again), sizeof again) == 0;
  }));
}

TEST_F(Sandbox, ReachesAnotherWorkersSocketButNoneThatHasAPath) {
  const std::string abstract = '\0' + root.string(), path = root / "door";
  const Result<Fd> worker = listenLocal(abstract), door = listenLocal(path);
  ASSERT_TRUE(worker && door);
  giveToOrdinaryUser();
  EXPECT_EQ(confined([&] { return connectLocal(abstract) && listenLocal(abstract + "2") && localPair(); }), kWorked);
  NEEDS_LANDLOCK(kLandlockUnixSockets);
  EXPECT_TRUE(denies([&] { return static_cast<bool>(connectLocal(path)); }));
}

TEST_F(Sandbox, KeepsItsRingButMakesNoOther) {
  io_uring ring{};
  const Attempt makeRing = [&] { return ::io_uring_queue_init(2, &ring, 0) == 0; };
  if (inChild([] { return becomeOrdinary(), true; }, makeRing) != kWorked) GTEST_SKIP() << "io_uring is unavailable";
  EXPECT_TRUE(denies(makeRing));
  prepare = makeRing;
  EXPECT_EQ(confined([&] {
              ::io_uring_prep_nop(::io_uring_get_sqe(&ring));
              return ::io_uring_submit_and_wait(&ring, 1) == 1;
            }),
            kWorked);
}

// What NVIDIA's driver is known to do.
bool actsLikeTheDriver() {
  bool named = false;
  std::thread([&] {
    named = opens("/proc/self/task/" + std::to_string(::gettid()) + "/comm", O_WRONLY | O_CREAT | O_TRUNC);
  }).join();
  const fs::path cache = std::getenv("CUDA_CACHE_PATH");
  const int memory = ::memfd_create("graph", 0);
  return named && opens("/proc/self/fd/" + std::to_string(memory), O_WRONLY | O_TRUNC) && opens("/proc/self/maps") &&
         opens("/proc/devices") && opens("/proc/sys/vm/mmap_min_addr") && opens("/sys/devices/system/cpu/online") &&
         opens("/dev/urandom") && ::dlopen("libanl.so.1", RTLD_NOW) != nullptr && ::kill(::getpid(), 0) == 0 &&
         fs::create_directories(cache / "a") && opens(cache / "a/draft", O_RDWR | O_CREAT | O_TRUNC) &&
         ::rename((cache / "a/draft").c_str(), (cache / "a/entry").c_str()) == 0;
}

TEST_F(Sandbox, LetsADriverWork) {
  EXPECT_EQ(confined(actsLikeTheDriver), kWorked);
  EXPECT_TRUE(fs::exists(policy.folder / "jit/a/entry"));
}

TEST_F(Sandbox, RunsTheSoftwareDevice) {
  void* driver = nullptr;
  prepare = [&] { driver = ::dlopen(SOFT_DRIVER, RTLD_NOW); };
#define SUCCEEDS(name, ...) (reinterpret_cast<decltype(&name)>(::dlsym(driver, #name))(__VA_ARGS__) == CUDA_SUCCESS)
  EXPECT_EQ(confined([&] {
              CUcontext context = nullptr;
              CUdeviceptr block = 0;
              CUipcMemHandle handle;
              char byte = 0;
              return SUCCEEDS(cuInit, 0) && SUCCEEDS(cuDevicePrimaryCtxRetain, &context, 0) &&
                     SUCCEEDS(cuCtxSetCurrent, context) && SUCCEEDS(cuMemAlloc_v2, &block, 1) &&
                     SUCCEEDS(cuMemsetD8_v2, block, 7, 1) && SUCCEEDS(cuMemcpyDtoH_v2, &byte, block, 1) && byte == 7 &&
                     SUCCEEDS(cuIpcGetMemHandle, &handle, block) && SUCCEEDS(cuMemFree_v2, block);
            }),
            kWorked);
}

TEST_F(Sandbox, RefusesAProcessWithThreads) {
  prepare = [] { std::thread([] { std::this_thread::sleep_for(1min); }).detach(); };
  EXPECT_EQ(confined([] { return true; }), kCouldNotStart);
}

TEST_F(Sandbox, CanBeTurnedOff) {
  prepare = [] { ::setenv("FARGPU_SANDBOX", "off", 1); };
  EXPECT_EQ(confined([&] { return opens(key) && describe().find("NO SANDBOX") != std::string::npos; }), kWorked);
}

void hideLandlock() {
  scmp_filter_ctx filter = ::seccomp_init(SCMP_ACT_ALLOW);
  ::seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SYS_landlock_create_ruleset, 0);
  if (::seccomp_load(filter) != 0) ::_exit(kCouldNotStart);
}

TEST_F(Sandbox, SaysThatTheKeyIsOpenWithoutLandlock) {
  prepare = hideLandlock;
  EXPECT_EQ(confined([&] { return opens(key) && describe().find("the host's key") != std::string::npos; }), kWorked);
  EXPECT_TRUE(denies([] { return ::socket(AF_INET, SOCK_STREAM, 0) >= 0; }));
}

class RootSandbox : public Sandbox {
 protected:
  void SetUp() override {
    if (::geteuid() != 0) GTEST_SKIP() << "this needs root";
    Sandbox::SetUp();
    for (const char* folder : {"home", "home/tenants"}) {
      ASSERT_EQ(::chown((root / folder).c_str(), 0, 0), 0);
      fs::permissions(root / folder, fs::perms::owner_all);
    }
    servesAsRoot = true;
  }
};

TEST_F(RootSandbox, RunsAsNobodyAndLetsADriverWork) {
  EXPECT_EQ(confined([] { return ::getuid() == kNobody && ::setuid(0) != 0 && actsLikeTheDriver(); }), kWorked);
}

TEST_F(RootSandbox, ClosesTheKeyAndOtherTenantsEvenWithoutLandlock) {
  prepare = hideLandlock;
  EXPECT_EQ(confined([&] { return opens("mine", O_WRONLY | O_CREAT); }), kWorked);
  EXPECT_EQ(confined([&] { return opens(key) || opens(root / "home/tenants/bob/cache") || opens("../bob/cache"); }),
            kFailed);
}

TEST_F(RootSandbox, GivesEachInviteItsOwnSharedMemory) {
  if (inChild([] { return true; }, [] { return ::unshare(CLONE_NEWNS) == 0; }) != kWorked)
    GTEST_SKIP() << "root may not mount here";
  SharedMemoryFolders folders;
  auto alice = folders.of("alice");
  const auto bob = folders.of("bob");
  const fs::path file = "/dev/shm" / root.filename();
  policy.sharedMemory = *alice;
  EXPECT_EQ(confined([&] { return opens(file, O_RDWR | O_CREAT); }), kWorked);
  policy.sharedMemory = *folders.of("alice");
  EXPECT_EQ(confined([&] { return opens(file); }), kWorked);
  policy.sharedMemory = *bob;
  EXPECT_EQ(confined([&] { return opens(file); }), kFailed);
  EXPECT_FALSE(fs::exists(file));
  const fs::path parent = std::exchange(alice, {})->parent_path();
  EXPECT_FALSE(fs::exists(parent));
}

}  // namespace
}  // namespace fargpu::sandbox
