#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>

namespace fargpu::sandbox {

// The listener's side of Policy::sharedMemory. NVIDIA's driver keeps what processes share in /dev/shm, so each invite
// has one of its own.
class SharedMemoryFolders {
 public:
  using Folder = std::shared_ptr<const std::filesystem::path>;

  // The folder goes with the last copy, so keep this until the worker has ended. Its path is empty if there is none.
  Folder of(const std::string& invite);

 private:
  std::mutex mutex_;
  std::map<std::string, Folder::weak_type> folders_;
};

}  // namespace fargpu::sandbox
