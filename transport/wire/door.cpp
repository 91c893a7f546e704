#include "transport/wire/door.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdlib>

namespace fargpu::wire {
namespace {

constexpr std::chrono::seconds kAnswerTime{30};  // The relay's own limits on reaching a host are shorter.

Error advise(const Error& error) {
  switch (errno) {
    case ENOENT:
      return {error.message + "; start the program with `fargpu run`, or run `fargpu attach` first"};
    case EACCES:
      return {error.message + "; run `fargpu attach` with a --mode that admits this user"};
    case EPERM:
      return {error.message + "; `fargpu attach` must run as root, and a container needs leave to use the device"};
    case ENOTTY:
      return {error.message + "; it is not a fargpu node: run `fargpu attach`"};
    default:
      return {error.message + "; check that `fargpu attach` is running"};
  }
}

Result<Fd> openDoor(const std::string& path) {
  if (path.starts_with(kInheritedDoor)) return Fd(std::atoi(&path[kInheritedDoor.size()]));
  struct stat file{};
  if (::stat(path.c_str(), &file) == 0 && S_ISSOCK(file.st_mode)) return connectLocal(path);
  if (S_ISDIR(file.st_mode)) {
    const Fd folder(::open(path.c_str(), O_PATH | O_CLOEXEC));  // The path may be too long for a socket's address.
    Result<Fd> door = connectLocal("/proc/self/fd/" + std::to_string(folder.get()) + "/" + kSocketInFolder);
    if (door) return door;
    return Error{"nothing serves the folder " + path +
                 "; in a pod, check that fargpu's device plugin runs on its machine"};
  }

  const Fd node(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!node) return advise(Error::fromErrno("open " + path));
  FARGPU_LET(pair, localPair());
  NodeConnect request{.socket = pair[1].get()};
  if (::ioctl(node.get(), kNodeConnect, &request) != 0) return advise(Error::fromErrno("connect through " + path));
  return std::move(pair[0]);
}

}  // namespace

std::string nodePath() {
  const char* chosen = std::getenv("FARGPU_NODE");
  return chosen != nullptr && *chosen != '\0' ? chosen : kDefaultNode;
}

std::uint64_t pidNamespaceOf(const std::string& process) {
  struct stat space{};
  return ::stat(("/proc/" + process + "/ns/pid").c_str(), &space) == 0 ? space.st_ino : 0;
}

Result<Entry> knock(const std::string& path, Knock::Purpose purpose) {
  FARGPU_LET(door, openDoor(path));
  DoorAnswer answer;
  const Knock ours{kDoorVersion, purpose, static_cast<std::uint64_t>(::getpid()), pidNamespaceOf("self")};
  const Status sent = sendPacket(door.get(), bytesOf(ours));
  auto fds = sent ? receivePacket(door.get(), mutableBytesOf(answer), kAnswerTime) : sent.error();
  if (!fds) return Error{"the relay behind " + path + " did not answer: " + fds.error().message};
  std::string text(answer.text.data(), ::strnlen(answer.text.data(), answer.text.size()));
  if (answer.accepted == 0) return Error{text};
  return Entry{std::move(text), std::move(*fds)};
}

}  // namespace fargpu::wire
