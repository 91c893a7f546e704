#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "transport/auth/tls.h"
#include "transport/base/text.h"

namespace fargpu::listener {

// What an invite allows. The host keeps only a digest of its secret.
struct Grant {
  Digest secretDigest{};
  std::vector<std::string> gpus;  // Indices or UUIDs; empty for all.
  std::uint64_t memory = 0;       // Bytes; 0 is no limit.
  std::int64_t expires = 0;       // Unix seconds; 0 is never.
  std::uint32_t sessions = 0;     // At once; 0 is no limit.
  std::uint64_t pinned = 0;       // Bytes of the host's pinned memory; 0 is no limit.

  bool expired() const { return expires != 0 && std::time(nullptr) >= expires; }

  // Tells this invite from a later one of the same name. Workers see it, so it is not the secret's own digest.
  Digest identity() const { return sha256(secretDigest); }
  std::filesystem::path folderIn(const std::filesystem::path& home) const {
    return home / "tenants" / toHex(identity()).substr(0, 32);
  }
  // Not inside the folder, where a worker could leave a link.
  std::filesystem::path podFoldersIn(const std::filesystem::path& home) const { return folderIn(home) += ".pods"; }
};

// Looks a name up afresh each time, so that invites and revocations take effect at once.
using FindGrant = std::function<Result<std::optional<Grant>>(const std::string& name)>;

}  // namespace fargpu::listener
