#pragma once

#include <filesystem>
#include <map>
#include <mutex>

#include "backend/listener/grant.h"
#include "transport/cache/content_store.h"

namespace fargpu::listener {

// The content stores of all invites. No two invites share one, so none can learn what another has sent.
class Caches {
 public:
  static constexpr std::uint64_t kModuleBytes = kGiB;
  static constexpr std::array<const char*, 2> kSuffixes = {".modules", ".data"};  // After the invite's name.

  struct Settings {
    std::filesystem::path folder;  // For module images, and for data on disk. Empty turns the cache off.
    std::uint64_t memory = 0;      // For the uploads of all invites together...
    std::uint64_t disk = 0;        // ...or, in its place, for those of each.
  };
  struct Stores {
    std::shared_ptr<const ContentStore> data, modules;  // Either may be null.
  };

  explicit Caches(Settings settings) : settings_(std::move(settings)) {}

  // A store that cannot be had is logged, and left out.
  Stores storesFor(const std::string& name, const Grant& grant);

  // Drops what belongs to invites that have ended, and then empties the least recently used until memory is within its
  // limit.
  void tidy(const FindGrant& findGrant);

  // The stores on disk can be read and cleared by any process, but these only by this one. An empty name is everyone's.
  std::map<std::string, std::uint64_t> bytesInMemory();
  void clearMemory(const std::string& name);

 private:
  struct Held {
    Stores stores;
    Digest owner{};
    Clock::time_point used;
  };

  const Settings settings_;
  std::mutex mutex_;
  std::map<std::string, Held> held_;
};

}  // namespace fargpu::listener
