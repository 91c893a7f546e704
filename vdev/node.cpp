#include "vdev/node.h"

#define FUSE_USE_VERSION 35
#include <cuse_lowlevel.h>
#include <fcntl.h>
#include <kj/common.h>
#include <sys/mount.h>

#include "transport/base/log.h"
#include "transport/wire/door.h"
#include "vdev/caller.h"
#include "vdev/relay.h"

namespace fargpu::vdev {
namespace {

struct Node {
  Node(std::string where, mode_t permissions, Pairing host, const char* what)
      : path(std::move(where)), mode(permissions), kind(what), relay(std::move(host), what) {}

  void announce() const { log("{} is ready: a {}", path, kind); }

  std::string path;
  mode_t mode;
  const char* kind;
  Relay relay;
};

Node& nodeOf(fuse_req_t request) { return *static_cast<Node*>(::fuse_req_userdata(request)); }

// Runs on its own thread, since closing what a caller passed can block: it may have passed this very node.
Fd takeDoor(fuse_req_t request, int number) {
  Result<Fd, int> taken = takeDescriptor(::fuse_req_ctx(request)->pid, number);
  if (!taken || !isLocalPacketSocket(*taken)) {
    ::fuse_reply_err(request, taken ? ENOTSOCK : taken.error());
    return {};
  }
  ::fuse_reply_ioctl(request, 0, nullptr, 0);
  return std::move(*taken);
}

void control(fuse_req_t request, unsigned command, const void* input, std::size_t size) {
  if (command != wire::kNodeConnect || size != sizeof(wire::NodeConnect)) {
    ::fuse_reply_err(request, ENOTTY);
    return;
  }
  const int number = loadAt<wire::NodeConnect>(input).socket;
  if (!nodeOf(request).relay.admit([=] { return takeDoor(request, number); })) ::fuse_reply_err(request, EBUSY);
}

Status loop(fuse_session* session) {
  const int result = ::fuse_session_loop(session);  // Or the number of the signal that stopped it.
  if (result < 0) return Error::fromCode("serve the node", -result);
  return Ok{};
}

Status presentCuse(Node& node) {
  const cuse_lowlevel_ops operations{
      .init_done =
          [](void* data) {
            const Node& made = *static_cast<Node*>(data);
            if (::chmod(made.path.c_str(), made.mode) != 0)
              logLine(Error::fromErrno("set the mode of " + made.path).message);
            made.announce();
          },
      .open = [](fuse_req_t request, fuse_file_info* file) { ::fuse_reply_open(request, file); },
      .ioctl = [](fuse_req_t request, int command, void*, fuse_file_info*, unsigned, const void* input,
                  std::size_t size, std::size_t) { control(request, command, input, size); }};
  const std::string name = "DEVNAME=" + node.path.substr(std::strlen("/dev/"));
  const char* names = name.c_str();
  const cuse_info info{.dev_info_argc = 1, .dev_info_argv = &names};
  std::array arguments = {"fargpu", "-f"};
  int multithreaded = 0;
  fuse_session* session = ::cuse_lowlevel_setup(arguments.size(), const_cast<char**>(arguments.data()), &info,
                                                &operations, &multithreaded, &node);
  if (session == nullptr) return Error{"cannot make the CUSE device " + node.path};
  const auto tearDown = kj::defer([&] { ::cuse_lowlevel_teardown(session); });
  return loop(session);
}

Status presentFuse(Node& node) {
  const fuse_lowlevel_ops operations{
      .getattr =
          [](fuse_req_t request, fuse_ino_t inode, fuse_file_info*) {
            struct stat file{};
            file.st_ino = inode;
            file.st_nlink = 1;
            file.st_mode = S_IFREG | nodeOf(request).mode;
            file.st_uid = ::geteuid();
            file.st_gid = ::getegid();
            ::fuse_reply_attr(request, &file, 3600);
          },
      .open = [](fuse_req_t request, fuse_ino_t, fuse_file_info* file) { ::fuse_reply_open(request, file); },
      .ioctl = [](fuse_req_t request, fuse_ino_t, unsigned command, void*, fuse_file_info*, unsigned, const void* input,
                  std::size_t size, std::size_t) { control(request, command, input, size); }};

  if (!Fd(::open(node.path.c_str(), O_CREAT | O_RDONLY | O_CLOEXEC, 0600)))
    return Error::fromErrno("create " + node.path);
  const auto remove = kj::defer([&] { ::unlink(node.path.c_str()); });
  std::array arguments = {"fargpu", "-oallow_other,default_permissions,fsname=fargpu,subtype=fargpu"};
  fuse_args parsed{arguments.size(), const_cast<char**>(arguments.data()), 0};
  const std::unique_ptr<fuse_session, decltype(&::fuse_session_destroy)> session(
      ::fuse_session_new(&parsed, &operations, sizeof operations, &node), ::fuse_session_destroy);
  ::fuse_opt_free_args(&parsed);
  if (!session || ::fuse_set_signal_handlers(session.get()) != 0 ||
      ::fuse_session_mount(session.get(), node.path.c_str()) != 0) {
    return Error{"cannot mount " + node.path + "; this needs /dev/fuse and leave to mount. `fargpu run` needs neither"};
  }
  const auto unmount = kj::defer([&] { ::fuse_session_unmount(session.get()); });
  node.announce();
  return loop(session.get());
}

// A daemon that was killed leaves a dead mount, over an empty file.
Status clearPath(const std::string& path) {
  if (wire::knock(path, wire::Knock::Purpose::kDescribe)) {
    return Error{path + " is already attached; stop that `fargpu attach`, or choose another --node"};
  }
  if (!Fd(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) && errno == ENOTCONN)
    ::umount2(path.c_str(), MNT_DETACH);
  struct stat file{};
  if (::lstat(path.c_str(), &file) != 0) return Ok{};
  if (!S_ISREG(file.st_mode) || file.st_size != 0)
    return Error{path + " exists and is not ours; choose another --node"};
  ::unlink(path.c_str());
  return Ok{};
}

}  // namespace

Status presentNode(const std::string& path, mode_t mode, Pairing host) {
  if (::geteuid() != 0) return Error{"`fargpu attach` must run as root; `fargpu run` need not"};
  FARGPU_TRY(clearPath(path));
  const bool cuse = path.starts_with("/dev/") && path.find('/', std::strlen("/dev/")) == std::string::npos &&
                    Fd(::open("/dev/cuse", O_RDWR | O_CLOEXEC));
  static Node* const node = new Node(path, mode, std::move(host), cuse ? "CUSE device" : "FUSE file");
  return cuse ? presentCuse(*node) : presentFuse(*node);
}

}  // namespace fargpu::vdev
