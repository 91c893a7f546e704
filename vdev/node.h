#pragma once

#include <sys/types.h>

#include "transport/auth/admission.h"

namespace fargpu::vdev {

// Presents the node at `path`, which must be absolute, until a signal asks us to stop. It is a CUSE character device
// where the kernel has CUSE and the path is in /dev; otherwise it is a FUSE file with the same ioctl.
Status presentNode(const std::string& path, mode_t mode, Pairing host);

}  // namespace fargpu::vdev
