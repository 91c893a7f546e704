#include "vdev/ioctl_files.h"

#define FUSE_USE_VERSION 35
#include <fuse_lowlevel.h>
#include <poll.h>

#include "transport/base/log.h"
#include "vdev/ioctl_file.h"

namespace fargpu::vdev {
namespace {

constexpr int kAgentsForEachUser = 16, kAgentsInAll = 128;

}  // namespace

// Handles start at random, so that a file which an earlier daemon opened matches none of ours.
IoctlFiles::IoctlFiles(Relay& relay) : relay_(relay), agents_(kAgentsForEachUser, kAgentsInAll) {
  fillRandom(mutableBytesOf(lastHandle_));
}

void IoctlFiles::open(fuse_req_t request, fuse_file_info* file) {
  file->fh = ++lastHandle_;
  try {
    files_[file->fh] = std::make_shared<IoctlFile>();
  } catch (const std::bad_alloc&) {
    ::fuse_reply_err(request, ENOMEM);
    return;
  }
  if (::fuse_reply_open(request, file) != 0) files_.erase(file->fh);
}

void IoctlFiles::release(fuse_req_t request, const fuse_file_info* file) {
  if (const auto found = files_.extract(file->fh)) found.mapped()->close();
  ::fuse_reply_err(request, 0);
}

void IoctlFiles::closeAll() {
  for (const auto& [handle, file] : std::exchange(files_, {})) file->close();
}

void IoctlFiles::control(fuse_req_t request, const fuse_file_info* file, unsigned command, Bytes input) {
  int error = ENOMEM;
  try {
    error = submit(request, file->fh, command, input);
  } catch (...) {
    logException("could not take an ioctl");
  }
  if (error != 0) ::fuse_reply_err(request, error);
}

int IoctlFiles::submit(fuse_req_t request, std::uint64_t file, unsigned command, Bytes input) {
  const fuse_ctx& caller = *::fuse_req_ctx(request);
  IoctlCall call{request, caller.pid, command};
  const int refusal = parseIoctl(call, input);
  const auto found = files_.find(file);
  if (refusal != ENOTTY && found == files_.end()) return ENODEV;
  if (refusal != 0) return refusal;
  if (caller.pid == 0) return EPERM;  // Our pid namespace cannot see it.

  IoctlFile& opened = *found->second;
  if (!opened.started()) {
    Seats::Seat seat = agents_.take(caller.uid);
    if (!seat || !opened.start(relay_, std::move(seat))) return EBUSY;
  }
  opened.submit(call);
  return 0;
}

void IoctlFiles::poll(fuse_req_t request, const fuse_file_info* file, fuse_pollhandle* handle) {
  const auto found = files_.find(file->fh);
  if (found == files_.end() && handle != nullptr) ::fuse_pollhandle_destroy(handle);
  ::fuse_reply_poll(request, found != files_.end() ? found->second->poll(handle) : POLLIN | POLLRDNORM | POLLERR);
}

}  // namespace fargpu::vdev
