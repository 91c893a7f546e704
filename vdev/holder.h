#pragma once

#include <linux/fuse.h>

#include <array>
#include <optional>
#include <string>

#include "transport/base/fd.h"
#include "transport/base/result.h"

// A container's node dies with the last copy of the FUSE or CUSE descriptor, and no new node can replace it there. So a
// small process, the holder, keeps a copy. Between daemons it refuses requests, and once no container has the node it
// removes the node and ends.
namespace fargpu::vdev {

// What one daemon leaves for the holder and for the next daemon, in memory that they share.
struct Ledger {
  // The kernel sends INIT once, and each daemon's libfuse needs to see it.
  std::array<char, 1024> init;
  std::size_t initBytes;
  // Requests that were read and not answered, whose callers cannot even be killed until they are. `unique` is 0 in a
  // free place.
  std::array<fuse_in_header, 16384> unanswered;
  // The kernel's handles of open files that have been polled, whose pollers sleep until notified. 0 in a free place.
  std::array<std::uint64_t, 16384> polled;
};

// A daemon's copy of what the holder has. Closing `link` gives the node back.
struct Loan {
  Fd link, device, ledger;
};

// Empty if the node at `path` has no holder.
Result<std::optional<Loan>> borrowNode(const std::string& path);

// Starts a holder for `device`, a new node's descriptor.
Result<Loan> startHolder(const std::string& path, const Fd& device);

// Waits until the node has been removed, or says that containers keep it.
void returnNode(const std::string& path, const Loan& loan);

// The holder's main function.
int runHolder(const std::string& path);

}  // namespace fargpu::vdev
