#include "vdev/caller.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <fstream>

namespace fargpu::vdev {
namespace {

// The last number on a line of the thread's status. 0 if our pid namespace cannot see the thread.
pid_t statusOf(pid_t thread, std::string_view label) {
  std::ifstream status("/proc/" + std::to_string(thread) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(label)) return std::stoi(line.substr(line.rfind('\t')));
  }
  return 0;
}

int socketOption(const Fd& fd, int name) {
  int value = -1;
  socklen_t size = sizeof value;
  return ::getsockopt(fd.get(), SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

}  // namespace

Result<Fd, int> takeDescriptor(pid_t thread, int number) {
  const Fd process(static_cast<int>(::syscall(SYS_pidfd_open, statusOf(thread, "Tgid:"), 0)));
  if (!process) return int{EPERM};
  Fd taken(static_cast<int>(::syscall(SYS_pidfd_getfd, process.get(), number, 0)));
  if (!taken) return int{errno};
  return taken;
}

Caller callerOf(const Fd& door, const wire::Knock& knock) {
  ucred peer{};
  socklen_t size = sizeof peer;
  ::getsockopt(door.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  const std::uint64_t seen = wire::pidNamespaceOf(std::to_string(peer.pid));
  std::string identity;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> identity;
  // So a claim never matches a namespace that we saw.
  identity += seen != 0 ? std::to_string(seen) : "claimed" + std::to_string(knock.pidNamespace);
  return {static_cast<std::uint32_t>(seen != 0 ? statusOf(peer.pid, "NSpid:") : knock.pid),
          loadAt<std::uint64_t>(sha256(std::as_bytes(std::span(identity))).data())};
}

bool isLocalPacketSocket(const Fd& fd) {
  return socketOption(fd, SO_DOMAIN) == AF_UNIX && socketOption(fd, SO_TYPE) == SOCK_SEQPACKET;
}

}  // namespace fargpu::vdev
