#include <linux/userfaultfd.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <fstream>
#include <future>
#include <list>
#include <random>
#include <thread>

#include "tests/support/ioctl_caller.h"
#include "tests/support/raw_lane.h"
#include "tests/system/system_test.h"
#include "transport/ring/channel.h"
#include "transport/wire/door.h"

namespace fargpu::test {
namespace {

using namespace std::chrono_literals;
using Caller = IoctlCaller;

constexpr uid_t kOtherUser = 65534;
constexpr std::size_t kPage = 4096;

struct StoreArguments {
  std::uint64_t to;
  std::uint32_t value;
};

template <typename Condition>
bool eventually(Condition holds) {
  for (const auto deadline = hangDeadline(); !holds(); std::this_thread::sleep_for(2ms)) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

bool isInIoctl(pid_t thread) {
  return readFile("/proc/" + std::to_string(thread) + "/syscall").starts_with(std::to_string(SYS_ioctl) + " ");
}

std::vector<std::byte> noise(std::size_t size) {
  std::vector<std::byte> bytes(roundUp(size, 8));
  std::mt19937_64 random(size);
  for (std::size_t at = 0; at < size; at += 8) copyBytes(&bytes[at], bytesOf(random()));
  bytes.resize(size);
  return bytes;
}

// Whether a kernel stores a value that can be read back.
bool computes(const Caller& gpu) {
  const StoreArguments arguments{gpu.allocate(4), 42};
  std::uint32_t stored = 0;
  return gpu.launch(gpu.kernel(gpu.load(), "store"), bytesOf(arguments)) == 0 &&
         gpu.download(&stored, arguments.to, 4) == 0 && stored == 42;
}

void spin(const Caller& gpu) { Caller::require(gpu.launch(gpu.kernel(gpu.load(), "spin"))); }

// A copy of this process that runs `body`, whose result is its exit status.
class Child {
 public:
  explicit Child(const std::function<int()>& body) : pid_(::fork()) {
    if (pid_ != 0) return;
    try {
      ::_exit(body());
    } catch (...) {
      ::_exit(255);
    }
  }
  Child(const Child&) = delete;
  ~Child() {
    if (pid_ > 0) ::kill(pid_, SIGKILL);  // The rig reaps it.
  }

  pid_t pid() const { return pid_; }

  // The exit status or the negated signal, or nothing if it hangs.
  std::optional<int> finish() {
    int status = 0;
    if (!awaitExit(pid_) || ::waitpid(std::exchange(pid_, 0), &status, 0) < 0) return std::nullopt;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }

 private:
  pid_t pid_;
};

// The node counts by the file-system user, which is this thread's own.
class AsOtherUser {
 public:
  AsOtherUser() { ::setfsuid(kOtherUser); }
  AsOtherUser(const AsOtherUser&) = delete;
  ~AsOtherUser() { ::setfsuid(0); }
};

class Ioctl : public SystemTest {
 protected:
  void SetUp() override {
    // With mounts of its own, a test leaves none behind even if it is killed.
    if (::geteuid() != 0 || ::unshare(CLONE_NEWNS) != 0 ||
        ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
      GTEST_SKIP() << "a node needs root, with leave to mount";
    }
    if (!Fd(::open("/dev/fuse", O_RDWR | O_CLOEXEC))) GTEST_SKIP() << "/dev/fuse cannot be opened";
    if (std::getenv("FARGPU_TEST_CUSE") != nullptr) node_ = "/dev/fargpu-test-" + std::to_string(::getpid());
    struct sigaction ignoreButInterrupt{};
    ignoreButInterrupt.sa_handler = [](int) {};
    ::sigaction(SIGUSR1, &ignoreButInterrupt, nullptr);
    serveAndPair();
    attach();
  }
  void TearDown() override {
    if (daemon_) daemon_->stop(SIGTERM);
    ::umount2(node_.c_str(), MNT_DETACH);
  }

  void attach() {
    daemon_ = std::make_unique<Process>(onClient({"attach", "--node", node_, "--mode", "0666", "--memory", "64M"}));
    EXPECT_THAT(daemon_->awaitLine("is ready"), HasSubstr(node_.starts_with("/dev/") ? "CUSE" : "FUSE"));
  }

  Words program(const Words& steps) const {
    return Words{"env", "-i", "FARGPU_NODE=" + node_, SCENARIO_PROGRAM} + steps;
  }

  void expectOthersToBeServed() const {
    EXPECT_TRUE(computes(Caller(node_)));
    EXPECT_THAT(run(program({"compute"})), Computes());
  }

  std::vector<pid_t> agents() const {
    std::vector<pid_t> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      std::string status;
      std::getline(std::ifstream(entry.path() / "status"), status, '\0');
      if (status.starts_with("Name:\tfargpu-ioctl") &&
          status.find("PPid:\t" + std::to_string(daemon_->pid()) + "\n") != std::string::npos) {
        found.push_back(std::stoi(entry.path().filename()));
      }
    }
    return found;
  }

  std::string node_ = path("node");
  std::unique_ptr<Process> daemon_;
};

TEST_F(Ioctl, RunsTheExample) { EXPECT_THAT(run({IOCTL_EXAMPLE, node_}), SucceedsWith("1 4 9 16 25 36 49 64\n")); }

TEST_F(Ioctl, ServesAnotherUserInOtherNamespaces) {
  Child outer([&] {
    if (::unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET) != 0) return 77;
    Child inner([&] { return ::getpid() == 1 && ::setuid(kOtherUser) == 0 && computes(Caller(node_)) ? 0 : 1; });
    return inner.finish().value_or(2);
  });
  const std::optional<int> status = outer.finish();
  if (status == 77) GTEST_SKIP() << "cannot make namespaces";
  EXPECT_EQ(status, 0);
}

TEST_F(Ioctl, DescribesTheGpuThatWasSelected) {
  const Caller gpu(node_);
  EXPECT_EQ(gpu.call(FARGPU_IOC_SELECT, fargpu_select{.device = 2}), ENOENT);
  EXPECT_EQ(gpu.call(FARGPU_IOC_SELECT, fargpu_select{.device = 1ULL << 32}), ENOENT);
  EXPECT_EQ(gpu.call(FARGPU_IOC_SELECT, fargpu_select{.device = 1}), 0);
  const fargpu_query found = gpu.query();
  EXPECT_EQ(found.device_count, 2);
  EXPECT_EQ(found.device, 1);
  EXPECT_GE(found.capability_major, 7);
  EXPECT_EQ(found.max_block_threads, 1024);
  EXPECT_EQ(found.total_bytes, 64 * kMiB);
  EXPECT_STRNE(found.name, "");
  EXPECT_EQ(gpu.call(FARGPU_IOC_SELECT, fargpu_select{.device = 0}), EALREADY);
  EXPECT_TRUE(computes(gpu));
}

TEST_F(Ioctl, CopiesAnySizeBothWaysAndNoMore) {
  const Caller gpu(node_);
  const std::uint64_t address = gpu.allocate(16 * kMiB) + 3;
  for (const std::size_t size : {std::size_t{0}, std::size_t{1}, 16 * kKiB, 128 * kKiB + 1, 4 * kMiB, 9 * kMiB + 5}) {
    std::vector<std::byte> sent = noise(size), back(size + 1, std::byte{7});
    EXPECT_EQ(gpu.upload(address, sent.data(), size), 0);
    EXPECT_EQ(gpu.download(back.data(), address, size), 0);
    sent.push_back(std::byte{7});
    EXPECT_TRUE(back == sent) << size;
  }
}

TEST_F(Ioctl, LoadsAnImageOfSeveralPieces) {
  const Caller gpu(node_);
  EXPECT_EQ(gpu.launch(gpu.kernel(gpu.load(std::string(5 * kMiB, ' ').append(kIoctlKernels)), "nothing")), 0);
  EXPECT_EQ(gpu.sync(), 0);
}

TEST_F(Ioctl, RefusesABadStructWithoutStartingAProcess) {
  const Caller gpu(node_);
  const auto errorOf = [&](unsigned command, const void* data) { return ::ioctl(gpu.fd(), command, data) ? errno : 0; };
  const fargpu_sync later{.version = FARGPU_IOCTL_VERSION + 1};
  EXPECT_EQ(errorOf(FARGPU_IOC_SYNC, nullptr), EFAULT);
  EXPECT_EQ(errorOf(FARGPU_IOC_SYNC, &later), EPROTO);
  EXPECT_EQ(errorOf(_IO(0xfa, 11), nullptr), ENOTTY);
  EXPECT_EQ(gpu.call(_IOW(0xfa, 11, fargpu_free), fargpu_free{}), ENOTTY);
  EXPECT_EQ(gpu.call(FARGPU_IOC_SYNC, fargpu_sync{.flags = 1}), EINVAL);
  EXPECT_EQ(gpu.call(FARGPU_IOC_LOAD, fargpu_load{.image_size = FARGPU_MAX_IMAGE_BYTES + 1}), E2BIG);
  EXPECT_EQ(gpu.call(FARGPU_IOC_KERNEL, fargpu_kernel{.name_size = FARGPU_MAX_NAME_BYTES + 1}), E2BIG);
  EXPECT_EQ(gpu.call(FARGPU_IOC_LAUNCH, fargpu_launch{.arguments_size = FARGPU_MAX_ARGUMENT_BYTES + 1}), E2BIG);
  EXPECT_THAT(agents(), testing::IsEmpty());
}

TEST_F(Ioctl, TouchesOnlyMemoryThatTheCallerCould) {
  const Caller gpu(node_);
  const std::uint64_t address = gpu.allocate(2 * kPage);
  const Mapping pages = must(Mapping::zeroed(3 * kPage));
  std::byte *readOnly = pages.data() + kPage, *barred = pages.data() + 2 * kPage;
  ASSERT_EQ(::mprotect(readOnly, kPage, PROT_READ), 0);
  ASSERT_EQ(::mprotect(barred, kPage, PROT_NONE), 0);
  EXPECT_EQ(gpu.upload(address, readOnly, kPage), 0);
  EXPECT_EQ(gpu.upload(address, readOnly, kPage + 1), EFAULT);
  EXPECT_EQ(gpu.upload(address, nullptr, 1), EFAULT);
  EXPECT_EQ(gpu.upload(address, reinterpret_cast<void*>(UINTPTR_MAX - 1), 8), EFAULT);
  EXPECT_EQ(gpu.upload(address, noise(2 * kPage).data(), 2 * kPage), 0);
  EXPECT_EQ(gpu.download(pages.data(), address, 2 * kPage), EFAULT);
  EXPECT_EQ(std::count(readOnly, barred, std::byte{}), kPage);
  EXPECT_EQ(gpu.call(FARGPU_IOC_LOAD, fargpu_load{.image = pointerTo(barred), .image_size = 1}), EFAULT);
  EXPECT_EQ(gpu.launch(gpu.kernel(gpu.load(), "store"), {barred, 12}), EFAULT);
  EXPECT_TRUE(computes(gpu));
}

TEST_F(Ioctl, RefusesBadAddressesAndSizes) {
  const Caller gpu(node_);
  const std::uint64_t address = gpu.allocate(5 * kMiB);
  std::vector<std::byte> bytes(6 * kMiB);
  EXPECT_EQ(gpu.call(FARGPU_IOC_ALLOC, fargpu_alloc{.size = 0}), EINVAL);
  EXPECT_EQ(gpu.call(FARGPU_IOC_ALLOC, fargpu_alloc{.size = UINT64_MAX}), ENOMEM);
  EXPECT_EQ(gpu.upload(address, bytes.data(), 5 * kMiB + 1), EINVAL);
  EXPECT_EQ(gpu.download(bytes.data(), address + 1, UINT64_MAX), EINVAL);
  EXPECT_EQ(gpu.download(bytes.data(), pointerTo(bytes.data()), 1), ENOENT);
  EXPECT_EQ(gpu.free(0), ENOENT);
  EXPECT_EQ(gpu.free(address + 1), ENOENT);
  EXPECT_EQ(gpu.free(address), 0);
  EXPECT_EQ(gpu.free(address), ENOENT);
  EXPECT_EQ(gpu.upload(address, bytes.data(), 1), ENOENT);
  EXPECT_TRUE(computes(gpu));
}

TEST_F(Ioctl, RefusesBadImagesHandlesAndLaunches) {
  const Caller gpu(node_);
  // Text that is no PTX, a fatbin that claims more than it has, and a wrapper, which holds pointers.
  for (std::string image : {"no PTX", "\x50\xed\x55\xba", "\xb1\x43\x62\x46"}) {
    image.resize(64, '\x01');
    EXPECT_EQ(gpu.call(FARGPU_IOC_LOAD, fargpu_load{.image = pointerTo(image.data()), .image_size = 64}), ENOEXEC);
  }
  const std::uint64_t module = gpu.load(), store = gpu.kernel(module, "store");
  const auto find = [&](std::uint64_t in, const char* name, std::uint64_t size) {
    return gpu.call(FARGPU_IOC_KERNEL, fargpu_kernel{.name = pointerTo(name), .name_size = size, .module = in});
  };
  EXPECT_EQ(gpu.kernel(module, "store"), store);
  EXPECT_EQ(find(module, "store", 4), ENOENT);
  EXPECT_EQ(find(module, "store", 6), EINVAL);
  EXPECT_EQ(find(store, "store", 5), ENOENT);

  const StoreArguments arguments{gpu.allocate(4), 1};
  EXPECT_EQ(gpu.launch(module, bytesOf(arguments)), ENOENT);
  EXPECT_EQ(gpu.launch(store, bytesOf(arguments).first(11)), EINVAL);
  EXPECT_EQ(gpu.launch(store, bytesOf(arguments), 0), EINVAL);
  EXPECT_EQ(gpu.launch(store, bytesOf(arguments), 1025), EINVAL);
  EXPECT_EQ(gpu.call(FARGPU_IOC_UNLOAD, fargpu_unload{.module = module}), 0);
  EXPECT_EQ(gpu.call(FARGPU_IOC_UNLOAD, fargpu_unload{.module = module}), ENOENT);
  EXPECT_EQ(gpu.launch(store, bytesOf(arguments)), ENOENT);
  EXPECT_TRUE(computes(gpu));
}

TEST_F(Ioctl, LimitsModules) {
  const Caller gpu(node_);
  std::uint64_t last = 0;
  for (int i = 0; i < FARGPU_MAX_MODULES; ++i) last = gpu.load();
  fargpu_load another{.image = pointerTo(kIoctlKernels.data()), .image_size = kIoctlKernels.size()};
  EXPECT_EQ(gpu.call(FARGPU_IOC_LOAD, another), ENOSPC);
  EXPECT_EQ(gpu.call(FARGPU_IOC_UNLOAD, fargpu_unload{.module = last}), 0);
  EXPECT_EQ(gpu.call(FARGPU_IOC_LOAD, another), 0);
}

TEST_F(Ioctl, PollsReadableOnlyWhenNoLaunchIsLeft) {
  const Caller gpu(node_);
  EXPECT_EQ(gpu.poll(0ms), POLLIN);
  const std::uint64_t nothing = gpu.kernel(gpu.load(), "nothing");
  for (int i = 0; i < 100; ++i) {
    ASSERT_EQ(gpu.launch(nothing), 0);
    ASSERT_EQ(gpu.poll(hangTime), POLLIN);
  }
  spin(gpu);
  EXPECT_EQ(gpu.poll(50ms), 0);
  EXPECT_EQ(gpu.launch(nothing), 0) << "polling holds no later ioctl back";
  EXPECT_EQ(gpu.poll(0ms), 0);
}

TEST_F(Ioctl, GivesEpollAnEdgeForEachCompletion) {
  const Caller gpu(node_);
  const Fd epoll(::epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = EPOLLIN | EPOLLET};
  ASSERT_EQ(::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, gpu.fd(), &event), 0);
  ASSERT_EQ(::epoll_wait(epoll.get(), &event, 1, 0), 1);
  const std::uint64_t nothing = gpu.kernel(gpu.load(), "nothing");
  for (int i = 0; i < 20; ++i) {
    ASSERT_EQ(gpu.launch(nothing), 0);
    ASSERT_EQ(::epoll_wait(epoll.get(), &event, 1, static_cast<int>(hangTime / 1ms)), 1);
  }
}

