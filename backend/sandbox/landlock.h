#pragma once

#include "backend/sandbox/sandbox.h"
#include "transport/base/fd.h"

namespace fargpu::sandbox {

// The versions of Landlock that first cover files, TCP, and Unix sockets that have a path.
inline constexpr int kLandlockFiles = 1, kLandlockTcp = 4, kLandlockUnixSockets = 9;

// 0 if the kernel has none, or a container hides it.
int landlockVersion();

// Made while the process can still look everywhere, and enforced once it has given up its privileges.
Result<Fd> makeLandlockRules(const Policy& policy, const std::vector<std::filesystem::path>& writable);
Status enforceLandlockRules(const Fd& rules);

}  // namespace fargpu::sandbox
