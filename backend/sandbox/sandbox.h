#pragma once

#include <filesystem>
#include <vector>

#include "transport/base/result.h"

// A kernel may reach its worker's memory, so a worker is confined as the tenant's own code would be.
namespace fargpu::sandbox {

// A path may be left empty. The two folders are shared by the workers of one invite, and are made if they are missing.
// Their parents must be closed to other users.
struct Policy {
  std::vector<std::filesystem::path> hidden;  // Closed even if they lie in a system folder, as /etc/fargpu does.
  std::filesystem::path folder;               // The working folder, for the driver's JIT cache and temporary files.
  std::filesystem::path sharedMemory;         // Takes the place of /dev/shm, if this process may mount.
  bool rdma = false;                          // Allows verbs, and with them connections over the fabric.
};

// For good, and for a process that has only one thread. Afterwards the process cannot make an io_uring, whose requests
// would pass seccomp unseen; any that it has already must be restricted to sending and receiving.
//
// With FARGPU_SANDBOX=off it only gives up privileges. With FARGPU_SANDBOX=traceable, strace can name what is denied.
Status confine(const Policy& policy);

// What confine() will achieve for this user on this kernel, for the log.
std::string describe();

}  // namespace fargpu::sandbox
