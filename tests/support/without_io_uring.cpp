// Runs a command with io_uring refused, as container runtimes do.
#include <seccomp.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

int main(int count, char** words) {
  scmp_filter_ctx filter = ::seccomp_init(SCMP_ACT_ALLOW);
  if (count > 1 && ::seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_setup), 0) == 0 &&
      ::seccomp_load(filter) == 0) {
    ::execvp(words[1], words + 1);
  }
  std::perror("cannot run a command without io_uring");
  return 126;
}
