#include "vdev/caller.h"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <fstream>

namespace fargpu::vdev {
namespace {

// 0 if our pid namespace cannot see the thread.
pid_t processOf(pid_t thread) {
  std::ifstream status("/proc/" + std::to_string(thread) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("Tgid:")) return std::stoi(line.substr(5));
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
  const Fd process(static_cast<int>(::syscall(SYS_pidfd_open, processOf(thread), 0)));
  if (!process) return int{EPERM};
  Fd taken(static_cast<int>(::syscall(SYS_pidfd_getfd, process.get(), number, 0)));
  if (!taken) return int{errno};
  return taken;
}

bool isLocalPacketSocket(const Fd& fd) {
  return socketOption(fd, SO_DOMAIN) == AF_UNIX && socketOption(fd, SO_TYPE) == SOCK_SEQPACKET;
}

}  // namespace fargpu::vdev