TEST_F(Ioctl, ReportsAFaultToItsCallerAlone) {
  const Caller gpu(node_), bystander(node_);
  ASSERT_TRUE(computes(bystander));
  gpu.launch(gpu.kernel(gpu.load(), "store"), bytesOf(StoreArguments{8, 1}));  // Either this or a later call may fail.
  EXPECT_EQ(gpu.poll(hangTime), POLLIN | POLLERR);
  EXPECT_EQ(gpu.sync(), EIO);
  EXPECT_EQ(gpu.sync(), EIO);
  EXPECT_TRUE(computes(bystander));
}

TEST_F(Ioctl, SharesTheNodesMemoryLimitAndFreesAllAtTheClose) {
  Caller first(node_);
  const Caller second(node_);
  first.allocate(48 * kMiB);
  spin(first);
  EXPECT_EQ(second.call(FARGPU_IOC_ALLOC, fargpu_alloc{.size = 17 * kMiB}), ENOMEM);
  EXPECT_THAT(run(program({"allocate=17"})), SucceedsWith("CUDA_ERROR_OUT_OF_MEMORY\n"));
  first.close();
  EXPECT_TRUE(eventually([&] { return second.query().free_bytes == 64 * kMiB && agents().size() == 1; }));
}

TEST_F(Ioctl, HidesOneDescriptorsObjectsFromAnother) {
  const Caller owner(node_), other(node_);
  const std::uint64_t secret = 0x5ec2e7, address = owner.allocate(8), module = owner.load();
  ASSERT_EQ(owner.upload(address, &secret, 8), 0);
  std::uint64_t seen = 0;
  EXPECT_EQ(other.download(&seen, address, 8), ENOENT);
  EXPECT_EQ(other.upload(address, &seen, 8), ENOENT);
  EXPECT_EQ(other.free(address), ENOENT);
  EXPECT_EQ(other.launch(owner.kernel(module, "nothing")), ENOENT);
  EXPECT_EQ(other.call(FARGPU_IOC_UNLOAD, fargpu_unload{.module = module}), ENOENT);
  EXPECT_EQ(owner.download(&seen, address, 8), 0);
  EXPECT_EQ(seen, secret);
}

