#pragma once

#include <sys/types.h>

#include "transport/auth/admission.h"
#include "transport/wire/door.h"

namespace fargpu::vdev {

// Copies descriptor `number` from the process of `thread`, or returns an errno. Call it before answering that thread's
// request: until then it cannot exit, so its id cannot come to mean another.
Result<Fd, int> takeDescriptor(pid_t thread, int number);

bool isLocalPacketSocket(const Fd& fd);

// Who made the other end of `door`. Only a caller that we cannot see is taken at its word.
Caller callerOf(const Fd& door, const wire::Knock& knock);

}  // namespace fargpu::vdev
