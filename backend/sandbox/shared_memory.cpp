#include "backend/sandbox/shared_memory.h"

#include <unistd.h>

namespace fargpu::sandbox {

SharedMemoryFolders::Folder SharedMemoryFolders::of(const std::string& invite) {
  const std::lock_guard lock(mutex_);
  std::erase_if(folders_, [](const auto& each) { return each.second.expired(); });
  if (Folder folder = folders_[invite].lock()) return folder;
  std::string parent = "/dev/shm/fargpu-XXXXXX";
  if (::geteuid() != 0 || ::mkdtemp(parent.data()) == nullptr) return std::make_shared<std::filesystem::path>();
  Folder folder(new std::filesystem::path(parent + "/shm"), [](const std::filesystem::path* path) {
    std::error_code ignored;
    std::filesystem::remove_all(path->parent_path(), ignored);
    delete path;
  });
  folders_[invite] = folder;
  return folder;
}

}  // namespace fargpu::sandbox