TEST_F(Ioctl, RunsItsAgentWithoutPrivileges) {
  const Caller gpu(node_);
  gpu.query();
  EXPECT_THAT(readFile("/proc/" + std::to_string(agents().at(0)) + "/status"),
              AllOf(HasSubstr("Uid:\t65533\t65533\t65533"), HasSubstr("CapPrm:\t0000000000000000")));
}

TEST_F(Ioctl, ServesThreadsThatShareADescriptor) {
  const Caller gpu(node_);
  std::vector<std::future<bool>> threads;
  for (std::size_t size = 1000; size < 1004; ++size) {
    threads.push_back(std::async(std::launch::async, [&, size] {
      const std::vector<std::byte> sent = noise(size);
      for (int i = 0; i < 25; ++i) {
        const std::uint64_t address = gpu.allocate(size);
        std::vector<std::byte> back(size);
        if (gpu.upload(address, sent.data(), size) || gpu.download(back.data(), address, size) || back != sent)
          return false;
      }
      return true;
    }));
  }
  for (auto& thread : threads) EXPECT_TRUE(thread.get());
}

TEST_F(Ioctl, LetsASignalInterruptASync) {
  const Caller gpu(node_);
  spin(gpu);
  for (const char* state : {"running", "waiting behind the first"}) {
    Child child([&] { return gpu.sync(); });
    ASSERT_TRUE(eventually([&] { return isInIoctl(child.pid()); }));
    expectOthersToBeServed();
    ::kill(child.pid(), SIGUSR1);
    EXPECT_EQ(child.finish(), EINTR) << state;
  }
}

