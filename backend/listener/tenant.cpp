#include "backend/listener/tenant.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "transport/auth/hmac.h"

namespace fargpu::listener {

Status checkPod(const Application& application) {
  constexpr std::size_t kLongest = 63 + 1 + 253 + 1 + 63;
  const std::string& pod = application.pod;
  if (pod.empty()) return Ok{};
  if (application.holder.empty() || pod.size() > kLongest || std::isalnum(static_cast<unsigned char>(pod[0])) == 0 ||
      std::ranges::count(pod, '/') != 2 ||
      pod.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-./") != pod.npos) {
    return Error{"a pod must have a holder, and be named NAMESPACE/POD/CONTAINER"};
  }
  return Ok{};
}

Tenant tenantOf(const Grant& grant, const Application& application, const std::filesystem::path& home) {
  if (application.holder.empty()) return {grant.identity(), grant.folderIn(home)};
  const std::string space = application.pod.substr(0, application.pod.find('/'));
  const std::string name = space.empty() ? "/" + std::to_string(application.node) : space;
  return {hmacSha256(grant.secretDigest, std::as_bytes(std::span(name))),
          space.empty() ? "" : grant.podFoldersIn(home) / space};
}

void noteUse(const Tenant& tenant) { ::utimensat(AT_FDCWD, tenant.folder.c_str(), nullptr, 0); }

void removeIdlePodFolders(const std::filesystem::path& home) {
  namespace fs = std::filesystem;
  const auto now = fs::file_time_type::clock::now();
  std::error_code nextTime;
  for (const fs::path& pods : fs::directory_iterator(home / "tenants", nextTime)) {
    if (pods.extension() != ".pods") continue;
    for (const fs::path& folder : fs::directory_iterator(pods, nextTime)) {
      if (now - fs::last_write_time(folder, nextTime) > std::chrono::weeks(1)) fs::remove_all(folder, nextTime);
    }
  }
}

}  // namespace fargpu::listener
