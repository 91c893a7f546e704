#include "vdev/holder.h"

#include <poll.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <filesystem>

#include "transport/base/local_socket.h"
#include "transport/base/log.h"
#include "transport/base/mapping.h"

namespace fargpu::vdev {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kHandOverTime{8}, kSearchPeriod{1};
constexpr char kSignal = 1;  // The whole of each packet on a link.

// The holder's socket lies beside the node. It is reached through its folder's descriptor, as the path may be too long.
struct Rendezvous {
  explicit Rendezvous(const fs::path& node)
      : folder(::open(node.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)),
        path(fmt::format("/proc/self/fd/{}/.{}.holder", folder.get(), node.filename().string())) {}

  Fd folder;
  std::string path;
};

bool peerIsRoot(const Fd& link) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(link.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == 0;
}

// Equal for two names of one file, or of one device. It asks no FUSE daemon, since the holder would wait for itself.
std::optional<std::array<std::uint64_t, 3>> identityOf(const fs::path& path) {
  struct statx file{};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC | AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_INO, &file) != 0)
    return std::nullopt;
  if (S_ISCHR(file.stx_mode)) return {{file.stx_rdev_major, file.stx_rdev_minor, 0}};
  return {{file.stx_dev_major, file.stx_dev_minor, file.stx_ino}};
}

// A container, here, is any process with the node in a /dev that is not ours.
bool isInContainer(const std::string& path) {
  const auto node = identityOf(path), ours = identityOf("/dev");
  std::error_code gone;
  for (const auto& process : fs::directory_iterator("/proc", gone)) {
    const fs::path devices = process.path() / "root/dev";
    if (const auto theirs = identityOf(devices); !node || !theirs || theirs == ours) continue;
    for (fs::directory_iterator entry(devices, gone), end; entry != end; entry.increment(gone)) {
      if (identityOf(entry->path()) == node) return true;
    }
  }
  return false;
}

// The kernel ignores an answer to a request that needs none, or has had one.
void refuseRequest(int device, std::uint64_t unique) {
  const fuse_out_header answer{.len = sizeof answer, .error = -ENOTCONN, .unique = unique};
  std::ignore = ::write(device, &answer, sizeof answer);
}

// A poller then asks again, and is refused.
void wakePoller(int device, std::uint64_t handle) {
  const struct {
    fuse_out_header header;
    fuse_notify_poll_wakeup_out file;
  } notice{{.len = sizeof notice, .error = FUSE_NOTIFY_POLL}, {handle}};
  std::ignore = ::write(device, &notice, sizeof notice);
}

// Refuses requests until the next daemon comes. Returns nothing if no container is left to wait for one.
Fd awaitDaemon(const std::string& path, int listening, int device) {
  std::vector<char> request(2 * kMiB);  // The kernel refuses a read with no room for its largest request.
  for (auto search = Clock::now() + kSearchPeriod;;) {
    std::array<pollfd, 2> watched{{{listening, POLLIN}, {device, POLLIN}}};
    ::poll(watched.data(), watched.size(), std::chrono::milliseconds(kSearchPeriod).count());
    if ((watched[1].revents & POLLERR) != 0) return {};
    if (watched[0].revents != 0) {
      if (Fd link(::accept4(listening, nullptr, nullptr, SOCK_CLOEXEC)); peerIsRoot(link)) return link;
    }
    if (::read(device, request.data(), request.size()) > 0)
      refuseRequest(device, loadAt<fuse_in_header>(request.data()).unique);
    if (Clock::now() < search) continue;
    if (!isInContainer(path)) return {};
    search = Clock::now() + kSearchPeriod;
  }
}

// A CUSE device goes by itself, with its descriptor.
void removeNode(const std::string& path) {
  if (::umount2(path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW) == 0) ::unlink(path.c_str());
  ::unlink(Rendezvous(path).path.c_str());
}