TEST_F(Ioctl, LetsOnlyDeathInterruptACopy) {
  const Caller gpu(node_);
  std::uint64_t word = gpu.allocate(8);
  spin(gpu);
  Child child([&] { return gpu.download(&word, word, 8); });
  ASSERT_TRUE(eventually([&] { return isInIoctl(child.pid()); }));
  expectOthersToBeServed();
  ::kill(child.pid(), SIGUSR1);
  expectOthersToBeServed();
  EXPECT_TRUE(isInIoctl(child.pid()));
  ::kill(child.pid(), SIGKILL);
  EXPECT_EQ(child.finish(), -SIGKILL);
}

TEST_F(Ioctl, LetsACallerDieWhileTheHostIsStopped) {
  ::kill(host().pid(), SIGSTOP);
  Child child([&] { return Caller(node_).call(FARGPU_IOC_ALLOC, fargpu_alloc{.size = 1}); });
  EXPECT_TRUE(eventually([&] { return agents().size() == 1; }));
  ::kill(child.pid(), SIGTERM);
  EXPECT_EQ(child.finish(), -SIGTERM);
  EXPECT_TRUE(eventually([&] { return agents().empty(); }));
  ::kill(host().pid(), SIGCONT);
  expectOthersToBeServed();
}

TEST_F(Ioctl, LetsACallerDieWhoseMemoryNeverArrives) {
  if (!Fd(static_cast<int>(::syscall(SYS_userfaultfd, 0)))) GTEST_SKIP() << "userfaultfd is not allowed";
  const Caller gpu(node_);
  const std::uint64_t address = gpu.allocate(kPage);
  const auto told = must(localPair());
  Child child([&] {
    const Mapping page = must(Mapping::zeroed(kPage));
    const int faults = static_cast<int>(::syscall(SYS_userfaultfd, O_NONBLOCK));
    uffdio_api api{.api = UFFD_API};
    uffdio_register range{.range = {pointerTo(page.data()), kPage}, .mode = UFFDIO_REGISTER_MODE_MISSING};
    if (::ioctl(faults, UFFDIO_API, &api) != 0 || ::ioctl(faults, UFFDIO_REGISTER, &range) != 0) return 1;
    const std::jthread telling([&] {
      if (awaitFd(faults, POLLIN, hangTime)) std::ignore = sendPacket(told[1].get(), bytesAt("!", 1));
    });
    return gpu.download(page.data(), address, kPage);
  });
  ASSERT_TRUE(awaitFd(told[0].get(), POLLIN, hangTime)) << "the daemon never reached the page";
  expectOthersToBeServed();
  ::kill(child.pid(), SIGKILL);
  EXPECT_EQ(child.finish(), -SIGKILL);
  EXPECT_TRUE(computes(gpu));
}

