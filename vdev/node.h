#pragma once

#include <sys/types.h>

#include "transport/auth/admission.h"

namespace fargpu::vdev {

// Whether a new node at `path` is a CUSE character device: the kernel has CUSE, and the path is directly in /dev.
// Otherwise it is a FUSE file with the same ioctls.
bool getsCuse(const std::string& path);

// Presents the node at `path`, which must be absolute, until a signal asks us to stop.
Status presentNode(const std::string& path, mode_t mode, Pairing host, const std::function<void()>& ready);

}  // namespace fargpu::vdev
