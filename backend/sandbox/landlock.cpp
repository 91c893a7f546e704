#include "backend/sandbox/landlock.h"

#include <fcntl.h>
#include <link.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <set>
#include <sstream>

namespace fargpu::sandbox {
namespace {

using Path = std::filesystem::path;
using Rights = std::uint64_t;

// The headers that we build with may be older than the kernel that we run on.
constexpr Rights kRefer = 1 << 13, kTruncate = 1 << 14, kResolveUnix = 1 << 16;
constexpr Rights kBindTcp = 1 << 0, kConnectTcp = 1 << 1;
struct HandledRights {
  Rights files, network;
};

constexpr Rights kRead = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR;
constexpr Rights kReadWrite = kRead | LANDLOCK_ACCESS_FS_WRITE_FILE | kTruncate;
constexpr Rights kOwn = kReadWrite | LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR |
                        LANDLOCK_ACCESS_FS_MAKE_SOCK | LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_REMOVE_FILE |
                        LANDLOCK_ACCESS_FS_REMOVE_DIR | kRefer | kResolveUnix;

constexpr const char* kSystemFolders[] = {"/usr", "/lib", "/lib64", "/etc", "/sys", "/nix/store"};
constexpr const char* kDevices[] = {"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", "/dev/dxg"};

HandledRights handledRights() {
  const int version = landlockVersion();
  return {(kRefer - 1) | (version >= 2 ? kRefer : 0) | (version >= 3 ? kTruncate : 0) |
              (version >= kLandlockUnixSockets ? kResolveUnix : 0),
          version >= kLandlockTcp ? kBindTcp | kConnectTcp : 0};
}

bool liesIn(const Path& path, const Path& folder) { return std::ranges::mismatch(folder, path).in1 == folder.end(); }

// Empty if there is no such thing.
Path realPath(const Path& path) {
  std::error_code missing;
  return std::filesystem::canonical(path, missing);
}

std::filesystem::directory_iterator entriesOf(const Path& folder) {
  std::error_code missing;
  return {folder, missing};
}

// The driver loads its compilers only when it needs them, from beside itself or by the search path.
std::set<Path> libraryFolders() {
  std::set<Path> folders;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        static_cast<std::set<Path>*>(found)->insert(Path(library->dlpi_name).parent_path());
        return 0;
      },
      &folders);
  const char* search = std::getenv("LD_LIBRARY_PATH");
  std::istringstream list(search != nullptr ? search : "");
  for (std::string folder; std::getline(list, folder, ':');) folders.insert(folder);
  return folders;
}

// A rule that cannot be added only leaves its path closed.
class Ruleset {
 public:
  Ruleset(int rules, Rights handled, const std::vector<Path>& hidden) : rules_(rules), handled_(handled) {
    for (const Path& path : hidden) {
      if (Path real = realPath(path); !real.empty()) hidden_.push_back(std::move(real));
    }
  }

  Fd allow(const Path& path, Rights rights) const {
    Fd file(::open(path.c_str(), O_PATH | O_CLOEXEC));
    struct stat status{};
    if (!file || ::fstat(file.get(), &status) != 0) return file;
    if (!S_ISDIR(status.st_mode)) rights &= ~LANDLOCK_ACCESS_FS_READ_DIR;
    const landlock_path_beneath_attr rule{rights & handled_, file.get()};
    ::syscall(SYS_landlock_add_rule, rules_, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
    return file;
  }

  // Landlock has no rule that denies, so a folder with something hidden in it is allowed piece by piece.
  void allowReading(const Path& real) const {
    if (std::ranges::any_of(hidden_, [&](const Path& hidden) { return liesIn(real, hidden); })) return;
    if (std::ranges::none_of(hidden_, [&](const Path& hidden) { return liesIn(hidden, real); })) {
      allow(real, kRead);
      return;
    }
    for (const auto& entry : entriesOf(real)) {
      if (!entry.is_symlink()) allowReading(entry);
    }
  }

 private:
  int rules_;
  Rights handled_;
  std::vector<Path> hidden_;
};

void allowSystemAndLibraries(const Ruleset& rules) {
  std::set<Path> system;
  for (const char* folder : kSystemFolders) system.insert(realPath(folder));
  system.erase(Path());
  for (const Path& folder : system) rules.allowReading(folder);

  // Any other may be somebody's home, so only its libraries are opened.
  for (const Path& named : libraryFolders()) {
    const Path folder = realPath(named);
    if (std::ranges::any_of(system, [&](const Path& each) { return liesIn(folder, each); })) continue;
    for (const auto& entry : entriesOf(folder)) {
      const std::string name = entry.path().filename();
      if (!name.ends_with(".so") && name.find(".so.") == std::string::npos) continue;
      const Path library = entry.is_symlink() ? realPath(entry) : entry.path();
      if (std::filesystem::is_regular_file(library)) rules.allowReading(library);
    }
  }
}

// All but other processes. A rule holds to an inode, and procfs makes a new one for a name that has dropped out of the
// kernel's cache, so these descriptors stay open.
void allowProc(const Ruleset& rules) {
  for (const auto& entry : entriesOf("/proc")) {
    const bool process = std::isdigit(static_cast<unsigned char>(entry.path().filename().native()[0])) != 0;
    if (!process && !entry.is_symlink()) rules.allow(entry, kRead).release();
  }
  rules.allow("/proc/self", kRead).release();
  rules.allow("/proc/self/task", kReadWrite).release();  // cuInit fails unless it can name its threads.
}

}  // namespace

int landlockVersion() {
  return std::max(0, static_cast<int>(::syscall(SYS_landlock_create_ruleset, nullptr, std::size_t{0},
                                                LANDLOCK_CREATE_RULESET_VERSION)));
}

Result<Fd> makeLandlockRules(const Policy& policy, const std::vector<Path>& writable) {
  const HandledRights handled = handledRights();
  Fd made(static_cast<int>(::syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0)));
  if (!made) return Error::fromErrno("make Landlock rules");
  const Ruleset rules(made.get(), handled.files, policy.hidden);
  allowSystemAndLibraries(rules);
  allowProc(rules);
  for (const char* device : kDevices) rules.allow(device, kReadWrite);
  for (const auto& device : entriesOf("/dev")) {
    if (device.path().native().starts_with("/dev/nvidia")) rules.allow(device, kReadWrite);
  }
  if (policy.rdma) rules.allow("/dev/infiniband", kReadWrite);
  for (const Path& folder : writable) rules.allow(folder, kOwn);
  return made;
}

Status enforceLandlockRules(const Fd& rules) {
  if (::syscall(SYS_landlock_restrict_self, rules.get(), 0) != 0) return Error::fromErrno("enforce Landlock rules");
  return Ok{};
}

}  // namespace fargpu::sandbox
