#include "backend/worker/device_output.h"

#include <fcntl.h>

#include <cstdio>
#include <vector>

#include "transport/base/log.h"

namespace fargpu::worker {

Status DeviceOutput::capture() {
  logTo(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 10));
  // A file, unlike a pipe, never makes the driver wait for us.
  for (const int fd : {STDOUT_FILENO, STDERR_FILENO}) {
    const Fd file(::memfd_create("fargpu-output", MFD_CLOEXEC));
    if (!file || ::fcntl(file.get(), F_SETFL, O_APPEND) != 0 || ::dup2(file.get(), fd) < 0) {
      return Error::fromErrno("capture device output");
    }
  }
  return Ok{};
}

void DeviceOutput::forward(int fd) {
  const std::lock_guard lock(mutex_);
  std::fflush(stdout);
  off_t& done = forwarded_.at(fd);
  const off_t end = ::lseek(fd, 0, SEEK_END);
  if (end <= done) return;
  std::vector<std::byte> text(std::min<std::size_t>(end - done, wire::kMaxNoticeBody));
  for (ssize_t size = 0; done < end && (size = ::pread(fd, text.data(), text.size(), done)) > 0; done += size) {
    outbox_.post({.kind = Notice::Kind::kOutput, .result = fd}, bytesAt(text.data(), size));
  }
  ::fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, done);
}

}  // namespace fargpu::worker
