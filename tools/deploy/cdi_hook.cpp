// A container engine runs this in a new container's mounts, before its first process. It covers each of NVIDIA's
// driver libraries on the image's search path with ours.
#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "transport/base/fd.h"
#include "transport/base/result.h"

namespace fargpu::cdi {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr std::size_t kMaxCacheBytes = std::size_t{16} << 20;

std::string pathOf(const Fd& file) { return "/proc/self/fd/" + std::to_string(file.get()); }

// The image is not trusted, so its links are resolved as if `root` were the root, and only regular files count.
Fd findFile(const Fd& root, const fs::path& path) {
  const open_how how{.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  Fd file;
  do {  // A mount or a rename anywhere on the machine makes the kernel ask for another try.
    file = Fd(static_cast<int>(::syscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof how)));
  } while (!file && errno == EAGAIN);
  struct stat status{};
  return file && ::fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) ? std::move(file) : Fd();
}

std::string startOf(const Fd& file, std::size_t size) {
  std::string bytes(size, '\0');
  std::ifstream input(pathOf(file), std::ios::binary);
  bytes.resize(input.read(bytes.data(), static_cast<std::streamsize>(size)).gcount());
  return bytes;
}

// Those of LD_LIBRARY_PATH, and those where the loader's cache has seen a driver library.
std::set<fs::path> searchedFolders(const Fd& root, const Json& process) {
  std::set<fs::path> folders;
  constexpr std::string_view kVariable = "LD_LIBRARY_PATH=";
  for (const std::string setting : process.value("env", Json::array())) {
    std::istringstream list(setting.starts_with(kVariable) ? setting.substr(kVariable.size()) : "");
    for (std::string folder; std::getline(list, folder, ':');)
      folders.insert(process.value("cwd", "/") / fs::path(folder));
  }
  const Fd cache = findFile(root, "/etc/ld.so.cache");
  std::istringstream texts(cache ? startOf(cache, kMaxCacheBytes) : "");
  for (std::string text; std::getline(texts, text, '\0');) {
    if (text.find("/libcuda.so") != text.npos || text.find("/libnvidia-ml.so") != text.npos)
      folders.insert(fs::path(text).parent_path());
  }
  return folders;
}

// A file that is a mount of its own is ours already, or the user's choice.
bool isMountedOver(const Fd& file) {
  struct statx status{};
  return ::statx(file.get(), "", AT_EMPTY_PATH, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

// ELF's class, byte order and machine. An image may also have a 32-bit driver, which ours cannot replace.
std::string machineOf(const Fd& library) {
  const std::string header = startOf(library, 20);
  return header.size() == 20 ? header.substr(0, 6) + header.substr(18) : "";
}

Status coverDrivers(const fs::path& bundle) {
  std::ifstream file(bundle / "config.json");
  if (!file) return Error::fromErrno("read the container's config.json");
  const Json config = Json::parse(file);
  const Fd root(::open((bundle / config.at("root").at("path").get<std::string>()).c_str(), O_PATH | O_CLOEXEC));
  if (!root) return Error::fromErrno("open the container's root");

  const std::set<fs::path> folders = searchedFolders(root, config.at("process"));
  for (const std::string name : {"libcuda.so", "libcuda.so.1", "libnvidia-ml.so", "libnvidia-ml.so.1"}) {
    // The container's own view of ours, since a bind mount of that is read-only too.
    const Fd ours = findFile(root, "/usr/lib64/" + name);
    if (!ours) return Error::fromErrno("find /usr/lib64/" + name + " in the container");
    for (const fs::path& folder : folders) {
      const Fd theirs = findFile(root, folder / name);
      if (!theirs || isMountedOver(theirs) || machineOf(theirs) != machineOf(ours)) continue;
      if (::mount(pathOf(ours).c_str(), pathOf(theirs).c_str(), nullptr, MS_BIND, nullptr) != 0)
        return Error::fromErrno("cover the image's " + (folder / name).string());
    }
  }
  return Ok{};
}

}  // namespace
}  // namespace fargpu::cdi

int main() try {
  const fargpu::Status done =
      fargpu::cdi::coverDrivers(nlohmann::json::parse(std::cin).at("bundle").get<std::string>());
  if (!done) std::cerr << "fargpu: " << done.error().message << '\n';
  return done ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << "fargpu: " << problem.what() << '\n';
  return 1;
}