TEST_F(Ioctl, FailsADescriptorWhoseSessionIsLost) {
  const Caller gpu(node_);
  spin(gpu);
  EXPECT_EQ(gpu.poll(0ms), 0);
  ::kill(awaitWorker(), SIGKILL);
  EXPECT_EQ(gpu.poll(hangTime), POLLIN | POLLERR);
  EXPECT_EQ(gpu.sync(), ENODEV);
  expectOthersToBeServed();
}

TEST_F(Ioctl, FailsADescriptorWhoseAgentDies) {
  const Caller gpu(node_);
  spin(gpu);
  ::kill(agents().at(0), SIGKILL);
  EXPECT_EQ(gpu.poll(hangTime), POLLIN | POLLERR);
  EXPECT_EQ(gpu.sync(), ENODEV);
  expectOthersToBeServed();
}

TEST_F(Ioctl, FailsAndWakesTheCallersOfADaemonThatEnds) {
  // A node outlives its daemon while it is in a /dev that is not ours.
  const char* script =
      "touch $1 && mount --bind $0 $1 && mount -t tmpfs own /dev && touch /dev/fargpu0 && "
      "mount --bind $1 /dev/fargpu0 && echo made && read line";
  Process container({"unshare", "--mount", "sh", "-c", script, node_, path("kept")});
  container.awaitLine("made");
  for (const int signal : {SIGKILL, SIGTERM}) {
    const Caller old(node_);
    const std::uint64_t address = old.allocate(8);
    spin(old);
    const Fd epoll(::epoll_create1(EPOLL_CLOEXEC));
    epoll_event event{.events = EPOLLIN};
    ASSERT_EQ(::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, old.fd(), &event), 0);
    Child waiter([&] { return old.sync(); });
    ASSERT_TRUE(eventually([&] { return isInIoctl(waiter.pid()); }));
    daemon_->stop(signal);
    EXPECT_THAT(waiter.finish(), testing::Optional(testing::AnyOf(ENODEV, ENOTCONN)));
    EXPECT_EQ(::epoll_wait(epoll.get(), &event, 1, static_cast<int>(hangTime / 1ms)), 1) << signal;

    attach();
    const Caller fresh(node_);
    fresh.allocate(8);
    EXPECT_EQ(old.free(address), ENODEV);
    EXPECT_EQ(old.poll(0ms), POLLIN | POLLERR);
    EXPECT_TRUE(computes(fresh));
  }
}

