#include "vdev/ioctl_agent.h"

#include <sys/uio.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "transport/base/spawn.h"
#include "transport/wire/door.h"

namespace fargpu::vdev {
namespace {

// A kernel's output is the caller's text, so it stays out of our log.
Result<pid_t> spawnAgent(int orders, int window, int door) {
  static_assert(agent::kOrdersFd == 3 && agent::kWindowFd == 4 && agent::kDoorFd == 5);
  const Child child{
      .program =
          std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib/fargpu/fargpu-ioctl-agent",
      .words = {"fargpu-ioctl-agent"},
      .fds = {Child::kNullDevice, Child::kNullDevice, Child::kNullDevice, orders, window, door},
      .variables = std::vector{"FARGPU_NODE=" + std::string(wire::kInheritedDoor) + std::to_string(agent::kDoorFd)}};
  return spawn(child, "start " + child.program);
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
  FARGPU_LET(pid, spawnAgent(orders[1].get(), memory.get(), door[1].get()));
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
