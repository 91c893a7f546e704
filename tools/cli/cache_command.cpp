#include <fcntl.h>

#include "tools/cli/activity.h"
#include "tools/cli/commands.h"
#include "tools/cli/words.h"
#include "transport/base/log.h"

namespace fargpu::cli {
namespace {

struct Remembered {
  std::array<std::uint64_t, listener::Caches::kSuffixes.size()> onDisk{};
  std::uint64_t inMemory = 0;
};

// The stores are made to be shared, so `serve` and its workers may be using them.
Status visitStoresOnDisk(const Home& home, const CacheOptions& options, std::map<std::string, Remembered>& found) {
  const auto& suffixes = listener::Caches::kSuffixes;
  std::error_code noFolder;
  for (const auto& file : std::filesystem::directory_iterator(home.cacheFolder(), noFolder)) {
    const std::string name = file.path().stem();
    const auto* kind = std::find(suffixes.begin(), suffixes.end(), file.path().extension().string());
    if (kind == suffixes.end() || !checkName(name) || name != options.name.value_or(name)) continue;
    Fd opened(::open(file.path().c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    if (!opened) return Error::fromErrno("open " + file.path().string());
    const ContentStore store(std::move(opened));
    found[name].onDisk.at(kind - suffixes.begin()) = store.bytesOccupied();
    if (options.clear) FARGPU_TRY(store.clear());
  }
  return Ok{};
}

}  // namespace

Status cache(const CacheOptions& options) {
  if (options.name) FARGPU_TRY(checkName(*options.name));
  FARGPU_LET(home, Home::locate());
  std::map<std::string, Remembered> found;
  FARGPU_TRY(visitStoresOnDisk(home, options, found));
  FARGPU_LET(server, home.runningServer());
  if (server) {
    FARGPU_LET(activity, activityOf(*server));
    for (const auto& [name, totals] : activity.invites) {
      if (totals.cached != 0 && name == options.name.value_or(name)) found[name].inMemory = totals.cached;
    }
    if (options.clear) FARGPU_TRY(clearMemoryCache(*server, options.name.value_or("")));
  }
  const std::vector<std::string> invites = home.grantNames();
  if (options.name && found.empty() && std::find(invites.begin(), invites.end(), *options.name) == invites.end()) {
    return Error{"there is no invite named " + *options.name + "; `fargpu status` lists them"};
  }

  if (options.clear) {
    std::uint64_t total = 0;
    for (const auto& [name, each] : found) total += each.onDisk[0] + each.onDisk[1] + each.inMemory;
    log("cleared {}", sizeText(total));
  } else if (found.empty()) {
    logLine("nothing is remembered here; the cache is on the GPU host, with the user who runs `fargpu serve`");
  } else {
    constexpr const char* kRow = "{:<16} {:>15} {:>15} {:>17}\n";
    fmt::print(kRow, "INVITE", "MODULES ON DISK", "UPLOADS ON DISK", "UPLOADS IN MEMORY");
    for (const auto& [name, each] : found) {
      fmt::print(kRow, name, sizeText(each.onDisk[0]), sizeText(each.onDisk[1]), sizeText(each.inMemory));
    }
  }
  return Ok{};
}

}  // namespace fargpu::cli