TEST_F(Ioctl, RefusesOneUsersThousandOpensAndServesAnother) {
  const rlimit enough{4096, 4096};
  if (::setrlimit(RLIMIT_NOFILE, &enough) != 0) GTEST_SKIP() << "cannot hold 4096 descriptors";
  std::list<Caller> opened;
  std::vector<Fd> doors;
  std::map<int, int> syncs, connects;
  for (int i = 0; i < 1000; ++i) {
    const AsOtherUser user;
    ++syncs[opened.emplace_back(node_).sync()];
  }
  for (const Caller& each : opened) {
    const AsOtherUser user;
    auto pair = must(localPair());
    wire::NodeConnect request{pair[1].get()};
    ++connects[::ioctl(each.fd(), wire::kNodeConnect, &request) == 0 ? 0 : errno];
    doors.push_back(std::move(pair[0]));
  }
  EXPECT_EQ(syncs, (std::map<int, int>{{0, 16}, {EBUSY, 984}}));
  EXPECT_THAT(connects, testing::ElementsAre(testing::Pair(0, testing::Ge(192)), testing::Key(EBUSY)));
  expectOthersToBeServed();

  const AsOtherUser user;
  opened.pop_front();
  EXPECT_TRUE(eventually([&] { return opened.back().sync() == 0; }));
}

