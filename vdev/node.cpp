#include "vdev/node.h"

#define FUSE_USE_VERSION 35
#include <cuse_lowlevel.h>
#include <fcntl.h>
#include <sys/mount.h>

#include <climits>

#include "transport/base/log.h"
#include "transport/wire/door.h"
#include "vdev/caller.h"
#include "vdev/holder.h"
#include "vdev/ioctl_files.h"
#include "vdev/relay.h"
#include "vdev/request_stream.h"

namespace fargpu::vdev {
namespace {

// Fewer than the sessions that a host allows one invite, so that no user can take them all.
constexpr int kDoorsForEachUser = 192;

struct Node {
  Node(std::string where, mode_t permissions, Pairing host, const char* kind, Mapping ledger)
      : path(std::move(where)), mode(permissions), relay(std::move(host), kind), requests(std::move(ledger)) {}

  std::string path;
  mode_t mode;
  Relay relay;
  RequestStream requests;
  IoctlFiles files{relay};
  Seats doors{kDoorsForEachUser, INT_MAX};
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

void control(fuse_req_t request, const fuse_file_info* file, unsigned command, const void* input, std::size_t size) {
  Node& node = nodeOf(request);
  if (command != wire::kNodeConnect || size != sizeof(wire::NodeConnect)) {
    return node.files.control(request, file, command, bytesAt(input, size));
  }
  const int number = loadAt<wire::NodeConnect>(input).socket;
  const Seats::Seat seat = node.doors.take(::fuse_req_ctx(request)->uid);
  if (!seat || !node.relay.admit([request, number, seat] { return takeDoor(request, number); })) {
    ::fuse_reply_err(request, EBUSY);
  }
}

fuse_session* cuseSession(Node& node) {
  const cuse_lowlevel_ops operations{
      .open = [](fuse_req_t request, fuse_file_info* file) { nodeOf(request).files.open(request, file); },
      .release = [](fuse_req_t request, fuse_file_info* file) { nodeOf(request).files.release(request, file); },
      .ioctl = [](fuse_req_t request, int command, void*, fuse_file_info* file, unsigned, const void* input,
                  std::size_t size, std::size_t) { control(request, file, command, input, size); },
      .poll = [](fuse_req_t request, fuse_file_info* file,
                 fuse_pollhandle* handle) { nodeOf(request).files.poll(request, file, handle); }};
  const std::string name = "DEVNAME=" + node.path.substr(std::strlen("/dev/"));
  const char* names = name.c_str();
  const cuse_info info{.dev_info_argc = 1, .dev_info_argv = &names};
  const char* program = "fargpu";
  fuse_args arguments{1, const_cast<char**>(&program), 0};
  fuse_session* session = ::cuse_lowlevel_new(&arguments, &info, &operations, &node);
  ::fuse_opt_free_args(&arguments);
  return session;
}

fuse_session* fuseSession(Node& node) {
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
      .open = [](fuse_req_t request, fuse_ino_t, fuse_file_info* file) { nodeOf(request).files.open(request, file); },
      .release = [](fuse_req_t request, fuse_ino_t,
                    fuse_file_info* file) { nodeOf(request).files.release(request, file); },
      .ioctl = [](fuse_req_t request, fuse_ino_t, unsigned command, void*, fuse_file_info* file, unsigned,
                  const void* input, std::size_t size, std::size_t) { control(request, file, command, input, size); },
      .poll = [](fuse_req_t request, fuse_ino_t, fuse_file_info* file,
                 fuse_pollhandle* handle) { nodeOf(request).files.poll(request, file, handle); }};
  const char* program = "fargpu";
  fuse_args arguments{1, const_cast<char**>(&program), 0};
  fuse_session* session = ::fuse_session_new(&arguments, &operations, sizeof operations, &node);
  ::fuse_opt_free_args(&arguments);
  return session;
}

// The session is never destroyed, since other threads may answer requests until the process ends.
Status serveNode(Node& node, bool cuse, const char* kind, const Fd& device, const std::function<void()>& ready) {
  fuse_session* session = cuse ? cuseSession(node) : fuseSession(node);
  const fuse_custom_io io{
      .writev = [](int fd, iovec* parts, int count,
                   void* data) { return static_cast<Node*>(data)->requests.write(fd, std::span(parts, count)); },
      .read =
          [](int fd, void* buffer, std::size_t size, void* data) {
            return static_cast<Node*>(data)->requests.read(fd, {static_cast<std::byte*>(buffer), size});
          }};
  fuse_buf init{};
  if (session == nullptr || ::fuse_session_custom_io(session, &io, device.get()) != 0 ||
      ::fuse_set_signal_handlers(session) != 0 || ::fuse_session_receive_buf(session, &init) <= 0) {
    return Error{"libfuse cannot serve " + node.path};
  }
  ::fuse_session_process_buf(session, &init);
  std::free(init.mem);

  // An earlier daemon may have given it another mode.
  if (!cuse) ::fuse_lowlevel_notify_inval_inode(session, FUSE_ROOT_ID, -1, 0);
  if (cuse && ::chmod(node.path.c_str(), node.mode) != 0) return Error::fromErrno("set the mode of " + node.path);
  log("{} is ready: a {}", node.path, kind);
  ready();
  const int result = ::fuse_session_loop(session);  // Or the number of the signal that stopped it.
  if (result < 0) return Error::fromCode("serve the node", -result);
  return Ok{};
}

// A daemon that was killed along with its holder leaves a dead mount, over an empty file.
Status clearPath(const std::string& path) {
  if (!Fd(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) && errno == ENOTCONN)
    ::umount2(path.c_str(), MNT_DETACH);
  struct stat file{};
  if (::lstat(path.c_str(), &file) != 0) return Ok{};
  if (!S_ISREG(file.st_mode) || file.st_size != 0)
    return Error{path + " exists and is not ours; choose another --node"};
  ::unlink(path.c_str());
  return Ok{};
}

Result<Loan> makeNode(const std::string& path) {
  FARGPU_TRY(clearPath(path));
  if (getsCuse(path)) return startHolder(path, Fd(::open("/dev/cuse", O_RDWR | O_CLOEXEC)));

  if (!Fd(::open(path.c_str(), O_CREAT | O_EXCL | O_RDONLY | O_CLOEXEC, 0600)))
    return Error::fromErrno("create " + path);
  const Fd device(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  const std::string options =
      fmt::format("fd={},rootmode={:o},user_id=0,group_id=0,allow_other,default_permissions", device.get(), S_IFREG);
  const bool mounted =
      device && ::mount("fargpu", path.c_str(), "fuse.fargpu", MS_NOSUID | MS_NODEV, options.c_str()) == 0;
  Result<Loan> loan =
      mounted ? startHolder(path, device)
              : Error{"cannot mount " + path + "; this needs /dev/fuse and leave to mount. `fargpu run` needs neither"};
  if (!loan) {
    ::umount2(path.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
    ::unlink(path.c_str());
  }
  return loan;
}

bool isCuse(const Fd& device) {
  struct stat ours{}, cuse{};
  return ::fstat(device.get(), &ours) == 0 && ::stat("/dev/cuse", &cuse) == 0 && ours.st_rdev == cuse.st_rdev;
}

}  // namespace

bool getsCuse(const std::string& path) {
  return path.starts_with("/dev/") && path.find('/', std::strlen("/dev/")) == std::string::npos &&
         Fd(::open("/dev/cuse", O_RDWR | O_CLOEXEC));
}

Status presentNode(const std::string& path, mode_t mode, Pairing host, const std::function<void()>& ready) {
  if (::geteuid() != 0) return Error{"`fargpu attach` must run as root; `fargpu run` need not"};
  if (wire::knock(path, wire::Knock::Purpose::kDescribe))
    return Error{path + " is already attached; stop that `fargpu attach`, or choose another --node"};
  FARGPU_LET(held, borrowNode(path));
  FARGPU_LET(loan, held ? std::move(*held) : makeNode(path));
  FARGPU_LET(ledger, Mapping::shared(loan.ledger.get(), sizeof(Ledger)));

  const bool cuse = isCuse(loan.device);
  const char* kind = cuse ? "CUSE device" : "FUSE file";
  static Node* const node = new Node(path, mode, std::move(host), kind, std::move(ledger));
  Status served = serveNode(*node, cuse, kind, loan.device, ready);
  node->files.closeAll();
  returnNode(path, loan);
  return served;
}

}  // namespace fargpu::vdev
