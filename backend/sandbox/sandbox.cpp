#include "backend/sandbox/sandbox.h"

#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>

#include "backend/sandbox/landlock.h"
#include "backend/sandbox/seccomp.h"

namespace fargpu::sandbox {
namespace {

constexpr uid_t kWorkerUser = 65534;  // nobody

bool modeIs(std::string_view mode) {
  const char* chosen = std::getenv("FARGPU_SANDBOX");
  return chosen != nullptr && chosen == mode;
}

Status makeFolder(const std::filesystem::path& folder) {
  std::filesystem::path sofar;
  for (const auto& part : folder) ::mkdir((sofar /= part).c_str(), 0700);  // Using it reports any fault.
  if (::geteuid() == 0 && ::lchown(folder.c_str(), kWorkerUser, kWorkerUser) != 0) {
    return Error::fromErrno("make " + folder.string());
  }
  return Ok{};
}

// The folder's parent is closed to `nobody`, so it is reached as the working folder and not by its name.
Status enterFolder(const std::filesystem::path& folder) {
  FARGPU_TRY(makeFolder(folder));
  if (::chdir(folder.c_str()) != 0) return Error::fromErrno("enter " + folder.string());
  for (const char* variable : {"HOME", "TMPDIR"}) ::setenv(variable, "/proc/self/cwd", 1);
  ::setenv("CUDA_CACHE_PATH", "/proc/self/cwd/jit", 1);
  return Ok{};
}

// An ordinary user may not, nor may root in most containers.
bool mountSharedMemory(const std::filesystem::path& folder) {
  return makeFolder(folder) && ::unshare(CLONE_NEWNS) == 0 &&
         ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0 &&
         ::mount(folder.c_str(), "/dev/shm", nullptr, MS_BIND, nullptr) == 0;
}

Status giveUpPrivileges() {
  struct stat gpu{};
  const bool needsGroup = ::stat("/dev/nvidiactl", &gpu) == 0 && gpu.st_gid != 0;
  if (::geteuid() == 0 &&
      (::setgroups(needsGroup ? 1 : 0, &gpu.st_gid) != 0 || ::setgid(kWorkerUser) != 0 || ::setuid(kWorkerUser) != 0)) {
    return Error::fromErrno("give up root");
  }
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  // Tenants share a user, so none may read another's memory.
  if (::syscall(SYS_capset, &header, none.data()) != 0 || ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      ::prctl(PR_SET_DUMPABLE, modeIs("traceable") ? 1 : 0, 0, 0, 0) != 0) {
    return Error::fromErrno("give up privileges");
  }
  return Ok{};
}

}  // namespace

Status confine(const Policy& policy) {
  if (modeIs("off")) return giveUpPrivileges();
  std::error_code noProc;
  if (std::distance(std::filesystem::directory_iterator("/proc/self/task", noProc), {}) != 1) {
    return Error{"cannot confine a process that has other threads, or no /proc; FARGPU_SANDBOX=off does without"};
  }
  std::vector<std::filesystem::path> writable;
  if (!policy.sharedMemory.empty() && mountSharedMemory(policy.sharedMemory)) writable.emplace_back("/dev/shm");
  if (!policy.folder.empty()) {
    FARGPU_TRY(enterFolder(policy.folder));
    writable.emplace_back(".");
  }
  FARGPU_LET(rules, landlockVersion() >= kLandlockFiles ? makeLandlockRules(policy, writable) : Fd());
  FARGPU_TRY(giveUpPrivileges());
  if (rules) FARGPU_TRY(enforceLandlockRules(rules));
  return denySystemCalls(policy);
}

std::string describe() {
  const bool root = ::geteuid() == 0;
  const std::string user = root ? "workers run as nobody" : "workers run as this user";
  if (modeIs("off")) return user + ", with NO SANDBOX, since FARGPU_SANDBOX is off";
  const int version = landlockVersion();
  if (version >= kLandlockFiles) {
    return user + ", under seccomp and Landlock " + std::to_string(version) +
           (version >= kLandlockTcp ? "" : ", which before Linux 6.7 cannot keep them from opening TCP connections");
  }
  return user + ", under seccomp but WITHOUT LANDLOCK: they can open TCP connections, and " +
         (root ? "files that are open to all" : "this user's files, the host's key among them");
}

}  // namespace fargpu::sandbox