Status holdNode(const std::string& path) {
  Fd link(::dup(STDIN_FILENO));
  char signal = 0;
  FARGPU_LET(held, receivePacket(link.get(), mutableBytesOf(signal), kHandOverTime));
  if (held.size() != 3) return Error{"only `fargpu attach` starts a holder"};
  const int listening = held[0].get(), device = held[1].get(), memory = held[2].get();
  FARGPU_LET(shared, Mapping::shared(memory, sizeof(Ledger)));
  // Whoever reads the daemon's log must see it end when the daemon does.
  const Fd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) ::dup2(null.get(), fd);

  while (link) {
    ::fcntl(device, F_SETFL, 0);  // The daemon shares this flag.
    if (sendPacket(link.get(), bytesOf(kSignal), std::array{device, memory})) awaitFd(link.get(), POLLIN, kForever);
    for (fuse_in_header& request : reinterpret_cast<Ledger*>(shared.data())->unanswered) {
      if (request.unique != 0) refuseRequest(device, std::exchange(request.unique, 0));
    }
    for (std::uint64_t& handle : reinterpret_cast<Ledger*>(shared.data())->polled) {
      if (handle != 0) wakePoller(device, std::exchange(handle, 0));
    }
    if (!isInContainer(path)) break;
    std::ignore = sendPacket(link.get(), bytesOf(kSignal));
    ::fcntl(device, F_SETFL, O_NONBLOCK);
    link = awaitDaemon(path, listening, device);
  }
  removeNode(path);
  held[1] = Fd();  // Before any daemon sees its link close, and makes a device of the same name.
  return Ok{};
}

Result<std::optional<Loan>> takeLoan(const std::string& path, Fd link) {
  if (!awaitFd(link.get(), POLLIN, kHandOverTime))
    return Error{path + " is already attached, by a daemon that does not answer; stop that `fargpu attach`"};
  char signal = 0;
  Result<std::vector<Fd>> lent = receivePacket(link.get(), mutableBytesOf(signal), {});
  if (!lent || lent->size() != 2) return std::optional<Loan>();  // It was just ending.
  return std::optional(Loan{std::move(link), std::move((*lent)[0]), std::move((*lent)[1])});
}

}  // namespace

Result<std::optional<Loan>> borrowNode(const std::string& path) {
  Result<Fd> link = connectLocal(Rendezvous(path).path);
  if (!link || !peerIsRoot(*link)) return std::optional<Loan>();
  return takeLoan(path, std::move(*link));
}

Result<Loan> startHolder(const std::string& path, const Fd& device) {
  const Rendezvous rendezvous(path);
  ::unlink(rendezvous.path.c_str());
  FARGPU_LET(listening, listenLocal(rendezvous.path));
  FARGPU_LET(memory, sealedMemory("fargpu-ledger", sizeof(Ledger)));
  FARGPU_LET(link, localPair());
  FARGPU_TRY(sendPacket(link[0].get(), bytesOf(kSignal), std::array{listening.get(), device.get(), memory.get()}));

  // A grandchild in its own session, so that a signal for the daemon's group misses it. The exec drops the secret.
  const pid_t child = ::fork();
  if (child < 0) return Error::fromErrno("start the node's holder");
  if (child == 0) {
    if (::setsid() >= 0 && ::fork() == 0 && ::chdir("/") == 0 && ::dup2(link[1].get(), STDIN_FILENO) >= 0)
      ::execl("/proc/self/exe", "fargpu", "hold", path.c_str(), nullptr);
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
  link[1] = Fd();
  FARGPU_LET(loan, takeLoan(path, std::move(link[0])));
  if (!loan) return Error{"the holder of " + path + " did not start"};
  return std::move(*loan);
}

void returnNode(const std::string& path, const Loan& loan) {
  const bool holderDied = awaitFd(loan.link.get(), POLLIN, {});
  if (holderDied) return removeNode(path);
  ::shutdown(loan.link.get(), SHUT_WR);
  char signal = 0;
  if (receivePacket(loan.link.get(), mutableBytesOf(signal), kHandOverTime))
    log("{} stays for as long as a container has it; `fargpu attach` serves it again", path);
}

int runHolder(const std::string& path) {
  ::prctl(PR_SET_NAME, "fargpu-holder");
  const Status held = holdNode(path);
  if (!held) logLine(held.error().message);
  return held ? 0 : 1;
}

}  // namespace fargpu::vdev
