#pragma once

#include <sys/types.h>

#include "transport/auth/admission.h"

namespace fargpu::vdev {

// Copies descriptor `number` from the process of `thread`, or returns an errno. Call it before answering that thread's
// request: until then it cannot exit, so its id cannot come to mean another.
Result<Fd, int> takeDescriptor(pid_t thread, int number);

bool isLocalPacketSocket(const Fd& fd);

// Who made the other end of `door`.
Caller callerOf(const Fd& door);

}  // namespace fargpu::vdev
