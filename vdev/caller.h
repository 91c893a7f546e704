#pragma once

#include <sys/types.h>

#include "transport/base/fd.h"
#include "transport/base/result.h"

namespace fargpu::vdev {

// Copies descriptor `number` from the process of `thread`, or returns an errno. Call it before answering that thread's
// request: until then it cannot exit, so its id cannot come to mean another.
Result<Fd, int> takeDescriptor(pid_t thread, int number);

bool isLocalPacketSocket(const Fd& fd);

}  // namespace fargpu::vdev
