#include "backend/listener/caches.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "transport/base/log.h"

namespace fargpu::listener {
namespace {

Result<Fd> openStoreFile(const std::filesystem::path& path) {
  std::error_code reportedBelow;
  std::filesystem::create_directories(path.parent_path(), reportedBelow);
  Fd file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
  if (!file) return Error::fromErrno("open " + path.string());
  return file;
}

Result<Fd> newStoreMemory() {
  Fd file(::memfd_create("fargpu-cache", MFD_CLOEXEC));
  if (!file) return Error::fromErrno("make the cache");
  return file;
}

std::shared_ptr<const ContentStore> storeIn(Result<Fd> file, std::uint64_t capacity, const Digest& owner) {
  Result<ContentStore> store = file ? ContentStore::prepare(std::move(*file), capacity, owner) : file.error();
  if (store) return std::make_shared<ContentStore>(std::move(*store));
  log("{}; clients will send that content each time", store.error().message);
  return nullptr;
}

}  // namespace

Caches::Stores Caches::storesFor(const std::string& name, const Grant& grant) {
  if (settings_.folder.empty()) return {};
  const std::lock_guard lock(mutex_);
  Held& held = held_[name];
  held.used = Clock::now();
  const Digest owner = grant.identity();
  if (std::exchange(held.owner, owner) == owner) return held.stores;

  const auto file = [&](const char* kind) { return settings_.folder / (name + kind); };
  // A worker of the old invite may still have its files open.
  for (const char* kind : kSuffixes) {
    const ContentStore old(Fd(::open(file(kind).c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW)));
    if (old.owner() != owner) ::unlink(file(kind).c_str());
  }
  held.stores.modules = storeIn(openStoreFile(file(kSuffixes[0])), kModuleBytes, owner);
  held.stores.data = settings_.disk != 0 ? storeIn(openStoreFile(file(kSuffixes[1])), settings_.disk, owner)
                                         : storeIn(newStoreMemory(), settings_.memory, owner);
  return held.stores;
}

std::map<std::string, std::uint64_t> Caches::bytesInMemory() {
  const std::lock_guard lock(mutex_);
  std::map<std::string, std::uint64_t> bytes;
  for (const auto& [name, held] : held_) {
    if (held.stores.data && settings_.disk == 0) bytes[name] = held.stores.data->bytesOccupied();
  }
  return bytes;
}

void Caches::clearMemory(const std::string& name) {
  const std::lock_guard lock(mutex_);
  for (const auto& [each, held] : held_) {
    if (held.stores.data && settings_.disk == 0 && (name.empty() || name == each))
      std::ignore = held.stores.data->clear();
  }
}

void Caches::tidy(const FindGrant& findGrant) {
  const std::lock_guard lock(mutex_);
  std::multimap<Clock::time_point, const ContentStore*, std::greater<>> newestFirst;
  for (auto each = held_.begin(); each != held_.end();) {
    const auto& [name, held] = *each;
    const Result<std::optional<Grant>> found = findGrant(name);
    const std::optional<Grant> grant = found ? *found : std::nullopt;
    if (found && (!grant || grant->expired() || grant->identity() != held.owner)) {
      for (const auto& store : {held.stores.data, held.stores.modules}) {
        if (store) std::ignore = store->clear();
      }
      each = held_.erase(each);
      continue;
    }
    if (held.stores.data && settings_.disk == 0) newestFirst.emplace(held.used, held.stores.data.get());
    ++each;
  }
  for (std::uint64_t total = 0; const auto& [used, store] : newestFirst) {
    const std::uint64_t bytes = std::min(store->bytesOccupied(), settings_.memory);
    if (total + bytes > settings_.memory + kMiB) {
      std::ignore = store->clear();
    } else {
      total += bytes;
    }
  }
}

}  // namespace fargpu::listener
