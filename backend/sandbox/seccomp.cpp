#include "backend/sandbox/seccomp.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>

namespace fargpu::sandbox {
namespace {

// clang-format off
constexpr const char* kDeniedCalls[] = {
    // Other programs and processes. With no children, killing a worker ends all that its tenant ran.
    "execve", "execveat", "fork", "vfork", "tkill", "pidfd_open", "pidfd_getfd", "pidfd_send_signal", "ptrace",
    "process_vm_readv", "process_vm_writev", "process_madvise", "process_mrelease", "kcmp",
    // Changes to files that Landlock does not cover, or did not at first.
    "chmod", "fchmod", "fchmodat", "chown", "fchown", "lchown", "fchownat", "setxattr", "lsetxattr", "fsetxattr",
    "removexattr", "lremovexattr", "fremovexattr", "utime", "utimes", "futimesat", "truncate",
    "open_by_handle_at", "fanotify_init",
    // What all of a user's processes share.
    "add_key", "request_key", "keyctl", "shmget", "shmat", "shmctl", "semget", "semop", "semtimedop", "semctl",
    "msgget", "msgsnd", "msgrcv", "msgctl", "mq_open", "mq_unlink",
    // Namespaces and mounts.
    "unshare", "setns", "chroot", "pivot_root", "mount", "umount2", "open_tree", "move_mount", "fsopen", "fsconfig",
    "fsmount", "fspick", "mount_setattr",
    // Large parts of the kernel that no driver's library has a use for.
    "io_uring_setup", "io_uring_register", "bpf", "perf_event_open", "userfaultfd", "syslog", "modify_ldt",
};
// clang-format on

// Calls added since Linux 6.1, which have the same numbers on every processor. The C library does without them.
constexpr int kFirstNewCall = 451, kLastNewCall = 511;

// The kernel ignores the upper half of an int.
scmp_arg_cmp has(unsigned argument, std::uint32_t value, std::uint32_t mask = UINT32_MAX) {
  return {argument, SCMP_CMP_MASKED_EQ, mask, value};
}
scmp_arg_cmp isNot(unsigned argument, scmp_datum_t value) { return {argument, SCMP_CMP_NE, value, 0}; }

class Filter {
 public:
  using Conditions = std::initializer_list<scmp_arg_cmp>;

  void deny(int call, Conditions all = {}, int error = EPERM) {
    const int result = ::seccomp_rule_add_array(rules_.get(), SCMP_ACT_ERRNO(error), call,
                                                static_cast<unsigned>(all.size()), all.begin());
    if (result != 0) problem_ = -result;
  }

  Status load() const {
    const int problem = problem_ != 0 ? problem_ : -::seccomp_load(rules_.get());
    if (problem != 0) return Error::fromCode("install a seccomp filter", problem);
    return Ok{};
  }

 private:
  std::unique_ptr<void, decltype(&::seccomp_release)> rules_{::seccomp_init(SCMP_ACT_ALLOW), ::seccomp_release};
  int problem_ = 0;
};

void denyOtherProcesses(Filter& filter) {
  filter.deny(SCMP_SYS(clone), {has(0, 0, CLONE_THREAD)});
  filter.deny(SCMP_SYS(clone3), {}, ENOSYS);                         // Its flags are out of a filter's sight.
  filter.deny(SCMP_SYS(kill), {isNot(0, ::getpid()), isNot(1, 0)});  // Signal 0 asks whether an IPC peer still lives.
  for (const int call : {SCMP_SYS(tgkill), SCMP_SYS(rt_sigqueueinfo), SCMP_SYS(rt_tgsigqueueinfo)}) {
    filter.deny(call, {isNot(0, ::getpid())});
  }
  // A limit on processor time is a signal by other means, and so are a descriptor's owner and a terminal.
  filter.deny(SCMP_SYS(prlimit64), {isNot(0, 0), isNot(2, 0)});
  for (const int command : {F_SETOWN, F_SETOWN_EX}) filter.deny(SCMP_SYS(fcntl), {has(1, command)});
  for (const int command : {FIOSETOWN, SIOCSPGRP, TIOCSTI, TIOCLINUX, TIOCSPGRP, TIOCSWINSZ, TIOCSETD}) {
    filter.deny(SCMP_SYS(ioctl), {has(1, command)});
  }
}

// Workers and the driver talk over Unix packet sockets. What would run a command for its caller, such as D-Bus or a
// container engine, listens on a stream.
void denyConnections(Filter& filter, bool rdma) {
  constexpr int kTypeMask = 0xf;
  for (int family = 0; family <= AF_NETLINK; ++family) {
    if (family != AF_UNIX && !(rdma && family == AF_NETLINK)) filter.deny(SCMP_SYS(socket), {has(0, family)});
  }
  filter.deny(SCMP_SYS(socket), {{0, SCMP_CMP_GT, AF_NETLINK, 0}});
  filter.deny(SCMP_SYS(socketpair), {isNot(0, AF_UNIX)});
  for (const int type : {SOCK_STREAM, SOCK_DGRAM, SOCK_RAW}) {
    filter.deny(SCMP_SYS(socket), {has(0, AF_UNIX), has(1, type, kTypeMask)});
    if (type != SOCK_STREAM) filter.deny(SCMP_SYS(socketpair), {has(1, type, kTypeMask)});  // It could send anywhere.
  }
  for (int protocol = 0; rdma && protocol < MAX_LINKS; ++protocol) {
    if (protocol == NETLINK_ROUTE || protocol == NETLINK_RDMA) continue;
    filter.deny(SCMP_SYS(socket), {has(0, AF_NETLINK), has(2, protocol)});
  }
  // This flag would connect a lane's socket anew, unseen by Landlock.
  for (const auto& [call, flags] : {std::pair{SCMP_SYS(sendto), 3}, {SCMP_SYS(sendmsg), 2}, {SCMP_SYS(sendmmsg), 3}}) {
    filter.deny(call, {has(flags, MSG_FASTOPEN, MSG_FASTOPEN)});
  }
}

void denyChangesToFiles(Filter& filter) {
  filter.deny(SCMP_SYS(utimensat), {isNot(1, 0)});  // With no path it is futimens, on a file that could be opened.
  // Before Linux 6.2, Landlock lets a file be emptied by an open that does not ask to write.
  for (const auto& [call, flags] : {std::pair{SCMP_SYS(open), 1}, {SCMP_SYS(openat), 2}}) {
    filter.deny(call, {has(flags, O_RDONLY | O_TRUNC, O_ACCMODE | O_TRUNC)});
    filter.deny(call, {has(flags, O_ACCMODE, O_ACCMODE)});
  }
  filter.deny(SCMP_SYS(openat2), {}, ENOSYS);
}

}  // namespace

Status denySystemCalls(const Policy& policy) {
  Filter filter;
  for (const char* name : kDeniedCalls) filter.deny(::seccomp_syscall_resolve_name(name));
  for (int call = kFirstNewCall; call <= kLastNewCall; ++call) filter.deny(call, {}, ENOSYS);
  denyOtherProcesses(filter);
  denyConnections(filter, policy.rdma);
  denyChangesToFiles(filter);
  return filter.load();
}

}  // namespace fargpu::sandbox