TEST_F(Ioctl, SurvivesRandomStructs) {
  const Caller gpu(node_);
  std::mt19937_64 random(1);
  std::vector<std::byte> scratch(8 * kMiB);
  const std::array<std::uint64_t, 6> words = {0, 1, 300, UINT64_MAX, 1ULL << 63, gpu.allocate(kPage)};
  const std::array<unsigned, 8> commands = {FARGPU_IOC_ALLOC, FARGPU_IOC_FREE,   FARGPU_IOC_UPLOAD, FARGPU_IOC_DOWNLOAD,
                                            FARGPU_IOC_LOAD,  FARGPU_IOC_UNLOAD, FARGPU_IOC_KERNEL, FARGPU_IOC_LAUNCH};
  for (int i = 0; i < 1000; ++i) {
    std::array<std::uint64_t, 8> fields{FARGPU_IOCTL_VERSION, pointerTo(scratch.data())};
    for (std::uint64_t& field : std::span(fields).subspan(1 + i % 2)) field = words[random() % words.size()];
    ASSERT_THAT(::ioctl(gpu.fd(), commands[random() % commands.size()], fields.data()) == 0 ? 0 : errno,
                testing::AnyOf(0, EINVAL, EFAULT, ENOENT, ENOMEM, ENOEXEC, E2BIG));
  }
  EXPECT_TRUE(computes(gpu));
}

TEST_F(Ioctl, EndsOnlyTheSessionThatHasGarbageInItsRing) {
  const Caller bystander(node_);
  ASSERT_TRUE(computes(bystander));
  for (const std::uint64_t written : {std::uint64_t{kRingBytes[kControlLane]}, UINT64_MAX / 2}) {
    const wire::Entry entry = must(wire::knock(node_, wire::Knock::Purpose::kSession));
    const Channel channel = must(Channel::map(entry.fds.at(0).get()));
    const Ring ring = channel.outgoing(kControlLane);
    copyBytes(ring.at(0), noise(ring.capacity()));
    ring.written() = written;
    std::ignore = sendPacket(entry.fds.at(1).get(), bytesAt("!", 1));
    EXPECT_TRUE(eventually([&] { return channel.failed(); })) << written;
    EXPECT_TRUE(computes(bystander));
  }
  expectOthersToBeServed();
}

TEST_F(Ioctl, ServesOthersBesideAProgramThatNeverReads) {
  const wire::Entry entry = must(wire::knock(node_, wire::Knock::Purpose::kSession));
  const Channel channel = must(Channel::map(entry.fds.at(0).get()));
  const Ring requests = channel.outgoing(kControlLane), replies = channel.incoming(kControlLane);
  const std::string frame = raw(wire::RequestHeader{.call = static_cast<std::uint16_t>(wire::Message::MEMORY_INFO),
                                                    .flags = wire::RequestHeader::kWaited});
  ASSERT_TRUE(eventually([&] {
    while (requests.written() + frame.size() <= requests.released() + requests.capacity()) {
      copyBytes(requests.at(requests.written()), std::as_bytes(std::span(frame)));
      requests.written() += frame.size();
    }
    std::ignore = sendPacket(entry.fds.at(1).get(), bytesAt("!", 1));
    return replies.written() > replies.capacity() - kKiB || channel.failed();
  }));
  ASSERT_FALSE(channel.failed()) << channel.failure();
  expectOthersToBeServed();
}

}  // namespace
}  // namespace fargpu::test
