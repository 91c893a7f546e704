#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "transport/auth/tls.h"

namespace fargpu::listener {

// What an invite allows. The host keeps only a digest of its secret.
struct Grant {
  Digest secretDigest{};
  std::vector<std::string> gpus;  // Indices or UUIDs; empty for all.
  std::uint64_t memory = 0;       // Bytes; 0 is no limit.
  std::int64_t expires = 0;       // Unix seconds; 0 is never.

  bool expired() const { return expires != 0 && std::time(nullptr) >= expires; }
};

// Looks a name up afresh each time, so that invites and revocations take effect at once.
using FindGrant = std::function<Result<std::optional<Grant>>(const std::string& name)>;

}  // namespace fargpu::listener
