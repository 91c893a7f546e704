#include "transport/base/local_socket.h"

#include <poll.h>
#include <sys/socket.h>

namespace fargpu {
namespace {

constexpr std::size_t kMaxFds = 4;

struct Packet {
  explicit Packet(Bytes bytes) : part{const_cast<std::byte*>(bytes.data()), bytes.size()} {}

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> control{};
  msghdr header{.msg_iov = &part, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

Result<Fd> openLocal(const std::string& path, decltype(&::connect) attach, const std::string& action) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return Error::fromCode(action + path, ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  Fd socket(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!socket || attach(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return Error::fromErrno(action + path);
  }
  return socket;
}

}  // namespace

Result<std::array<Fd, 2>> localPair() {
  int fds[2];
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) != 0) return Error::fromErrno("make a socket pair");
  return std::array{Fd(fds[0]), Fd(fds[1])};
}

Result<Fd> listenLocal(const std::string& path) {
  Result<Fd> socket = openLocal(path, ::bind, "listen on ");
  if (socket && ::listen(socket->get(), SOMAXCONN) != 0) return Error::fromErrno("listen on " + path);
  return socket;
}

Result<Fd> connectLocal(const std::string& path) { return openLocal(path, ::connect, "connect to "); }

Status sendPacket(int socket, Bytes bytes, std::span<const int> fds) {
  if (fds.size() > kMaxFds) return Error{"too many descriptors for one packet"};
  Packet packet(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
  *rights = {.cmsg_len = CMSG_LEN(fds.size_bytes()), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  copyBytes(CMSG_DATA(rights), std::as_bytes(fds));
  packet.header.msg_controllen = fds.empty() ? 0 : CMSG_SPACE(fds.size_bytes());
  if (::sendmsg(socket, &packet.header, MSG_NOSIGNAL | MSG_DONTWAIT) < 0) return Error::fromErrno("send a packet");
  return Ok{};
}

Result<std::vector<Fd>> receivePacket(int socket, MutableBytes bytes, std::chrono::milliseconds timeout) {
  if (!awaitFd(socket, POLLIN, timeout)) return Error{"no answer came in time"};
  Packet packet(bytes);
  const ssize_t size = ::recvmsg(socket, &packet.header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (size < 0) return Error::fromErrno("receive a packet");

  std::vector<Fd> fds;
  for (cmsghdr* part = CMSG_FIRSTHDR(&packet.header); part != nullptr; part = CMSG_NXTHDR(&packet.header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      fds.emplace_back(loadAt<int>(CMSG_DATA(part) + at));
    }
  }
  if (size == 0) return Error{"the other process has gone"};
  if (static_cast<std::size_t>(size) != bytes.size() || (packet.header.msg_flags & MSG_TRUNC) != 0) {
    return Error{"a packet has the wrong size"};
  }
  return fds;
}

bool awaitFd(int fd, short events, std::chrono::milliseconds timeout) {
  const auto deadline = Clock::now() + timeout;
  for (pollfd watched{fd, events};;) {
    const int ready = ::poll(&watched, 1, static_cast<int>(timeout.count()));
    if (ready >= 0 || errno != EINTR) return ready > 0;
    if (timeout.count() > 0) {
      timeout = std::max(std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()), {});
    }
  }
}

}  // namespace fargpu
