#include "vdev/ioctl_agent.h"

#include <spawn.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "transport/wire/door.h"

namespace fargpu::vdev {
namespace {

// It inherits only `given`, as descriptors 3 and up. A kernel's output is the caller's text, so it stays out of our
// log.
Result<pid_t> spawnAgent(const std::array<int, 3>& given) {
  const std::string program =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/fargpu/fargpu-ioctl-agent";
  std::array<Fd, 3> outOfTheWay;
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  int code = 0;
  for (int i = 0; i < std::ssize(given) && code == 0; ++i) {
    outOfTheWay[i] = Fd(::fcntl(given[i], F_DUPFD_CLOEXEC, agent::kDoorFd + 1));
    code = ::posix_spawn_file_actions_adddup2(&actions, outOfTheWay[i].get(), agent::kOrdersFd + i);
  }
  if (code == 0) code = ::posix_spawn_file_actions_addclosefrom_np(&actions, agent::kDoorFd + 1);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && code == 0; ++fd) {
    code = ::posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
  }
  std::string name = "fargpu-ioctl-agent";
  std::string door = "FARGPU_NODE=" + std::string(wire::kInheritedDoor) + std::to_string(agent::kDoorFd);
  const std::array<char*, 2> arguments = {name.data()}, variables = {door.data()};
  pid_t pid = 0;
  if (code == 0) code = ::posix_spawn(&pid, program.c_str(), &actions, nullptr, arguments.data(), variables.data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (code != 0) return Error::fromCode("start " + program, code);
  return pid;
}

// Unlike /proc/PID/mem, these calls never override a page's protection.
int moveBytes(decltype(&::process_vm_readv) move, void* window, pid_t thread, std::uint64_t pointer, std::size_t size) {
  const iovec ours{window, size}, theirs{reinterpret_cast<void*>(pointer), size};
  const ssize_t moved = size != 0 ? move(thread, &ours, 1, &theirs, 1, 0) : 0;
  if (moved < 0 && (errno == EPERM || errno == ENOMEM)) return errno;
  return std::cmp_equal(moved, size) ? 0 : EFAULT;
}

}  // namespace

Result<std::unique_ptr<Agent>> Agent::start(Relay& relay) {
  FARGPU_LET(memory, sealedMemory("fargpu-ioctl-window", agent::kWindowBytes));
  FARGPU_LET(window, Mapping::shared(memory.get(), agent::kWindowBytes));
  FARGPU_LET(orders, localPair());
  FARGPU_LET(door, localPair());
  FARGPU_LET(pid, spawnAgent({orders[1].get(), memory.get(), door[1].get()}));
  std::unique_ptr<Agent> made(new Agent(pid, std::move(orders[0]), std::move(window)));
  if (!relay.admit([ours = std::make_shared<Fd>(std::move(door[0]))] { return std::move(*ours); })) {
    return Error{"the relay is full"};
  }
  return made;
}

Agent::~Agent() {
  kill();
  while (::waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void Agent::kill() const { ::kill(pid_, SIGKILL); }

int Agent::readCaller(pid_t thread, std::uint64_t pointer, std::size_t size) const {
  return moveBytes(::process_vm_readv, window_.data(), thread, pointer, size);
}

int Agent::writeCaller(pid_t thread, std::uint64_t pointer, std::size_t size) const {
  return moveBytes(::process_vm_writev, window_.data(), thread, pointer, size);
}

bool Agent::shutWindow() const { return ::mprotect(window_.data(), agent::kWindowBytes, PROT_NONE) == 0; }

bool Agent::openWindow() const { return ::mprotect(window_.data(), agent::kWindowBytes, PROT_READ | PROT_WRITE) == 0; }

}  // namespace fargpu::vdev
